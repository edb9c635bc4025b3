"""The tension between two combinations of data."""

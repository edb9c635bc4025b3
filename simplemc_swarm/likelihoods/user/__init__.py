"""Data sets that are built from the user's tables and Python functions."""

"""The analyzers, their results, and the errors and checks that those results report."""

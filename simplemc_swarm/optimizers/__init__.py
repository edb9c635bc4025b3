"""Optimizers. Populations have shape (d, runs, members), and all runs advance in one batch."""

"""Posterior samplers. Points have shape (n, d), in the unit cube of the bounds."""

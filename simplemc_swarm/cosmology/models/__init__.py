"""The cosmological models, with one module for each family."""

"""Data sets, their file readers, and the conversion of observables to whitened residuals."""

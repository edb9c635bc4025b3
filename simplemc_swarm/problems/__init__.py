"""Build a `Problem` from the names of a model and its data sets."""

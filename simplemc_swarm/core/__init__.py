"""Definitions that all other subpackages use: `Problem`, parameters, settings and exceptions."""

"""Estimators that refit many times: bootstrap, profiles, significance tests and mock studies."""

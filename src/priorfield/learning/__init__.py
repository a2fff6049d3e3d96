"""Fitting priors and noise to images."""

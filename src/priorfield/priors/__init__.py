"""Priors, and the file that holds one."""

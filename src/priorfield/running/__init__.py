"""Carrying out a plan: in blocks, on a cluster, and from file to file."""

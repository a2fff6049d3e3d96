"""Small helpers for arrays, threads, progress, extras and outputs."""

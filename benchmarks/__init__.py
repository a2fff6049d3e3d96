"""Named cases, each run beside its peer. `python -m benchmarks --help` lists them."""

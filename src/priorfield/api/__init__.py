"""The public functions: they settle defaults, units and paths."""

"""Linear forward models."""

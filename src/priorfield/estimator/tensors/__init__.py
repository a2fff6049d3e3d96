"""PyTorch as an engine, for a GPU and for gradients. Only the `torch` extra imports it."""

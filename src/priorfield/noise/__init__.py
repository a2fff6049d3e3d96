"""The noise model, and its estimation from the noisy image alone."""

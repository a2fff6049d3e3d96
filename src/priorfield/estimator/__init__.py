"""A GM-MRF's default estimator, and the two engines that a mixture runs on."""

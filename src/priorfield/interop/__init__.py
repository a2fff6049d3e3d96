"""Other packages with our priors, and our priors in theirs. One module a package."""

"""What the planes of a stack share."""

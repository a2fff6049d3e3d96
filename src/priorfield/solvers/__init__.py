"""Ways to combine measurements, their noise and a prior."""

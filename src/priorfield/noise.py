"""How far to trust each measurement."""

from dataclasses import dataclass

from priorfield.arrays import non_negative


@dataclass(frozen=True)
class Noise:
    """White Gaussian noise with the standard deviation `sigma`, in the image's unit."""

    sigma: float

    def __post_init__(self) -> None:
        non_negative(self.sigma, "noise")

    def __str__(self) -> str:
        return f"{self.sigma:.4g}"

"""A noise model for each channel."""

from typing import Any

import numpy as np

from priorfield.support.arrays import Array


class ChannelNoise(tuple[Any, ...]):
    """An independent `Noise` for each channel's own array."""

    @property
    def sigma(self) -> Array:
        return np.array([noise.sigma for noise in self])

    def __str__(self) -> str:
        return self.describe()

    def describe(self, unit: str | None = None) -> str:
        return " | ".join(noise.describe(unit) for noise in self)

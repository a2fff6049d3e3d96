"""Single pixels that no lens could have drawn: hot and dead ones, or lone photons."""

from typing import NamedTuple

import numpy as np

from priorfield.kernels.spikes import stand_out
from priorfield.noise.model import NoiseModel
from priorfield.support.arrays import Array

SHARPEST = 2.0
"""A spot's excess over its spread stays below this, if it is blurred by 0.7 pixels or more."""
_BEYOND_NOISE = 4.0  # standard deviations
_CROWDED = 0.002  # of the pixels; among so many spikes, some hide others
_LIKELY_REAL, _SURELY_REAL = 1.3, 0.7  # as SHARPEST, for a blur of 0.8 pixels and of 1
_RING = np.delete(np.indices((3, 3)).reshape(2, -1) + 1, 4, axis=1)


class Spikes(NamedTuple):
    places: tuple[Array, ...]
    sharpness: Array
    """Excess over spread."""
    mended: Array
    """The median of each one's neighbours."""

    @classmethod
    def of(cls, plane: Array, sharpest: float = SHARPEST) -> "Spikes":
        first = cls.outermost(plane, sharpest)
        if len(first.mended) < _CROWDED * plane.size:
            return first
        second = cls.outermost(first.removed_from(plane), sharpest)
        rest = np.r_[first.sharpness, second.sharpness], np.r_[first.mended, second.mended]
        return cls(tuple(np.hstack([first.places, second.places])), *rest)

    @classmethod
    def outermost(cls, plane: Array, sharpest: float) -> "Spikes":
        padded = np.pad(plane.astype(np.float32, copy=False), 2, "reflect")
        excess, spread = stand_out(padded)
        rows, columns = np.nonzero(np.abs(excess) > sharpest * spread)
        around = np.sort(padded[rows[:, None] + _RING[0], columns[:, None] + _RING[1]])
        excess, spread = np.abs(excess[rows, columns]), spread[rows, columns]
        sharpness = excess / np.maximum(spread, 1e-3 * excess)
        return cls((rows, columns), sharpness, (around[:, 3] + around[:, 4]) / 2)

    def removed_from(self, plane: Array) -> Array:
        plane = plane.astype(np.float32)
        plane[self.places] = self.mended
        return plane


def without_outliers(values: Array, noise: NoiseModel) -> Array:
    """Spikes that the noise cannot explain are mended."""
    values = values.astype(np.float32, order="C")
    for plane in values.reshape(-1, *values.shape[-2:]):
        for _ in range(3):  # in a cluster, one hides another
            spikes = Spikes.outermost(plane, _SURELY_REAL)
            spreads = np.sqrt(noise.variance(spikes.mended)) + noise.gain / 2
            heights = (plane[spikes.places] - spikes.mended) / _BEYOND_NOISE
            # No lens makes a dark spot of one pixel, however soft its edge.
            is_faulty = (heights < -spreads) | (heights > spreads) & (
                spikes.sharpness > _LIKELY_REAL
            )
            plane[tuple(axis[is_faulty] for axis in spikes.places)] = spikes.mended[is_faulty]
    return values

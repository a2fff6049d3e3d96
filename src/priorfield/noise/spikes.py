"""Single pixels that no lens could have drawn: hot and dead ones, or lone photons."""

from typing import NamedTuple

import numpy as np

from priorfield.kernels.spikes import stand_out
from priorfield.support.arrays import Array

_SHARPEST = 2.0  # a spot's excess over its spread is less, if it is blurred by 0.7 pixels or more
_CROWDED = 0.002  # of the pixels; among so many spikes, some hide others
_RING = np.delete(np.indices((3, 3)).reshape(2, -1) + 1, 4, axis=1)


class Spikes(NamedTuple):
    places: tuple[Array, ...]
    sharpness: Array
    """Excess over spread."""
    mended: Array
    """The median of each one's neighbours."""

    @classmethod
    def of(cls, plane: Array) -> Spikes:
        first = cls._outermost(plane)
        if len(first.mended) < _CROWDED * plane.size:
            return first
        second = cls._outermost(first.removed_from(plane))
        rest = np.r_[first.sharpness, second.sharpness], np.r_[first.mended, second.mended]
        return cls(tuple(np.hstack([first.places, second.places])), *rest)

    @classmethod
    def _outermost(cls, plane: Array) -> Spikes:
        padded = np.pad(plane.astype(np.float32, copy=False), 2, "reflect")
        excess, spread = stand_out(padded)
        rows, columns = np.nonzero(np.abs(excess) > _SHARPEST * spread)
        around = np.sort(padded[rows[:, None] + _RING[0], columns[:, None] + _RING[1]])
        excess, spread = np.abs(excess[rows, columns]), spread[rows, columns]
        sharpness = excess / np.maximum(spread, 1e-3 * excess)
        return cls((rows, columns), sharpness, (around[:, 3] + around[:, 4]) / 2)

    def removed_from(self, plane: Array) -> Array:
        plane = plane.astype(np.float32)
        plane[self.places] = self.mended
        return plane

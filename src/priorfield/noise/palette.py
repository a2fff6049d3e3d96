"""False colour: one measured channel, shown through a table of colours."""

from typing import NamedTuple

import numpy as np

from priorfield.images.image import Image
from priorfield.support.arrays import Array

_LUMA = np.array([0.3, 0.59, 0.11], np.float32)  # it rises along the tables that microscopists use
_KNOTS = 256
_SAMPLED = 20_000
_NEAR = 0.012  # of the range: what rounding to 8 bits and the spacing of the knots can do
_ON_CURVE = 0.98  # of the pixels; the others may be a scale bar or a label


class Palette(NamedTuple):
    colours: Array
    """(3, knots), by rising brightness."""

    @classmethod
    def of(cls, image: Image) -> Palette | None:
        """If the image's colours all lie on one curve."""
        if image.channel_axis is None or image.shape[image.channel_axis] != 3:
            return None
        step = image.data.size // 3 // _SAMPLED | 1
        values, valid = (
            np.array([plane.flat[::step] for plane in image.to_planes(one)])
            for one in (image.data, image.valid)
        )
        pixels = values[:, np.minimum.reduce(valid)]
        lumas = _LUMA @ pixels
        if not lumas.size or np.ptp(lumas) == 0:
            return None
        bins = np.rint((lumas - lumas.min()) / np.ptp(lumas) * (_KNOTS - 1))
        order = np.argsort(lumas)
        _, starts, counts = np.unique(bins[order], return_index=True, return_counts=True)
        own = cls(pixels[:, order[starts + counts // 2]])
        # Among few colours, each would be a knot of its own, whatever they were.
        is_smooth = np.ptp(own.places) < 4 * np.ptp(own.colours)
        return own if is_smooth and np.mean(own._is_off(pixels)) < 1 - _ON_CURVE else None

    @property
    def places(self) -> Array:
        """Along the curve. A table changes its fastest channel at about an even rate."""
        steps = np.abs(np.diff(self.colours, prepend=0)).max(axis=0)
        return np.cumsum(steps, dtype=np.float64)

    def grey(self, values: Array) -> Array:
        """The one channel behind `values`, whose channels come first."""
        lumas = _LUMA @ self.colours
        return _continued(np.tensordot(_LUMA, values, 1), lumas, self.places)

    def paint(self, index: Array) -> Array:
        return np.array([_continued(index, self.places, one) for one in self.colours])

    def _is_off(self, values: Array) -> Array:
        gaps = np.abs(self.paint(self.grey(values)) - values).max(axis=0)
        return gaps > _NEAR * np.ptp(self.colours)

    def restored(self, index: Array, values: Array) -> Array:
        """Painted, but for any of the `values` that were of other colours."""
        return np.where(self._is_off(values), values, self.paint(index))


def _continued(x: Array, knots: Array, values: Array) -> Array:
    """Linear interpolation, which goes on straight past the ends: a sample misses rare values."""
    reach, far = max(len(knots) // 8, 1), 1e4
    ends = [
        np.r_[
            one[0] + far * (one[0] - one[reach]), one, one[-1] + far * (one[-1] - one[-1 - reach])
        ]
        for one in (knots.astype(float), values.astype(float))
    ]
    return np.interp(x, *ends).astype(np.float32)

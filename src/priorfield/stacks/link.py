"""Denoising a stack with the help of its other planes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from priorfield.images.blocks import Cut
from priorfield.noise.spectrum import Correlation
from priorfield.stacks import motion
from priorfield.stacks.events import events
from priorfield.stacks.groups import SEARCH, SIDE, filter_groups, patch_for
from priorfield.stacks.merging import TILE, merged
from priorfield.support.arrays import Array

_REFINING = 0.8  # the share of the way from the pilot to what the groups find
_STILL = 1.1, 1.5  # times the least noise that merging can leave; below, groups have less to go on
_UNEVEN = 2.0, 3.0  # ratios of nearby planes' noise, of which a group has only one level
_UNLIKE = 0.95, 1.0  # of the noise; where merging leaves so much, groups have nothing to add


@dataclass(frozen=True)
class Link:
    """Between the planes along one axis."""

    axis: int
    """Counted from the end."""
    span: int
    """How many are merged at a time."""
    follows: bool = False
    """Whether the scene moves."""
    shared: tuple[float, ...] = ()
    """The noise's correlation between planes that are 1, 2, ... apart."""
    level: float = 1.0
    """The share of the noise that merging typically leaves."""
    has_copies: bool = False
    """Whether some planes repeat others, noise and all. Only merging allows for that."""

    @property
    def cut(self) -> Cut:
        """Along its axis. Groups reach a few planes beyond the merging."""
        return Cut(self.span // 2, self.span // 2 + 2 * SIDE)

    @property
    def plane_cut(self) -> Cut:
        """What it adds along rows and columns."""
        return Cut(TILE // 2, TILE * (1 + self.follows))

    def each(self, work: Callable[..., Sequence[Array]], *arrays: Array) -> list[Array]:
        """Gives `work` the (planes, rows, columns) at each place on the other axes."""
        moved = [np.moveaxis(one, self.axis, -3) for one in arrays]
        places = np.ndindex(moved[0].shape[:-3])
        found = [work(*(np.ascontiguousarray(one[n]) for one in moved)) for n in places]
        return [
            np.moveaxis(np.reshape(parts, moved[0].shape), -3, self.axis)
            for parts in zip(*found, strict=True)
        ]

    def merge(self, y: Array, spreads: Array, noise: Correlation) -> list[Array]:
        """The merged values, and the share of the noise that is left in each."""

        def work(y: Array, spreads: Array) -> tuple[Array, Array]:
            flows = motion.flows(y) if self.follows else None
            settings = spreads, replace(noise, slices=self.shared), flows, self.span
            x, left = merged(y, *settings)
            if not (own := events((y - x) / spreads, noise)).any():
                return x, left
            # An event stays as it was measured, and no other plane gets a part of it.
            x, left = merged(y - own * (y - x), *settings)
            return x + own * (y - x), left + own * (1 - left)

        return self.each(work, y, spreads)

    def refine(
        self,
        y: Array,
        pilot: Array,
        spreads: Array,
        left: Array,
        noise: Correlation,
        lags: Sequence[int],
    ) -> Array:
        """`left` is the share of the noise that merging left for the pilot."""
        planes, noise = y.shape[self.axis], replace(noise, slices=self.shared)
        covariance, span = noise.covariance(patch_for(planes)), min(self.span, planes)
        least = noise.covariance((span, 1, 1)).mean() ** 0.5

        def work(y: Array, x: Array, spreads: Array) -> list[Array]:
            for lag in lags:
                x = filter_groups(y, x, spreads, covariance, lag)
            return [x]

        [refined] = self.each(work, y, pilot, spreads)
        shares = _ramp(left / least, *_STILL) * (1 - _ramp(left, *_UNLIKE))
        if np.ptp(spreads):
            near = (
                one(spreads, 2 * SEARCH + 1, self.axis)
                for one in (maximum_filter1d, minimum_filter1d)
            )
            shares *= 1 - _ramp(np.divide(*near), *_UNEVEN)
        return pilot + _REFINING * shares * (refined - pilot)


def _ramp(values: Array, start: float, end: float) -> Array:
    return np.clip((values - start) / (end - start), 0, 1).astype(np.float32)


def denoise_linked(
    y: Array,
    spreads: Array,
    noise: Correlation,
    links: Sequence[Link],
    denoise: Callable[[Array, float, Array], Array],
    lags: Sequence[int],
) -> Array:
    """Planes are merged along each link, denoised one by one, and refined along the last link.

    `denoise` takes the merged planes, the typical share of the noise that is left in them, and
    each value's share over that. There is a round of refining for each of the grid's `lags`.
    """
    *outer, last = links
    partly, before = y, np.ones_like(y)
    for link in outer:
        partly, left = link.merge(partly, spreads * before, noise)
        before *= left
    wholly, left = last.merge(partly, spreads * before, noise)
    level = float(np.prod([link.level for link in links]))
    pilot = denoise(wholly, level, before * left / np.float32(level))
    if last.has_copies or not lags:
        return pilot
    return last.refine(partly, pilot, spreads * before, left, noise, lags)

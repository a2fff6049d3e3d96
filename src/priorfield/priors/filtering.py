"""One pass of a widened mixture over an image: the posterior mean of each patch, averaged."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorfield.arrays import Array, Shape
from priorfield.kernels.patches import shrink_detail
from priorfield.patches import Grid, Tile, centres_at, patches_at, spread
from priorfield.priors.mixture import sum_moments
from priorfield.priors.schedule import Pass
from priorfield.priors.widening import Widening
from priorfield.threads import parallel_map

PreparedPass = Callable[[Array, int, Array | None], Array]

_CUTOFF = 0.03  # smaller class weights make no visible difference
_LARGEST_NOISE = 2.0  # the RMS of the noise in one patch, in standard deviations
_ADAPTING_PATCHES = 2000, 200_000  # the fewest that repay the time, and the most that are needed


@dataclass(frozen=True)
class PatchFilter:
    """`levels` gives each pixel's noise as a multiple of the width, where that varies.

    A widened mixture for each level would take too long. So each patch's detail is divided by its
    level, which is the same as giving the prior that much more contrast there.
    """

    widening: Widening
    patch: Shape
    channels: int
    channel_axis: int

    def _window(self, taper: float) -> Array:
        places = [(np.arange(side) + 0.5) / side - 0.5 for side in self.patch]
        profiles = [np.exp(-((place / taper) ** 2) / 2) for place in places]
        window = functools.reduce(np.multiply.outer, profiles)
        return np.repeat(window, self.channels).astype(np.float32)

    def prepare(self, width: float, step: Pass, stride: int) -> PreparedPass:
        """A function that takes noise of `width` out of `x`. Each `turn` shifts its grid."""
        widening = self.widening
        makers: list[Callable[[], Any]] = [
            lambda: widening.classifier(width, step.temperature),
            lambda: widening.noise_filters(width),
        ]
        classify, filters = parallel_map(operator.call, makers)
        means = widening.means.astype(np.float32)
        window = self._window(step.taper)
        posterior_variances = (1 - widening.noise_shares(width)).sum(axis=1, keepdims=True)
        class_votes = (1 + posterior_variances) ** np.float32(-step.vote)

        def find_noise(x: Array, levels: Array | None, tile: Tile) -> Array:
            patches = tile.gather(x, np.float32)
            scales = np.ones(len(tile), np.float32) if levels is None else tile.centres(levels)
            if levels is not None:
                shrink_detail(patches, scales)
            memberships, _ = classify(patches, _CUTOFF)
            noise = memberships.blend(patches, means, filters)
            votes = memberships.average(len(tile), class_votes).ravel()
            return tile.scatter_votes(noise, scales, votes, window, _LARGEST_NOISE * width)

        def run(x: Array, turn: int, levels: Array | None) -> Array:
            # Half a stride each way is farthest from the last grid; the rest covers all in time.
            shift = [turn * (stride // 2) + (turn >> 1 + axis) for axis in range(len(self.patch))]
            grid = Grid(x.shape, self.patch, self.channels, self.channel_axis, stride, shift)
            boxes = grid.map(functools.partial(find_noise, x, levels))
            sums = grid.assemble(boxes, np.float32, depth=(2,))
            return x - sums[..., 0] / (sums[..., 1] + np.finfo(np.float32).tiny)

        return run

    def adapted(self, y: Array, valid: Array, sigma: float, levels: Array | None) -> "PatchFilter":
        """After one step of EM on the noisy image's own patches, if it has enough to repay that."""
        window = self.patch + (self.channels,) * (self.channels > 1)

        def laid_out(image: Array) -> Array:
            return np.moveaxis(image, self.channel_axis, -1) if self.channels > 1 else image

        fewest, most = _ADAPTING_PATCHES
        chosen = spread(laid_out(valid), window, min(most, y.size // 9))
        if len(chosen) < fewest:
            return self
        patches = patches_at(laid_out(y), window, chosen).astype(np.float32, copy=False)
        if levels is not None:
            shrink_detail(patches, centres_at(laid_out(levels), window, chosen))
        # One wild pixel would ruin a whole class.
        patches = patches[np.ptp(patches, axis=1) <= 1e4 * sigma]
        moments = sum_moments(
            self.widening.classifier(sigma), patches, self.widening.means, cutoff=0.1
        )
        return replace(
            self, widening=self.widening.refitted(moments, sigma, inertia=70, caution=0.2)
        )

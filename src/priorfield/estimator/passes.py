"""A GM-MRF's default estimator: passes of the widened mixture, by the prior's schedule."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from priorfield.estimator.adaptation import adapted
from priorfield.estimator.classifier import principal_basis
from priorfield.estimator.engine import NUMBA, Engine, Maps
from priorfield.estimator.filtering import run_pass
from priorfield.estimator.mixture import Mixture
from priorfield.estimator.model import MixturePrior
from priorfield.estimator.pyramid import Pyramid
from priorfield.estimator.schedule import Pass, Tuning
from priorfield.estimator.widening import PassFilter, Widening
from priorfield.images.patches import Grid
from priorfield.noise.spectrum import PatchCovariance
from priorfield.support.arrays import Array, Shape

Effort = Literal["fast", "balanced", "best"]


def filtering_mixture(prior: MixturePrior) -> Mixture:
    tuning = prior.schedule.tuning
    if tuning is None:
        return prior.mixture
    return Mixture(prior.mixture.weights, tuning.means, tuning.roots @ tuning.roots.mT)


def mixture_for(
    prior: MixturePrior, y: Array, valid: Array, noise: Array, levels: Array | None, effort: Effort
) -> Mixture:
    """The filtering one, adapted to the noisy image `y` if the effort calls for that."""
    mixture = filtering_mixture(prior)
    if not prior.schedule.adapts or effort == "fast":
        return mixture

    def laid_out(image: Array) -> Array:
        return np.moveaxis(image, prior.channel_axis, -1) if prior.channels > 1 else image

    window = prior.patch + (prior.channels,) * (prior.channels > 1)
    images = laid_out(y), laid_out(valid), None if levels is None else laid_out(levels)
    return adapted(mixture, *images, window, noise, prior.schedule.rank)


def neutral_tuning(mixture: Mixture, passes: int, features: int = 0) -> Tuning:
    """It changes nothing. Its `roots` are left at 0."""
    zeros = Tuning(
        *map(np.zeros, Tuning.shapes(passes, len(mixture.weights), mixture.size, features))
    )
    return zeros._replace(means=mixture.means, basis=principal_basis(mixture.covariance))


def mirror_order(prior: MixturePrior, axes: Shape) -> Array:
    """Of a patch's values, once its `axes` are reversed."""
    values = np.arange(prior.mixture.size).reshape(*prior.patch, prior.channels)
    return np.flip(values, tuple(axis - 1 for axis in axes)).ravel()


def reach(prior: MixturePrior) -> Array:
    """How far along each axis of the patch a pixel's influence stays above 0.1% of the noise."""
    schedule, sides = prior.schedule, np.array(prior.patch)
    spread = len(schedule.passes) * (sides - 1)
    # At a coarser scale, resampling spreads it about a quarter farther.
    strides = sum(one.spacing * one.scale * (1 + (one.scale > 1) / 4) for one in schedule.passes)
    spread[-2:] = strides * (sides[-2:] - 1)
    # Each pass weakens an influence, so after several the outer fifth of the spread is negligible.
    return np.ceil(spread * (0.8 if len(schedule.passes) > 3 else 1)).astype(int)


@dataclass(frozen=True)
class Estimator:
    """Passes made ready for one level and spectrum of noise."""

    prior: MixturePrior
    passes: Sequence[Pass]
    filters: Sequence[PassFilter]
    stride: int
    mirror: Shape = ()
    """The axes along which it is mirrored, counted from the last."""
    overlap: int | None = None
    """The least that patches share, if that may be under half."""

    @classmethod
    def of(
        cls,
        engine: Engine,
        prior: MixturePrior,
        widening: Widening,
        noise: PatchCovariance,
        passes: Sequence[Pass],
    ) -> Estimator:
        noises = {scale: noise(scale) for scale in {one.scale for one in passes}}

        owners = [turn for turn, one in enumerate(passes) if not one.reuses]

        def make_maps(turn: int) -> Maps:
            return widening.maps(turn, passes[turn], noises[passes[turn].scale])

        maps = dict(zip(owners, engine.map(make_maps, owners), strict=True))

        def make(turn: int) -> PassFilter:
            one, feeds_next = passes[turn], turn + 1 < len(passes)
            owner = max(n for n in owners if n <= turn and passes[n].scale == one.scale)
            return widening(turn, one, noises[one.scale], maps[owner], feeds_next)

        return cls(prior, passes, list(engine.map(make, range(len(passes)))), prior.schedule.stride)

    @classmethod
    def prepared(
        cls,
        prior: MixturePrior,
        mixture: Mixture,
        noise: PatchCovariance,
        sigma: float,
        passes: Sequence[Pass],
    ) -> Estimator:
        """`mixture` is the prior's filtering one, perhaps adapted. The noise's covariance over a
        patch is `sigma^2 noise`."""
        tuning = prior.schedule.tuning or neutral_tuning(mixture, len(passes))
        tuning = tuning._replace(means=mixture.means)
        widening = Widening(NUMBA, prior, mixture.weights, tuning, mixture.covariances, sigma)
        return cls.of(NUMBA, prior, widening, noise, passes)

    def mirrored(self, axes: Shape) -> Estimator:
        """For the mirror images of its images, and so of its noise."""
        if not axes:
            return self
        order = mirror_order(self.prior, axes)
        filters = NUMBA.map(lambda one: one.mirrored(order, axes), self.filters)
        return replace(self, filters=list(filters), mirror=axes)

    def estimates(
        self, engine: Engine, y: Array, levels: Array | None = None, shift: int = 0
    ) -> Iterator[Array]:
        """One after each pass. A `shift` moves every grid."""
        prior, estimate = self.prior, y
        pyramid = Pyramid(engine, y, levels, prior.patch[-2:])
        layout = prior.patch, prior.channels, prior.channel_axis, engine.tile_patches
        for turn, (settings, one) in enumerate(zip(self.passes, self.filters, strict=True)):
            axes = range(len(prior.patch))
            lags = [self._lag(turn, axis) + self._lag(shift, axis + 1) for axis in axes]
            for axis in self.mirror:
                lags[axis] = -1 - lags[axis]
            noisy, own_levels = pyramid.image(scale := settings.scale)
            shape = tuple(noisy.shape)
            grid = Grid(shape, *layout, self.stride, lags, settings.spacing, self.overlap)
            change, context = run_pass(
                engine,
                engine.tables(one, "float32"),
                grid,
                noisy,
                pyramid.shrunk(estimate, scale),
                own_levels,
                pyramid.context(grid, scale),
                prior.schedule.cutoff,
            )
            pyramid.keep(context, grid, scale)
            yield (estimate := estimate + pyramid.enlarged(change, scale))

    def _lag(self, turn: int, axis: int) -> int:
        """The shift of a pass's grid. Moving half a stride puts its patches across the seams of the
        last pass's, and a slow drift on top of that makes each shift come up in the end.
        """
        return turn * (self.stride // 2) + (turn >> 1 + axis % 2)

    def __call__(
        self, engine: Engine, y: Array, levels: Array | None = None, shift: int = 0
    ) -> Array:
        return deque(self.estimates(engine, y, levels, shift), 1)[0]

"""What a GM-MRF offers a solver, beyond its surrogate."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from priorfield.estimator.engine import current_engine
from priorfield.estimator.mixture import Mixture
from priorfield.estimator.model import MixturePrior
from priorfield.estimator.passes import (
    Effort,
    Estimator,
    filtering_mixture,
    mirror_order,
    mixture_for,
    reach,
)
from priorfield.estimator.schedule import Pass, Schedule
from priorfield.images.blocks import Cut
from priorfield.images.patches import patch_steps
from priorfield.images.resampling import blurred
from priorfield.noise.spectrum import Correlation, PatchCovariance
from priorfield.support.arrays import Array
from priorfield.support.progress import track

_MOST_READY = 6  # estimators, of about 20 MB each
_LEVELS_AN_OCTAVE = 3  # a stretch is rounded, so that images with like noise share their filters
_MOST_REMOVED, _GRAIN_WIDTH = 1.4, 4.0  # times the noise's variance, over so many pixels
_MIRRORS = (), (-1,), (-2,)  # a fourth takes a third longer, for little gain
# ADMM starts with one cheap pass a turn. After the first share of its turns it uses the tuned
# passes of effort="fast", and after the second, all of them.
_TUNED_FROM = {"fast": (0.9, 1.0), "balanced": (0.65, 0.9), "best": (0.3, 0.5)}


@dataclass(frozen=True)
class _Request:
    key: tuple[Any, ...]
    owners: tuple[Any, ...] = field(compare=False)
    """Kept alive, so that no other object takes an `id` in the key."""
    prepare: Callable[[], Estimator] = field(compare=False)


@lru_cache(_MOST_READY)
def _prepared(request: _Request) -> Estimator:
    """The frames, blocks and files of a job mostly have the same noise."""
    return request.prepare()


@dataclass(frozen=True)
class Denoiser:
    """Noise is `sigma^2 covariance` over a patch, times `levels^2` where it is uneven."""

    prior: MixturePrior
    effort: Effort
    mixture: Mixture | None = None
    """The one that filters, once it has been adapted to an image."""
    stretch: tuple[float, float] | None = None
    """For a prior that has not been rescaled: about the gain, and the offset, that would do it."""

    @property
    def is_tuned(self) -> bool:
        return self.prior.schedule.tuning is not None

    @property
    def coarsest(self) -> int:
        """The largest factor by which a pass shrinks the image."""
        return max(one.scale for one in self.prior.schedule.passes)

    @property
    def cuts(self) -> list[Cut]:
        """Along each axis of a patch: its grid's step, and how far a pixel's influence reaches."""
        steps = patch_steps(self.prior.patch, self.prior.schedule.stride)
        steps = (*steps[:-2], *(self.coarsest * step for step in steps[-2:]))
        return list(map(Cut, steps, reach(self.prior).tolist(), strict=True))

    def adapted(
        self,
        y: Array,
        valid: Array,
        covariance: PatchCovariance,
        sigma: float,
        levels: Array | None,
    ) -> Denoiser:
        if not self.prior.schedule.adapts:
            return self
        noise = sigma**2 * covariance(1)
        return replace(self, mixture=mixture_for(self.prior, y, valid, noise, levels, self.effort))

    def _estimator(self, covariance: PatchCovariance, sigma: float) -> Estimator:
        prior, schedule = self.prior, self.prior.schedule
        count = schedule.fast_passes if self.effort == "fast" else len(schedule.passes)
        scales = {one.scale for one in schedule.passes[:count]}
        noises = tuple(covariance(scale).tobytes() for scale in sorted(scales))

        def prepare() -> Estimator:
            mixture = self.mixture or filtering_mixture(prior)
            return Estimator.prepared(prior, mixture, covariance, sigma, schedule.passes[:count])

        key = *map(id, owners := (prior.mixture, schedule, self.mixture)), count, sigma, noises
        return replace(_prepared(_Request(key, owners, prepare)), prior=prior)

    def __call__(
        self, y: Array, covariance: PatchCovariance, sigma: float, levels: Array | None
    ) -> Array:
        """By the prior's own schedule. The best effort averages three variants of it."""
        if self.stretch:
            gain, black = self.stretch
            own = 2 ** (round(_LEVELS_AN_OCTAVE * math.log2(sigma / gain)) / _LEVELS_AN_OCTAVE)
            scaled = (y - np.float32(black)) * np.float32(own / sigma)
            x = replace(self, stretch=None)(scaled, covariance, own, levels)
            return y + (x - scaled) * np.float32(sigma / own)
        if sigma < self.prior.schedule.faintest_noise:
            return self._under_faint_noise(y, covariance, sigma, levels)
        engine, prior, estimator = current_engine(), self.prior, self._estimator(covariance, sigma)
        noisy = engine.array(y, "float32")
        uneven = None if levels is None else engine.array(levels, "float32")

        def variant(n: int) -> Any:
            mirror, shift = (_MIRRORS[n], 0) if prior.schedule.symmetric else ((), n)

            def turned(scale: int) -> Array:
                return covariance(scale)[np.ix_(*[mirror_order(prior, mirror)] * 2)]

            alike = not mirror or np.allclose(turned(1), covariance(1))
            own = estimator if alike else self._estimator(turned, sigma)
            return own.mirrored(mirror)(engine, noisy, uneven, shift)

        count = len(_MIRRORS) if self.effort == "best" else 1
        total: Any = sum(map(variant, track(range(count), "Denoising", count)))
        return engine.to_numpy(total / count)

    def _under_faint_noise(
        self, y: Array, covariance: PatchCovariance, sigma: float, levels: Array | None
    ) -> Array:
        """The filter sees each patch's detail enlarged, with noise that it was tuned for."""
        faintest = self.prior.schedule.faintest_noise
        spreads = np.full(y.shape, sigma, np.float32) * (1 if levels is None else levels)
        removed = y - self(y, covariance, faintest, spreads / np.float32(faintest))
        # What is far above the noise is the scene's own grain, so most of that goes back.
        power = blurred(np.square(removed / spreads), _GRAIN_WIDTH)
        return y - removed / np.maximum(power / _MOST_REMOVED, 1) ** 2

    def tuned_passes(self, done: float, delays: tuple[float, float]) -> int:
        """How many to use once that share of an iteration's turns is done."""
        schedule, (some, every) = self.prior.schedule, np.add(_TUNED_FROM[self.effort], delays)
        count = len(schedule.passes) if done > every else schedule.fast_passes * bool(done > some)
        return count * self.is_tuned

    def for_white_noise(
        self, width: float, tuned_passes: int, sparser: int, overlap: int | None
    ) -> Estimator:
        """With no `tuned_passes`, one plain pass on a grid that is so much `sparser`."""
        prior = self.prior
        white = partial(Correlation().covariance, prior.patch, np.ones(prior.channels))
        if passes := prior.schedule.passes[:tuned_passes]:
            return Estimator.prepared(prior, filtering_mixture(prior), white, 1.1 * width, passes)
        plain = copy.copy(prior)
        stride = max(round(max(prior.patch) / 3), 1) + sparser
        plain.schedule = Schedule((Pass(temperature=1.7, taper=0.22, vote=0.25),), stride, rank=32)
        ready = Estimator.prepared(plain, prior.mixture, white, width, plain.schedule.passes)
        return replace(ready, overlap=overlap)

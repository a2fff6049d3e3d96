"""What a GM-MRF offers a solver, beyond its surrogate."""

import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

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
from priorfield.noise.spectrum import Correlation, PatchCovariance
from priorfield.support.arrays import Array
from priorfield.support.progress import track

_MOST_READY = 4
_MIRRORS = (), (-1,), (-2,), (-2, -1)
# ADMM starts with one cheap pass a turn. After the first share of its turns it uses the tuned
# passes of effort="fast", and after the second, all of them.
_TUNED_FROM = {"fast": (0.9, 1.0), "balanced": (0.65, 0.9), "best": (0.3, 0.5)}


class Scale(NamedTuple):
    """How an image is brought to the sharpness that the prior knows."""

    factors: tuple[int, ...] = (1,)
    """By which it is shrunk. A second result is blended with the first."""
    sharpening: float = 0.0
    dim: tuple[float, float, float] | None = None
    """If the dim parts are filtered again at more contrast: their black and white, and the gain."""


@dataclass(frozen=True)
class Denoiser:
    """Noise is `sigma^2 covariance` over a patch, times `levels^2` where it is uneven."""

    prior: MixturePrior
    effort: Effort
    mixture: Mixture | None = None
    """The one that filters, once it has been adapted to an image."""
    scale: Scale = Scale()  # noqa: RUF009  (a tuple)
    _ready: dict[tuple[float, bytes], Estimator] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    """For the first few noises, since a plan meets the same in every frame and block."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ready": {}}

    @property
    def is_tuned(self) -> bool:
        return self.prior.schedule.tuning is not None

    @property
    def cuts(self) -> list[Cut]:
        """Along each axis of a patch: its grid's step, and how far a pixel's influence reaches."""
        steps = patch_steps(self.prior.patch, self.prior.schedule.stride)
        cuts, factor = (
            list(map(Cut, steps, reach(self.prior).tolist(), strict=True)),
            max(self.scale.factors),
        )
        cuts[-2:] = [Cut(factor * one.step, factor * one.margin) for one in cuts[-2:]]
        return cuts

    def adapted(
        self,
        y: Array,
        valid: Array,
        covariance: PatchCovariance,
        sigma: float,
        levels: Array | None,
    ) -> Denoiser:
        noise = sigma**2 * covariance(1)
        return replace(self, mixture=mixture_for(self.prior, y, valid, noise, levels, self.effort))

    def _estimator(self, covariance: PatchCovariance, sigma: float) -> Estimator:
        key, prior = (sigma, covariance(1).tobytes()), self.prior
        if (ready := self._ready.get(key)) is None:
            count = prior.schedule.fast_passes if self.effort == "fast" else None
            mixture, passes = (
                self.mixture or filtering_mixture(prior),
                prior.schedule.passes[:count],
            )
            ready = Estimator.prepared(prior, mixture, covariance, sigma, passes)
            if len(self._ready) < _MOST_READY:
                self._ready[key] = ready
        return ready

    def __call__(
        self, y: Array, covariance: PatchCovariance, sigma: float, levels: Array | None
    ) -> Array:
        """By the prior's own schedule. The best effort averages four variants of it."""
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

"""The default estimator for a mixture: passes of the widened prior, each narrower than the last."""

import copy
import math
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
from scipy.ndimage import gaussian_filter

from priorfield.estimator.engine import current_engine
from priorfield.estimator.passes import (
    Effort,
    Estimator,
    filtering_mixture,
    mirror_order,
    mixture_for,
)
from priorfield.estimator.schedule import Pass, Schedule
from priorfield.priors.gm_mrf import GMMRF
from priorfield.solvers.problem import Callback, Problem
from priorfield.solvers.result import Estimate
from priorfield.support.arrays import Array
from priorfield.support.progress import track

_MIRRORS = (), (-1,), (-2,), (-2, -1)
# The shares of the turns after which ADMM uses the fast tuned passes, and then all of them.
_TUNED_FROM = {"fast": (0.9, 1.0), "balanced": (0.65, 0.9), "best": (0.3, 0.5)}


def anneal_noise(
    problem: Problem, prior: GMMRF, strength: Array | float, effort: Effort, callback: Callback
) -> Estimate:
    """Denoising, by the prior's own schedule. The best effort averages four variants of it."""
    engine, real = current_engine(), np.broadcast_to(problem.real, problem.y.shape)
    noise, sigma, levels = problem.patch_noise(prior.patch, prior.channels)
    mixture = problem.decisions.once(
        "mixture", lambda: mixture_for(prior, problem.y, real, sigma**2 * noise, levels, effort)
    )
    if problem.decisions.is_rehearsal:
        return Estimate(problem.y)
    if isinstance(strength, np.ndarray):
        levels = np.sqrt(np.maximum(strength, 1)) * (1 if levels is None else levels)
    else:
        sigma *= math.sqrt(strength)
    passes = prior.schedule.passes[: prior.schedule.fast_passes if effort == "fast" else None]
    estimator = Estimator.prepared(prior, mixture, noise, sigma, passes)
    y = engine.array(problem.y, "float32")
    uneven = None if levels is None else engine.array(levels, "float32")

    def variant(n: int) -> Any:
        mirror, shift = (_MIRRORS[n], 0) if prior.schedule.symmetric else ((), n)
        turned = noise[np.ix_(*[mirror_order(prior, mirror)] * 2)]
        alike = np.allclose(turned, noise)
        own = estimator if alike else Estimator.prepared(prior, mixture, turned, sigma, passes)
        return own.mirrored(mirror)(engine, y, uneven, shift)

    count = len(_MIRRORS) if effort == "best" else 1
    total: Any = sum(map(variant, track(range(count), "Denoising", count)))
    x = engine.to_numpy(total / count)
    if prior.schedule.tuning is not None and (grain := problem.correlation.grain) is not None:
        # CT noise has little power at scales beyond a patch, so what was removed there is signal.
        scale = 2.5 * np.clip(grain, 1, 2.4)
        x += gaussian_filter(real * (problem.y - x), scale, truncate=3, axes=(-2, -1))
    if isinstance(strength, np.ndarray):
        # Noise left in by a weak filter would pass for texture, and spread to the next tissue.
        x += np.maximum(1 - strength, 0) * (problem.y - x)
    x = problem.clip(x)
    callback(x)
    return Estimate(x)


def anneal(
    problem: Problem,
    prior: GMMRF,
    x: Array,
    contrast: float,
    strength: float,
    effort: Effort,
    callback: Callback,
) -> Estimate:
    """Any operator: ADMM with momentum, whose prior step is a filter that narrows as it goes."""
    engine, pace, fit = current_engine(), problem.operator.pace, problem.proximal()
    noise = problem.image_noise * math.sqrt(strength)
    # The constants gave the least error on blurred, masked and projected validation images.
    last = math.hypot(1.06 * noise**0.55 * contrast**0.45, pace.floor * contrast)
    last *= pace.tuned_width if prior.schedule.tuning else 1
    # Two turns share a width, since on a small image a filter takes as long to make as to use.
    widths = np.geomspace(max(pace.first * contrast, 1.5 * last), last, (pace.turns + 1) // 2)
    widths = widths.repeat(2)[-pace.turns :].tolist()
    denoiser_for = lru_cache(1)(partial(_turn_denoiser, prior, pace.sparser))
    some, every = (share + pace.delay for share in _TUNED_FROM[effort])
    # On validation scans, a 3-D prior did best with about half the penalty.
    rho = pace.rho * strength * (0.55 if len(prior.patch) > 2 else 1)
    estimate, ahead, dual = x, x, np.zeros_like(x)
    for turn, width in enumerate(track(widths, "Restoring", len(widths))):
        done = (turn + 1) / len(widths)
        x = fit(ahead - dual, rho * (problem.sigma / width) ** 2, x)
        denoiser = denoiser_for(width, "all" if done > every else "fast" if done > some else None)
        filtered = denoiser(engine, engine.array(x + dual, "float32"), None, turn)
        before, estimate = estimate, problem.clip(engine.to_numpy(filtered))
        if done <= 0.8:
            estimate = np.maximum(estimate, pace.least)
        dual = pace.memory * (dual + x - estimate)
        ahead = estimate + pace.momentum * (turn > 0) * (estimate - before)
        callback(estimate)
    return Estimate(estimate)


def _turn_denoiser(
    prior: GMMRF, sparser: int, width: float, tuned: Literal["fast", "all"] | None
) -> Estimator:
    """Those of the prior's `tuned` passes, or else one plain pass."""
    schedule, white = prior.schedule, np.eye(prior.mixture.size)
    if schedule.tuning is not None and tuned:
        passes = schedule.passes[: schedule.fast_passes if tuned == "fast" else None]
        return Estimator.prepared(prior, filtering_mixture(prior), white, 1.1 * width, passes)
    plain = copy.copy(prior)
    stride = max(round(max(prior.patch) / 3), 1) + sparser
    plain.schedule = Schedule((Pass(temperature=1.7, taper=0.22, vote=0.25),), stride, rank=32)
    return Estimator.prepared(plain, prior.mixture, white, width, plain.schedule.passes)

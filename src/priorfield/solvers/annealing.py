"""The default estimator for a mixture: passes of the widened prior, each narrower than the last."""

import math
from functools import lru_cache

import numpy as np
from scipy.ndimage import gaussian_filter

from priorfield.estimator.denoiser import Denoiser
from priorfield.estimator.engine import current_engine
from priorfield.solvers.problem import Callback, Problem
from priorfield.solvers.result import Estimate
from priorfield.support.arrays import Array
from priorfield.support.progress import track


def anneal_noise(
    problem: Problem, denoiser: Denoiser, strength: Array | float, callback: Callback
) -> Estimate:
    """Denoising, by the prior's own schedule."""
    noise, sigma, levels = problem.patch_noise(denoiser.prior.patch, denoiser.prior.channels)
    if isinstance(strength, np.ndarray):
        levels = np.sqrt(np.maximum(strength, 1)) * (1 if levels is None else levels)
    else:
        sigma *= math.sqrt(strength)
    x = denoiser(problem.y, noise, sigma, levels)
    if denoiser.is_tuned and (grain := problem.correlation.grain) is not None:
        # CT noise has little power at scales beyond a patch, so what was removed there is signal.
        scale = 2.5 * np.clip(grain, 1, 2.4)
        x += gaussian_filter(problem.real * (problem.y - x), scale, truncate=3, axes=(-2, -1))
    if isinstance(strength, np.ndarray):
        # Noise left in by a weak filter would pass for texture, and spread to the next tissue.
        x += np.maximum(1 - strength, 0) * (problem.y - x)
    x = problem.clip(x)
    callback(x)
    return Estimate(x)


def anneal(
    problem: Problem,
    denoiser: Denoiser,
    x: Array,
    contrast: float,
    strength: float,
    callback: Callback,
) -> Estimate:
    """Any operator: ADMM with momentum, whose prior step is a filter that narrows as it goes."""
    engine, pace, fit = current_engine(), problem.operator.pace, problem.proximal()
    noise = problem.image_noise * math.sqrt(strength)
    # The constants gave the least error on blurred, masked and projected validation images.
    last = math.hypot(1.06 * noise**0.55 * contrast**0.45, pace.floor * contrast)
    last *= pace.tuned_width if denoiser.is_tuned else 1
    # Two turns share a width, since on a small image a filter takes as long to make as to use.
    widths = np.geomspace(max(pace.first * contrast, 1.5 * last), last, (pace.turns + 1) // 2)
    widths = widths.repeat(2)[-pace.turns :].tolist()
    prepared = lru_cache(1)(denoiser.for_white_noise)
    # On validation scans, a 3-D prior did best with about half the penalty.
    rho = pace.rho * strength * (0.55 if len(denoiser.prior.patch) > 2 else 1)
    estimate, ahead, dual = x, x, np.zeros_like(x)
    for turn, width in enumerate(track(widths, "Restoring", len(widths))):
        done = (turn + 1) / len(widths)
        x = fit(ahead - dual, rho * (problem.sigma / width) ** 2, x)
        passes = prepared(width, denoiser.tuned_passes(done, pace.delay), pace.sparser)
        filtered = passes(engine, engine.array(x + dual, "float32"), None, turn)
        before, estimate = estimate, problem.clip(engine.to_numpy(filtered))
        if done <= 0.8:
            estimate = np.maximum(estimate, pace.least)
        dual = pace.memory * (dual + x - estimate)
        ahead = estimate + pace.momentum * (turn > 0) * (estimate - before)
        callback(estimate)
    return Estimate(estimate)

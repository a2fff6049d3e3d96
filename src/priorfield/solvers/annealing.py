"""The default estimator for a mixture: passes of the widened prior, each narrower than the last."""

import math
from dataclasses import replace

import numpy as np

from priorfield.arrays import Array
from priorfield.priors.gm_mrf import GMMRF
from priorfield.priors.schedule import Pass
from priorfield.progress import track
from priorfield.solvers.problem import Callback, Problem
from priorfield.solvers.result import Estimate


def anneal_noise(
    problem: Problem, prior: GMMRF, strength: Array | float, callback: Callback
) -> Estimate:
    """Denoising, by the prior's own schedule."""
    y, schedule = problem.y, prior.schedule
    covariance, sigma, levels = problem.patch_noise(prior.patch, prior.channels)
    patch_filter = prior.widened(covariance)
    if schedule.adapts:
        patch_filter = patch_filter.adapted(
            y, np.broadcast_to(problem.real, y.shape), sigma, levels
        )
    if np.ndim(strength):
        levels = np.sqrt(strength) * (1 if levels is None else levels)
    else:
        sigma *= math.sqrt(strength)
    estimate, result = y, y.copy()
    for turn, step in enumerate(track(schedule.passes, "Denoising", len(schedule.passes))):
        x = estimate + step.noisy_share * (y - estimate)
        estimate = patch_filter.prepare(step.width * sigma, step, schedule.stride)(x, turn, levels)
        estimate = problem.clip(estimate)
        result += step.result_share * (estimate - y)
        callback(estimate if turn + 1 < len(schedule.passes) else problem.clip(result))
    return Estimate(problem.clip(result))


def anneal(
    problem: Problem, prior: GMMRF, x: Array, contrast: float, strength: float, callback: Callback
) -> Estimate:
    """Any operator: ADMM with momentum, whose prior step is a filter that narrows as it goes."""
    pace, unbounded = problem.operator.pace, replace(problem, bounds=None)
    noise = problem.image_noise * math.sqrt(strength)
    # The constants gave the least error on blurred, masked and projected validation images.
    last = math.hypot(1.06 * noise**0.55 * contrast**0.45, pace.floor * contrast)
    widths = np.geomspace(max(pace.first * contrast, 1.5 * last), last, pace.stages).tolist()
    patch_filter, step = prior.widened(), Pass(temperature=1.7, taper=0.22, vote=0.25)
    estimate, ahead, dual = x, x, np.zeros_like(x)
    for stage, width in enumerate(track(widths, "Restoring", len(widths))):
        one_pass = patch_filter.prepare(width, step, prior.schedule.stride + pace.sparser)
        pull = pace.pull * strength * (problem.sigma / width) ** 2
        for turn in range(2 * stage, 2 * stage + 2):
            x = unbounded.pulled_towards(ahead - dual, pull, x, pace.steps)
            before, estimate = estimate, problem.clip(one_pass(x + dual, turn, None))
            if stage < 0.7 * len(widths):
                estimate = np.maximum(estimate, pace.least)
            dual = 0.66 * (dual + x - estimate)
            ahead = estimate + pace.momentum * (turn > 0) * (estimate - before)
            callback(estimate)
    return Estimate(estimate)

"""The default estimator for a mixture: passes of the widened prior, each narrower than the last."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from priorfield.estimator.denoiser import Denoiser
from priorfield.estimator.engine import current_engine
from priorfield.images.resampling import blurred
from priorfield.noise.spectrum import Correlation
from priorfield.noise.streaks import restreaked
from priorfield.operators.protocol import Coverage
from priorfield.solvers.problem import Callback, Problem
from priorfield.solvers.result import Estimate
from priorfield.stacks.link import denoise_linked
from priorfield.support.arrays import Array
from priorfield.support.progress import track

_RHO = 0.41  # ADMM's penalty: the weight of the filtered image against the measurements
_GROUP_LAGS = {"fast": (0,), "balanced": (0, 2), "best": (0, 2)}
_GROUPS_FROM = 0.65  # of the turns
_LARGE = 256  # pixels along a side


class Pace(NamedTuple):
    """The settings of `anneal`, which gave the least error on validation images."""

    turns: int = 18
    """Each fits the measurements, and then filters."""
    first: float = 1.9
    """The noise that the first turn filters for, as a multiple of the image's contrast."""
    floor: float = 0.42
    """That of the last turn, if the measurements are exact."""
    tuned_width: float = 1.9
    """A tuned prior does best if the last is this many times as large."""
    momentum: float = 0.66
    memory: float = 0.66
    """The share of ADMM's dual variable that a turn passes on."""
    sparser: int = 1
    """Added to the prior's stride."""
    overlap: int | None = None
    """The least that patches share in those early turns, if that may be under half."""
    delays: tuple[float, float] = 0.0, 0.0
    """The shares of the turns by which its fast passes, and all of them, start later than usual."""

    @classmethod
    def of(cls, seen: Coverage, may_hurry: bool) -> Pace:
        """Where much is missing, many cheap turns gain more than a few careful ones."""
        if seen.sparsity is not None:
            few = float(np.interp(seen.sparsity, (1.5, 5.5), (0, 1)))
            turns = int(np.clip(7 + 0.9 * seen.sparsity, 8, 32)) + 12 * seen.lacks_wedge
            momentum = 0.75 if seen.lacks_wedge else 0.6
            pace = cls(turns, 1.6, 0.33, 2.0 - 0.55 * few, momentum, 0.52 + 0.24 * few, sparser=2)
            if seen.lacks_wedge or not may_hurry:
                return pace
            # With fewer views a longer memory stands in for the costly passes, until they are so
            # few that it overshoots.
            brisk = float(np.interp(seen.sparsity, (1.5, 5.5, 9), (0, 1, 0)))
            return pace._replace(
                momentum=momentum - 0.1 * brisk,
                memory=pace.memory + 0.14 * brisk,
                sparser=4,
                overlap=2,
                delays=(0, 0.11 * brisk),
            )
        if seen.known_share is not None and seen.known_share <= 0.5:
            delay = float(np.interp(seen.known_share, (0.2, 0.45), (0.2, 0)))
            return cls(20, first=3.3, tuned_width=1.0, memory=0.8, sparser=2, delays=(delay, delay))
        return cls() if seen.known_share is None else cls(tuned_width=1.0)


def denoised(problem: Problem, denoiser: Denoiser, strength: Array | float) -> Array:
    """`strength` multiplies the noise's variance."""
    noise, sigma, levels = problem.patch_noise(denoiser.prior.patch, denoiser.prior.channels)
    if isinstance(strength, np.ndarray):
        levels = np.sqrt(strength) * (1 if levels is None else levels)
    else:
        sigma *= math.sqrt(strength)
    if not problem.links:
        return denoiser(problem.y, noise, sigma, levels)

    def denoise_planes(y: Array, level: float, uneven: Array) -> Array:
        return denoiser(y, noise, level * sigma, uneven if levels is None else uneven * levels)

    spreads = problem.spreads * np.sqrt(strength, dtype=np.float32)
    lags = _GROUP_LAGS[denoiser.effort]
    return denoise_linked(
        problem.y, spreads, problem.correlation, problem.links, denoise_planes, lags
    )


def anneal_noise(
    problem: Problem, denoiser: Denoiser, strength: Array | float, callback: Callback
) -> Estimate:
    """Denoising, by the prior's own schedule."""
    # Noise left in by a weak filter would pass for texture, and spread to the next tissue or plane.
    is_blended = isinstance(strength, np.ndarray) or bool(problem.links)
    weakest = np.maximum(strength, 1) if is_blended else strength
    if problem.streaks is None:
        x = denoised(problem, denoiser, weakest)
    else:
        y = restreaked(problem.y, -problem.streaks)
        noise = y - denoised(replace(problem, y=y), denoiser, weakest)
        x = problem.y - restreaked(noise, problem.streaks)
    if (schedule := denoiser.prior.schedule).kept_width:
        low, high = sorted(schedule.kept_range)
        removed = (problem.real & (low < x) & (x < high)) * (problem.y - x)
        axes = range(-len(denoiser.prior.patch), 0)
        x += _coarse_part(removed, schedule.kept_width, axes)
    if is_blended:
        x += np.maximum(1 - strength, 0) * (problem.y - x)
    # Noise only widens the range of values, so what lies outside it is the filter's overshoot.
    x = problem.clip(x.clip(problem.y.min(), problem.y.max()))
    callback(x)
    return Estimate(x)


def _coarse_part(values: Array, width: float, axes: range) -> Array:
    """A blur, sharpened once. For the same contrast of a disc, it passes less noise than a blur."""
    once = blurred(values, width, axes)
    return 2 * once - blurred(once, width, axes)


def anneal(
    problem: Problem,
    denoiser: Denoiser,
    x: Array,
    contrast: float,
    strength: float,
    callback: Callback,
) -> tuple[Array, Problem]:
    """Any operator: ADMM with momentum, whose prior step is a filter that narrows as it goes.

    It gives the estimate, and the problem as that has reweighted it.
    """
    engine, coverage = current_engine(), problem.operator.coverage
    links_slices = len(denoiser.prior.patch) > 2
    # Cheaper turns cost a 3-D prior or a small image some error, and the latter is quick anyway.
    pace = Pace.of(coverage, may_hurry=not links_slices and min(x.shape[-2:]) >= _LARGE)
    noise = problem.image_noise * math.sqrt(strength)
    # The constants gave the least error on blurred, masked and projected validation images.
    last = math.hypot(1.06 * noise**0.55 * contrast**0.45, pace.floor * contrast)
    last *= pace.tuned_width if denoiser.is_tuned else 1
    # Two turns share a width, since on a small image a filter takes as long to make as to use.
    widths = np.geomspace(max(pace.first * contrast, 1.5 * last), last, (pace.turns + 1) // 2)
    widths = widths.repeat(2)[-pace.turns :].tolist()
    prepared = lru_cache(1)(denoiser.for_white_noise)

    def filtered(y: Array, turn: int, done: float) -> Array:
        def denoise_planes(y: Array, level: float = 1, uneven: Array | None = None) -> Array:
            count = denoiser.tuned_passes(done, pace.delays)
            passes = prepared(level * widths[turn], count, pace.sparser, pace.overlap)
            levels = None if uneven is None else engine.array(uneven, "float32")
            return engine.to_numpy(passes(engine, engine.array(y, "float32"), levels, turn))

        if not problem.links:
            return denoise_planes(y)
        y, lags = y.astype(np.float32), [turn] * (done > _GROUPS_FROM)
        spreads = np.full_like(y, widths[turn])
        return denoise_linked(y, spreads, Correlation(), problem.links, denoise_planes, lags)

    # On validation scans, a 3-D prior did best with about half the penalty.
    rho = _RHO * strength * (0.55 if links_slices else 1)
    estimate, ahead, dual = x, x, np.zeros_like(x)
    judged = np.linspace(0, len(widths), problem.reweightings + 2)[1:-1].astype(int)
    for turn, width in enumerate(track(widths, "Restoring", len(widths))):
        problem = problem.reweighted(estimate) if turn in judged else problem
        done = (turn + 1) / len(widths)
        x = problem.surrogate(estimate).proximal(
            ahead - dual, rho * (problem.sigma / width) ** 2, x
        )
        before, estimate = estimate, problem.clip(filtered(x + dual, turn, done))
        if done <= 0.8:  # the last turns let go, so that noise about the least value has no bias
            estimate = np.maximum(estimate, coverage.least)
        dual = pace.memory * (dual + x - estimate)
        ahead = estimate + pace.momentum * (turn > 0) * (estimate - before)
        callback(problem.whole(estimate))
    return estimate, problem

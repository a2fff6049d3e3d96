"""A trial on a small part of the image, to see whether the estimate of its noise holds."""

from dataclasses import replace

import numpy as np

from priorfield.images.blocks import Region
from priorfield.noise.bands import SIDE
from priorfield.noise.survey import cut
from priorfield.planning.plan import Plan
from priorfield.solvers.annealing import denoised
from priorfield.solvers.problem import Problem
from priorfield.support.arrays import Array

_SIDE = 96
_FEWEST_BLOCKS = 40
_FLATTEST = 0.3  # of the blocks
# Ratios of the blocks' standard deviations to the noise's.
_USUAL = 0.7, 1.35
_MUCH_REMOVED = 0.55
_AGREEING = 0.06  # the share by which the fine detail of noise differs from all of it


def _trial_part(problem: Problem, depth: int, has_channels: bool) -> Problem:
    """In the middle planes, the part with the most pixels that differ from their neighbours."""
    shape, real = problem.y.shape, np.broadcast_to(problem.real, problem.y.shape)
    sides = [*(1,) * len(shape), depth, _SIDE, _SIDE][-len(shape) :]
    sides[0] = shape[0] if has_channels else sides[0]

    def region(down: float, across: float) -> Region:
        places = zip([*(0.5,) * (len(shape) - 2), down, across], shape, sides, strict=True)
        starts = [int(place * max(size - side, 0)) for place, size, side in places]
        return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))

    def score(part: Region) -> int:
        return int(np.count_nonzero((np.diff(problem.y[part]) != 0) & real[part][..., 1:]))

    best = max(
        (region(down, across) for down in (0.5, 0.2, 0.8) for across in (0.5, 0.2, 0.8)), key=score
    )
    return replace(problem, y=problem.y[best], weights=problem.weights[best], real=real[best])


def misfit(plan: Plan, problem: Problem) -> float:
    """The factor by which the noise is larger than was assumed, or 1 if nothing says so.

    Flat regions should vary as much as the noise does. More may be texture, unless it is
    white and the filter takes much of it.
    """
    fit = next(iter(plan.fits), None)
    if not (fit and fit.denoiser and problem.is_direct) or min(problem.y.shape[-2:]) < _SIDE // 2:
        return 1.0
    depth = (1, *fit.prior.patch)[-3]
    part = _trial_part(problem, depth, "c" in plan.header.axes)
    part = next(plan.components.split(part)) if plan.components else part
    varies = np.mean(np.diff(_blocks(part.y, part)) != 0, axis=1) > 0.5
    usable = varies & _blocks(np.asarray(part.real), part).all(axis=1)
    if np.count_nonzero(usable) < _FEWEST_BLOCKS:
        return 1.0
    variances = part.sigma**2 * _blocks(1 / part.weights, part)[usable].mean(axis=1)
    # A block's own mean is no part of its variance.
    expected = variances * (1 - part.correlation.covariance((SIDE, SIDE)).mean())

    def ratios(values: Array) -> Array:
        return np.sqrt(_blocks(values, part)[usable].var(axis=1, dtype=float) / expected)

    # A refit changes the level everywhere, so nearly every block must call for it.
    total = ratios(part.y)
    quiet, usual, loud = np.quantile(total, [0.05, 0.25, 0.75]).tolist()
    # In the dark, the filter is told of more noise than a law gives, on purpose.
    if 0 < loud < _USUAL[0] and not any(one.follows_signal for one in plan.posing.noises):
        return max(usual, loud / 2)
    # Any other spectrum than white may be that of a texture.
    if quiet <= _USUAL[1] or not part.correlation.is_white:
        return 1.0
    x = denoised(part, replace(fit.denoiser, effort="fast"), 1.0)
    steps = np.diff(_blocks(part.y, part)[usable].reshape(-1, SIDE, SIDE))
    flat = ratios(x) <= np.quantile(ratios(x), _FLATTEST)
    taken, seen, fine = (
        float(np.median(one[flat]))
        for one in (ratios(part.y - x), total, np.sqrt(steps.var(axis=(1, 2)) / variances / 2))
    )
    return seen if taken > _MUCH_REMOVED and abs(fine - seen) < _AGREEING * seen else 1.0


def _blocks(values: Array, part: Problem) -> Array:
    planes = np.broadcast_to(values, part.y.shape).reshape(-1, *part.y.shape[-2:])
    return np.concatenate([cut(one, SIDE // 2) for one in planes]).reshape(-1, SIDE**2)

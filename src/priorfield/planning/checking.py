"""A trial on a small part of the image, to see whether the estimate of its noise holds."""

from dataclasses import replace

import numpy as np

from priorfield.images.blocks import Region
from priorfield.noise.survey import cut
from priorfield.planning.plan import Plan
from priorfield.solvers.problem import Problem
from priorfield.solvers.scales import denoise_at_scales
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
    scale = fit.denoiser.scale._replace(factors=fit.denoiser.scale.factors[:1], dim=None)
    x = denoise_at_scales(part, replace(fit.denoiser, effort="fast", scale=scale), 1.0)

    def blocks(values: Array) -> Array:
        planes = np.broadcast_to(values, x.shape).reshape(-1, *x.shape[-2:])
        return np.concatenate([cut(one, 8) for one in planes]).reshape(-1, 256)

    varies = np.mean(np.diff(blocks(part.y)) != 0, axis=1) > 0.5
    usable = varies & blocks(np.asarray(part.real)).all(axis=1)
    if np.count_nonzero(usable) < _FEWEST_BLOCKS:
        return 1.0
    # A block's own mean is no part of its variance.
    expected = (
        part.sigma**2
        * (1 - part.correlation.covariance((16, 16)).mean())
        * blocks(1 / part.weights).mean(axis=1)
    )
    removed, kept, total = (
        blocks(one).var(axis=1, dtype=float)[usable] / expected[usable]
        for one in (part.y - x, x, part.y)
    )
    flat, pair = kept <= np.quantile(kept, _FLATTEST), part.correlation.covariance((2, 2))
    steps = np.diff(blocks(part.y).reshape(-1, 16, 16)).var(axis=(1, 2), dtype=float)[usable]
    steps /= (
        2
        * (pair[0, 0] - pair[0, 1])
        * part.sigma**2
        * blocks(1 / part.weights).mean(axis=1)[usable]
    )
    taken, seen, fine = (float(np.median(one[flat])) ** 0.5 for one in (removed, total, steps))
    is_noise = taken > _MUCH_REMOVED and abs(fine - seen) < _AGREEING * seen
    is_noise &= part.correlation.is_white  # any other spectrum may be that of the texture itself
    # A refit changes the level everywhere, so nearly every block must call for it.
    quiet, loud = np.sqrt(np.quantile(total, [0.05, 0.75]))
    # In the dark, the filter is told of more noise than a law gives, on purpose.
    has_law = any(one.follows_signal for one in plan.posing.noises)
    is_too_high, is_too_low = 0 < loud < _USUAL[0] and not has_law, quiet > _USUAL[1] and is_noise
    return max(seen, loud / 2) if is_too_high or is_too_low else 1.0

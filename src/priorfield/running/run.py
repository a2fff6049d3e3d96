"""A plan, carried out on one piece of the measurements."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorfield.planning.plan import Plan, is_flat
from priorfield.planning.posing import Posed
from priorfield.planning.strength import pixel_strengths
from priorfield.solvers.choice import Solver
from priorfield.solvers.problem import Callback, Problem
from priorfield.solvers.result import Estimate
from priorfield.support.arrays import Array


def run(
    plan: Plan,
    posed: Posed,
    guess: Array | None = None,
    callback: Callable[[Array], object] | None = None,
) -> Estimate:
    """It depends on nothing else. `guess` is the problem's first, if that is at hand."""
    guess = posed.problem.first_guess() if guess is None else guess
    problem, options = replace(posed.problem, links=plan.links_in(guess.shape)), plan.options
    # False colours stand for `posed.y`. Otherwise that is the image, with its outliers mended.
    noisy = posed.piece.values if plan.posing.palette or options.strength == 0 else posed.y
    if not plan.fits or is_flat(problem, guess) or (problem.is_direct and options.strength == 0):
        x = _framed(plan, posed, noisy if problem.is_direct else problem.whole(guess))
        return Estimate(x, [] if options.method == "map" else None)
    strengths = pixel_strengths(options.strength, posed.y)

    known: Array | bool = posed.known
    if options.keep and options.operator is not None:
        noisy, known = problem.whole(problem.operator.direct(problem.y, problem.weights > 0)), True

    def finished(x: Array) -> Array:
        x = plan.posing.inverse(x, posed)
        if options.keep:
            x = x + np.float32(options.keep) * np.where(known, noisy - x, 0)
        return _framed(plan, posed, x)

    def report(x: Array) -> None:
        if callback is not None:
            callback(finished(x))

    if plan.components is None:
        estimate = _solve(plan, 0, problem, guess, strengths, report)
        return estimate._replace(x=finished(estimate.x))
    values, converged = plan.components.values(problem), True
    strengths = strengths.mean(axis=0) if isinstance(strengths, np.ndarray) else strengths
    for n, one in enumerate(plan.components.split(problem)):
        estimate = _solve(plan, n, one, one.y, strengths, lambda _: None)
        values[n], converged = estimate.x, converged and estimate.converged
        if callback is not None:
            report(plan.components.join(values))
    return Estimate(finished(problem.clip(plan.components.join(values))), None, converged)


def _solve(
    plan: Plan,
    number: int,
    problem: Problem,
    guess: Array,
    strength: Array | float,
    callback: Callback,
) -> Estimate:
    # A sample without contrast decided no scale, so the piece has to.
    fit = None if is_flat(problem, guess) else plan.fits[number] or plan.fit(number, problem, guess)
    if fit is None:
        return Estimate(problem.whole(guess))
    solver = Solver(plan.options.method, plan.options.iterations, plan.options.tolerance)
    prior = fit.prior.with_channel_axis(0)
    return solver(problem, prior, fit.denoiser, guess, fit.contrast, strength, callback)


def _framed(plan: Plan, posed: Posed, x: Array) -> Array:
    """What the user asked for, with padding, and any exact pixels, as they were."""
    operator, limits, (values, valid, *_) = posed.problem.operator, plan.options.limits, posed.piece
    x = operator.framed(x).astype(np.float32)
    if limits is not None:
        x.clip(*limits, out=x)
    if operator.keeps_grid:
        kept = operator.measured & ~valid
        if operator.is_diagonal:
            kept &= posed.piece.has_weight
        if plan.options.operator is not None:
            kept &= np.isfinite(values)
        if operator.is_diagonal and posed.problem.sigma == 0 and limits is None:
            kept |= posed.known & (posed.y == values)
        np.copyto(x, values, where=kept)
    return x

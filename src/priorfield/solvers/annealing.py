"""The default estimator: passes of a widened mixture, each narrower than the last."""

from collections.abc import Callable

from priorfield.arrays import Array
from priorfield.priors.gm_mrf import GMMRF
from priorfield.progress import track
from priorfield.solvers.result import Estimate


def anneal(y: Array, prior: GMMRF, sigma: float, callback: Callable[[Array], None]) -> Estimate:
    passes = prior.schedule.passes
    estimate, result = y, y.copy()
    for turn, step in enumerate(track(passes, "Denoising", len(passes))):
        x = estimate + step.noisy_share * (y - estimate)
        estimate = prior.filter(x, step.width * sigma, step, turn)
        result += step.result_share * (estimate - y)
        callback(estimate if turn + 1 < len(passes) else result)
    return Estimate(result)

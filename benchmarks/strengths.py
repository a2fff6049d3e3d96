"""Searching for a method's best strength."""

import numpy as np
from scipy.optimize import minimize_scalar

from benchmarks.harness import rmse


def best_strength(method, inputs, truths, span=4.0, precision=0.06):
    """The mean RMSE, the strength and the outputs of `method(y, strength)` at its best."""
    tried = []

    def error(log_strength):
        outputs = [method(y, np.exp(log_strength)) for y in inputs]
        tried.append(
            (np.mean(list(map(rmse, outputs, truths, strict=True))), np.exp(log_strength), outputs)
        )
        return tried[-1][0]

    limits = (-np.log(span), np.log(span))
    minimize_scalar(error, bounds=limits, method="bounded", options={"xatol": precision})
    best = min(tried, key=lambda trial: trial[0])
    assert abs(np.log(best[1])) < np.log(span) - precision, "the best strength is out of range"
    return best

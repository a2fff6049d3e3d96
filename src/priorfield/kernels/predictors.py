"""The gated mixture of linear predictors: equations 7, 8 and 11 to 14 of Haneda and Bouman."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.kernels.softmax import softmax
from priorfield.support.arrays import Array

BLOCK = 256


@kernel
def _fill_inputs(
    values: Array, neighbours: Array, scale: float, inputs: Array, norms: Array
) -> None:
    """Rows of `inputs`: the neighbours less their mean (`z'`), the pixel less that mean, and 1."""
    real = inputs.dtype.type
    size = neighbours.shape[0]
    means = inputs[size]
    means[:], norms[:], inputs[size + 1] = 0, 0, 1
    for j in range(size):
        row = neighbours[j]
        for s in range(values.size):
            means[s] += row[s] * real(1 / size)
    for j in range(size):
        row = neighbours[j]
        for s in range(values.size):
            inputs[j, s] = (row[s] - means[s]) * real(1 / scale)
            norms[s] += inputs[j, s] ** 2
    for s in range(values.size):
        means[s] = (values[s] - means[s]) * real(1 / scale)


@kernel
def derivatives(
    values: Array,
    neighbours: Array,
    first: int,
    last: int,
    scale: float,
    power: float,
    tables: Array,
    biases: Array,
    rows: Array,
    out: Array,
) -> None:
    """For pixels `first:last`, the rows of `out` become `d`, `H_ss` and each `H_sr`.

    The first half of `tables` turns the inputs into the gate's logits, but for equation 14's
    factor and the `biases`. The second half turns them into each predictor's error in sigmas.
    """
    real = values.dtype.type
    classes, size = biases.size, neighbours.shape[0]
    inputs = np.zeros((size + 2, BLOCK), real)
    products = np.empty((2 * classes, BLOCK), real)
    sums = np.empty((size + 2, BLOCK), real)
    factors = np.empty(BLOCK, real)
    weights, errors = products[:classes], products[classes:]
    for start in range(first, last, BLOCK):
        stop = min(start + BLOCK, last)
        _fill_inputs(values[start:stop], neighbours[:, start:stop], scale, inputs, factors)
        for s in range(BLOCK):
            factors[s] = max(factors[s], real(1e-20)) ** real((power - 1) / 2)
        np.dot(tables, inputs, products)
        for k in range(classes):
            for s in range(BLOCK):
                weights[k, s] = factors[s] * weights[k, s] + biases[k] - errors[k, s] ** 2 / real(2)
        softmax(weights)
        for k in range(classes):
            for s in range(BLOCK):
                errors[k, s] *= weights[k, s]
        np.dot(rows[:1], errors, sums[:1])
        np.dot(rows[1:], weights, sums[1:])
        for j in range(size + 2):
            target = out[j, start:stop]
            for s in range(target.size):
                target[s] = sums[j, s]

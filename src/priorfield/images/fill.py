"""Local averages, also for pixels that have no value."""

import numpy as np

from priorfield.support.arrays import Array

LOCAL_CELL = 32


def fill_gaps(values: Array, known: Array, far: float | None = None) -> Array:
    """`values`, with each pixel that is not `known` set to the mean of known ones nearby.

    The last two axes are rows and columns. A plane with nothing known becomes 0. With `far`, pixels
    tend to that value some `LOCAL_CELL` away from any known one, so the filling is local.
    """
    if known.all():
        return values
    return _pull_push(np.where(known, values, 0), known.astype(np.float32), far, 1)


def _pull_push(weighted: Array, weights: Array, far: float | None, cell: int) -> Array:
    """Averages at half the size stand in wherever the weights fall short of 1."""
    rows, columns = weights.shape[-2:]
    if far is not None and cell == LOCAL_CELL:
        return (weighted + np.maximum(1 - weights, 0) * far) / np.maximum(weights, 1)
    if (rows == columns == 1 and far is None) or weights.min() >= 1:
        return weighted / np.maximum(weights, 1)
    coarse = _pull_push(_halve(weighted), _halve(weights), far, 2 * cell)
    guess = _double(_double(coarse, -1), -2)[..., :rows, :columns]
    return (weighted + np.maximum(1 - weights, 0) * guess) / np.maximum(weights, 1)


def _halve(values: Array) -> Array:
    """Sums over 2x2 blocks."""
    margins = [(0, 0)] * (values.ndim - 2) + [(0, size % 2) for size in values.shape[-2:]]
    even = np.pad(values, margins)
    pairs = even[..., ::2, :] + even[..., 1::2, :]
    return pairs[..., ::2] + pairs[..., 1::2]


def _double(values: Array, axis: int) -> Array:
    """Linear interpolation to twice the length."""
    fine = np.arange(2 * values.shape[axis])
    farther = np.clip(fine // 2 + 2 * (fine % 2) - 1, 0, values.shape[axis] - 1)
    return 0.75 * values.take(fine // 2, axis) + 0.25 * values.take(farther, axis)


def local_mean(values: Array, side: int) -> Array:
    """Over squares of an odd `side` in the last two axes."""
    margins = [(0, 0)] * (values.ndim - 2) + [(side // 2, side // 2)] * 2
    padded = np.pad(values, margins, "symmetric")
    rows, columns = values.shape[-2:]
    across = sum(padded[..., n : n + columns] / side for n in range(side))
    return np.asarray(sum(np.asarray(across)[..., n : n + rows, :] / side for n in range(side)))


def fill_lines(values: Array, known: Array) -> Array:
    """Gaps bridged along the last axis, or along the first for a line with nothing known."""
    if known.all():
        return values
    filled, places = np.where(known, values, 0), np.arange(values.shape[-1])
    some = np.maximum.reduce(known, axis=-1)
    for line in map(tuple, np.argwhere(some & ~known.all(axis=-1))):
        filled[line] = np.interp(places, places[known[line]], values[line][known[line]])
    if some.all():
        return filled
    views = (
        np.moveaxis(filled, 0, -2),
        np.moveaxis(np.broadcast_to(some[..., None], known.shape), 0, -2),
    )
    return np.moveaxis(fill_gaps(*views), -2, 0)

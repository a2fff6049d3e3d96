"""Offsets of whole rows and columns, such as a camera's amplifiers leave."""

import numpy as np
from scipy import linalg, ndimage

from priorfield.support.arrays import Array

_RUN = 8  # pixels; means over such runs are nearly Gaussian, and their median ignores edges
_MOST_RUNS = 64
_STRIPS = 4
_SHORTEST = 24  # rows
_SIGNIFICANT = 4.0  # standard errors of a correlation
_EDGE = 3.0  # standard deviations
# Neighbouring second differences of white offsets correlate by -2/3, and those of edges by -1/2.
_WHITE = -0.52


def row_offsets(plane: Array) -> Array:
    """One for each row. They are all 0 unless strips far apart show the same white pattern."""
    rows, runs = len(plane), plane.shape[1] // _RUN
    if rows < _SHORTEST or runs < _STRIPS:
        return np.zeros(rows, np.float32)
    means = plane[:, : runs * _RUN].reshape(rows, runs, _RUN)[:, :: -(-runs // _MOST_RUNS)]
    steps = np.diff(np.einsum("ijk->ij", means) / _RUN, axis=0).astype(np.float64)
    strips = np.array([_middle(part) for part in np.array_split(steps, _STRIPS, axis=1)])
    bends = np.diff(strips)
    # The median size of a normal variable is 0.6745; a few real edges do not move it.
    sizes = np.abs(bends.mean(axis=0))
    bends *= sizes < _EDGE * np.median(sizes) / 0.6745
    left, right = bends[: _STRIPS // 2].mean(axis=0), bends[_STRIPS // 2 :].mean(axis=0)
    shared, total = float(left @ right), np.sqrt((left @ left) * (right @ right))
    beside = (left[1:] @ right[:-1] + left[:-1] @ right[1:]) / 2
    # Second differences of white noise have half as many degrees of freedom as values.
    error = (2 / rows) ** 0.5
    if shared <= min(_SIGNIFICANT * error, 0.8) * total or beside > _WHITE * shared:
        return np.zeros(rows, np.float32)
    variance, uncertainty = shared / len(left) / 6, np.mean((left - right) ** 2) / 24
    return _posterior_mean(_middle(steps), variance, uncertainty).astype(np.float32)


def _middle(values: Array) -> Array:
    """The mean of the middle half of each row."""
    quarter = (values.shape[1] + 1) // 4
    return np.sort(values)[:, quarter : values.shape[1] - quarter].mean(axis=1)


def _posterior_mean(steps: Array, variance: float, uncertainty: float) -> Array:
    """Of white offsets, whose differences are the `steps` less the scene's own.

    EM finds how large the scene's steps are at each row, so that a real edge is kept.
    """
    steps = steps - ndimage.gaussian_filter1d(steps, 8)
    scene = np.maximum(steps**2 - 12 * variance, 0) + variance / 8
    for _ in range(4):
        weights = variance / (scene + uncertainty + variance / 1000)
        bands = [np.r_[0, -weights], 1 + np.r_[0, weights] + np.r_[weights, 0]]
        offsets = linalg.solveh_banded(bands, -np.diff(weights * steps, prepend=0, append=0))
        scene = 2 * ndimage.gaussian_filter1d((steps - np.diff(offsets)) ** 2, 2)
    return offsets


def line_offsets(plane: Array) -> tuple[Array, Array]:
    """Of the rows, and of the columns."""
    return row_offsets(plane), row_offsets(plane.T)

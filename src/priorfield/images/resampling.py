"""Coarser and finer grids of a plane, by whole factors. Both start at the first pixel."""

import numpy as np

from priorfield.support.arrays import Array, Shape

LOBES = 4
"""Of the Lanczos filter, on each side."""


def lanczos(factor: int) -> Array:
    """Its taps, which sum to 1, as does every `factor`-th one times the factor."""
    places = np.arange(-LOBES * factor, LOBES * factor).reshape(-1, factor) / factor
    taps = np.sinc(places) * np.sinc(places / LOBES)
    return (taps / taps.sum(axis=0) / factor).ravel()[1:].astype(np.float32)


def _padded(values: Array, axis: int, before: int, after: int) -> Array:
    """With that axis first."""
    lines = np.moveaxis(values, axis, 0)
    return np.pad(lines, [(before, after)] + [(0, 0)] * (values.ndim - 1), "reflect")


def shrink(values: Array, factor: int) -> Array:
    taps = lanczos(factor)
    for axis in (-2, -1) if factor > 1 else ():
        lines, length = _padded(values, axis, len(taps) // 2, len(taps) // 2), values.shape[axis]
        total = sum(tap * lines[n : n + length : factor] for n, tap in enumerate(taps) if tap)
        values = np.moveaxis(np.asarray(total), 0, axis)
    return np.ascontiguousarray(values)


def enlarge(values: Array, factor: int, shape: Shape) -> Array:
    """To the `shape` that it was shrunk from."""
    phases = np.r_[np.float32(0), factor * lanczos(factor)].reshape(-1, factor)[::-1].T
    for axis in (-1, -2) if factor > 1 else ():
        lines, length = _padded(values, axis, LOBES - 1, LOBES), values.shape[axis]
        fine = np.empty((length * factor, *lines.shape[1:]), values.dtype)
        for phase, taps in enumerate(phases):
            fine[phase::factor] = sum(tap * lines[n : n + length] for n, tap in enumerate(taps))
        values = np.moveaxis(fine[: shape[axis]], 0, axis)
    return np.ascontiguousarray(values)

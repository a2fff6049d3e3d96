"""Coarser and finer grids of a plane, by whole factors. Both start at the first pixel."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from priorfield.kernels import resampling as kernels
from priorfield.support.arrays import Array

LOBES = 4
"""Of the Lanczos filter, on each side."""


def lanczos(factor: int) -> Array:
    """Its taps, which sum to 1, as does every `factor`-th one times the factor."""
    places = np.arange(-LOBES * factor, LOBES * factor).reshape(-1, factor) / factor
    taps = np.sinc(places) * np.sinc(places / LOBES)
    return (taps / taps.sum(axis=0) / factor).ravel()[1:].astype(np.float32)


class Taps(NamedTuple):
    """Sample `i` of the new axis is the sum of `weights[i]` times the old one's `places[i]`."""

    places: Array
    weights: Array

    @classmethod
    def reflected(cls, places: Array, weights: Array, length: int) -> Taps:
        period = max(2 * length - 2, 1)
        inside = np.minimum(places % period, -places % period).astype(np.uint64)
        return cls(inside, np.ascontiguousarray(np.broadcast_to(weights, places.shape), np.float32))


@functools.lru_cache(64)
def shrinking(length: int, factor: int, fewest: int = 1) -> Taps:
    """An axis that would have under the `fewest` samples goes on as its mirror image."""
    taps, middles = lanczos(factor), factor * np.arange(max(math.ceil(length / factor), fewest))
    used = np.flatnonzero(np.abs(taps) > 1e-9)
    return Taps.reflected(np.add.outer(middles, used - len(taps) // 2), taps[used], length)


@functools.lru_cache(64)
def enlarging(length: int, factor: int) -> Taps:
    """To that `length`."""
    phases = np.r_[np.float32(0), factor * lanczos(factor)].reshape(-1, factor)[::-1].T
    cells, phase = np.divmod(np.arange(length), factor)
    places = np.add.outer(cells, np.arange(1 - LOBES, LOBES + 1))
    return Taps.reflected(places, phases[phase], math.ceil(length / factor))


@functools.lru_cache(64)
def _gaussian(length: int, width: float) -> Taps:
    gaps = np.arange(-(radius := round(3 * width)), radius + 1)
    places, weights = np.add.outer(range(length), gaps), np.exp(-((gaps / width) ** 2) / 2)
    return Taps.reflected(places, weights / weights.sum() * (places % length == places), length)


def tent(old: range, new: range) -> Taps:
    """Between two rows of even positions. It averages or interpolates, with no negative weight."""
    reach = max(new.step / old.step, 1)
    middles = (np.array(new) - old.start) / old.step
    places = np.add.outer(np.floor(middles - reach).astype(int) + 1, range(math.ceil(2 * reach)))
    weights = np.maximum(reach - np.abs(places - middles[:, None]), 0)
    return Taps.reflected(places, weights / weights.sum(axis=1, keepdims=True), len(old))


def _as_lines(values: Array, axis: int) -> Array:
    """With three axes, of which `axis` is the middle one."""
    axis %= values.ndim
    return np.ascontiguousarray(values).reshape(
        math.prod(values.shape[:axis]), values.shape[axis], -1
    )


def resample(values: Array, taps: Taps, axis: int) -> Array:
    if axis == -1:  # the kernel's vectors lie along the axes after it
        return np.ascontiguousarray(resample(values.mT, taps, -2).mT)
    lines = kernels.resample(_as_lines(values, axis), *taps)
    return lines.reshape(*values.shape[:axis], -1, *values.shape[axis + 1 :])


def resample_adjoint(values: Array, taps: Taps, axis: int, length: int) -> Array:
    """Back to an `axis` of that `length`."""
    lines = kernels.resample_adjoint(_as_lines(values, axis), *taps, length)
    return lines.reshape(*values.shape[:axis], -1, *values.shape[axis:][1:])


def blurred(values: Array, width: float, axes: Iterable[int] = (-2, -1)) -> Array:
    """By a Gaussian, with zeros beyond. It takes a third of SciPy's time."""
    for axis in axes:
        values = resample(values, _gaussian(values.shape[axis], width), axis)
    return values


def shrink(values: Array, factor: int) -> Array:
    for axis in (-2, -1) if factor > 1 else ():
        values = resample(values, shrinking(values.shape[axis], factor), axis)
    return np.ascontiguousarray(values)

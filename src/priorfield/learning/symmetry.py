"""Mixtures and networks that treat the eight mirror images and quarter turns of a patch alike.

An orbit is a class with its images. They share their parameters, so a patch teaches up to eight
classes at once. Orders (8, n) say where each image takes its values from: `turned = x[orders[g]]`.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from priorfield.estimator.mixture import Mixture
from priorfield.support.arrays import Array, Shape

# A kind of orbit is named by a 3x3 picture that has its symmetries. It has so many members:
ROUND = 0, 0, 0, 0, 1, 0, 0, 0, 0  # 1
LEVEL = 0, 0, 0, 1, 1, 1, 0, 0, 0  # 2
DIAGONAL = 1, 0, 0, 0, 1, 0, 0, 0, 1  # 2
SIDE = 0, 1, 0, 0, 0, 0, 0, 0, 0  # 4
CORNER = 1, 0, 0, 0, 0, 0, 0, 0, 0  # 4
SLANT = 1, 1, 0, 0, 0, 0, 0, 1, 1  # 4
LOPSIDED = 1, 1, 0, 0, 0, 0, 0, 0, 0  # 8


def pixel_orders(patch: Shape, channels: int = 1) -> Array:
    """Its last two sides are equal."""
    values = np.arange(math.prod(patch) * channels).reshape(*patch, channels)
    mirrors = values, np.flip(values, -2)
    return np.array([np.rot90(one, n, (-3, -2)).ravel() for one in mirrors for n in range(4)])


def _member_orders(members: Array, pixels: Array) -> Array | None:
    """Of the rows of `members`, if all their images are among them."""
    marks = (members[:, pixels] @ np.random.default_rng(0).normal(size=pixels.shape[1])).T
    if not np.allclose(np.sort(marks), np.sort(marks[0]), rtol=1e-9, atol=0):
        return None
    return marks.argsort()[:, marks[0].argsort().argsort()]


def orbit_orders(orbits: Sequence[Shape]) -> Array:
    """Of the members of such `orbits`, one after another."""
    orders, pixels = np.zeros((8, 0), int), pixel_orders((3, 3))
    for picture in orbits:
        own = _member_orders(np.unique(np.array(picture)[pixels], axis=0), pixels)
        assert own is not None
        orders = np.hstack([orders, orders.shape[1] + own])
    return orders


def class_orders(mixture: Mixture, patch: Shape) -> Array | None:
    """`None` unless the mixture is made of whole orbits."""
    if len(patch) < 2 or patch[-1] != patch[-2]:
        return None
    pixels = pixel_orders(patch, mixture.size // math.prod(patch))
    return _member_orders(mixture.means + mixture.covariances.sum(axis=2), pixels)


def ties(*axes: Array | int) -> Array:
    """For each entry of a table, the first that must equal it. Each axis has orders or a length."""
    orders = [np.tile(np.arange(one), (8, 1)) if isinstance(one, int) else one for one in axes]
    shape = [one.shape[1] for one in orders]
    entries = np.arange(math.prod(shape)).reshape(shape)
    return functools.reduce(
        np.minimum, (entries[np.ix_(*one)] for one in zip(*orders, strict=True))
    )


def tied(table: Array, firsts: Array, xp: Any = np) -> Array:
    """With the mean of the entries that `ties` makes equal."""
    sums, counts = (xp.bincount(firsts.ravel(), one) for one in (table.ravel(), None))
    return (sums / counts.clip(1))[firsts]

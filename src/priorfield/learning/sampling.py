"""A uniform sample of the patches of many images, with one image in memory at a time."""

import itertools
import math
from collections.abc import Callable, Iterable

import numpy as np

from priorfield.arrays import Array, Shape
from priorfield.patches import count_patches, patches_at

Chances = Callable[[Array], Array]

_BATCH = 1 << 17  # patches gathered at once


def sample_patches(
    images: Iterable[tuple[Array, Array]],
    window: Shape,
    samples: int,
    rng: np.random.Generator,
    chances: Chances | None = None,
) -> Array:
    """At most `samples` patches that hold valid pixels only, in random order.

    `images` yields values and validity. `chances` gives each patch's chance to be considered.
    Every patch has a random key, and the smallest keys win. Only the patches whose keys could
    still win are ever drawn.
    """
    pool = [np.empty((0, math.prod(window)), np.float32)]
    keys = [np.empty(0)]
    bar = 1.0
    for values, valid in images:
        total = count_patches(values.shape, window)
        whole = bool(valid.all())
        for first in range(0, total, _BATCH):
            size = min(_BATCH, total - first)
            chosen = first + np.flatnonzero(rng.random(size, np.float32) < bar)
            if not whole:
                chosen = chosen[patches_at(valid, window, chosen).all(axis=1)]
            patches = patches_at(values, window, chosen)
            if chances is not None:
                patches = patches[rng.random(len(patches)) < chances(patches)]
            pool.append(patches)
            keys.append(rng.uniform(0, bar, len(patches)))
            if sum(map(len, keys)) > 1.5 * samples:
                pool, keys = _smallest(pool, keys, samples)
                bar = float(keys[0][-1])
    return _smallest(pool, keys, samples)[0][0]


def _smallest(pool: list[Array], keys: list[Array], count: int) -> tuple[list[Array], list[Array]]:
    all_keys = np.concatenate(keys)
    winners = np.argsort(all_keys)[:count]
    return [np.concatenate(pool).take(winners, axis=0)], [all_keys[winners]]


def thin_air(patches: Array) -> Array:
    """Air fills half of a CT slice, and needs few classes."""
    return np.where(patches.max(axis=1) < -930, 0.1, 1.0)


def flip_and_turn(patches: Array, patch: Shape, rng: np.random.Generator) -> None:
    """Mirror each patch at random along every axis, and transpose its rows and columns."""
    pixels = np.arange(patches.shape[1]).reshape(*patch, -1)
    orders = [np.flip(pixels, axis) for axis in range(len(patch))]
    if len(patch) > 1 and patch[-1] == patch[-2]:
        orders.append(pixels.swapaxes(-2, -3))
    for order, first in itertools.product(orders, range(0, len(patches), _BATCH)):
        batch = patches[first : first + _BATCH]
        changed = rng.random(len(batch)) < 0.5
        batch[changed] = batch[changed].take(order.ravel(), axis=1)

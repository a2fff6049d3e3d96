"""A uniform sample of the patches of many images, with one image in memory at a time."""

import itertools
import math
from collections.abc import Callable, Iterable

import numpy as np

from priorfield.images.patches import centres_at, count_patches, patches_at
from priorfield.support.arrays import Array, Shape

Entries = tuple[Array, Array, Array]  # keys, patches and noise levels
Chances = Callable[[Array], Array]

_BATCH = 1 << 17  # patches gathered at once


def sample_patches(
    images: Iterable[tuple[Array, Array, Array | float]],
    window: Shape,
    samples: int,
    rng: np.random.Generator,
    chances: Chances | None = None,
) -> tuple[Array, Array]:
    """At most `samples` patches that hold valid pixels only, in random order, and their noise.

    `images` yields values, validity and noise levels. `chances` gives each patch's chance to be
    considered. Every patch has a random key, and the smallest keys win. Only the patches whose keys
    could still win are ever drawn.
    """
    pool = [(np.empty(0), np.empty((0, math.prod(window)), np.float32), np.empty(0, np.float32))]
    bar = 1.0
    for values, valid, levels in images:
        total = count_patches(values.shape, window)
        whole = bool(valid.all())
        for first in range(0, total, _BATCH):
            size = min(_BATCH, total - first)
            chosen = first + np.flatnonzero(rng.random(size, np.float32) < bar)
            if not whole:
                chosen = chosen[patches_at(valid, window, chosen).all(axis=1)]
            patches = patches_at(values, window, chosen)
            if chances is not None:
                lucky = rng.random(len(patches)) < chances(patches)
                chosen, patches = chosen[lucky], patches[lucky]
            noise = centres_at(np.broadcast_to(levels, values.shape), window, chosen)
            pool.append((rng.uniform(0, bar, len(patches)), patches, noise))
            if sum(len(entry[0]) for entry in pool) > 1.5 * samples:
                pool = [_smallest(pool, samples)]
                bar = float(pool[0][0][-1])
    return _smallest(pool, samples)[1:]


def _smallest(pool: list[Entries], count: int) -> Entries:
    keys, patches, noise = map(np.concatenate, zip(*pool, strict=True))
    winners = np.argsort(keys)[:count]
    return keys[winners], patches.take(winners, axis=0), noise[winners]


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

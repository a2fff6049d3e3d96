"""Grids of overlapping patches, cut into tiles that threads can work on apart.

A patch has one side for each of the array's last axes, and earlier axes are independent. So a
grey image, a stack, a volume and an image with channels all take the same path.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from priorfield.arrays import Array, Shape, format_shape
from priorfield.kernels.patches import gather, scatter, scatter_votes
from priorfield.threads import parallel_map

Outcome = TypeVar("Outcome")

_TILE_PATCHES = 576, 2304
_TILE_WIDTH = 64


def full_window(window: Shape, shape: Shape) -> Shape:
    """`window` with one size for every axis of `shape`, which it must fit inside."""
    full = (1,) * (len(shape) - len(window)) + window
    if len(full) > len(shape) or any(side > size for side, size in zip(full, shape, strict=True)):
        raise ValueError(
            f"the image ({format_shape(shape)}) is smaller than the patch ({format_shape(window)})"
        )
    return full


def _flat_indices(positions: Sequence[Array], shape: Shape) -> Array:
    """Indices into a flat array of `shape`, for every combination of `positions`."""
    steps = [axis * math.prod(shape[i + 1 :]) for i, axis in enumerate(positions)]
    return functools.reduce(np.add.outer, steps).ravel().astype(np.uint64)


def patches_at(image: Array, window: Shape, chosen: Array) -> Array:
    """The patches numbered `chosen`, counting all of the image's patches in C order."""
    views = np.lib.stride_tricks.sliding_window_view(image, full_window(window, image.shape))
    corners = np.unravel_index(chosen, views.shape[: image.ndim])
    return views[corners].reshape(len(chosen), math.prod(window))


def centres_at(image: Array, window: Shape, chosen: Array) -> Array:
    """The value at the middle of each of those patches, as float32."""
    sides = full_window(window, image.shape)
    corners = np.unravel_index(chosen, np.subtract(image.shape, sides) + 1)
    middles = tuple(axis + side // 2 for axis, side in zip(corners, sides, strict=True))
    return image[middles].astype(np.float32)


def count_patches(shape: Shape, window: Shape) -> int:
    sides = full_window(window, shape)
    return math.prod(size - side + 1 for size, side in zip(shape, sides, strict=True))


def spread(valid: Array, window: Shape, most: int) -> Array:
    """The numbers of the wholly valid ones among `most` patches from all over; always the same."""
    total = count_patches(valid.shape, window)
    most = min(most, total)
    # One patch at random from each of `most` equal runs.
    edges = np.arange(most + 1) * total // max(most, 1)
    chosen = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return chosen if valid.all() else chosen[patches_at(valid, window, chosen).all(axis=1)]


def spread_patches(image: Array, valid: Array, window: Shape, most: int) -> Array:
    return patches_at(image, window, spread(valid, window, most))


@dataclass(frozen=True)
class Tile:
    """A box of the image, and the first pixel of each of its patches along each axis."""

    starts: tuple[Array, ...]
    window: Shape
    channel_axis: int

    def __len__(self) -> int:
        return math.prod(map(len, self.starts))

    @property
    def box(self) -> tuple[slice, ...]:
        pairs = zip(self.starts, self.window, strict=True)
        return tuple(slice(axis[0], axis[-1] + side) for axis, side in pairs)

    @property
    def shape(self) -> Shape:
        return tuple(extent.stop - extent.start for extent in self.box)

    @property
    def _indices(self) -> tuple[Array, Array]:
        origins = _flat_indices([axis - axis[0] for axis in self.starts], self.shape)
        offsets = _flat_indices([np.arange(side) for side in self.window], self.shape)
        # Within a patch the channels come last, wherever they are in the image.
        return origins, np.moveaxis(offsets.reshape(self.window), self.channel_axis, -1).ravel()

    def gather(self, image: Array, dtype: DTypeLike) -> Array:
        """The tile's patches, one to a row."""
        return gather(np.array(image[self.box], dtype, order="C").ravel(), *self._indices)

    def centres(self, image: Array) -> Array:
        """The value at the middle of each patch."""
        middles = (axis + side // 2 for axis, side in zip(self.starts, self.window, strict=True))
        return image[np.ix_(*middles)].astype(np.float32).ravel()

    def scatter(self, patches: Array) -> Array:
        """The sum of `patches`, each put back in its place in the box."""
        total = np.zeros(self.shape, patches.dtype)
        scatter(patches, *self._indices, total.ravel())
        return total

    def scatter_votes(
        self, noise: Array, scales: Array, votes: Array, window: Array, limit: float
    ) -> Array:
        """For each pixel of the box, the weighted sum of `noise` and the sum of its weights."""
        total = np.zeros((*self.shape, 2), noise.dtype)
        scatter_votes(noise, scales, votes, window, limit, *self._indices, total.reshape(-1, 2))
        return total


class Grid:
    """The patches that start at `shift` plus a multiple of `stride`, and those at the borders."""

    def __init__(
        self,
        shape: Shape,
        patch: Shape,
        channels: int = 1,
        channel_axis: int = -1,
        stride: int = 1,
        shift: Sequence[int] = (),
    ) -> None:
        sizes = list(shape)
        if channels > 1 and sizes.pop(channel_axis) != channels:
            raise ValueError(
                f"the prior has {channels} channels, but the image ({format_shape(shape)}) has "
                f"{shape[channel_axis]} on its channel axis"
            )
        sides = list(full_window(patch, tuple(sizes)))
        shifts = [0] * (len(sizes) - len(shift)) + list(shift)
        channel_axis = channel_axis % len(shape) if channels > 1 else -1
        if channels > 1:
            sides.insert(channel_axis, channels)
            shifts.insert(channel_axis, 0)
        self.shape, self.window = shape, tuple(sides)
        self.starts = []
        for size, side, first in zip(shape, sides, shifts, strict=True):
            step = min(stride, (side + 1) // 2)  # so that patches always overlap
            inner = np.arange(first % step, size - side, step)
            self.starts.append(np.union1d(inner, [0, size - side]))
        self.tiles = [
            Tile(starts, self.window, channel_axis) for starts in itertools.product(*self._runs())
        ]

    def _runs(self) -> list[list[Array]]:
        runs: list[list[Array]] = []
        # Even a small image gets several tiles, so that it keeps the threads busy.
        room = most = int(np.clip(math.prod(map(len, self.starts)) // 3, *_TILE_PATCHES))
        for starts in reversed(self.starts):
            longest = min(room, _TILE_WIDTH) if room == most else room
            runs.insert(0, np.array_split(starts, math.ceil(len(starts) / longest)))
            room = max(room // len(runs[0][0]), 1)
        return runs

    def map(self, work: Callable[[Tile], Outcome]) -> Iterable[Outcome]:
        return parallel_map(work, self.tiles)

    def assemble(self, boxes: Iterable[Array], dtype: DTypeLike, depth: Shape = ()) -> Array:
        """The sum of one box for each tile; every pixel holds an array of shape `depth`."""
        image = np.zeros(self.shape + depth, dtype)
        for tile, values in zip(self.tiles, boxes, strict=True):
            image[tile.box] += values
        return image

    def tabulate(self, rows: Iterable[Array], dtype: DTypeLike, depth: Shape = ()) -> Array:
        """A row of shape `depth` for each patch of each tile, laid out as the grid is."""
        table = np.empty((*map(len, self.starts), *depth), dtype)
        for tile, values in zip(self.tiles, rows, strict=True):
            place = np.ix_(*map(np.searchsorted, self.starts, tile.starts))
            table[place] = values.reshape(*map(len, tile.starts), *depth)
        return table

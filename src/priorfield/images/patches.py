"""Grids of overlapping patches, cut into tiles that threads can work on apart.

A patch has one side for each of the array's last axes, and earlier axes are independent. So a
grey image, a stack, a volume and an image with channels all take the same path.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from priorfield.support.arrays import Array, Shape, format_shape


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
    """A box of the image: the first pixel of each of its patches along each axis, and their
    `cells`, which are their places in the grid."""

    starts: tuple[Array, ...]
    cells: tuple[slice, ...]
    window: Shape
    spacings: Shape
    channel_axis: int

    def __len__(self) -> int:
        return math.prod(self.counts)

    @property
    def counts(self) -> Shape:
        return tuple(map(len, self.starts))

    @functools.cached_property
    def box(self) -> tuple[slice, ...]:
        pairs = zip(self.starts, _extents(self.window, self.spacings), strict=True)
        return tuple(slice(int(axis[0]), int(axis[-1]) + side) for axis, side in pairs)

    @functools.cached_property
    def shape(self) -> Shape:
        return tuple(extent.stop - extent.start for extent in self.box)

    @property
    def indices(self) -> tuple[Array, Array]:
        """Into the flat box: each patch's first pixel, and the steps from it to all its pixels."""
        origins = _flat_indices([axis - axis[0] for axis in self.starts], self.shape)
        return origins, _offsets(self.window, self.spacings, self.shape, self.channel_axis)

    def centres(self, image: Array) -> Array:
        """The value at the middle of each patch."""
        pairs = zip(self.starts, _extents(self.window, self.spacings), strict=True)
        return image[np.ix_(*(axis + side // 2 for axis, side in pairs))].reshape(-1)


def _extents(window: Shape, spacings: Shape) -> Shape:
    return tuple((side - 1) * apart + 1 for side, apart in zip(window, spacings, strict=True))


@functools.lru_cache(256)
def _offsets(window: Shape, spacings: Shape, shape: Shape, channel_axis: int) -> Array:
    places = [apart * np.arange(side) for side, apart in zip(window, spacings, strict=True)]
    offsets = _flat_indices(places, shape)
    # Within a patch the channels come last, wherever they are in the image.
    return np.moveaxis(offsets.reshape(window), channel_axis, -1).ravel()


def patch_steps(patch: Shape, stride: int, overlap: int | None = None) -> Shape:
    """`stride` along each axis, or less, so that patches overlap by half, or by `overlap`."""
    return tuple(min(stride, side - min(side // 2, overlap or side)) for side in patch)


class Grid:
    """The patches that start at a multiple of `stride` less `lags`, pushed inside the image.

    Their number does not depend on `lags`, so a cell is about the same place in every such grid.
    A patch's rows and columns are `spacing` apart, or as far as the image allows.
    """

    def __init__(
        self,
        shape: Shape,
        patch: Shape,
        channels: int,
        channel_axis: int,
        tile_patches: tuple[int, int],
        stride: int = 1,
        lags: Sequence[int] = (),
        spacing: int = 1,
        overlap: int | None = None,
    ) -> None:
        sizes = list(shape)
        if channels > 1 and sizes.pop(channel_axis) != channels:
            raise ValueError(
                f"the prior has {channels} channels, but the image ({format_shape(shape)}) has "
                f"{shape[channel_axis]} on its channel axis"
            )
        sides = list(full_window(patch, tuple(sizes)))
        lags = [0] * (len(sizes) - len(lags)) + list(lags)
        spacings = [1] * len(sizes)
        for axis in range(-min(len(patch), 2), 0):
            spacings[axis] = max(min(spacing, (sizes[axis] - 1) // max(sides[axis] - 1, 1)), 1)
        channel_axis = channel_axis % len(shape) if channels > 1 else -1
        if channels > 1:
            for values, value in ((sides, channels), (lags, 0), (spacings, 1)):
                values.insert(channel_axis, value)
        self.shape, self.window = shape, tuple(sides)
        starts = []
        self.middles: list[range] = []
        """Of the cells along each axis, in half pixels, had no patch been pushed inside."""
        steps = patch_steps(self.window, stride, overlap)
        extents = _extents(self.window, tuple(spacings))
        for size, side, step, lag, extent in zip(shape, sides, steps, lags, extents, strict=True):
            count = math.ceil((size - side + step - 1) / step) + 1 if size > side else 1
            places = np.arange(count) * step - lag % step - (extent - side) // 2
            starts.append(places.clip(0, size - extent))
            first = side - 1 - 2 * (lag % step)
            self.middles.append(range(first, first + 2 * step * count, 2 * step))
        self.counts = tuple(map(len, starts))
        layout = self.window, tuple(spacings), channel_axis
        self.tiles = [
            Tile(tuple(axis[run] for axis, run in zip(starts, cells, strict=True)), cells, *layout)
            for cells in itertools.product(*self._runs(*tile_patches))
        ]

    def _runs(self, fewest: int, most: int) -> list[list[slice]]:
        runs: list[list[slice]] = []
        # Even a small image gets several tiles, so that it keeps the threads busy.
        room = most = min(max(math.prod(self.counts) // 4, fewest), most)
        for count in reversed(self.counts):
            longest = min(room, 4 * math.isqrt(most) // 3) if room == most else room
            pieces = math.ceil(count / longest)
            edges = [count * n // pieces for n in range(pieces + 1)]
            runs.insert(0, [slice(*pair) for pair in itertools.pairwise(edges)])
            room = max(room // (count // pieces), 1)
        return runs

    def assemble(self, boxes: Iterable[Array], total: Array) -> Array:
        """`total` plus one box for each tile."""
        for tile, values in zip(self.tiles, boxes, strict=True):
            total[tile.box] += values
        return total

    def tabulate(self, rows: Iterable[Array], dtype: DTypeLike, depth: Shape = ()) -> Array:
        """A row of shape `depth` for each patch of each tile, laid out as the grid is."""
        table = np.empty(self.counts + depth, dtype)
        for tile, values in zip(self.tiles, rows, strict=True):
            table[tile.cells] = values.reshape(tile.counts + depth)
        return table

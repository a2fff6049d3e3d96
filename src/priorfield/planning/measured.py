"""Measurements and their noise's weights in the solvers' order, from which blocks are read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from priorfield.images.blocks import Region
from priorfield.images.volume import SAMPLE_VALUES, Volume
from priorfield.noise.channels import ChannelNoise
from priorfield.noise.estimation import AnyNoise, each
from priorfield.noise.gauge import NoiseMap
from priorfield.planning.layout import Layout
from priorfield.support.arrays import Array, is_dask, is_lazy, one_for_each

_FEW_DROPPED = 0.02  # of the pixels; up to this share, their neighbours can stand in for them


class Piece(NamedTuple):
    """Some of the measurements, in memory."""

    values: Array
    valid: Array
    weights: list[Array | None]
    """One for all the values, or one for each channel."""
    maps: Sequence[NoiseMap | None] = ()
    """Likewise, if the noise has lines or streaks."""

    @property
    def has_weight(self) -> Array | bool:
        if all(one is None for one in self.weights):
            return True
        shape = self.values.shape[len(self.weights) > 1 :]
        flags = [np.ones(shape, bool) if one is None else one > 0 for one in self.weights]
        return np.reshape(flags, self.values.shape)


@dataclass(frozen=True)
class Measured:
    volume: Volume
    weights: list[Any]
    maps: Sequence[NoiseMap | None] = ()

    @classmethod
    def of(cls, layout: Layout, noise: AnyNoise) -> Measured:
        volume, by_channel = layout.volume, isinstance(noise, ChannelNoise)
        channels = volume.header.length("c") * (volume.channel_axis is not None)
        if by_channel and len(each(noise)) != channels:
            raise ValueError(
                f"noise has {len(each(noise))} values, one for each channel, but the image has "
                f"{channels} channels; name their axis with channel_axis= (--channel-axis)"
            )
        shape = tuple(volume.shape[axis] for axis in volume.axes) if by_channel else volume.shape

        def arranged(weights: Any) -> Any:
            weights = layout.aligned(weights, by_channel)
            if not (is_lazy(weights) and weights.shape == shape):
                weights = one_for_each(weights, shape, "the noise's weights")
            return layout.inward(weights, by_channel)

        found = [None if one.weights is None else arranged(one.weights) for one in each(noise)]
        return cls(layout.measurements, found)

    def mapped(self, maps: Sequence[NoiseMap | None]) -> Measured:
        """With what gauges have read. The user's own weights stay."""
        found = [one if one and one.has_weights else None for one in maps]
        weights = [
            new if old is None else old for old, new in zip(self.weights, found, strict=True)
        ]
        return replace(self, weights=weights, maps=maps)

    def noise_in(self, region: Region) -> list[list[Any]]:
        """The weights, which may still be lazy, and the maps."""
        whole = region or (slice(None),) * len(self.volume.shape)
        return [
            [None if one is None else one[whole[-len(one.shape) :]] for one in part]
            for part in (self.weights, self.maps)
        ]

    def piece(self, region: Region, values: Any, weights: list[Any], maps: list[Any]) -> Piece:
        """From what has been read of a region."""
        image = self.volume.image(values, region)
        return Piece(image.data, image.valid, list(map(_in_memory, weights)), maps)

    def read(self, region: Region = ()) -> Piece:
        return self.piece(
            region,
            self.volume.data[region or (slice(None),) * len(self.volume.shape)],
            *self.noise_in(region),
        )

    @property
    def bare(self) -> Measured:
        """It can still make a `piece`."""
        return replace(self, volume=self.volume.bare, weights=[], maps=())

    def sample(self, slice_axis: int | None) -> Piece:
        """All of small measurements. Otherwise windows of an image, or a few slices of a scan."""
        shape = self.volume.shape
        if math.prod(shape) <= SAMPLE_VALUES:
            return self.read()
        if slice_axis is None:
            image, windows = self.volume.sample()
            by_window = [list(map(_in_memory, self.noise_in(one)[0])) for one in windows or ()]
            joined = [
                None
                if parts[0] is None
                else np.stack(
                    parts, axis=int(parts[0].ndim == len(shape) and image.channel_axis is not None)
                )
                for parts in zip(*by_window, strict=True)
            ]
            return Piece(image.to_planes(image.data), image.to_planes(image.valid), joined)
        slices = shape[slice_axis]
        count = min(max(SAMPLE_VALUES * slices // (2 * math.prod(shape)), 3), slices, 16)
        rows = ((2 * np.arange(count) + 1) * slices // (2 * count)).tolist()
        pieces = [self.read(self.slab(slice_axis, slice(row, row + 1))) for row in rows]
        values, valid, weights = zip(
            *((one.values, one.valid, one.weights[0]) for one in pieces), strict=True
        )
        return Piece(
            np.concatenate(values, slice_axis),
            np.concatenate(valid, slice_axis),
            [None if weights[0] is None else np.concatenate(weights, slice_axis)],
        )

    def slab(self, axis: int, slices: slice) -> Region:
        return tuple(slices if n == axis else slice(None) for n in range(len(self.volume.shape)))


def _in_memory(weights: Any) -> Any:
    return None if weights is None else np.asarray(weights)


def known_share_if_rough(weights: Any) -> float | None:
    """The share of pixels that have a weight, if the weights leave a patch no one level of noise.

    So they do if they drop whole regions, or single pixels out. They may be a Dask array.
    """
    if weights is None or (is_lazy(weights) and not is_dask(weights)):
        return None
    dropped = weights == 0
    rows = dropped[..., 1:, :] & dropped[..., :-1, :] if weights.ndim > 1 else dropped
    share = float(dropped.mean())
    if share > _FEW_DROPPED or (share and (rows[..., 1:] & rows[..., :-1]).any()):
        return 1 - share
    logs = np.log(np.where(dropped, np.nan, weights.astype(np.float64)))
    for axis in (axis for axis, length in enumerate(logs.shape) if length > 16):
        jumps = np.abs(np.diff(logs, axis=axis))
        if (jumps > np.log(1e3)).any() or (jumps > np.log(4)).mean() > 0.1:
            return 1 - share
    return None

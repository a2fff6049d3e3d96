"""A noise model for each channel, and what the channels' noise shares."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from priorfield.images.image import Image
from priorfield.images.patches import patches_at, spread
from priorfield.noise.palette import Palette
from priorfield.support.arrays import Array


class Shared(NamedTuple):
    """Once each channel is divided by its own noise, the noise is independent along some axes."""

    axes: Array
    """Orthonormal rows."""
    levels: Array
    """The standard deviation along each."""
    spectra: tuple[Array | None, ...]


class ChannelNoise(tuple[Any, ...]):
    """A `Noise` for each channel's own array. They are independent, unless some is `shared`.

    With a `palette`, each is that of the one channel behind the false colours.
    """

    shared: Shared | None
    palette: Palette | None

    def __new__(
        cls, noises: Iterable[Any], shared: Shared | None = None, palette: Palette | None = None
    ) -> Self:
        own = super().__new__(cls, noises)
        own.shared, own.palette = shared, palette
        return own

    def replaced(self, noises: Iterable[Any]) -> ChannelNoise:
        return ChannelNoise(noises, self.shared, self.palette)

    def channels_of(self, image: Image) -> list[Image]:
        """Those that the noises belong to."""
        channels = [image.channel(n) for n in range(image.header.length("c"))]
        if self.palette is None:
            return channels
        index, valid = self.palette.grey(image.to_planes(image.data)), image.to_planes(image.valid)
        return [Image.of(channels[0].header, index, valid.all(axis=0))] * len(channels)

    @property
    def sigma(self) -> Array:
        return np.array([noise.sigma for noise in self])

    def __str__(self) -> str:
        return self.describe()

    def describe(self, unit: str | None = None) -> str:
        if self.palette:
            return f"{self[0].describe(unit)}, in one channel behind the colours"
        words = " | ".join(noise.describe(unit) for noise in self)
        is_shared = self.shared and self.shared.levels.max() > 1.3 * self.shared.levels.min()
        return words + ", partly shared between channels" * bool(is_shared)


def detail_covariance(channels: Array, valid: Array) -> Array:
    """Between channels, of the step from one corner of a 4x4 block to the other."""
    window = (min(4, channels.shape[-2]), min(4, channels.shape[-1]))
    chosen = spread(valid, window, 20_000)
    halves = np.sign(np.indices(window).sum(axis=0) - (sum(window) - 2) / 2).ravel()
    steps = np.array([patches_at(channel, window, chosen) @ halves for channel in channels])
    return steps @ steps.T / max(len(chosen), 1)


def principal_axes(channels: Array, valid: Array) -> Array:
    """Rows, from the one with the most detail to the one with the least."""
    return np.linalg.eigh(detail_covariance(channels, valid))[1].T[::-1].astype(np.float32)

"""Training images from arrays, `Image`s, files and folders."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorfield.images.image import Image, files_of
from priorfield.images.patches import full_window
from priorfield.images.volume import SAMPLE_VALUES, Volume
from priorfield.io import read
from priorfield.io.formats import everything_in, find_images, open_volume
from priorfield.learning.training_noise import EvenNoise
from priorfield.planning.layout import Layout
from priorfield.support.arrays import Array, Shape, format_shape, is_dask
from priorfield.support.outputs import PathLike
from priorfield.support.progress import track

Source = ArrayLike | PathLike

LARGEST_PATCH = 1024  # values
_WINDOW, _WINDOWS = (16, 192, 192), 64


class TrainingImages:
    """The training images, opened one by one and checked against the first.

    Their channels are part of a patch if `joint`, and otherwise separate images.
    """

    def __init__(
        self,
        sources: Source | Iterable[Source],
        patch: Shape,
        channel_axis: int | None,
        joint: bool,
    ) -> None:
        self._patch = patch
        self.files: list[Path] = []
        self._spacings: list[tuple[float, ...]] = []
        images = itertools.chain.from_iterable(
            open_all(source, f"image {number}", channel_axis, len(patch) > 2, self.files)
            for number, source in enumerate(as_sources(sources))
        )
        first = next(images, None)
        if first is None:
            raise ValueError("there are no images to learn from")
        self._images = itertools.chain([first], images)
        self._joint = joint
        self.unit, self._channels = first[1].unit, _channels(first[1]) if joint else ()
        self.window, self.channels = patch + self._channels, int(np.prod(self._channels))
        if np.prod(self.window) > LARGEST_PATCH:
            raise ValueError(
                f"a patch of {format_shape(self.window)} has more than {LARGEST_PATCH} values"
            )

    def prepared(self, noise: EvenNoise | None) -> Iterator[tuple[Array, Array, Array]]:
        """Each image's values, validity and noise, with any joint channels last."""
        for name, image in self._images:
            try:
                self._check(image)
                clean = image.to_planes(image.data), image.to_planes(image.valid), np.zeros(1)
                values, valid, levels = clean if noise is None else noise.planes(image)
                full_window(self._patch, values.shape[len(self._channels) :])
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
            last = -1 if self._channels else 0
            yield (
                np.moveaxis(values, 0, last),
                np.moveaxis(valid, 0, last),
                np.moveaxis(levels, 0, last),
            )

    def _check(self, image: Image) -> None:
        if self.unit and image.unit and image.unit.casefold() != self.unit.casefold():
            raise ValueError(f"its unit is {image.unit}, but earlier images are in {self.unit}")
        if self._joint and _channels(image) != self._channels:
            raise ValueError("its number of channels differs from the first image's")
        self.unit = self.unit or image.unit
        spacing = (image.spacing or (np.nan,))[-len(self._patch) :]
        if np.isfinite(spacing).all():
            self._spacings.append(spacing)

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """The median pixel size."""
        return tuple(np.median(self._spacings, axis=0).tolist()) if self._spacings else None


def _channels(image: Image) -> Shape:
    channels = 1 if image.channel_axis is None else image.shape[image.channel_axis]
    return (channels,) if channels > 1 else ()


def as_sources(sources: Any) -> Iterable[Any]:
    """Several, where users may give one."""
    single = isinstance(sources, str | os.PathLike) or hasattr(sources, "__array__")
    return [sources] if single else sources


def open_all(
    source: Source, label: str, channel_axis: int | None, volumes: bool, files: list[Path]
) -> Iterator[tuple[str, Image]]:
    """A folder is one image if patches need `volumes`, and otherwise each file in it is.

    Whatever is read is added to `files`.
    """
    files += (
        everything_in(Path(source)) if isinstance(source, str | os.PathLike) else files_of(source)
    )
    if isinstance(source, str | os.PathLike):
        paths = [Path(source)] if volumes else find_images(Path(source))
        for path in track(paths, "Reading", len(paths)):
            volume = open_volume(path)
            images = [read(path)] if volume is None else _parts(Volume.of(volume, channel_axis))
            yield from ((str(path), _arranged(image, channel_axis)) for image in images)
    elif is_dask(source):
        yield from (
            (label, _arranged(image, None)) for image in _parts(Volume.of(source, channel_axis))
        )
    else:
        yield label, _arranged(source, channel_axis)


def _arranged(image: Any, channel_axis: int | None) -> Image:
    """As denoising will have it, so that no patch runs along time where it should along z."""
    return Layout.of(image, None, channel_axis).measurements.read()


def _parts(volume: Volume) -> Iterator[Image]:
    """All of a small volume. A large one has far more patches than are needed, so a few windows."""
    if np.prod(volume.shape) <= SAMPLE_VALUES:
        yield volume.read()
        return
    windows = list(itertools.islice(volume.windows(_WINDOW), _WINDOWS))
    for window in track(windows, "Sampling", len(windows)):
        yield volume.read(window)

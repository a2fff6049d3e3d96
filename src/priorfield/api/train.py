"""Learning a prior from arrays, images or files."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from priorfield.arrays import Array, Shape, count, format_shape, positive
from priorfield.atomic import PathLike
from priorfield.image import Image, as_image
from priorfield.io import find_images, read
from priorfield.learning.em import fit_mixture
from priorfield.learning.sampling import flip_and_turn, sample_patches, thin_air
from priorfield.patches import full_window
from priorfield.priors.gm_mrf import GMMRF
from priorfield.progress import track
from priorfield.threads import using_threads

Source = ArrayLike | PathLike

LARGEST_PATCH = 1024  # values
MOST_COMPONENTS = 4096


def train(
    images: Source | Iterable[Source],
    kind: Literal["gm-mrf"] = "gm-mrf",
    *,
    patch: Sequence[int] | int = (8, 8),
    components: int = 64,
    samples: int = 200_000,
    epochs: float = 16,
    floor: float | None = None,
    augment: bool = False,
    channel_axis: int | None = None,
    credits: str = "",
    seed: int = 0,
    threads: int | None = None,
) -> GMMRF:
    """Learn a prior from clean images, holding only one of them in memory at a time.

    Args:
        images: Arrays, `Image`s, files or folders, all in one unit. Padding and NaN are left out.
        kind: The model.
        patch: (rows, columns), or (slices, rows, columns).
        components: The number of classes.
        samples: The most patches to learn from.
        epochs: How often each patch is seen, on average.
        floor: Added to every variance. By default (a patch's typical contrast / 100)^2.
        augment: Mirror and transpose patches, for images in which no direction is special.
        channel_axis: The axis of each array that holds channels, which are modelled jointly.
        credits: Whom to credit for the images; it is saved with the prior.
        seed: The same seed gives the same prior.
        threads: At most this many threads; by default, one for each core.

    >>> train(np.random.default_rng(0).random((64, 64)), patch=3, components=2)
    GMMRF(2 classes of 3x3 patches)
    """
    if kind != "gm-mrf":
        raise ValueError(f'kind must be "gm-mrf", but is {kind!r}')
    sides = (patch, patch) if isinstance(patch, int) else patch
    patch = tuple(count(side, "a side of the patch") for side in sides)
    if count(components, "components") > MOST_COMPONENTS:
        raise ValueError(f"components can be at most {MOST_COMPONENTS}, but is {components}")
    positive(epochs, "epochs")
    rng = np.random.default_rng(seed)
    lesson = _Lesson(images, patch, channel_axis)
    with using_threads(threads):
        chances = thin_air if lesson.unit == "HU" else None
        patches = sample_patches(lesson, lesson.window, count(samples, "samples"), rng, chances)
        if len(patches) < 2 * components:
            raise ValueError(
                f"{len(patches)} patches are too few for {components} classes; "
                "give more images or samples, or ask for fewer components"
            )
        if augment:
            flip_and_turn(patches, patch, rng)
        floor = _default_floor(patches) if floor is None else positive(floor, "floor")
        mixture = fit_mixture(patches, components, floor, epochs, rng)
        prior = GMMRF(mixture.weights, mixture.means, mixture.covariances, patch, unit=lesson.unit)
    prior.spacing, prior.credits = lesson.spacing, credits
    return prior


def _default_floor(patches: Array) -> float:
    sample = patches[:20_000].astype(np.float64)
    variance = sample.var(axis=1).mean() or sample.var()
    if variance == 0:
        raise ValueError("the images are constant, so there is nothing to learn from them")
    return 1e-4 * float(variance)


class _Lesson:
    """The training images, opened one by one and checked against the first."""

    def __init__(
        self, sources: Source | Iterable[Source], patch: Shape, channel_axis: int | None
    ) -> None:
        self._patch = patch
        self._spacings: list[tuple[float, ...]] = []
        images = _open_all(sources, channel_axis)
        first = next(images, None)
        if first is None:
            raise ValueError("there are no images to learn from")
        self._images = itertools.chain([first], images)
        self.unit, self._channels = first[1].unit, _channels(first[1])
        self.window = patch + self._channels
        if np.prod(self.window) > LARGEST_PATCH:
            raise ValueError(
                f"a patch of {format_shape(self.window)} has more than {LARGEST_PATCH} values"
            )

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        for name, image in self._images:
            try:
                yield self._checked(image)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None

    def _checked(self, image: Image) -> tuple[Array, Array]:
        if self.unit and image.unit and image.unit.casefold() != self.unit.casefold():
            raise ValueError(f"its unit is {image.unit}, but earlier images are in {self.unit}")
        if _channels(image) != self._channels:
            raise ValueError("its number of channels differs from the first image's")
        self.unit = self.unit or image.unit
        if image.spacing is not None:
            self._spacings.append(image.spacing[-len(self._patch) :])
        values, valid = image.to_planes(image.data), image.to_planes(image.valid)
        full_window(self._patch, values.shape[len(self._channels) :])
        if self._channels:
            return np.moveaxis(values, 0, -1), np.moveaxis(valid, 0, -1)
        return values, valid

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """The median pixel size."""
        return tuple(np.median(self._spacings, axis=0).tolist()) if self._spacings else None


def _channels(image: Image) -> Shape:
    channels = 1 if image.channel_axis is None else image.shape[image.channel_axis]
    return (channels,) if channels > 1 else ()


def _open_all(
    sources: Source | Iterable[Source], channel_axis: int | None
) -> Iterator[tuple[str, Image]]:
    single = isinstance(sources, str | os.PathLike) or hasattr(sources, "__array__")
    for number, source in enumerate(cast(Iterable[Source], [sources] if single else sources)):
        if isinstance(source, str | os.PathLike):
            paths = find_images(Path(source))
            for path in track(paths, "Reading", len(paths)):
                yield str(path), as_image(read(path), channel_axis)
        else:
            yield f"image {number}", as_image(source, channel_axis)

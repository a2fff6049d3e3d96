"""Batches of noisy crops with their clean originals, to tune on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from priorfield.learning.simulation import faint_things, random_noise
from priorfield.noise.spectrum import PatchCovariance
from priorfield.support.arrays import Array, Shape


class Example(NamedTuple):
    """Images with the axes (channels, any others, the patch's), in the prior's unit."""

    clean: Array
    valid: Array
    """Or, in a batch, how much each pixel's error counts."""
    noisy: Array | None = None
    levels: Array | None = None
    """Of the noise, as multiples of `sigma`, if it is uneven."""
    sigma: float = 1.0
    covariance: PatchCovariance | None = None
    """Of the noise over a patch, in units of `sigma` squared."""

    def each(self, change: Callable[[Array], Array]) -> Example:
        """With the same `change` made to each of its images."""
        clean, valid, noisy, levels = (None if one is None else change(one) for one in self[:4])
        assert clean is not None and valid is not None
        return Example(clean, valid, noisy, levels, self.sigma, self.covariance)

    def cut(self, region: tuple[slice, ...]) -> Example:
        """A `region` of the last axes."""
        index: Any = (..., *region)
        return self.each(lambda image: image[index])


@dataclass(frozen=True)
class Batches:
    """Cuts crops from examples, and gives clean ones noise of a random level and spectrum."""

    examples: Sequence[Example]
    patch: Shape
    sigmas: tuple[float, float]
    """The least and the most noise."""
    augment: bool
    span: float | None
    """The range of a prior in any unit, whose fit to an image is never exact."""
    shares: Sequence[float] | None = None
    """Of the crops, for each example; by default, in proportion to its size."""

    @cached_property
    def _chances(self) -> tuple[Array, Array]:
        """Among all examples, and among the clean ones."""
        shares = np.array(self.shares or [example.valid.size for example in self.examples])
        clean = shares * [example.noisy is None for example in self.examples]
        return shares / shares.sum(), clean / (clean.sum() or 1)

    def draw(self, rng: np.random.Generator, crop: Shape, count: int) -> Example:
        """A batch has one noise, so a pair gives one crop that is `count` times as large."""
        first = self.examples[rng.choice(len(self.examples), p=self._chances[0])]
        if first.noisy is None:
            others = rng.choice(len(self.examples), count - 1, p=self._chances[1])
            sources = [first, *(self.examples[n] for n in others)]
        else:
            sources, crop = [first], (*crop[:-2], *(round(n * count**0.5) for n in crop[-2:]))
        crop = tuple(np.min([crop, *(one.valid.shape[-len(crop) :] for one in sources)], axis=0))
        crops = [self._crop(source, crop, rng) for source in sources]
        stacks = [
            None if parts[0] is None else np.stack(parts, axis=1)
            for parts in zip(*(one[:4] for one in crops), strict=True)
        ]
        batch = Example._make([*stacks, *first[4:]])
        return batch if batch.noisy is not None else self._with_noise(batch, rng)

    def _crop(self, source: Example, crop: Shape, rng: np.random.Generator) -> Example:
        """Of two, mostly the one with more detail, since flat areas teach little."""
        leading = source.valid.shape[1 : -len(crop)]
        sides = (1,) * len(leading) + crop

        def anywhere() -> Example:
            corner = rng.integers(np.subtract(source.valid.shape[1:], sides) + 1)
            return source.cut(tuple(map(slice, corner, corner + sides, strict=True)))

        def detail(one: Example) -> float:
            return float(np.mean(one.valid[..., 1:] * np.abs(np.diff(one.clean)))) * rng.random()

        chosen = max(anywhere(), anywhere(), key=detail).each(lambda one: one.reshape(-1, *crop))
        if source.noisy is None and self.augment:
            axes = tuple((1 + np.flatnonzero(rng.random(len(crop)) < 0.5)).tolist())
            turned = crop[-1] == crop[-2] and rng.random() < 0.5
            chosen = chosen.each(lambda one: np.flip(one, axes).swapaxes(-1, -1 - turned))
        if source.noisy is None and self.span is not None:
            gain, middle = rng.lognormal(0, 0.2), rng.normal(0.5, 0.08) * self.span
            chosen = chosen._replace(clean=gain * (chosen.clean - self.span / 2) + middle)
        return chosen

    def _with_noise(self, batch: Example, rng: np.random.Generator) -> Example:
        low, high = np.log(self.sigmas)
        sigma = math.exp(low + (high - low) * rng.beta(3, 3))
        noise = random_noise(batch.clean.shape, len(self.patch) > 2, rng)
        things, attention = faint_things(batch.clean.shape, noise.spectrum, rng)
        clean = batch.clean + sigma * things
        return Example(
            clean,
            batch.valid * attention,
            clean + sigma * noise.values,
            noise.levels,
            sigma * noise.misjudged,
            partial(noise.correlation.covariance, self.patch, noise.scales),
        )


def split(examples: Sequence[Example], patch: Shape) -> tuple[list[Example], list[Example]]:
    """To learn from and to validate on: every tenth image, or with few, the last fifth of each."""
    if len(examples) >= 5:
        return [one for n, one in enumerate(examples) if n % 10 != 4], list(examples[4::10])
    learned, held = [], []
    for example in examples:
        shape = example.valid.shape[1:]
        stacked = len(shape) > len(patch) and shape[0] > 1
        axis = 0 if stacked else int(np.argmax(shape))
        kept = max(shape[axis] // 5, 1 if stacked else 2 * max(patch))
        if shape[axis] < 2 * kept:
            raise ValueError("the images are too small to keep a part of them for validation")
        rest = (slice(None),) * (len(shape) - axis - 1)
        learned.append(example.cut((slice(-kept), *rest)))
        held.append(example.cut((slice(-kept, None), *rest)))
    return learned, held

"""Clean images, or pairs of noisy and clean ones, brought to a prior's unit and layout."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from priorfield.images.fill import fill_gaps
from priorfield.images.image import Image
from priorfield.images.patches import full_window
from priorfield.learning.examples import Example
from priorfield.learning.training_images import Source, as_sources, open_all
from priorfield.planning.choose_prior import given_prior
from priorfield.planning.options import Options
from priorfield.planning.posing import pose_image
from priorfield.planning.scaling import check_scale, fitted_scale
from priorfield.priors.gm_mrf import GMMRF
from priorfield.support.arrays import format_shape

Pair = tuple[Source, Source]

MOST_VALUES = 2**30
_LARGEST_DIFFERENCE = 7  # in standard deviations, at the 99th percentile, where noise gives 2.6


def read_examples(
    prior: GMMRF,
    images: Source | Iterable[Source | Pair],
    channel_axis: int | None,
    files: list[Path],
) -> list[Example]:
    if isinstance(images, tuple) and len(images) == 2 and not isinstance(images[0], tuple | list):
        raise ValueError("give one pair as [(low_dose, full_dose)], or two clean images as a list")
    examples: list[Example] = []
    values = 0
    for name, noisy, clean in _named(images, channel_axis, len(prior.patch) > 2, files):
        values += clean.data.size
        if values > MOST_VALUES:
            raise ValueError(
                f"tuning holds its images in memory, so give at most {MOST_VALUES:,} values"
            )
        try:
            examples.append(_example(prior, noisy, clean))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if not examples:
        raise ValueError("there are no images to tune on")
    if len({example.noisy is None for example in examples}) > 1:
        raise ValueError("give clean images or pairs, not some of each")
    return examples


def _named(
    images: Any, channel_axis: int | None, volumes: bool, files: list[Path]
) -> Iterator[tuple[str, Image | None, Image]]:
    for number, source in enumerate(as_sources(images)):
        is_pair = isinstance(source, tuple | list) and len(source) == 2
        sides = source if is_pair else [source]
        label = f"{'pair' if is_pair else 'image'} {number}"
        opened = [open_all(side, label, channel_axis, volumes, files) for side in sides]
        for found in itertools.zip_longest(*opened):
            if None in found:
                folders = " and ".join(map(os.fspath, sides))
                raise ValueError(f"{folders} hold different numbers of images")
            names = " and ".join(dict.fromkeys(name for name, _ in found))
            yield names, found[0][1] if is_pair else None, found[-1][1]


def _example(prior: GMMRF, noisy: Image | None, clean: Image) -> Example:
    given_prior(prior, clean.unit, clean.channel_axis is not None)
    valid = clean.to_planes(clean.valid)
    if not valid.any():
        raise ValueError("it has no valid pixel")
    example = Example(fill_gaps(clean.to_planes(clean.data), valid), valid)
    if noisy is not None:
        example = _with_noise(prior, example, noisy, clean)
    if prior.channels == 1:
        example = example.each(lambda image: image[None])
    elif len(valid) != prior.channels:
        raise ValueError(f"it has {len(valid)} channels, but the prior has {prior.channels}")
    full_window(prior.patch, example.clean.shape[1:])
    if prior.span is None:
        check_scale(prior, example.clean, example.valid)
        return example
    scale, offset = fitted_scale(prior.span, example.clean, example.valid)
    return example._replace(
        clean=(example.clean - offset) / scale,
        noisy=None if example.noisy is None else (example.noisy - offset) / scale,
        sigma=example.sigma / scale,
    )


def _with_noise(prior: GMMRF, example: Example, noisy: Image, clean: Image) -> Example:
    """The noise is estimated just as denoising the image would."""
    if noisy.shape != clean.shape:
        raise ValueError(
            f"the low-dose image is {format_shape(noisy.shape)}, "
            f"but the full-dose one is {format_shape(clean.shape)}"
        )
    given_prior(prior, noisy.unit, has_channels=True)
    posing, (problem, _, _, known) = pose_image(noisy, Options.of())
    covariance, sigma, levels = problem.patch_noise(prior.patch, prior.channels)
    target, valid = posing.expected(example.clean), example.valid & known
    inner = valid[..., 2:] & valid[..., 1:-1] & valid[..., :-2]
    first, second = (np.abs(np.diff(one, 2)).sum(where=inner) for one in (problem.y, target))
    if not 0 < sigma < math.inf or first <= second:
        raise ValueError(
            "the first has no noise beyond the second's; a pair is (low-dose, full-dose)"
        )
    levels = None if levels is None else np.asarray(levels, np.float32)
    differences = np.abs(problem.y - target) / (sigma * (1 if levels is None else levels))
    if np.quantile(differences[valid], 0.99) > _LARGEST_DIFFERENCE:
        raise ValueError(
            "they differ by far more than noise; a pair must show the same scene, aligned and on "
            "one scale, and folders are paired in the order of their files' names"
        )
    return Example(target, valid, problem.y, levels, sigma, covariance)

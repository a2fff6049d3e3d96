"""Cases from the zoo as the estimator meets them: with their noise estimated and made even."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

import priorfield as pf
from benchmarks import zoo
from priorfield.learning.examples import Example
from priorfield.planning.components import Components
from priorfield.planning.options import Options
from priorfield.planning.posing import pose_image
from priorfield.planning.scaling import fitted_scale
from priorfield.support.arrays import rms
from recipes import cell_scenes

SHAPE = 208, 208
OVERSAMPLED = 0.3  # of the scenes of cells, as a widefield camera sees them
MOST_MISJUDGED = 2.0  # beyond this factor the estimate has failed, and no filter can make up for it


def any_case(rng: np.random.Generator, data: Path) -> zoo.Case:
    return zoo.case(rng, data, "train", SHAPE, colour=True)


def cell_case(rng: np.random.Generator, data: Path) -> zoo.Case:
    scene = cell_scenes.scene(rng, data, SHAPE)
    if rng.random() < OVERSAMPLED:
        scene = ndimage.gaussian_filter(scene, zoo.scenes.log_uniform(rng, 1, 4))
    return zoo.microscope_case(rng, scene)


def pairs(case: zoo.noises.Noisy, patch, span: float) -> Iterator[Example]:
    """None or one; or, for a photo in colour, one for each principal component."""
    image = pf.Image(np.float32(case.draw()), channel_axis=0 if case.truth.ndim > 2 else None)
    with warnings.catch_warnings(action="ignore"):
        posing, (problem, *_) = pose_image(image, Options.of())
    if posing.palette or problem.streaks is not None or not problem.sigma:
        return
    parts, targets = [problem], [posing.expected(np.float32(case.truth))]
    if posing.by_channel:
        components = Components.of(problem)
        parts, targets = (
            components.split(problem),
            components.values(replace(problem, y=targets[0])),
        )
    for part, target in zip(parts, targets, strict=True):
        valid = np.broadcast_to(part.real, SHAPE)
        covariance, sigma, levels = part.patch_noise(patch, 1)
        if rms((part.y - target) * np.sqrt(part.weights)) < MOST_MISJUDGED * sigma:
            gain, black = fitted_scale(span, part.y, valid)
            clean, noisy = (np.float32((one - black) / gain) for one in (target, part.y))
            example = Example(clean, valid, noisy, levels, sigma / gain, covariance)
            yield example.each(lambda one: one[None])

"""Clean scenes from about 0 to 1, at any size and zoom."""

from functools import cache
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import skimage.data
from scipy import ndimage

import priorfield as pf

KINDS = "photo", "cells", "ct", "mri", "drawn"
FOLDERS = {
    "train": {
        "photo": ["photos/free/*"],
        "cells": ["microscopy/free/*"],
        "ct": ["ct/train/*", "ct/extra/*"],
    },
    "test": {
        "photo": ["photos/bsd68/*", "photos/set12/*", "photos/camera/*_mean.png"],
        "cells": ["microscopy/fmd/[ct]*_avg50.png", "microscopy/w2s/*_avg400.tif"],
        "ct": ["ct/test/*"],
        "mri": ["mri/brain_t1.nii.gz"],
    },
}


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def resized(image, shape, box=None):
    """Of the last two axes, or of a `box` in them."""
    planes = [
        PIL.Image.fromarray(plane).resize(shape[::-1], PIL.Image.Resampling.LANCZOS, box)
        for plane in np.float32(image).reshape(-1, *image.shape[-2:])
    ]
    return np.reshape(planes, (*image.shape[:-2], *shape))


def smooth_field(rng, shape, cells):
    """It varies by about 1, that many times across."""
    return resized(rng.normal(size=(cells + 1, cells + 1)), shape)


def _cleaned(plane):
    detail = np.abs(ndimage.laplace(plane))
    level = np.median(detail[plane > np.median(plane)]) / 3  # as for white noise
    return pf.denoise(
        plane, prior="photo", noise=1.4 * float(np.nan_to_num(level)), effort="fast", threads=1
    )


@cache
def _library(data: Path, part: str, kind: str) -> list[np.ndarray]:
    """Each has its channels first. Shrinking takes away most of an image's own noise."""
    found = []
    for path in (path for pattern in FOLDERS[part][kind] for path in sorted(data.glob(pattern))):
        image = pf.read(path)
        planes = image.to_planes(image.data).reshape(
            -1, *image.shape[:2] if image.axes[-1] == "c" else image.shape[-2:]
        )
        if kind == "mri":
            planes = planes[len(planes) // 4 : -len(planes) // 4 : 3]
        if kind == "ct":
            planes = (np.maximum(planes, -1000) + 1000) / 2000
        shrink = 0.7 if kind in ("photo", "mri") else 0.5
        if kind != "photo" and part == "test":
            planes = ndimage.gaussian_filter(planes, 0.4 / shrink, axes=(1, 2))
        planes = resized(planes, tuple(round(shrink * side) for side in planes.shape[1:])).clip(0)
        if kind != "photo" and part == "train":  # what is left must not be learned as scene
            planes = np.array([_cleaned(one) for one in planes if one.std() > 0])
        if kind in ("cells", "mri"):
            planes = [plane - np.quantile(plane, 0.01) * (kind == "cells") for plane in planes]
            found += [
                one[None].clip(0) / np.quantile(one, 0.998) for one in planes if one.std() > 1
            ]
        else:
            found.append(planes / (255 if kind == "photo" else 1))
    return found


def _canvas(shape, scale):
    picture = PIL.Image.new("F", (scale * shape[1], scale * shape[0]))
    return picture, PIL.ImageDraw.Draw(picture)


def _ellipses(rng, shape, count, smallest, largest, scale):
    picture, draw = _canvas(shape, scale)
    for _ in range(count):
        centre = scale * rng.random(2) * shape[::-1]
        radius = max(smallest / rng.random() ** 0.5, 1)
        half = scale * min(radius, largest) * rng.uniform(0.5, 1.5, 2)
        (draw.ellipse if rng.random() < 0.8 else draw.rectangle)(
            [*(centre - half), *(centre + half)], rng.random()
        )
    return np.asarray(picture.reduce(scale))


def _fluorescence(rng, shape):
    """Filaments, spots and haze behind a lens."""
    picture, draw = _canvas(shape, 1)
    for _ in range(int(log_uniform(rng, 1, 300) * np.prod(shape) / 256**2)):
        angles = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.15, 25))
        path = rng.random(2) * shape[::-1] + 4 * np.cumsum([np.cos(angles), np.sin(angles)], 1).T
        draw.line(path.ravel().tolist(), rng.uniform(0.2, 1), int(rng.integers(1, 3)))
    spots = rng.random(shape) < log_uniform(rng, 1e-4, 2e-2)
    scene = np.asarray(picture) + spots * rng.exponential(log_uniform(rng, 1, 20), shape)
    cells = ndimage.gaussian_filter(1.0 * (smooth_field(rng, shape, 4) > rng.normal() - 0.5), 3)
    scene = ndimage.gaussian_filter(scene * (cells + 0.02), log_uniform(rng, 0.7, 3))
    scene += rng.exponential(0.5) * ndimage.gaussian_filter(scene, 7) + rng.exponential(0.1) * cells
    return scene / (np.quantile(scene, 0.998) + 1e-3)


def _head(rng, shape):
    rows, columns = (np.linspace(-1, 1, side) / rng.uniform(0.6, 1.1) for side in shape)
    radii = np.hypot.outer(rows, columns) + 0.03 * smooth_field(rng, shape, 3)
    folds = smooth_field(rng, shape, int(rng.integers(8, 30))) + 0.3 * smooth_field(rng, shape, 50)
    tissues = rng.permutation([rng.uniform(0.05, 0.25), rng.uniform(0.4, 0.6), rng.uniform(0.7, 1)])
    folds *= rng.choice([1, 1, 0.4])
    brain = tissues[np.digitize(folds, [-1, 0])] * (1 + 0.1 * smooth_field(rng, shape, 2))
    if rng.random() < 0.5:  # vessels, marrow and fat
        brain *= np.exp(_ellipses(rng, shape, np.prod(shape) // 60, 1, 8, 1) * rng.uniform(-1, 0.5))
    if rng.random() < 0.2:  # a uniform phantom, shaded by the coils
        shading = np.exp(rng.uniform(0, 0.2) * smooth_field(rng, shape, 2))
        return ndimage.gaussian_filter(shading * (radii < 0.9), rng.uniform(0.3, 0.8))
    head = np.select([radii < 0.85, radii < 0.92, radii < 1], [brain, 0.08, rng.uniform(0.5, 1)])
    return ndimage.gaussian_filter(head, rng.uniform(0.3, 1))


def _drawn(rng, shape):
    """Test objects: flat, a few flat shapes, bars, or a heap of small leaves."""
    kind, side = rng.choice(4, p=[0.1, 0.45, 0.1, 0.35]), min(shape)
    if kind == 0:
        return 0.5 + rng.choice([0, 0.1]) * smooth_field(rng, shape, 1)
    if kind == 2:
        bars = np.indices(shape)[rng.integers(2)] // rng.integers(8, 50) % 2
        return 0.3 + 0.5 * bars
    if kind == 1:
        scene = _ellipses(rng, shape, rng.integers(2, 25), side / 12, side / 2, rng.choice([1, 2]))
    else:
        smallest = log_uniform(rng, 1.5, 5)
        count = int(min(np.prod(shape) / smallest**2 / 8, 2500))
        scene = _ellipses(rng, shape, count, smallest, log_uniform(rng, 6, 60), 2)
    return ndimage.gaussian_filter(scene, rng.choice([0, 0.5, 1, 2]))


@cache
def _materials():
    return [np.float32(one()) for one in (skimage.data.grass, skimage.data.gravel)]


def _material(rng, shape):
    """A photo of grass or gravel, from afar and perhaps foreshortened."""
    photo = np.rot90(_materials()[rng.integers(2)], rng.integers(4))
    zooms = log_uniform(rng, 0.2, 1) * np.array([rng.choice([1, rng.uniform(0.5, 1)]), 1])
    small = resized(photo, tuple(np.int_(zooms * photo.shape)))
    top, left = rng.integers(small.shape)
    return np.pad(small, [(0, side) for side in shape], "symmetric")[top:, left:][
        : shape[0], : shape[1]
    ]


def with_texture(rng, x):
    """Grass, gravel or cloth, in a part of the scene."""
    shape = x.shape[-2:]
    if (kind := rng.random()) < 0.55:
        grain = _material(rng, shape)
    elif kind < 0.8:
        grain = _ellipses(rng, shape, min(np.prod(shape) // 25, 4000), rng.uniform(0.8, 3), 8, 1)
    else:
        widths = np.exp(rng.uniform(np.log(0.3), np.log(1.5), 2))
        grain = ndimage.gaussian_filter(rng.normal(size=shape), widths)
        grain = np.exp(rng.uniform(0.3, 0.7) * grain / grain.std())
        grain *= np.exp(rng.uniform(0, 0.15) * smooth_field(rng, shape, max(min(shape) // 10, 2)))
    grain = grain - rng.uniform(0.6, 1) * ndimage.gaussian_filter(grain, log_uniform(rng, 2, 12))
    grain = (grain - grain.mean()) / (grain.std() + 1e-6) * rng.choice([1, 1, -1])
    strength = np.exp(rng.uniform(0.1, 0.5) * smooth_field(rng, shape, int(rng.integers(2, 12))))
    # A region ends where the scene has an edge, or makes one.
    grey = ndimage.gaussian_filter(x.reshape(-1, *shape).mean(axis=0), 2)
    field = (
        np.abs(grey - rng.choice(grey.ravel()))
        if rng.random() < 0.5
        else smooth_field(rng, shape, 2)
    )
    region = field <= np.quantile(field, rng.uniform(0.1, 0.85))
    level = x + rng.uniform(-0.15, 0.3) * region
    return (
        (level + region * strength * grain * log_uniform(rng, 0.015, 0.15))
        .clip(0)
        .astype(np.float32)
    )


@cache
def _rough_parts(data: Path, part: str) -> list[np.ndarray]:
    """Squares of the photos that are rough all over, and of those the most like noise."""
    side, block = 72, 12
    squares = [
        photo[:, top : top + side, left : left + side]
        for photo in _library(data, part, "photo")
        for top in range(0, photo.shape[1] - side, side // 2)
        for left in range(0, photo.shape[2] - side, side // 2)
    ]

    def detail(square):
        return ndimage.laplace(square.mean(axis=0)).reshape(side // block, block, -1, block)

    squares.sort(key=lambda one: np.quantile(detail(one).std(axis=(1, 3)), 0.1))
    rough = squares[-len(squares) // 3 :]
    rough.sort(key=lambda one: np.abs(detail(one)).mean() / detail(one).std())
    return rough[len(rough) // 2 :]


def thicket(rng, data: Path, part: str, x):
    """Foliage, rock or fur over most or all of a photo, so that nothing flat shows the noise."""
    shape, parts = x.shape[-2:], _rough_parts(data, part)
    layers = [x] if rng.random() < 0.4 else []
    for _ in range(rng.integers(1, 5)):
        square = np.rot90(parts[rng.integers(len(parts))], rng.integers(4), (1, 2))
        square = square.mean(axis=0) if x.ndim == 2 else np.resize(square, (3, *square.shape[1:]))
        zoom = log_uniform(rng, 0.5, 1.6)
        # Turning the mirrored copies keeps their seams and repeats off the grid of blocks.
        wide = np.pad(
            square, [(0, 0)] * (x.ndim - 2) + [(0, int(2 * max(shape) / zoom))] * 2, "symmetric"
        )
        angle = rng.choice([0, rng.uniform(0, np.pi)])
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) / zoom
        corner = np.divide(wide.shape[-2:], 2) - turn @ shape / 2
        planes = [
            ndimage.affine_transform(one, turn, corner, shape, mode="mirror")
            for one in wide.reshape(-1, *wide.shape[-2:])
        ]
        layers.append(np.reshape(planes, x.shape) * rng.uniform(0.6, 1.2))
    claims = [smooth_field(rng, shape, 2) + 0.2 * smooth_field(rng, shape, 12) for _ in layers]
    light = np.exp(rng.uniform(0, 0.3) * smooth_field(rng, shape, int(rng.integers(1, 6))))
    return np.float32(light * np.choose(np.argmax(claims, axis=0), layers)).clip(0)


def sharpened(rng, x):
    """As most photos are before they are shown."""
    blurred = ndimage.gaussian_filter(x, rng.uniform(0.5, 1.2), axes=(-2, -1))
    return (x + rng.uniform(0.2, 1.2) * (x - blurred)).clip(0)


def with_beads(rng, x):
    """A few spots that are far brighter than the rest."""
    spots = np.zeros(x.shape[-2:], np.float32)
    spots.flat[
        rng.integers(spots.size, size=max(int(spots.size * log_uniform(rng, 1e-5, 4e-4)), 1))
    ] = 1
    spots = ndimage.gaussian_filter(spots, log_uniform(rng, 0.8, 3))
    return x + spots * (log_uniform(rng, 2, 3000) / spots.max())


def scene(rng, data: Path, part: str, kind: str, shape, colour: bool = False) -> np.ndarray:
    """(rows, columns), or with three channels first for a photo in `colour`."""
    simulated = {"drawn": (1, _drawn), "cells": (0.4, _fluorescence), "mri": (1, _head)}
    chance, simulate = simulated.get(kind, (0, None))
    if rng.random() < chance and (part == "train" or kind == "drawn"):
        return simulate(rng, shape).clip(0).astype(np.float32)
    images = [one for one in _library(data, part, kind) if len(one) == 3 or not colour]
    image = images[rng.integers(len(images))]
    image = np.rot90(image, rng.integers(4), (1, 2))[..., :: rng.choice([1, -1])]
    zoom = log_uniform(rng, 0.45, 1.2) if rng.random() < 0.7 else log_uniform(rng, 1.2, 4)
    zoom = max(
        zoom * (1.4 if kind in ("ct", "cells") else 1), 0.6 * max(np.divide(shape, image.shape[1:]))
    )
    extent = np.divide(shape, zoom)
    short = np.maximum(np.ceil(extent).astype(int) - image.shape[1:], 0)
    image = np.pad(image, [(0, 0), (0, short[0]), (0, short[1])], "reflect")
    top, left = rng.random(2) * (image.shape[1:] - extent)
    if not colour:
        image = image.mean(0) if rng.random() < 0.7 else image[rng.integers(len(image))]
    return resized(image, shape, (left, top, left + extent[1], top + extent[0])).clip(0)

"""Fluorescence to tune on. The free images are mostly nuclei, so other structures are drawn."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
from scipy import ndimage

from benchmarks.zoo import scenes
from benchmarks.zoo.scenes import log_uniform, smooth_field

FINER = 2  # structures are drawn on a grid so much finer than the pixels


def _curves(rng, shape, count: float, length: float, bend: float, width: float, aligned: bool):
    """Of so many pixels each, which add up where they cross."""
    headings = 1.2 * smooth_field(rng, shape, 2) + 7 * rng.random()
    total = np.zeros(shape, np.float32)
    for _ in range(4):
        picture = PIL.Image.new("F", (FINER * shape[1], FINER * shape[0]))
        draw = PIL.ImageDraw.Draw(picture)
        for _ in range(rng.poisson(count / 4)):
            place, steps = rng.random(2) * shape, 2 + int(rng.exponential(length / 2))
            first = headings[*place.astype(int)] + rng.normal(0, 0.2 if aligned else 3)
            angles = first + np.cumsum(rng.normal(0, bend, steps))
            path = 2 * np.cumsum([np.cos(angles), np.sin(angles)], axis=1).T
            points = FINER * (place[::-1] + path - path.mean(axis=0))
            thickness = max(round(FINER * width * rng.lognormal(0, 0.3)), 1)
            draw.line(points.ravel().tolist(), rng.lognormal(0, 0.6), thickness, "curve")
        total += np.asarray(picture.reduce(FINER))
    return total


def _grain(rng, shape, amount: float):
    """Uneven staining, at several scales."""
    field = sum(rng.random() * smooth_field(rng, shape, max(shape) // side) for side in (2, 5, 14))
    return np.exp(amount * field)


def _structures(rng, shape):
    area, zoom = np.prod(shape), log_uniform(rng, 0.6, 2.5)
    bodies = smooth_field(rng, shape, int(rng.integers(2, 7))) - rng.uniform(-0.9, 0.5)
    bodies += 0.08 * smooth_field(rng, shape, 20)
    inside = np.clip(bodies * log_uniform(rng, 2, 40), 0, 1)
    match rng.choice(["fibres", "network", "tubules", "nuclei"]):
        case "fibres":
            found = _curves(rng, shape, area / log_uniform(rng, 100, 1500), 90, 0.02, zoom, True)
            found += 0.3 * _curves(rng, shape, area / 150, 30, 0.05, 0.5, False)
            found += rng.exponential(1) * inside * (1 - inside) + rng.exponential(0.5)
        case "network":
            count = area / log_uniform(rng, 60, 1200)
            found = _curves(rng, shape, count, 80, 0.09, 0.5, rng.random() < 0.5)
        case "tubules":
            count = area / zoom**2 / log_uniform(rng, 40, 500)
            found = _curves(rng, shape, count, 9 * zoom, 0.3, 1.8 * zoom, rng.random() < 0.5)
        case _:
            inside = np.clip((bodies - 0.4) * log_uniform(rng, 8, 40), 0, 1)
            found = 1 + rng.exponential(0.5) * _curves(
                rng, shape, area / 400, 1, 1, 3 * zoom, False
            )
    found = (found + rng.exponential(0.1)) * (inside + rng.choice([0, 0.03]))
    return found * _grain(rng, shape, rng.uniform(0.1, 0.45))


def _spots(rng, shape):
    """Single molecules, beads or stars, on an even background."""
    found = (rng.random(shape) < log_uniform(rng, 5e-5, 3e-3)) * rng.lognormal(0, 0.5, shape)
    width = log_uniform(rng, 0.8, 2.5)
    found = 2 * np.pi * width**2 * ndimage.gaussian_filter(found, width)
    return (found + 1e-3) * (level := log_uniform(rng, 0.3, 20)) / (1 + level) + 1 / (1 + level)


def scene(rng: np.random.Generator, data: Path, shape) -> np.ndarray:
    """From 0 to about 1. A few are smooth scenes of other kinds, which the prior also serves."""
    kind = rng.choice(["drawn", "cells", "spots", "other"], p=[0.42, 0.33, 0.07, 0.18])
    if kind == "cells":
        return scenes.scene(rng, data, "train", "cells", shape)
    if kind == "spots":
        return np.float32(_spots(rng, shape))
    if kind == "other":
        found = scenes.scene(rng, data, "train", rng.choice(["photo", "photo", "drawn"]), shape)
        return ndimage.gaussian_filter(found, log_uniform(rng, 0.6, 4) * (rng.random() < 0.8))
    zoom = 1 if rng.random() < 0.75 else log_uniform(rng, 1, 4)
    found = _structures(rng, tuple(round(side / zoom) for side in shape))
    found = ndimage.gaussian_filter(found, log_uniform(rng, 0.5, 2))
    found += rng.exponential(0.4) * ndimage.gaussian_filter(found, log_uniform(rng, 3, 15))
    found = scenes.resized(found, shape).clip(0)
    return found / (np.quantile(found, 0.998) + 1e-3)

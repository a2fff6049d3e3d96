"""What tuning adds to clean crops: noise as it might be estimated, and faint things to keep.

Crops have the axes (channels, crops, the patch's).
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.fft

from priorfield.noise.spectrum import Correlation, autocorrelation
from priorfield.support.arrays import Array, Shape

# Shares of the batches.
_COLOURED, _UNEVEN, _WITH_THINGS = 0.35, 0.1, 0.3
_LEVEL_ERROR, _SPECTRUM_ERROR = 0.06, 0.06  # of an estimate, in logs and as a power
_AREA_A_THING = 45**2  # pixels
_DETECTABILITY = 2.5, 14  # of a thing, to an observer who knows its place and shape
_RADII = 1.2, 7  # pixels
_ATTENTION = 2.0  # a thing's errors are multiplied by this, since it is what users look for


class RandomNoise(NamedTuple):
    """Of a variance of 1. The last four are as the estimator is told them."""

    values: Array
    spectrum: Array
    correlation: Correlation
    scales: Array
    levels: Array | None
    misjudged: float


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def random_noise(shape: Shape, links_slices: bool, rng: np.random.Generator) -> RandomNoise:
    values, spectrum = rng.standard_normal(shape, np.float32), np.ones(shape[-2:], np.float32)
    correlation, scales, levels, misjudged = Correlation(), np.ones(shape[0]), None, 1.0
    if rng.random() < _COLOURED:
        spectrum = _random_spectrum(shape[-2:], rng)
        values = scipy.fft.ifft2(scipy.fft.fft2(values) * np.sqrt(spectrum)).real
        estimated = spectrum ** rng.lognormal(0, _SPECTRUM_ERROR)
        correlation = Correlation((autocorrelation(estimated, shape),))
        scales = rng.lognormal(0, 0.2 * (shape[0] > 1), shape[0])
        misjudged = rng.lognormal(0, _LEVEL_ERROR)
        if links_slices:
            # Overlapping slices share their noise.
            share = rng.uniform(0, 1)
            values = (values + share * np.roll(values, 1, axis=-3)) / math.hypot(1, share)
            correlation = Correlation(correlation.planes, (share / (1 + share**2),))
    if rng.random() < _UNEVEN:
        phases = np.tensordot(rng.normal(0, 0.03, 2), np.indices(shape[-2:]), 1) + 7 * rng.random()
        levels = np.broadcast_to(np.exp(0.5 * np.sin(phases), dtype=np.float32), shape)
        values = values * levels
    values = (values.T * scales).T.astype(np.float32)
    return RandomNoise(values, spectrum, correlation, scales, levels, misjudged)


def _random_spectrum(shape: Shape, rng: np.random.Generator) -> Array:
    """From a camera's blotches to the ramp of filtered back-projection, under any window."""
    down, across = np.meshgrid(*map(scipy.fft.fftfreq, shape), indexing="ij")
    frequency, angle = np.hypot(down, across), np.arctan2(down, across)
    slope = min(rng.uniform(-0.9, 1.8), 1)
    window = np.exp(-((frequency * rng.uniform(0, 5.5)) ** 2)) + _log_uniform(rng, 1e-4, 0.03)
    streaks = np.exp(rng.normal(0, 0.4) * np.cos(2 * angle + 7 * rng.random()))
    powers = (frequency + rng.uniform(0.005, 0.05)) ** slope * window * streaks
    return (powers / powers.mean()).astype(np.float32)


def faint_things(shape: Shape, spectrum: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Discs and spots that noise of that `spectrum` nearly hides, and each pixel's weight."""
    things, attention = np.zeros(shape[1:], np.float32), np.ones(shape[1:], np.float32)
    count = rng.poisson(shape[1] * math.prod(shape[-2:]) / _AREA_A_THING)
    for _ in range(count * (rng.random() < _WITH_THINGS)):
        crop, radius = rng.integers(shape[1]), _log_uniform(rng, *_RADII)
        distances = np.hypot.outer(*(np.arange(side) - side * rng.random() for side in shape[-2:]))
        if rng.random() < 0.5:
            thing = rng.choice([-1, 1]) * np.clip(radius + 0.5 - distances, 0, 1)
        else:
            thing = np.exp(-((distances / radius) ** 2))
        # The noise in a sum over the thing, weighted by its shape.
        powers = np.abs(scipy.fft.fft2(thing, norm="ortho")) ** 2
        faintest = math.sqrt(np.sum(powers * spectrum)) / (powers.sum() + 1e-6)
        things[crop] += _log_uniform(rng, *_DETECTABILITY) * faintest * thing
        attention[crop, ..., distances < 1.3 * radius] = _ATTENTION
    return things, attention

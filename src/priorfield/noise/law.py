"""How the noise's variance rises with the signal."""

from typing import NamedTuple

import numpy as np

from priorfield.noise.model import NoiseModel
from priorfield.support.arrays import Array

_WORTH_A_TERM = 0.6  # a term must leave at most this share of the misfit of the law without it
_NEGLIGIBLE = 0.1**2  # a misfit in the log of the variance that costs a filter nothing
DIM_SIDE = 5
_FAINT_END = (
    0.1  # below the darkest block, the law goes on until this share of its variance is left
)


class Law(NamedTuple):
    """The variance `sum terms[n] (x - origin)^n`."""

    terms: Array
    origin: float
    misfit: float


def _fit(
    means: Array,
    variances: Array,
    weights: Array,
    powers: tuple[int, ...],
    origin: float,
    gain: float,
) -> Law:
    """Least relative error, with these `powers` alone, beside a known `gain`."""
    heights = np.maximum(means - origin, 0)[:, None] ** np.arange(3)
    terms, expected, trust = np.array([0, gain, 0.0]), variances, weights
    floor = np.median(variances) / 50
    for _ in range(6):
        rows = heights * (np.sqrt(trust) / (expected + floor))[:, None]
        targets = np.sqrt(trust) * (variances - gain * heights[:, 1]) / (expected + floor)
        sizes = np.linalg.norm(rows[:, powers], axis=0) + 1e-300
        terms[list(powers)] = np.linalg.lstsq(rows[:, powers] / sizes, targets)[0].clip(0) / sizes
        expected = heights @ terms
        gaps = np.log((variances + floor) / (expected + floor)) ** 2
        trust = weights / (1 + gaps)  # a stray block must not bend the law
    return Law(terms, origin, float(np.average(np.log1p(gaps), weights=weights)))


def fit_law(
    means: Array,
    variances: Array,
    trust: Array,
    least: float,
    dimmest: float,
    is_counted: bool,
    gain: float,
    degree: int,
) -> NoiseModel:
    """From blocks' means and variances, in an image whose lowest value is `least`.

    The `dimmest` mean of `DIM_SIDE` squared pixels lies some three errors below the scene's.

    If it `is_counted`, many pixels lie at that value and none was cut off there, so it may be
    darkness itself. A `gain` above 0 is known. The law has at most that `degree`.
    """
    darkest = float(means.min())
    # Bright blocks are rare in fluorescence, so a range of values counts as well as its blocks do.
    bins = np.minimum((8 * np.sqrt((means - darkest) / (np.ptp(means) or 1))).astype(int), 7)
    weights = (trust + trust.mean() / 20 + 1e-30) / np.sqrt(np.bincount(bins)[bins] + 20)

    def fit(*powers: int, origin: float = darkest) -> Law:
        return _fit(means, variances, weights, powers, origin, gain)

    law = fit(0)
    if degree and not gain:
        rivals = [fit(0, 1)] if degree == 1 else [fit(0, 1, 2), fit(0, 2)]
        richer = min(rivals, key=lambda one: one.misfit)
        if richer.misfit + _NEGLIGIBLE < _WORTH_A_TERM * (law.misfit + _NEGLIGIBLE):
            law = richer
    if is_counted and not gain:
        counts = fit(1, origin=least)
        is_few = np.median(means) - least < 20 * counts.terms[1]
        if is_few and _WORTH_A_TERM * (counts.misfit + _NEGLIGIBLE) < law.misfit + _NEGLIGIBLE:
            law = counts
    constant, slope, _ = law.terms
    # Only read noise takes pixels far below where the variance would reach 0.
    has_read_noise = constant + slope * (least - law.origin) < -(slope**2)
    return _continued(law, dimmest + 3 * constant**0.5 / DIM_SIDE if has_read_noise else least)


def _continued(law: Law, least: float) -> NoiseModel:
    """Parts of the scene are darker than any block's mean, so the law goes on below its origin."""
    constant, slope, curve = law.terms
    if not (slope or curve):
        return NoiseModel(constant**0.5)
    steps = np.linspace(0, min(least - law.origin, 0), 200)
    variances, slopes = constant + slope * steps + curve * steps**2, slope + 2 * curve * steps
    last = np.count_nonzero((variances >= _FAINT_END * constant) & (slopes >= 0)) - 1
    return NoiseModel(
        float(variances[last] ** 0.5),
        gain=float(slopes[last]),
        offset=float(law.origin + steps[last]),
        speckle=float(curve**0.5),
    )

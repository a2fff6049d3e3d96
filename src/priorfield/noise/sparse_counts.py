"""Images with so few photons that most pixels have none. A block of those shows no spectrum."""

import numpy as np

from priorfield.images.fill import local_mean
from priorfield.noise.model import NoiseModel
from priorfield.support.arrays import Array

_EMPTY = 0.8  # of the pixels, at least
_FEWEST_PHOTONS = 16
_MISMATCH = 0.15  # photons a pixel; a drawn line of ones is off by 0.25
_OFF_STEP = 0.05  # photons, for the rounding of floats


def sparse_counts(values: Array, valid: Array) -> NoiseModel | None:
    """The noise, if the values are whole numbers of one step that lie as Poisson's law has them."""
    dark = float(values.min(initial=np.inf, where=valid))
    is_lit = valid & (values > dark)
    if not _FEWEST_PHOTONS <= np.count_nonzero(is_lit) <= (1 - _EMPTY) * np.count_nonzero(valid):
        return None
    gain = float(values[is_lit].min()) - dark
    heights = (values[is_lit].astype(np.float64) - dark) / gain
    counts = np.zeros(values.shape, np.float32)
    counts[is_lit] = np.rint(heights)
    ones, twos = (np.count_nonzero(counts == n) for n in (1, 2))
    if 2 * ones < len(heights) or np.abs(heights - counts[is_lit]).max() > _OFF_STEP:
        return None
    # At a rate r, P(2) = P(1) r / 2, and a pixel's eight neighbours tell its rate.
    rates = (9 * local_mean(counts, 3)[counts == 1] - 1) / 8
    is_poisson = abs(rates.mean() - 2 * twos / ones) < _MISMATCH
    return NoiseModel(0.0, gain=gain, offset=dark) if is_poisson else None

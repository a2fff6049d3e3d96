"""The filtering and weighting of filtered back-projection."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.fft

from priorfield.support.arrays import Array
from priorfield.tomography.checks import overhang

# Of the frequency in cycles per detector.
WINDOWS: dict[str, Callable[[Array], Array]] = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda f: np.cos(np.pi * f),
    "hamming": lambda f: 0.54 + 0.46 * np.cos(2 * np.pi * f),
    "hann": lambda f: 0.5 + 0.5 * np.cos(2 * np.pi * f),
}


def ramp_filtered(sinogram: Array, window: str, margins: Sequence[int]) -> Array:
    """Each view filtered, and widened by `margins`, for detectors of unit pitch."""
    detectors = sinogram.shape[-1]
    # A view that does not end at 0 is continued smoothly, since a step would make a bright rim.
    steps = np.arange(detectors // 4) + 0.5
    before, after = (
        edges[:, None] * np.sqrt(np.maximum(1 - steps / np.maximum(lengths[:, None], 0.1), 0))
        for edges, lengths in map(overhang, (sinogram, sinogram[:, ::-1]))
    )
    extended = np.hstack([before[:, ::-1], sinogram, after], dtype=sinogram.dtype)
    size = scipy.fft.next_fast_len(2 * (extended.shape[1] + max(margins)), real=True)
    # Sampling the ramp's impulse response, and not the ramp, gets the mean level right.
    lags = np.minimum(np.arange(size), size - np.arange(size))
    impulse = np.where(lags % 2, -1 / (np.pi * np.maximum(lags, 1)) ** 2, (lags == 0) / 4)
    response = scipy.fft.rfft(impulse).real * WINDOWS[window](scipy.fft.rfftfreq(size))
    filtered = scipy.fft.irfft(
        scipy.fft.rfft(extended, size) * response.astype(sinogram.dtype), size
    )
    return filtered.take(
        np.arange(-margins[0], detectors + margins[1]) + len(steps), axis=1, mode="wrap"
    )


def usual_gap(gaps: Array) -> float:
    """Between neighbouring views: the mean, without the one gap that a limited scan has."""
    distinct = np.sort(gaps[gaps > 1e-9])
    return float(distinct[: max(len(distinct) - 2, 1)].mean())


def view_weights(angles: Array) -> Array:
    """The share of half a turn that each view stands for. A missing wedge stays missing."""
    order = np.argsort(angles % np.pi)
    folded = angles[order] % np.pi
    gaps = np.diff(folded, append=folded[0] + np.pi)
    usual = usual_gap(gaps)
    gaps = np.where(gaps > max(12 * usual, np.pi / 8), usual, gaps)
    # Views that repeat an angle share its weight equally.
    groups = np.r_[0, np.cumsum(gaps[:-1] > 1e-9)]
    shares = np.bincount(groups, (gaps + np.roll(gaps, 1)) / 2) / np.bincount(groups)
    weights = np.empty(len(angles))
    weights[order] = shares[groups]
    return weights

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


def unwrapped(angles: Array) -> Array:
    """Within one turn, which starts after the widest gap between them."""
    folded = np.sort(angles % (2 * np.pi))
    gaps = np.diff(folded, prepend=folded[-1] - 2 * np.pi)
    # A full turn has no gap to speak of, and then starts with its first view.
    start = folded[np.argmax(gaps)] if gaps.max() > 2 * usual_gap(gaps) else angles[0]
    return start + (angles - start + 1e-9) % (2 * np.pi) - 1e-9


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


def has_opposite(angles: Array) -> Array:
    """Whether the scan has a view about half a turn from each."""
    folded = np.sort(angles % (2 * np.pi))
    gaps = np.diff(folded, append=folded[0] + 2 * np.pi)
    places = np.searchsorted(folded, (angles + np.pi) % (2 * np.pi), "right") - 1
    return gaps[places] < min(4 * usual_gap(gaps), np.pi / 2)


def redundancy(angles: Array, detectors: int, centre: float) -> Array:
    """For (views, detectors): 2 where the opposite view misses a ray, and 1 where both share it."""
    near, far = sorted([centre + 0.5, detectors - 0.5 - centre])
    offsets = (np.arange(detectors) - centre) * (1 if centre < detectors / 2 else -1)
    # A step in the weights would make a ring, so they fade over the edge of the overlap.
    fading = np.clip((np.abs(offsets) - near) / max(min(near, far - near), 0.5) + 1, 0, 1)
    change = np.sign(offsets) * np.sin(np.pi / 2 * fading) ** 2
    return 1 + np.outer(has_opposite(angles) & (far - near > 1), change)

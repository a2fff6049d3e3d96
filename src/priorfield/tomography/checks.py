"""Mistakes that would otherwise give a wrong image without a word."""

import warnings
from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy import ndimage

from priorfield.support.arrays import Array

LEAST_DEGREES = 6.4  # a full turn in radians


def check_angles(angles: Array) -> Array:
    if angles.ndim != 1:
        raise ValueError(f"angles must be a list, but have the shape {angles.shape}")
    if np.ptp(angles) > 4 * np.pi + 0.1:
        raise ValueError(
            f"the angles span {np.ptp(angles):.4g}, so they look like degrees; pass "
            "np.deg2rad(angles) (--angles 0:360deg), or if they are radians, angles % (2 * np.pi)"
        )
    return angles


def check_turn(angles: Array) -> None:
    if len(angles) > 8 and np.ptp(angles) < np.deg2rad(LEAST_DEGREES):
        warnings.warn(
            f"the {len(angles)} views span only {np.rad2deg(np.ptp(angles)):.2g} degrees; "
            "were the angles converted to radians twice?",
            stacklevel=4,
        )


def looks_raw(sinograms: Array) -> bool:
    """Whether it has open beam at an edge, at the level of counts or of 1, and a shadow inside."""
    views = sinograms.mean(axis=0)
    edge = max(views[:, :3].mean(), views[:, -3:].mean())
    lit = edge > 20 or (0.85 < edge < 1.15 and np.quantile(sinograms, 0.99) < 1.2 * edge)
    # A tube that is wider than the detector has bright edges too, but is steepest there.
    profile = np.quantile(views, 0.9, axis=0)
    slope = 2 * (profile.max() - views.mean(axis=0).min()) / len(profile)
    is_level = min(np.ptp(profile[:3]), np.ptp(profile[-3:])) <= 2 * slope + 0.02 * edge
    return bool(lit and is_level and edge > 1.02 * sinograms.mean())


def check_line_integrals(sinograms: Array) -> None:
    """`sinograms` are (slices, views, detectors)."""
    if looks_raw(sinograms):
        raise ValueError(
            "the sinogram looks like raw counts or transmission, not line integrals; "
            "pass -log(counts / flat), or use prepare_scan"
        )
    if sinograms.shape[1] == sinograms.shape[2] > 8:
        # Every view sees the same total, but no two detectors do.
        by_view, by_detector = (sinograms.sum(axis=(0, axis)).std() for axis in (2, 1))
        if by_view > 5 * by_detector:
            raise ValueError("the sinogram looks transposed; it must be (views, detectors)")


def overhang(views: Array) -> tuple[Array, Array]:
    """Each view's value at the outer edge of its first detector, and how far the object goes on.

    Near a round edge, the square of a line integral falls linearly.
    """
    count = min(max(views.shape[-1] // 64, 4), views.shape[-1])
    squares = np.maximum(views[..., :count], 0) ** 2
    places = np.arange(count) + 0.5
    slopes = squares @ (places - places.mean()) / (count * places.var() or 1)
    edges = np.maximum(squares.mean(axis=-1) - slopes * places.mean(), 0)
    longest = views.shape[-1] / 4
    return np.sqrt(edges), edges / np.maximum(slopes, edges / longest + 1e-300)


def is_truncated(sinograms: Array, ends: Sequence[bool] = (True, True)) -> bool:
    """Whether the object reaches well past those `ends` of the detector, in any of the slices."""
    mean = sinograms.mean(axis=0)
    deepest = np.quantile(mean, 0.95)
    return any(_is_cut_off(views, deepest, ends) for views in (mean, *sinograms))


def _is_cut_off(views: Array, deepest: float, ends: Sequence[bool]) -> bool:
    """Beside the scan's `deepest` shadow, the noise in an empty slice counts for nothing."""
    if not (views[:, [0, -1]] > 0.1 * deepest).any():
        return False
    least = 0.1 * max(deepest, np.quantile(views, 0.95)) + 2 * np.median(np.abs(np.diff(views)))
    # The shadow of what only touches the rim falls steeply over the last three detectors.
    edges = compress((views[:, :3], views[:, :-4:-1]), ends)
    return any(np.mean(end[:, 0] > np.maximum(least, 0.8 * end[:, -1])) > 0.05 for end in edges)


def is_attenuation(sinograms: Array) -> bool:
    """Whether the object may be nowhere negative, unlike a difference or a phase image."""
    views = sinograms.mean(axis=0)
    smooth = ndimage.uniform_filter1d(views, max(views.shape[-1] // 32, 1))
    return bool(np.quantile(smooth, 0.005) > -0.02 * smooth.max())

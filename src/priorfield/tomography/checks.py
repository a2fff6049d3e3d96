"""Mistakes that would otherwise give a wrong image without a word."""

import numpy as np
from scipy import ndimage

from priorfield.support.arrays import Array


def check_angles(angles: Array) -> Array:
    if angles.ndim != 1:
        raise ValueError(f"angles must be a list, but have the shape {angles.shape}")
    if np.ptp(angles) > 4 * np.pi + 0.1:
        raise ValueError(
            f"the angles span {np.ptp(angles):.4g}, so they look like degrees; pass "
            "np.deg2rad(angles) (--angles 0:360deg), or if they are radians, angles % (2 * np.pi)"
        )
    return angles


def _edges(sinograms: Array) -> Array:
    """The mean of the outermost detectors at each end, for each view."""
    return np.array([sinograms[..., :3].mean(axis=(0, 2)), sinograms[..., -3:].mean(axis=(0, 2))])


def looks_raw(sinograms: Array) -> bool:
    """Whether it is bright at the edges and dark in the middle, at the level of counts or of 1."""
    edge = _edges(sinograms).mean(axis=1).max()
    lit = edge > 20 or (0.85 < edge < 1.15 and np.quantile(sinograms, 0.99) < 1.2 * edge)
    return bool(lit and edge > 1.02 * sinograms.mean())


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


def is_truncated(sinograms: Array) -> bool:
    """Whether the object reaches well past the detector in some views, of all slices or of one."""
    mean = sinograms.mean(axis=0)
    deepest = np.quantile(mean, 0.95)
    return any(_is_cut_off(views, deepest) for views in (mean, *sinograms))


def _is_cut_off(views: Array, deepest: float) -> bool:
    """Beside the scan's `deepest` shadow, the noise in an empty slice counts for nothing."""
    if not (views[:, [0, -1]] > 0.1 * deepest).any():
        return False
    least = 0.1 * max(deepest, np.quantile(views, 0.95)) + 2 * np.median(np.abs(np.diff(views)))
    # The shadow of what only touches the rim falls steeply over the last three detectors.
    ends = views[:, :3], views[:, :-4:-1]
    return any(np.mean(end[:, 0] > np.maximum(least, 0.8 * end[:, -1])) > 0.05 for end in ends)


def is_attenuation(sinograms: Array) -> bool:
    """Whether the object may be nowhere negative, unlike a difference or a phase image."""
    views = sinograms.mean(axis=0)
    smooth = ndimage.uniform_filter1d(views, max(views.shape[-1] // 32, 1))
    return bool(np.quantile(smooth, 0.005) > -0.02 * smooth.max())

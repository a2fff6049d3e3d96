"""Finding the rotation axis of a parallel scan."""

import numpy as np
import scipy.fft

from priorfield.support.arrays import Array


def find_centre(sinogram: Array, angles: Array) -> float:
    """Its 0-based detector, from line integrals (views, slices, detectors)."""
    views = sinogram[:, :: sinogram.shape[1] // 16 + 1].astype(np.float64)
    step = float(np.ptp(angles)) / max(len(angles) - 1, 1)
    order = np.argsort(angles)
    opposites = np.searchsorted(angles[order], angles[order] + np.pi - step / 4)
    pairs = [(a, order[b]) for a, b in zip(order, opposites, strict=True) if b < len(order)]
    pairs = [(a, b) for a, b in pairs if abs(angles[b] - angles[a] - np.pi) < step]
    if len(pairs) >= 4:
        first, second = np.array(pairs[:: len(pairs) // 32 + 1]).T
        return _mirror_axis(views[first], views[second])
    if len(angles) >= 8 and np.pi - np.ptp(angles) < 2.5 * step < 0.14:
        # A half turn has no opposite views, so extrapolate from the nearly opposite ones.
        near = [(order[n], order[-1 - m]) for n in range(3) for m in range(3 - n)]
        shortfalls = [np.pi - (angles[b] - angles[a]) for a, b in near]
        axes = [_mirror_axis(views[[a]], views[[b]]) for a, b in near]
        return float(np.polyfit(shortfalls, axes, 1)[1])
    return _orbit_of_mass(views.sum(axis=1), angles)


def _mirror_axis(first: Array, second: Array) -> float:
    """Where `second`, mirrored, differs least from `first` over their overlap."""
    detectors = first.shape[-1]
    size = scipy.fft.next_fast_len(2 * detectors)

    def convolved(one: Array, other: Array) -> Array:
        product = scipy.fft.rfft(one, size) * scipy.fft.rfft(other, size)
        return scipy.fft.irfft(product.sum(axis=(0, 1)), size)[: 2 * detectors - 1]

    ones = np.ones_like(first)
    overlap, total = convolved(ones, ones), convolved(first + second, ones)
    energy = convolved(first**2 + second**2, ones)
    # Over the variance there, so that two stretches of empty air make no match.
    variance = np.maximum(energy - total**2 / (2 * overlap), 1e-3 * energy.max())
    mismatch = (energy - 2 * convolved(first, second)) / (variance + 1e-300)
    margin = detectors // 8 + 1
    best = margin + int(np.argmin(mismatch[margin:-margin]))
    before, here, after = mismatch[best - 1 : best + 2]
    # Unless the object is symmetric, a view is less like its opposite than like its mirror image.
    unmirrored = np.sum((first - second) ** 2) / (2 * first.size * first.var() + 1e-300)
    if here > 0.5 or here > 3 * unmirrored + 0.002:
        raise ValueError(
            "views half a turn apart are not mirror images, so the angles seem wrong; "
            "if they are right, give centre= (--centre)"
        )
    return (
        float(best + np.clip((before - after) / (2 * (before - 2 * here + after) or 1), -1, 1)) / 2
    )


def _orbit_of_mass(views: Array, angles: Array) -> float:
    """The object's centre of mass circles the axis."""
    views = views - np.median(np.hstack([views[:, :5], views[:, -5:]]), axis=1, keepdims=True)
    if views.sum(axis=1).min() <= 0 or np.ptp(angles) < np.pi / 2:
        raise ValueError("the rotation axis cannot be found in this scan; give centre= (--centre)")
    masses = views @ np.arange(views.shape[1]) / views.sum(axis=1)
    orbit = np.column_stack([np.ones_like(angles), np.cos(angles), np.sin(angles)])
    return float(np.linalg.lstsq(orbit, masses)[0][0])

"""Parallel projection and its exact adjoint.

In one view, all the pixels of an image row are evenly spaced on the detector, and rows differ only
by a shift. So each row, shifted to the nearest 1/8 of a pixel, is added whole to a fine grid of
points, which vectorises. A pixel's footprint is then applied once for the whole view.

A view is `(first, along, across)`: pixel (i, j) lands on detector `first + across i + along j`,
with `|across| <= |along|`. Indices are unsigned, which spares Numba its check for negative ones.
"""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array

PHASES = 8


@kernel
def _footprint(along: float, across: float, taps: Array) -> int:
    """Fill `taps` with a pixel's shadow on a detector, on the fine grid. Returns its radius."""
    a, b = abs(along), max(abs(across), 1e-4 * abs(along))
    radius = int((a + b + 1) / 2 * PHASES / a) + 1
    total = 0.0
    for n in range(2 * radius + 1):
        # The convolution of three boxes, as a sum of one-sided parabolas.
        value = 0.0
        for corner in range(8):
            one, two, three = 2 * (corner & 1) - 1, (corner & 2) - 1, (corner & 4) // 2 - 1
            place = (n - radius) * a / PHASES + (one * a + two * b + three) / 2
            value += one * two * three * max(place, 0.0) ** 2
        taps[n] = max(value, 0.0) / (a * b)
        total += taps[n]
    taps[: 2 * radius + 1] *= PHASES / (a * total)
    return radius


@kernel
def _buffers(
    shape: tuple[int, int], views: Array, like: Array
) -> tuple[int, Array, Array, Array, Array]:
    """The fine grid's margin in pixels, the taps, and the grid by phase, in order and smoothed."""
    margin = int(2 + 0.5 / np.abs(views[:, 1]).min()) + 1
    length = shape[0] + shape[1] + 4 * margin + 2
    taps = np.empty(2 * PHASES * margin, like.dtype)
    grids = np.empty((3, PHASES * length), like.dtype)
    return margin, taps, grids[0], grids[1], grids[2]


@kernel
def _row_offsets(rows: int, slope: float, margin: int, length: int, offsets: Array) -> int:
    """Where each row starts in the grid by phase. Returns the fine point of pixel (0, 0)."""
    origin = PHASES * (2 * margin + int(np.ceil(max(-slope, 0.0) * (rows - 1))))
    for i in range(rows):
        point = origin + int(np.floor(PHASES * slope * i + 0.5))
        offsets[i] = point % PHASES * length + point // PHASES
    return origin


@kernel
def _smooth(source: Array, taps: Array, radius: int, target: Array) -> None:
    """Convolve with the symmetric taps, where they fit; the rest is 0."""
    target[:] = 0
    middle, count = np.uint64(radius), np.uint64(source.size - 2 * radius)
    for n in range(radius + 1):
        left, right = np.uint64(n), np.uint64(2 * radius - n)
        tap = taps[n] if n < radius else taps[n] / taps.dtype.type(2)
        for s in range(count):
            target[middle + s] += tap * (source[left + s] + source[right + s])


@kernel
def _landing(place: float, size: int) -> tuple[np.uint64, float]:
    """The fine point before a detector's `place`, and the share that goes to the next."""
    place = min(max(place, 0.0), size - 1.5)
    return np.uint64(place), place - np.floor(place)


@kernel
def project(image: Array, views: Array, sinogram: Array) -> None:
    rows, columns = image.shape
    margin, taps, phases, fine, smooth = _buffers((rows, columns), views, image)
    length, flat, offsets = fine.size // PHASES, image.ravel(), np.empty(rows, np.uint64)
    for v in range(views.shape[0]):
        first, along, across = views[v]
        origin = _row_offsets(rows, across / along, margin, length, offsets)
        phases[:] = 0
        for i in range(rows):
            start, offset = np.uint64(i * columns), offsets[i]
            for j in range(np.uint64(columns)):
                phases[offset + j] += flat[start + j]
        for n in range(np.uint64(length)):
            for phase in range(np.uint64(PHASES)):
                fine[n * np.uint64(PHASES) + phase] = phases[phase * np.uint64(length) + n]
        _smooth(fine, taps, _footprint(along, across, taps), smooth)
        for d in range(sinogram.shape[1]):
            point, share = _landing(origin + (d - first) * (PHASES / along), fine.size)
            sinogram[v, d] = (1 - share) * smooth[point] + share * smooth[point + np.uint64(1)]


@kernel
def back_project(sinogram: Array, views: Array, image: Array) -> None:
    """The adjoint of `project`, added to `image`."""
    rows, columns = image.shape
    margin, taps, phases, fine, smooth = _buffers((rows, columns), views, image)
    length, flat, offsets = fine.size // PHASES, image.ravel(), np.empty(rows, np.uint64)
    for v in range(views.shape[0]):
        first, along, across = views[v]
        origin = _row_offsets(rows, across / along, margin, length, offsets)
        smooth[:] = 0
        for d in range(sinogram.shape[1]):
            point, share = _landing(origin + (d - first) * (PHASES / along), fine.size)
            smooth[point] += (1 - share) * sinogram[v, d]
            smooth[point + np.uint64(1)] += share * sinogram[v, d]
        _smooth(smooth, taps, _footprint(along, across, taps), fine)
        for n in range(np.uint64(length)):
            for phase in range(np.uint64(PHASES)):
                phases[phase * np.uint64(length) + n] = fine[n * np.uint64(PHASES) + phase]
        for i in range(rows):
            start, offset = np.uint64(i * columns), offsets[i]
            for j in range(np.uint64(columns)):
                flat[start + j] += phases[offset + j]


@kernel
def exchange_rays(
    parallel: Array,
    rows: Array,
    turns: Array,
    tilts: Array,
    places: Array,
    fan: Array,
    adjoint: bool,
) -> None:
    """Interpolate `fan` from a dense `parallel` sinogram, or add the adjoint of that to the latter.

    Fan ray (v, d) is at the dense angle `turns[v] - tilts[d]` and the detector `places[d]`. Those
    angles cover half a turn, and `rows` says where each is in `parallel`.
    """
    half_turn, last = rows.size, parallel.shape[1] - 1
    for v in range(turns.size):
        for d in range(tilts.size):
            angle = turns[v] - tilts[d]
            before = int(angle)
            total = 0.0
            for step in range(2):
                laps, dense = divmod(before + step, half_turn)
                weight = 1 - abs(angle - before - step)
                place = last - places[d] if laps % 2 else places[d]
                row, point = rows[dense], int(place)
                share = place - point
                if adjoint:
                    parallel[row, point] += weight * (1 - share) * fan[v, d]
                    parallel[row, point + 1] += weight * share * fan[v, d]
                else:
                    total += weight * (
                        (1 - share) * parallel[row, point] + share * parallel[row, point + 1]
                    )
            if not adjoint:
                fan[v, d] = total

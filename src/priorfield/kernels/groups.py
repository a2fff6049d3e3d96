"""A Gaussian for each group of alike patches, and the noise that it finds in them."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.kernels.inverse import invert_in_place
from priorfield.kernels.products import add_product, add_products, aligned_zeros, every
from priorfield.support.arrays import Array

_RIDGE = 1e-6  # of the total variance, which keeps the inverse within reach of float32
_HALVINGS = 24


@kernel
def _limit(distances: Array, count: int) -> np.float32:
    """A distance within which so many lie, or a few more. Bisection is quicker than sorting."""
    low, high = np.float32(0), np.float32(0)
    for distance in distances:
        high = max(high, distance)
    for _ in range(_HALVINGS):
        middle, inside = (low + high) / np.float32(2), 0
        for distance in distances:
            inside += distance <= middle
        if inside == count:
            return middle
        low, high = (low, middle) if inside > count else (middle, high)
    return high


@kernel
def nearest(pilot: Array, counts: Array, leaders: Array, reach: int, members: int) -> Array:
    """For each leader, itself and the rows of `pilot` that are most like it, within `reach`.

    The rows are patches on a grid of those `counts`. It has room for so many `members` anywhere.
    """
    groups, most = np.empty((len(leaders), members), np.uint64), (2 * reach + 1) ** 3
    distances, rows = np.empty(most, np.float32), np.empty(most, np.uint64)
    for n in range(len(leaders)):
        z, y, x = leaders[n, 0], leaders[n, 1], leaders[n, 2]
        own, tried = (z * counts[1] + y) * counts[2] + x, 0
        for a in range(max(z - reach, 0), min(z + reach + 1, counts[0])):
            for b in range(max(y - reach, 0), min(y + reach + 1, counts[1])):
                for c in range(max(x - reach, 0), min(x + reach + 1, counts[2])):
                    other, total = (a * counts[1] + b) * counts[2] + c, np.float32(0)
                    for j in range(pilot.shape[1]):
                        total += (pilot[other, j] - pilot[own, j]) ** 2
                    distances[tried], rows[tried] = total, other
                    tried += other != own
        limit, found = _limit(distances[:tried], members - 1), 1
        groups[n] = own
        for m in range(tried):
            if distances[m] <= limit and found < members:
                groups[n, found] = rows[m]
                found += 1
    return groups


@kernel
def find_noise(
    pilot: Array,
    y: Array,
    groups: Array,
    spreads: Array,
    noise: Array,
    gain: float,
    trust: float,
    faint: float,
) -> tuple[Array, Array]:
    """For each row of `y`, the sum of the noise that its groups find in it, and their number.

    A group's covariance is `gain` times that of its `pilot` rows. Its mean is theirs, plus up to
    `trust` times what `y` adds to that: half as much if the pilot's variance is `faint`. Once rows
    are divided by their group's `spreads`, their noise has the covariance `noise`, whose side is
    whole vectors.
    """
    members, size = groups.shape[1], len(noise)
    sums, counts = aligned_zeros(len(y), size, y), np.zeros(len(y), np.float32)
    clean, noisy = aligned_zeros(members, size, y), aligned_zeros(members, size, y)
    solved, work = aligned_zeros(members, size, y), aligned_zeros(size, size, y)
    vectors = aligned_zeros(4, size, y)
    mean, centre, scale, zeros = vectors[0], vectors[1], vectors[2], vectors[3]
    columns, rows, factors = every(1, size), every(size, size), np.empty(size, np.float32)
    factors[:], steps, is_white = gain / members, every(size, members), True
    for i, j in np.ndindex(size, size):
        is_white &= noise[i, j] == (i == j)
    for n in range(len(groups)):
        mean[:], centre[:] = 0, 0
        for row in groups[n]:
            for j in range(size):
                mean[j] += pilot[row, j]
                centre[j] += y[row, j]
        for j in range(size):
            mean[j] /= members
            scale[j] = np.float32(1) / spreads[n, j]
        detail = np.float32(0)
        for i, row in enumerate(groups[n]):
            for j in range(size):
                clean[i, j] = (pilot[row, j] - mean[j]) * scale[j]
                detail += clean[i, j] ** 2
        share = trust * detail / (detail + faint * members * size)
        for j in range(size):
            centre[j] = mean[j] + share * (centre[j] / members - mean[j])
        for i, row in enumerate(groups[n]):
            for j in range(size):
                noisy[i, j] = (y[row, j] - centre[j]) * scale[j]
        for i in range(size):
            for j in range(size):
                work[i, j] = noise[i, j]
        add_products(clean, columns, steps, clean, zeros, factors, work, rows)
        total = np.float32(0)
        for i in range(size):
            total += work[i, i]
        for i in range(size):
            work[i, i] += _RIDGE * total
        invert_in_place(work)
        solved[:] = 0
        add_product(noisy, work, solved)
        if not is_white:
            noisy[:] = 0
            add_product(solved, noise, noisy)
        found = solved if is_white else noisy
        for i, row in enumerate(groups[n]):
            counts[row] += 1
            for j in range(size):
                sums[row, j] += found[i, j] * spreads[n, j]
    return sums, counts

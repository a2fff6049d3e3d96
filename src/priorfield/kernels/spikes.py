"""How far each pixel stands out from those around it."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array


@kernel
def stand_out(padded: Array) -> tuple[Array, Array]:
    """For a plane with a margin of 2: each pixel's excess, and the spread to compare that with.

    The excess is over the second brightest of its eight neighbours, so that a pair stands out too,
    or it is negative, below the second darkest. The spread runs from that neighbour to the other
    end of a wider ring, so it takes in the flanks of a real spot.
    """
    rows, columns = padded.shape[0] - 4, padded.shape[1] - 4
    excess, spread = np.empty((rows, columns), np.float32), np.empty((rows, columns), np.float32)
    high, next_high = np.empty(columns, np.float32), np.empty(columns, np.float32)
    low, next_low = np.empty(columns, np.float32), np.empty(columns, np.float32)
    near_high, near_low = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for i in range(rows):
        high[:], next_high[:], low[:], next_low[:] = -np.inf, -np.inf, np.inf, np.inf
        for reach in (1, 2):
            near_high[:], near_low[:] = next_high, next_low
            for place in (0, 1, 2, 3, 5, 6, 7, 8):
                line = padded[i + 2 + reach * (place // 3 - 1), 2 + reach * (place % 3 - 1) :]
                for j in range(columns):
                    next_high[j] = max(next_high[j], min(high[j], line[j]))
                    next_low[j] = min(next_low[j], max(low[j], line[j]))
                    high[j], low[j] = max(high[j], line[j]), min(low[j], line[j])
        own = padded[i + 2, 2:]
        for j in range(columns):
            above, below = max(own[j] - near_high[j], 0), min(own[j] - near_low[j], 0)
            excess[i, j] = above + below
            spread[i, j] = near_high[j] - next_low[j] if below == 0 else next_high[j] - near_low[j]
    return excess, spread


@kernel
def odd_ones(padded: Array) -> tuple[Array, Array]:
    """For a plane with a margin of 1: each pixel's eight neighbours' median, and their range.

    The range is from the third darkest to the third brightest. A pixel within it is its own median.
    """
    rows, columns = padded.shape[0] - 2, padded.shape[1] - 2
    medians, ranges = np.empty((rows, columns), np.float32), np.empty((rows, columns), np.float32)
    ring = np.empty((8, columns), np.float32)
    for i in range(rows):
        for n, place in enumerate((0, 1, 2, 3, 5, 6, 7, 8)):
            ring[n] = padded[i + place // 3, place % 3 : place % 3 + columns]
            for k in range(n, 0, -1):  # an insertion sort, of all the columns at once
                low, high = ring[k - 1], ring[k]
                for j in range(columns):
                    low[j], high[j] = min(low[j], high[j]), max(low[j], high[j])
        for j in range(columns):
            own = padded[i + 1, j + 1]
            is_within = ring[2, j] <= own <= ring[5, j]
            medians[i, j] = own if is_within else ring[3, j] / 2 + ring[4, j] / 2
            ranges[i, j] = ring[5, j] - ring[2, j]
    return medians, ranges

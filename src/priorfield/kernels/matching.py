"""How well the cells of one plane match another plane, at every shift."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array


@kernel
def mismatches(plane: Array, padded: Array, cell: int) -> Array:
    """Sums of squared differences, as (cells down, cells across, shifts down, shifts across).

    `plane` is whole cells, and `padded` is the other plane with a margin for the shifts.
    """
    (rows, columns), shifts = plane.shape, len(padded) - len(plane) + 1
    found = np.zeros((rows // cell, columns // cell, shifts, shifts), np.float32)
    sums = np.empty(columns, np.float32)
    for down, i, j in np.ndindex(rows // cell, shifts, shifts):
        sums[:] = 0
        for row in range(down * cell, (down + 1) * cell):
            own, other = plane[row], padded[row + i, j:]
            for n in range(columns):
                sums[n] += (own[n] - other[n]) ** 2
        for across in range(columns // cell):
            total = np.float32(0)
            for value in sums[across * cell : (across + 1) * cell]:
                total += value
            found[down, across, i, j] = total
    return found


@kernel
def add_tiles(
    tiles: Array, levels: Array, corners: Array, window: Array, sums: Array, first: int
) -> None:
    """The weighted values, levels and weights, into `sums`, from its plane `first` on."""
    for n, plane, row in np.ndindex(tiles.shape[:3]):
        top, left, taper = corners[n, plane, 0], corners[n, plane, 1], window[plane, row]
        values, own = sums[0, first + plane, top + row, left:], tiles[n, plane, row]
        spreads, weights = (
            sums[1, first + plane, top + row, left:],
            sums[2, first + plane, top + row, left:],
        )
        level = levels[n, plane]
        for j in range(len(taper)):
            values[j] += taper[j] * own[j]
            spreads[j] += taper[j] * level
            weights[j] += taper[j]

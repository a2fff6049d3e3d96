"""Where each part of a plane has gone in the next."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter

from priorfield.images.resampling import blurred, shrink
from priorfield.kernels.matching import mismatches
from priorfield.support.arrays import Array
from priorfield.support.threads import parallel_map

CELL = 8
"""Pixels along the side of a part."""
FASTEST = 12
"""Pixels from one plane to the next."""
_SHRINK = 2
_BAND = 0.6, 4.0  # shrunk pixels: finer detail is mostly noise, and coarser is mostly lighting
_MOST_TWIST = 0.9  # along an edge nothing shows the motion, and the paraboloid is a trough
_NEAR, _FAR = 1.0, 5.0  # cells; the far ones decide where the near ones show nothing
_FAR_SHARE = 2.0
_EXACT = 1e-3  # of the mismatch at any shift; a closer match counts for no more


def _detail(plane: Array) -> Array:
    small = shrink(plane, _SHRINK)
    small = np.pad(small, [(0, -side % (CELL // _SHRINK)) for side in small.shape], "symmetric")
    return gaussian_filter(small, _BAND[0]) - gaussian_filter(small, _BAND[1], truncate=3)


def _flow(first: Array, second: Array) -> Array:
    reach = FASTEST // _SHRINK + 1
    costs = mismatches(first, np.pad(second, reach, "symmetric"), CELL // _SHRINK)
    costs = blurred(costs, _NEAR, axes=(0, 1))
    least, usual = (one(costs, axis=(2, 3), keepdims=True) for one in (np.min, np.mean))
    costs /= least + _EXACT * usual + np.float32(1e-30)
    costs += _FAR_SHARE * blurred(costs, _FAR, axes=(0, 1))
    inner = costs[..., 1:-1, 1:-1].reshape(*costs.shape[:2], -1)
    down, across = np.divmod(inner.argmin(axis=-1), 2 * reach - 1)
    around = sliding_window_view(costs, (3, 3), (2, 3))[*np.indices(down.shape), down, across]
    return _SHRINK * (np.stack([down, across], axis=-1) + 1 - reach + _vertex(around))


def _vertex(costs: Array) -> Array:
    """Of the paraboloid through each 3x3 of `costs`, from their middle."""
    cross = np.stack([costs[..., 1], costs[..., 1, :]], axis=-2)
    slopes = (cross[..., 2] - cross[..., 0]) / 2
    down, across = np.moveaxis(np.abs(np.diff(cross, 2)[..., 0]) + 1e-6, -1, 0)
    twist = (costs[..., ::2, ::2] * [[1, -1], [-1, 1]]).sum(axis=(-2, -1)) / 4
    twist = twist.clip(-(most := _MOST_TWIST * np.sqrt(down * across)), most)
    curvatures = np.stack([down, twist, twist, across], -1).reshape(*twist.shape, 2, 2)
    return -np.linalg.solve(curvatures, slopes[..., None])[..., 0].clip(-1, 1)


def flows(y: Array) -> Array:
    """(planes - 1, cells down, cells across, 2), in pixels."""
    details = list(parallel_map(_detail, list(y)))
    return np.array(list(parallel_map(lambda n: _flow(*details[n : n + 2]), range(len(y) - 1))))


def tracks(middles: Array, flows: Array) -> Array:
    """(points, planes, 2): how far the points, which are those of the middle plane, have moved."""
    moved, anchor = np.zeros((len(middles), len(flows) + 1, 2)), (len(flows) + 1) // 2

    def step(plane: int, flow: Array) -> Array:
        cells = ((middles + moved[:, plane]) // CELL).astype(int)
        return flow[*cells.clip(0, np.subtract(flow.shape[:2], 1)).T]

    for n in range(anchor, len(flows)):
        moved[:, n + 1] = moved[:, n] + step(n, flows[n])
    for n in range(anchor, 0, -1):
        moved[:, n - 1] = moved[:, n] - step(n, flows[n - 1])
    return moved.round().astype(int)

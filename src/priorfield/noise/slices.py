"""How noise is related between slices, as it is where they overlap."""

import numpy as np

from priorfield.images.patches import spread_patches
from priorfield.support.arrays import Array

_DEPTH, _SIDE = 4, 8


def slice_correlation(values: Array, valid: Array, lowest: float) -> tuple[float, ...]:
    """Between slices 1, 2, ... apart, from flat blocks that are brighter than `lowest`.

    Anatomy is alike in all nearby slices, and noise is not. So the difference between two slices
    grows with their distance, until it levels off at twice the noise's variance.
    """
    if values.ndim < 3 or values.shape[-3] < _DEPTH:
        return ()
    blocks = spread_patches(values, valid, (_DEPTH, _SIDE, _SIDE), 8000).astype(np.float64)
    blocks = blocks[blocks.mean(axis=1) > lowest].reshape(-1, _DEPTH, _SIDE, _SIDE)
    # Mixed differences within the slice leave little of the anatomy.
    detail = np.diff(np.diff(blocks, axis=2), axis=3)
    energies = blocks.var(axis=(1, 2, 3))
    usable = np.flatnonzero((detail != 0).mean(axis=(2, 3)).min(axis=1, initial=1) > 0.5)
    flat = detail[usable[np.argsort(energies[usable])[: len(usable) // 4]]]
    if len(flat) < 30:
        return ()
    gaps = [np.mean((flat[:, lag:] - flat[:, :-lag]) ** 2) for lag in range(1, _DEPTH)]
    if max(gaps) == 0:
        return ()
    correlations = 1 - np.maximum.accumulate(gaps) / max(gaps)
    return tuple(float(one) for one in correlations if one > 0.08)

"""One strength, or one for each tissue."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from priorfield.images.fill import local_mean
from priorfield.planning.measurements import Measurements
from priorfield.support.arrays import Array, non_negative

Strength = float | Mapping[Any, float]

TISSUES = {
    "lung": (-np.inf, -400),
    "fat": (-400, -30),
    "soft": (-30, 200),
    "bone": (200, np.inf),
}  # HU
_LEAST = 1e-6


def pixel_strengths(strength: Strength, measured: Measurements) -> Array | float:
    """A mapping gives the strength for ranges of values, or for `TISSUES`; it is 1 outside them."""
    if not isinstance(strength, Mapping):
        return max(non_negative(strength, "strength"), _LEAST)
    if not measured.is_direct:
        raise ValueError("a strength for each tissue needs plain denoising; pass one number")
    for name in strength:
        if isinstance(name, str) and name not in TISSUES:
            raise ValueError(f"a tissue is a range or one of {', '.join(TISSUES)}, not {name!r}")
        if isinstance(name, str) and measured.unit != "HU" and measured.values.min() >= 0:
            raise ValueError(f"{name} is a range of HU, which this image is not in; give a range")
    strength = {TISSUES.get(tissue, tissue): value for tissue, value in strength.items()}
    ranges = sorted(strength)
    edges = np.ravel(ranges)
    if any(low >= high for low, high in ranges) or (edges[1:] < edges[:-1]).any():
        raise ValueError(f"tissues must be ranges (low, high) that do not overlap, not {ranges}")
    tissue = local_mean(measured.values, 5)
    roots = np.ones(tissue.shape, np.float32)
    for (low, high), value in strength.items():
        roots[(low <= tissue) & (tissue < high)] = non_negative(value, "strength") ** 0.5
    return np.maximum(local_mean(roots, 3) ** 2, _LEAST)

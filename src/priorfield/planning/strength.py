"""One strength, or one for each tissue."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from priorfield.images.fill import local_mean
from priorfield.support.arrays import Array, non_negative

Strength = float | Mapping[Any, float]

TISSUES = {
    "lung": (-np.inf, -400),
    "fat": (-400, -30),
    "soft": (-30, 200),
    "bone": (200, np.inf),
}  # HU
_LEAST = 1e-6


def _range_of(tissue: Any) -> tuple[float, float]:
    return TISSUES[tissue] if isinstance(tissue, str) else tissue


def check_strength(strength: Strength, is_denoising: bool, is_ct: bool) -> None:
    if not isinstance(strength, Mapping):
        non_negative(strength, "strength")
        return
    if not is_denoising:
        raise ValueError("a strength for each tissue needs plain denoising; pass one number")
    for name, value in strength.items():
        non_negative(value, "strength")
        if isinstance(name, str) and name not in TISSUES:
            raise ValueError(f"a tissue is a range or one of {', '.join(TISSUES)}, not {name!r}")
        if isinstance(name, str) and not is_ct:
            raise ValueError(f"{name} is a range of HU, which this image is not in; give a range")
    ranges = sorted(_range_of(tissue) for tissue in strength)
    edges = np.ravel(ranges)
    if any(low >= high for low, high in ranges) or (edges[1:] < edges[:-1]).any():
        raise ValueError(f"tissues must be ranges (low, high) that do not overlap, not {ranges}")


def pixel_strengths(strength: Strength, y: Array) -> Array | float:
    """A mapping gives the strength for ranges of values, or for `TISSUES`; it is 1 outside them."""
    if not isinstance(strength, Mapping):
        return max(float(strength), _LEAST)
    means, roots = local_mean(y, 5), np.ones(y.shape, np.float32)
    for tissue, value in strength.items():
        low, high = _range_of(tissue)
        roots[(low <= means) & (means < high)] = value**0.5
    return np.maximum(local_mean(roots, 3) ** 2, _LEAST)

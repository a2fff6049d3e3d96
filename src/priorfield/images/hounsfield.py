"""Hounsfield units, in which air is -1000 and water 0."""

import numpy as np

from priorfield.support.arrays import Array

BELOW_AIR = -1100.0
_FAT = -40.0


def is_hounsfield(unit: str | None) -> bool:
    return (unit or "").strip().casefold() == "hu"


def may_be_ct(unit: str | None, means: Array) -> bool:
    """Without a unit, by blocks' `means`: CT has fat or air, and few other images go below 0."""
    if unit or not len(means):
        return is_hounsfield(unit)
    return bool(BELOW_AIR < np.quantile(means, 0.02) < _FAT)

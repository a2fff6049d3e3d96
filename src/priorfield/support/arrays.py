"""Array types, and the checks that every entry point makes on users' numbers."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


def real_array(values: ArrayLike, name: str) -> Array:
    """`values` as a non-empty array of real numbers, not copied if it is one already."""
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise ValueError(f"{name} is complex; pass its magnitude, or its two parts separately")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of numbers, not of {array.dtype}")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    return array


def is_dask(values: object) -> bool:
    return hasattr(values, "__dask_graph__") and hasattr(values, "numblocks")


def is_xarray(values: object) -> bool:
    return any(kind.__name__ == "DataArray" for kind in type(values).__mro__)


def is_lazy(values: object) -> bool:
    """Whether its values are made or read only when a slice of it is turned into an array."""
    return is_dask(values) or getattr(values, "is_lazy", False)


def finite_array(values: ArrayLike, name: str) -> Array:
    """A float64 copy of `values`, which must all be finite."""
    array = real_array(values, name).astype(np.float64, order="C")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must not hold NaN or infinity")
    return array


def one_for_each(values: Array, shape: Shape, name: str) -> Array:
    """`values`, broadcast to the `shape` of the measurements."""
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise ValueError(
            f"{name} are {format_shape(values.shape)}; pass one for each of the "
            f"{format_shape(shape)} measurements"
        ) from None


def non_negative(value: float, name: str) -> float:
    if not math.isfinite(value) or value < 0:
        raise ValueError(f"{name} must be a finite number that is not negative, but is {value}")
    return float(value)


def positive(value: float, name: str) -> float:
    if not math.isfinite(value) or value <= 0:
        raise ValueError(f"{name} must be a finite, positive number, but is {value}")
    return float(value)


def count(value: int, name: str) -> int:
    if not isinstance(value, numbers.Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, but is {value}")
    return int(value)


def rms(values: Array) -> float:
    return math.sqrt(np.mean(np.square(values, dtype=np.float64)))


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))

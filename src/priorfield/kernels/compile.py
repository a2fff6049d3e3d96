"""The options that every kernel is compiled with.

Numba's cache misses a change to a function that a kernel calls in another file. After such a
change, delete `kernels/__pycache__`.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering lets sums vectorise. The other fast-math flags would break infinities.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile a serial loop that releases the GIL, and keep the machine code on disk."""
    return cast(Function, numba.njit(function, nogil=True, cache=True, **_OPTIONS))

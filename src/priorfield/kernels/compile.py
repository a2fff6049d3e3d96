"""The options that every kernel is compiled with.

Numba's cache misses a change to a function that a kernel calls in another file. After such a
change, delete `kernels/__pycache__`.
"""

import sys
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import event

# Reordering lets sums vectorise. The other fast-math flags would break infinities.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial loop that releases the GIL, and keep the machine code on disk."""
    try:
        return cast(Function, numba.njit(function, nogil=True, cache=True, **_OPTIONS))
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        _notice.advice = "set NUMBA_CACHE_DIR to a folder that can be written, to do this only once"
        return cast(Function, numba.njit(function, nogil=True, **_OPTIONS))


class _Notice(event.Listener):
    """Says, once, why a first run is slow."""

    advice = "later runs skip this"

    def on_start(self, started: Any) -> None:
        if self.advice and started.data["dispatcher"].__module__.startswith(__package__):
            print(f"priorfield: compiling for a few seconds; {self.advice}", file=sys.stderr)
            self.advice = ""

    def on_end(self, ended: Any) -> None:
        pass


_notice = _Notice()
event.register("numba:compile", _notice)

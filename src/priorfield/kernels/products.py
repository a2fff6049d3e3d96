"""Matrix products whose rows are read and written in place, wherever they lie.

BLAS needs each class's patches copied together, and then copies them again. With matrices this
small, that takes as long as the arithmetic.
"""

from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.extending import intrinsic

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array

LANES = 16
"""A product has a multiple of so many columns."""

_ROWS = 6
_CACHE_LINE = 64  # bytes
_FEATURES = vars(config)["CPU_FEATURES"]  # Numba may be told of another processor
if _FEATURES is None:
    _FEATURES = llvmlite.binding.get_host_cpu_features().flatten()
# So many bytes in each of those rows fill three quarters of the vector registers.
_WIDEST = _CACHE_LINE * (4 if "+avx512f" in _FEATURES else 1)


def _tile(room: int) -> Any:
    """`add_products` for `_ROWS` rows from `first`, and `room` bytes of each from `column`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *arrays, first, column = arguments
        left, starts, steps, right, bias, factors, out, targets = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arrays, strict=False)
        )
        width = 8 * room // signature.args[0].dtype.bitwidth
        vector, index = ir.VectorType(left.data.type.pointee, width), first.type
        flags = "contract", "nsz"

        def item(array: Any, place: Any) -> Any:
            return builder.load(builder.gep(array.data, [place]))

        def run(array: Any, place: Any) -> Any:
            address = builder.gep(array.data, [builder.add(place, column)])
            return builder.bitcast(address, vector.as_pointer())

        def plus_product(total: Any, number: Any, values: Any) -> Any:
            one = builder.insert_element(vector(ir.Undefined), number, index(0))
            spread = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), width)(None))
            return builder.fadd(total, builder.fmul(spread, values, flags=flags), flags=flags)

        # Rows past the end repeat the last, and are not written.
        rows = [builder.add(first, index(n)) for n in range(_ROWS)]
        exists = [builder.icmp_signed("<", row, starts.nitems) for row in rows]
        lines = [
            builder.gep(left.data, [item(starts, builder.select(is_real, row, first))])
            for row, is_real in zip(rows, exists, strict=True)
        ]
        initial = builder.load(run(bias, index(0)), align=1)
        sums = [cgutils.alloca_once_value(builder, initial) for _ in rows]
        with cgutils.for_range(builder, steps.nitems) as loop:
            values = builder.load(run(right, builder.mul(loop.index, bias.nitems)), align=1)
            step = item(steps, loop.index)
            for line, total in zip(lines, sums, strict=True):
                number = builder.load(builder.gep(line, [step]))
                builder.store(plus_product(builder.load(total), number, values), total)
        for row, is_real, total in zip(rows, exists, sums, strict=True):
            with builder.if_then(is_real, likely=True):
                target = run(out, item(targets, row))
                before = builder.load(target, align=1)
                after = plus_product(before, item(factors, row), builder.load(total))
                builder.store(after, target, align=1)

    @intrinsic
    def tile(_, left, starts, steps, right, bias, factors, out, targets, first, column):  # type: ignore[no-untyped-def]
        arrays = left, starts, steps, right, bias, factors, out, targets
        is_one_type = len({one.dtype for one in (left, right, bias, factors, out)}) == 1
        if is_one_type and all(one.layout == "C" for one in arrays):
            return types.void(*arrays, types.intp, types.intp), generate

    return tile


_wide, _half, _narrow = _tile(_WIDEST), _tile(2 * _CACHE_LINE), _tile(_CACHE_LINE)


@kernel
def add_products(
    left: Array,
    starts: Array,
    steps: Array,
    right: Array,
    bias: Array,
    factors: Array,
    out: Array,
    targets: Array,
) -> None:
    """`out[targets[i] + j] += factors[i] (bias[j] + sum_k left[starts[i] + steps[k]] right[k, j])`.

    The places in `left` and `out` are those of the flat arrays. None is checked.
    """
    columns, column = bias.size, 0
    while column < columns:
        room = min((columns - column) * out.itemsize, _WIDEST)
        room -= _CACHE_LINE * (room == 3 * _CACHE_LINE)
        for first in range(0, starts.size, _ROWS):
            if room == _WIDEST:
                _wide(left, starts, steps, right, bias, factors, out, targets, first, column)
            elif room > _CACHE_LINE:
                _half(left, starts, steps, right, bias, factors, out, targets, first, column)
            else:
                _narrow(left, starts, steps, right, bias, factors, out, targets, first, column)
        column += room // out.itemsize


@kernel
def aligned_zeros(rows: int, columns: int, like: Array) -> Array:
    """They start on a cache line, so that no vector lies across two."""
    room = np.zeros(rows * columns + LANES, like.dtype)
    first = (_CACHE_LINE - np.int64(room.ctypes.data % _CACHE_LINE)) % _CACHE_LINE // like.itemsize
    return room[first : first + rows * columns].reshape(rows, columns)


@kernel
def every(step: int, count: int) -> Array:
    """So many places in a flat array, that far apart."""
    return np.arange(count).astype(np.uint64) * np.uint64(step)


@kernel
def add_product(left: Array, right: Array, out: Array) -> None:
    """`out += left @ right`, with as many columns of `left` as `right` has rows."""
    rows, inner = len(left), len(right)
    starts, targets = every(left.shape[1], rows), every(out.shape[1], rows)
    bias, ones = np.zeros(out.shape[1], out.dtype), np.ones(rows, out.dtype)
    add_products(left, starts, every(1, inner), right, bias, ones, out, targets)

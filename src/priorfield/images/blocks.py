"""Cutting an array into overlapping blocks."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from priorfield.support.arrays import Shape, format_shape

Region = tuple[slice, ...]

_HANDY = 2**21  # values; without overlap, larger blocks are no faster


class Cut(NamedTuple):
    """How an axis may be cut: at multiples of `step`, with `margin` more on each side."""

    step: int = 1
    margin: int = 0


class Block(NamedTuple):
    core: Region
    outer: Region
    """The core and its margins."""

    @property
    def inner(self) -> Region:
        """The core's place in the outer region."""
        pairs = zip(self.core, self.outer, strict=True)
        return tuple(
            slice(one.start - around.start, one.stop - around.start) for one, around in pairs
        )


def region_shape(region: Region) -> Shape:
    return tuple(side.stop - side.start for side in region)


@dataclass(frozen=True)
class Tiling:
    shape: Shape
    sides: Shape
    """Of a block's core."""
    margins: Shape

    @classmethod
    def within(cls, most: int, shape: Shape, cuts: Sequence[Cut | None]) -> Tiling:
        """With at most `most` values a block, and little overlap. `None` keeps an axis whole."""
        steps = [size if cut is None else cut.step for size, cut in zip(shape, cuts, strict=True)]
        margins = [0 if cut is None else -(-cut.margin // cut.step) * cut.step for cut in cuts]
        sides = list(shape)

        def values() -> int:
            return math.prod(
                min(side + 2 * margin, size)
                for side, margin, size in zip(sides, margins, shape, strict=True)
            )

        while True:
            free = [axis for axis, side in enumerate(sides) if side > steps[axis]]
            axis = min(free, key=lambda axis: margins[axis] / sides[axis], default=None)
            if values() <= (most if axis is None or margins[axis] else min(most, _HANDY)):
                return cls(shape, tuple(sides), tuple(margins))
            if axis is None:
                raise ValueError(
                    f"the smallest block of {format_shape(shape)} has {values():,} values, but "
                    f"there is room for {most:,}; allow more memory (--memory)"
                )
            sides[axis] = max(int(0.85 * sides[axis] / steps[axis]), 1) * steps[axis]

    @property
    def counts(self) -> Shape:
        return tuple(-(-size // side) for size, side in zip(self.shape, self.sides, strict=True))

    @property
    def work(self) -> int:
        """About how many values all blocks hold."""
        lengths = zip(self.shape, self.counts, self.margins, strict=True)
        return math.prod(size + 2 * margin * (count - 1) for size, count, margin in lengths)

    def blocks(self) -> list[Block]:
        """In C order."""
        axes = [
            [
                (
                    slice(n, min(n + side, size)),
                    slice(max(n - margin, 0), min(n + side + margin, size)),
                )
                for n in range(0, size, side)
            ]
            for size, side, margin in zip(self.shape, self.sides, self.margins, strict=True)
        ]
        return [Block(*zip(*pairs, strict=True)) for pairs in itertools.product(*axes)]

    def covers(self, count: int, region: Region) -> bool:
        """Whether `region` lies within the first `count` blocks."""
        number = 0
        for extent, side, blocks in zip(region, self.sides, self.counts, strict=True):
            number = number * blocks + (extent.stop - 1) // side
        return number < count

"""Neighbourhoods, and the sparse Hessians of priors that are built on them."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorfield.kernels.stencil import multiply
from priorfield.support.arrays import Array, Shape
from priorfield.support.threads import parallel_map

Box = tuple[Any, ...]

_SHARE = 1 << 20  # links for one thread at a time; fewer do not repay starting it


def neighbourhood(radius: int, dimensions: int = 2) -> list[Shape]:
    """The offsets of a pixel's neighbours in C order, so the n-th from the end opposes the n-th."""
    block = itertools.product(range(-radius, radius + 1), repeat=dimensions)
    return [offset for offset in block if any(offset)]


def pairs(offset: Shape) -> tuple[Box, Box]:
    """Indices of every pixel that has a neighbour at `offset`, and of those neighbours."""
    here = (slice(max(-step, 0), -step if step > 0 else None) for step in offset)
    there = (slice(max(step, 0), step if step < 0 else None) for step in offset)
    return (..., *here), (..., *there)


@dataclass(frozen=True)
class Stencil:
    """The symmetric `B` with `B[s, s] = diagonal[s]` and `B[s, s + offsets[n]] = links[n][s]`.

    The offsets are the later half of a neighbourhood, and a link that leaves the image is 0.
    """

    diagonal: Array
    offsets: list[Shape]
    links: Array

    def __call__(self, v: Array) -> Array:
        shape, size = self.diagonal.shape, self.diagonal.size
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        steps = np.array(self.offsets) @ strides[-len(self.offsets[0]) :]
        flat = np.ascontiguousarray(v, self.diagonal.dtype).ravel()
        out = np.empty_like(flat)
        arrays = self.diagonal.ravel(), self.links.reshape(len(steps), size), steps, flat
        share = _SHARE // len(steps)

        def part(first: int) -> None:
            multiply(*arrays, first, min(first + share, size), out)

        list(parallel_map(part, range(0, size, share)))
        return out.reshape(shape)


def row_sums(offsets: list[Shape], links: Array) -> Array:
    """For each pixel, the sum of the magnitudes of its links."""
    return Stencil(np.zeros_like(links[0]), offsets, np.abs(links))(np.ones_like(links[0]))

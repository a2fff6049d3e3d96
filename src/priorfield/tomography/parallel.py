"""Parallel beams."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from priorfield.kernels.projection import back_project, project
from priorfield.support.arrays import Array
from priorfield.support.threads import parallel_map
from priorfield.tomography.beam import Beam
from priorfield.tomography.filters import ramp_filtered, redundancy, view_weights

_VIEWS = 96  # for one thread at a time


class ParallelBeam(Beam):
    """Parallel rays, with the angles and orientation of ASTRA's `parallel`.

    Args:
        angles: In radians, in any order.
        detectors: How many there are in a row.
        spacing: Their pitch in mm.
        centre: The 0-based detector of the rotation axis; by default the middle one.
        shape: The image's (rows, columns); by default as many as there are detectors.
        pixel: The pixel size in mm; by default `spacing`.

    >>> ParallelBeam([0.0], detectors=4).forward(np.ones((4, 4))).round(1)
    array([[4., 4., 4., 4.]])
    """

    def __init__(
        self,
        angles: ArrayLike,
        detectors: int,
        spacing: float = 1.0,
        *,
        centre: float | None = None,
        shape: Sequence[int] | int | None = None,
        pixel: float | None = None,
    ) -> None:
        super().__init__(
            angles, detectors, spacing, centre, shape, spacing if pixel is None else pixel
        )

    @property
    def field_of_view(self) -> float:
        return 2 * self.spacing * (max(self.centre, self.detectors - 1 - self.centre) + 0.5)

    def _batches(self, slices: int) -> list[tuple[int, bool, Array, Array]]:
        """Each has a slice, whether it is transposed, its views' numbers and the kernel's views."""
        by_column = np.cos(self.angles) * self.pixel / self.spacing
        by_row = -np.sin(self.angles) * self.pixel / self.spacing
        first = self.centre - (by_row * (self.shape[0] - 1) + by_column * (self.shape[1] - 1)) / 2
        turned = np.abs(by_row) > np.abs(by_column)
        views = np.column_stack(
            [first, *np.where(turned, [by_row, by_column], [by_column, by_row])]
        )
        groups = [(flag, np.flatnonzero(turned == flag)) for flag in (False, True)]
        runs = [
            (flag, run)
            for flag, group in groups
            if len(group)
            for run in np.array_split(group, math.ceil(len(group) / _VIEWS))
        ]
        return [(n, flag, run, views[run]) for n in range(slices) for flag, run in runs]

    def _project(self, slices: Array) -> Array:
        scaled = slices * (self.pixel**2 / self.spacing)
        layouts = np.ascontiguousarray(scaled), np.ascontiguousarray(scaled.mT)
        sinograms = np.empty((len(slices), len(self.angles), self.detectors), slices.dtype)

        def run(batch: tuple[int, bool, Array, Array]) -> None:
            n, turned, numbers, views = batch
            part = np.empty((len(views), self.detectors), slices.dtype)
            project(layouts[turned][n], views, part)
            sinograms[n, numbers] = part

        list(parallel_map(run, self._batches(len(slices))))
        return sinograms

    def _back_project(self, sinograms: Array) -> Array:
        def run(batch: tuple[int, bool, Array, Array]) -> tuple[int, bool, Array]:
            n, turned, numbers, views = batch
            part = np.zeros(self.shape[::-1] if turned else self.shape, sinograms.dtype)
            back_project(np.ascontiguousarray(sinograms[n, numbers]), views, part)
            return n, turned, part

        shapes = self.shape, self.shape[::-1]
        sums = [np.zeros((len(sinograms), *shape), sinograms.dtype) for shape in shapes]
        for n, turned, part in parallel_map(run, self._batches(len(sinograms))):
            sums[turned][n] += part
        return (sums[0] + sums[1].mT) * (self.pixel**2 / self.spacing)

    def filtered_back_projection(self, sinograms: Array, window: str) -> Array:
        # The filter's tails reach past the detector, and the image's corners need them.
        reach = math.hypot(*self.shape) * self.pixel / (2 * self.spacing) + 2
        margins = [
            math.ceil(max(reach - side, 0))
            for side in (self.centre, self.detectors - 1 - self.centre)
        ]
        wider = ParallelBeam(
            self.angles,
            self.detectors + sum(margins),
            self.spacing,
            centre=self.centre + margins[0],
            shape=self.shape,
            pixel=self.pixel,
        )
        weights = (view_weights(self.angles) / self.pixel**2).astype(sinograms.dtype)[:, None]
        shares = redundancy(self.angles, self.detectors, self.centre).astype(sinograms.dtype)
        filtered = (weights * ramp_filtered(shares * one, window, margins) for one in sinograms)
        return np.concatenate([wider._back_project(one[None]) for one in filtered])

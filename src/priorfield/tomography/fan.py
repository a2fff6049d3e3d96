"""Fan beams. Every fan ray is also a parallel ray, so they use the parallel projector."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from priorfield.kernels.projection import exchange_rays
from priorfield.support.arrays import Array, positive
from priorfield.tomography.beam import Beam
from priorfield.tomography.filters import usual_gap
from priorfield.tomography.parallel import ParallelBeam

_FADING = 8  # detectors, over which a ray near the end gives way to its opposite
_FINER = 2  # dense detectors for each of the fan's


class FanBeam(Beam):
    """A point source and a flat or curved detector, oriented as ASTRA's `fanflat`.

    Args:
        angles: In radians, in any order.
        detectors: How many there are in a row.
        spacing: Their pitch in mm, along the arc if the detector is `curved` about the source.
        source_to_axis: In mm.
        source_to_detector: In mm.
        centre: The 0-based detector of the rotation axis; by default the middle one.
        shape: The image's (rows, columns); by default as many as there are detectors.
        pixel: The pixel size in mm; by default the detectors' pitch at the axis.

    >>> FanBeam([0.0], 64, 2.0, source_to_axis=500, source_to_detector=1000).pixel
    1.0
    """

    def __init__(
        self,
        angles: ArrayLike,
        detectors: int,
        spacing: float = 1.0,
        *,
        source_to_axis: float,
        source_to_detector: float,
        curved: bool = False,
        centre: float | None = None,
        shape: Sequence[int] | int | None = None,
        pixel: float | None = None,
    ) -> None:
        self.source_to_axis = positive(source_to_axis, "source_to_axis")
        self.source_to_detector = positive(source_to_detector, "source_to_detector")
        if source_to_detector < source_to_axis:
            raise ValueError("source_to_detector must be at least source_to_axis")
        self._pitch = spacing * source_to_axis / source_to_detector
        super().__init__(
            angles, detectors, spacing, centre, shape, self._pitch if pixel is None else pixel
        )
        self.curved = curved
        offsets = (np.arange(detectors) - self.centre) * spacing / source_to_detector
        self._tilts = offsets if curved else np.arctan(offsets)
        self._heights = source_to_axis * np.sin(self._tilts)
        if max(self.shape) * self.pixel / 2 >= source_to_axis or np.abs(self._tilts).max() > 1.5:
            raise ValueError("the source lies inside the image; check the distances and their unit")

    @property
    def field_of_view(self) -> float:
        return 2 * float(np.abs(self._heights).max()) + self._pitch

    def _parallel(self, angles: Array, pitch: float) -> ParallelBeam:
        detectors = math.ceil(self.field_of_view / pitch) + 2
        return ParallelBeam(angles, detectors, pitch, shape=self.shape, pixel=self.pixel)

    def _dense(self) -> tuple[ParallelBeam, tuple[Array, ...]]:
        """The parallel views that the fans touch, and what `exchange_rays` needs."""
        half_turn = max(math.ceil(1.5 * max(self.shape)), 128)  # a pixel apart at the rim
        step = np.pi / half_turn
        turns, tilts = (self.angles % (2 * np.pi) + 2 * np.pi) / step, self._tilts / step
        reach = np.arange(math.floor(-tilts.max()) - 1, math.ceil(-tilts.min()) + 3)
        touched = np.zeros(half_turn, bool)
        touched[(np.unique(turns.astype(int))[:, None] + reach) % half_turn] = True
        beam = self._parallel(step * np.flatnonzero(touched), self._pitch / _FINER)
        places = self._heights / beam.spacing + beam.centre
        return beam, (np.cumsum(touched) - 1, turns, tilts, places)

    def _project(self, slices: Array) -> Array:
        beam, rays = self._dense()
        sinograms = np.empty((len(slices), len(self.angles), self.detectors), slices.dtype)
        for image, sinogram in zip(slices, sinograms, strict=True):
            exchange_rays(beam.forward(image), rays[0], rays[1], rays[2], rays[3], sinogram, False)
        return sinograms

    def _back_project(self, sinograms: Array) -> Array:
        beam, rays = self._dense()
        slices = np.empty((len(sinograms), *self.shape), sinograms.dtype)
        for n, sinogram in enumerate(sinograms):
            dense = np.zeros((len(beam.angles), beam.detectors), sinograms.dtype)
            exchange_rays(
                dense, rays[0], rays[1], rays[2], rays[3], np.array(sinogram, order="C"), True
            )
            slices[n] = beam.adjoint(dense)
        return slices

    def filtered_back_projection(self, sinograms: Array, window: str) -> Array:
        """Rebins to parallel rays. Averaging opposite ones does the job of Parker's weights."""
        half_turn = max(len(self.angles), max(self.shape))
        beam = self._parallel(np.arange(half_turn) * np.pi / half_turn, self._pitch)
        return beam.filtered_back_projection(
            np.array([self._rebinned(one, beam) for one in sinograms]), window
        )

    def _rebinned(self, sinogram: Array, beam: ParallelBeam) -> Array:
        order = np.argsort(self.angles % (2 * np.pi))
        angles = self.angles[order] % (2 * np.pi)
        angles, views = (
            np.r_[angles[-1] - 2 * np.pi, angles, angles[0] + 2 * np.pi],
            np.r_[order[-1], order, order[0]],
        )
        heights = (np.arange(beam.detectors) - beam.centre) * beam.spacing
        columns = np.interp(heights, self._heights, np.arange(self.detectors))
        left = np.minimum(columns.astype(int), self.detectors - 2)
        even = sinogram[:, left] + (columns - left) * np.diff(sinogram, axis=1)[:, left]

        sources = np.r_[beam.angles, beam.angles + np.pi][:, None] + np.interp(
            heights, self._heights, self._tilts
        )
        places = np.interp(sources % (2 * np.pi), angles, np.arange(len(angles)))
        before, detector = (
            np.minimum(places.astype(int), len(angles) - 2),
            np.arange(beam.detectors),
        )
        share = places - before
        values = (1 - share) * even[views[before], detector] + share * even[
            views[before + 1], detector
        ]
        # Rays in a gap between views, or past the detector's end, count only if nothing else does.
        trust = np.where(np.diff(angles)[before] <= 4 * usual_gap(np.diff(angles)), 1, 1e-4)
        inward = np.minimum(heights - self._heights[0], self._heights[-1] - heights) / self._pitch
        trust *= np.clip(inward / _FADING, 1e-2, 1) / (1 - inward.clip(max=0)) ** 4
        sums, totals = (
            (part[: len(beam.angles)] + part[len(beam.angles) :, ::-1])
            for part in (trust * values, trust)
        )
        return (sums / totals).astype(sinogram.dtype)

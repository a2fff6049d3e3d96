"""A raw scan that is corrected a few detector rows at a time, as they are needed."""

import functools
from dataclasses import dataclass

from priorfield.images.blocks import Region
from priorfield.io.scans import Frames, RawScan
from priorfield.support.arrays import Array, Shape
from priorfield.tomography.corrections import Corrections
from priorfield.tomography.fields import Readings


def readings(raw: RawScan, rows: slice, views: Array | None) -> Readings:
    fields = (one.rows(rows) if isinstance(one, Frames) else one for one in (raw.flat, raw.dark))
    return Readings(
        raw.counts.rows(rows) if views is None else raw.counts.views(views)[:, rows], *fields
    )


@dataclass(frozen=True, eq=False)
class ScanRows:
    raw: RawScan
    corrections: Corrections
    rows: range
    views: slice

    @property
    def rows_a_slice(self) -> int:
        return min(self.corrections.bin, len(self.rows))

    @property
    def shape(self) -> Shape:
        views, _, detectors = self.raw.counts.shape
        slices = len(self.rows) // self.rows_a_slice
        return len(range(views)[self.views]), slices, detectors // self.corrections.bin

    def corrected(self, slices: slice = slice(None)) -> tuple[Array, Array]:
        """The line integrals and their weights."""
        start, stop, _ = slices.indices(self.shape[1])
        return _corrected(self, self.rows[start * self.rows_a_slice : stop * self.rows_a_slice])

    def middle(self) -> tuple[Array, Array]:
        return self.corrected(slice(self.shape[1] // 2, self.shape[1] // 2 + 1))


@functools.lru_cache(1)  # the sinogram and its weights are asked for in turn
def _corrected(scan: ScanRows, rows: range) -> tuple[Array, Array]:
    y, weights = scan.corrections.applied(functools.partial(readings, scan.raw), rows)
    return y[scan.views], weights[scan.views]


@dataclass(frozen=True)
class ScanField:
    """The line integrals or else the weights, as (views, slices, detectors)."""

    scan: ScanRows
    is_weights: bool = False

    is_lazy = True

    @property
    def shape(self) -> Shape:
        return self.scan.shape

    def __getitem__(self, region: Region) -> Array:
        return self.scan.corrected(region[1])[self.is_weights]

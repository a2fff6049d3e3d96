"""A raw scan that is prepared a few detector rows at a time, as they are needed."""

import functools
from dataclasses import dataclass, replace

from priorfield.images.blocks import Region
from priorfield.io.scans import Frames, RawScan
from priorfield.support.arrays import Array, Shape
from priorfield.tomography.preparation import Scan, prepare_scan

_CENTRING_ROWS = 8


@dataclass(frozen=True, eq=False)
class ScanRows:
    raw: RawScan
    rows: range
    line_integrals: bool
    centre: float | None
    rings: bool

    def prepared(self, part: slice = slice(None)) -> Scan:
        return _prepared(self, self.rows[part])

    def centred(self) -> ScanRows:
        """With the centre found from the middle rows, if it was not known."""
        first = max((len(self.rows) - _CENTRING_ROWS) // 2, 0)
        return replace(self, centre=self.prepared(slice(first, first + _CENTRING_ROWS)).centre)


@functools.lru_cache(1)  # the sinogram and its weights are asked for in turn
def _prepared(scan: ScanRows, rows: range) -> Scan:
    raw, part = scan.raw, slice(rows.start, rows.stop)
    assert raw.angles is not None
    flat, dark = (
        one.rows(part) if isinstance(one, Frames) else one for one in (raw.flat, raw.dark)
    )
    options = {"line_integrals": scan.line_integrals, "rings": scan.rings}
    return prepare_scan(
        raw.counts.rows(part), raw.angles, flat, dark, centre=scan.centre, **options
    )


@dataclass(frozen=True)
class ScanField:
    """The `sinogram` or the `weights`, as (views, slices, detectors)."""

    scan: ScanRows
    name: str

    is_lazy = True

    @property
    def shape(self) -> Shape:
        views, _, detectors = self.scan.raw.counts.shape
        return views, len(self.scan.rows), detectors

    def __getitem__(self, region: Region) -> Array:
        return getattr(self.scan.prepared(region[1]), self.name)

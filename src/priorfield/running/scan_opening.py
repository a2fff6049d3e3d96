"""The file of a raw scan and what is told about it, made into rows that can be corrected."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from h5py import is_hdf5

from priorfield.io import read
from priorfield.io.formats import format_of, open_volume
from priorfield.io.scans import Frames, RawScan, read_matlab_scan, read_scan
from priorfield.io.table import read_table
from priorfield.running.scan_rows import ScanRows, readings
from priorfield.running.scanning import Scanning
from priorfield.support.arrays import Array, finite_array
from priorfield.tomography.beam import Beam
from priorfield.tomography.checks import LEAST_DEGREES, looks_raw
from priorfield.tomography.corrections import Corrections
from priorfield.tomography.fields import check_field


def open_scan(source: Path, told: Scanning, series: str | None) -> ScanRows:
    """Its corrections are still to be decided."""
    raw = _read(source, series)
    views, height, _ = shape = raw.counts.shape
    angles = (
        raw.angles if told.angles is None else _angles(str(told.angles), told.angle_unit, views)
    )
    if angles is None:
        raise ValueError(
            f"{source} has no angles; give them, as in 0:180deg or 0:360deg, with --angles"
        )
    if len(angles := finite_array(angles, "angles")) != views:
        raise ValueError(f"there are {len(angles)} angles, but {source} has {views} views")
    if views > 8 and np.ptp(angles) < np.deg2rad(LEAST_DEGREES):
        raise ValueError("the angles span under 7 degrees, so they look like radians")
    raw = replace(
        raw,
        flat=raw.flat if told.flat is None else _field(str(told.flat), raw),
        dark=raw.dark if told.dark is None else _field(str(told.dark), raw),
    )
    for name, frames in (("flat", raw.flat), ("dark", raw.dark)):
        if isinstance(frames, Frames):
            check_field(frames.shape, shape[1:], name)
    if not (rows := range(height)[_slice(told.slices, "--slices", "100:110")]):
        raise ValueError(f"{source} has {height} rows, counted from 0, so none in {told.slices}")
    if not range(views)[chosen := _slice(told.views, "--views", "::4", has_step=True)]:
        raise ValueError(f"{source} has {views} views, counted from 0, so none in {told.views}")
    corrections = Corrections(
        shape=shape,
        angles=angles % (2 * np.pi) if np.ptp(angles) > 2 * np.pi + 0.1 else angles,
        spacing=told.spacing or raw.spacing,
        aspect=raw.aspect,
        fan=told.fan or raw.fan,
        line_integrals=told.line_integrals or raw.has_line_integrals,
        **{name: getattr(told, name) for name in ("centre", "rings", "hardening", "phase", "bin")},
    )
    return ScanRows(raw, corrections, rows, chosen)


def decided(scan: ScanRows) -> ScanRows:
    return replace(scan, corrections=scan.corrections.decided(partial(readings, scan.raw)))


def findings(scan: ScanRows, told: Scanning) -> str:
    own, raw = scan.corrections, scan.raw
    assert own.levels is not None
    angles, (low, high) = np.rad2deg(own.turn[scan.views]), np.quantile(own.levels, [0.05, 0.95])
    middle = (
        raw.counts.rows(slice(own.shape[1] // 2, own.shape[1] // 2 + 1))
        if own.line_integrals
        else None
    )
    how = "" if told.centre is not None else " (assumed)" if own.is_assumed else " (found)"
    facts = {
        f"{len(angles)} views over {np.ptp(angles):.1f} degrees": True,
        f"centre {own.centre:.1f}{how}": True,
        f"axis tilted by {np.rad2deg(np.arctan(own.tilt / own.aspect)):.2g} degrees": own.tilt,
        "the wide field of an offset axis": own.is_wide,
        "open beam taken from the edges": raw.flat is None and not own.line_integrals,
        f"offsets of the views from {low:.2g} to {high:.2g} removed": low or high,
        "rings suppressed": own.rings,
        f"hardening {own.hardening:.3g} (found)": told.hardening == "auto",
        "taken for line integrals, though they look like counts": middle is not None
        and looks_raw(np.nan_to_num(middle).swapaxes(0, 1)),
    }
    return "; ".join(fact for fact, holds in facts.items() if holds)


def cropped(beam: Beam, region: str | None) -> Beam:
    if region is None:
        return beam
    parts = [_slice(one, "--region", "100:300,50:250") for one in region.split(",")]
    if len(parts) != 2 or not all(range(beam.shape[0])[one] for one in parts):
        raise ValueError(
            f"--region takes rows and columns from 0 to {beam.shape[0]}, such as 10:30,5:25, "
            f"not {region!r}"
        )
    return beam.cropped(*parts)


def _slice(text: str, option: str, example: str, has_step: bool = False) -> slice:
    if (text := str(text).replace(" ", "")).isdecimal() and not has_step:
        return slice(int(text), int(text) + 1)
    if not re.fullmatch(r"\d*:\d*" + r"(:([1-9]\d*)?)?" * has_step, text):
        raise ValueError(f"{option} takes a range such as {example}, not {text!r}")
    return slice(*(int(end) if end else None for end in text.split(":")))


def _read(source: Path, series: str | None) -> RawScan:
    if source.is_file() and format_of(source) == "matlab":
        return read_matlab_scan(source, series)
    if source.is_file() and is_hdf5(source) and (scan := read_scan(source, series)):
        return scan
    volume = open_volume(source, series)
    counts = volume.data if volume and len(volume.shape) == 3 else read(source, series).data
    if len(counts.shape) > 3:
        raise ValueError(f"{source} has {len(counts.shape)} axes, not (views, slices, detectors)")
    return RawScan(Frames(counts if len(counts.shape) == 3 else counts[:, None]))


def _field(text: str, raw: RawScan) -> Frames | float:
    """Its images come from the same detector, so they are mirrored as the scan's are."""
    if not Path(text).exists() and re.fullmatch(r"[\d.e+-]+", text):
        return float(text)
    return Frames(read(text).data, mirrored=raw.counts.mirrored)


def _angles(text: str, unit: str | None, views: int) -> Array:
    span = re.fullmatch(r"([-+.\d]+) *: *([-+.\d]+) *(deg|rad)?[a-z]*", text.lower())
    unit = (span and span[3]) or unit
    if unit is None:
        raise ValueError("say the angles' unit, as in --angles 0:180deg or --angle-unit deg")
    angles = np.linspace(float(span[1]), float(span[2]), views) if span else read_table(Path(text))
    if angles.size != max(angles.shape):
        raise ValueError(f"{text} must hold one column or one row of angles")
    return np.deg2rad(angles.ravel()) if unit == "deg" else angles.ravel()

"""`priorfield reconstruct`."""

import re
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from cyclopts import Parameter

import priorfield as pf
from priorfield.arrays import Array
from priorfield.cli.console import progress_bars
from priorfield.cli.options import Flag, Overwrite, Threads
from priorfield.io import check_destination
from priorfield.io.table import read_table

if TYPE_CHECKING:
    from priorfield.io.scans import RawScan

Text = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


def reconstruct(
    source: Path,
    output: str,
    /,
    *,
    angles: Text = None,
    angle_unit: Literal["deg", "rad"] | None = None,
    flat: str | None = None,
    dark: str | None = None,
    line_integrals: Flag = False,
    centre: float | None = None,
    rings: bool = True,
    slices: str = ":",
    spacing: float | None = None,
    fan: Annotated[tuple[float, float] | None, Parameter(negative=())] = None,
    method: Literal["auto", "map", "fbp"] = "auto",
    prior: str | None = None,
    strength: float = 1.0,
    non_negative: Flag = False,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct CT from a scan.

    Args:
        source: A Data Exchange or NXtomo file, or images of (views, detectors) or (views, slices,
            detectors), such as a TIFF or a folder of projections.
        output: The file or folder to write.
        angles: The first and last view's, such as 0:360deg, or a file with each view's.
        angle_unit: The unit of a file of angles.
        flat: The open beam: a number, or images. By default, the detector's edges.
        dark: The reading without a beam: a number, or images.
        line_integrals: The source holds line integrals, not counts.
        centre: The 0-based detector of the rotation axis. By default it is found.
        rings: Suppress rings.
        slices: The detector rows to reconstruct, such as 100:110.
        spacing: The detector's pitch in mm. Without it, values are per pixel.
        fan: For a fan beam, the distances in mm from the source to the axis and to the detector.
        method: auto gives the least error; map minimises the MAP cost; fbp uses no prior.
        prior: A shipped prior's name, a prior file, or qggmrf. By default one is fitted.
        strength: Larger is smoother.
        non_negative: Keep every pixel at 0 or above.
    """
    started = time.perf_counter()
    rows = _rows(slices)
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist")
    check_destination(output, pf.Image(np.zeros((1, 1))), overwrite, [source.resolve()])
    with progress_bars():
        raw = _read(source, rows)
        if angles is not None:
            raw = replace(raw, angles=_angles(angles, angle_unit, len(raw.counts)))
        if raw.angles is None:
            raise ValueError(
                f"{source} has no angles; give them, as in 0:180deg or 0:360deg, with --angles"
            )
        detectors, spacing = raw.counts.shape[-1], spacing or raw.spacing
        if fan is not None and spacing is None:
            raise ValueError("--fan needs --spacing")
        if fan is not None and centre is None:
            centre = (detectors - 1) / 2
        scan = pf.prepare_scan(
            raw.counts,
            raw.angles,
            raw.flat if flat is None else _field(flat, rows),
            raw.dark if dark is None else _field(dark, rows),
            line_integrals=line_integrals,
            centre=centre,
            rings=rings,
        )
        has_flat = flat is not None or raw.flat is not None or line_integrals
        findings = [
            f"{len(scan.angles)} views over {np.rad2deg(np.ptp(scan.angles)):.1f} degrees",
            f"centre {scan.centre:.1f}{' (found)' if centre is None else ''}",
            "" if has_flat else "open beam taken from the edges",
            f"{np.mean(scan.weights == 0):.2%} of readings dropped",
            "rings suppressed" if rings else "",
        ]
        print(f"{source}: {'; '.join(filter(None, findings))}", flush=True)
        geometry: dict[str, Any] = {
            "angles": scan.angles,
            "detectors": detectors,
            "spacing": spacing or 1.0,
            "centre": scan.centre,
        }
        beam = (
            pf.ParallelBeam(**geometry)
            if fan is None
            else pf.FanBeam(**geometry, source_to_axis=fan[0], source_to_detector=fan[1])
        )
        if method == "fbp":
            values, summary = pf.fbp(scan.sinogram, beam, "shepp-logan", threads), "FBP"
        else:
            result = pf.solve(
                scan.sinogram,
                beam,
                prior=prior,
                noise=pf.Noise(weights=scan.weights),
                strength=strength,
                method=method,
                bounds=(0, None) if non_negative else None,
                threads=threads,
            )
            values, summary = result.image, f"prior {result.prior.name}; strength {strength}"
            summary += "" if result.converged else "; it had not converged"
        values = values[0] if len(values) == 1 else values
        pixel, unit = (beam.pixel, "1/mm") if spacing else (None, None)
        pf.write(output, pf.Image(values, pixel, unit), overwrite)
    print(f"{output}: {summary}; {time.perf_counter() - started:.1f} s")


def _rows(text: str) -> slice:
    if text.isdecimal():
        return slice(int(text), int(text) + 1)
    if not re.fullmatch(r"\d*:\d*", text):
        raise ValueError(f"--slices takes a row or a range such as 100:110, not {text!r}")
    return slice(*(int(end) if end else None for end in text.split(":")))


def _read(source: Path, rows: slice) -> "RawScan":
    from h5py import is_hdf5

    from priorfield.io.scans import RawScan, read_scan

    scan = read_scan(source, rows) if is_hdf5(source) else None
    if scan is None:
        counts = pf.read(source).data
        scan = RawScan(counts[:, rows] if counts.ndim == 3 else counts[:, None])
    if scan.counts.size == 0:
        raise ValueError(f"{source} has fewer rows than --slices names; they count from 0")
    return scan


def _field(text: str, rows: slice) -> Array | float:
    if not Path(text).exists() and re.fullmatch(r"[\d.e+-]+", text):
        return float(text)
    return pf.read(text).data[..., rows, :]


def _angles(text: str, unit: str | None, views: int) -> Array:
    span = re.fullmatch(r"([-+.\d]+) *: *([-+.\d]+) *(deg|rad)?[a-z]*", text.lower())
    unit = (span and span[3]) or unit
    if unit is None:
        raise ValueError("say the angles' unit, as in --angles 0:180deg or --angle-unit deg")
    angles = np.linspace(float(span[1]), float(span[2]), views) if span else read_table(Path(text))
    if angles.size != max(angles.shape):
        raise ValueError(f"{text} must hold one column or one row of angles")
    return np.deg2rad(angles.ravel()) if unit == "deg" else angles.ravel()

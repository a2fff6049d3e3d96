"""From the file of a raw scan to the file of its slices."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from h5py import is_hdf5

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.images.volume import Volume
from priorfield.io import read
from priorfield.io.formats import format_of, open_volume
from priorfield.io.scans import Frames, RawScan, read_scan
from priorfield.io.table import read_table
from priorfield.noise.estimation import Noise
from priorfield.running.files import Job
from priorfield.running.route import Route
from priorfield.running.scan_rows import ScanField, ScanRows
from priorfield.running.scanning import Scanning
from priorfield.solvers.result import Result
from priorfield.support.arrays import Array
from priorfield.tomography.beam import Beam
from priorfield.tomography.fan import FanBeam
from priorfield.tomography.parallel import ParallelBeam
from priorfield.tomography.preparation import Scan


def reconstruct_scan(source: Path, told: Scanning, job: Job, is_fbp: bool) -> Result[Any] | None:
    """The noise, as given and as found, is that of a line integral through the open beam."""
    if is_fbp and job.report is not None:
        raise ValueError("a report compares a result with FBP, so it needs another --method")
    scan = _opened(source, told, job)
    raw, slices, beam = scan.raw, len(scan.rows), _beam(scan.raw, scan.centre, told.fan)
    steps = dict(zip("zyx", np.multiply(beam.pixel, [raw.aspect, 1, 1]), strict=True))
    shape = (slices,) * (slices > 1) + beam.shape
    header = Header(shape, "zyx"[-len(shape) :], *((steps, "1/mm") if raw.spacing else ()))
    named = [str(one) for one in (told.flat, told.dark, told.angles) if one is not None]
    job = replace(job, dtype="float32", others=[*job.others, source, *map(Path, named)])
    sinogram = ScanField(scan, "sinogram")
    volume = Volume(sinogram, Header(sinogram.shape, "?yx"))
    per_weight = _open_beam(scan.prepared(slice(slices // 2, slices // 2 + 1))) ** 0.5
    given: Any = job.options.noise
    sigma = None if given.sigma is None else float(given.sigma * per_weight)

    def weighted(weights: Any) -> Job:
        return replace(
            job, options=replace(job.options, operator=beam, noise=Noise(sigma, weights))
        )

    def image(values: Array) -> Image:
        return Image.of(header, values.reshape(shape))

    def fbp() -> Image:
        return image(beam.fbp(scan.prepared().sinogram, "shepp-logan", job.options.threads))

    is_stored = format_of(source) in ("hdf5", "zarr") and not is_fbp and slices > 1
    if job.is_streamed(volume if is_stored else None):
        result = weighted(ScanField(scan, "weights")).stream(volume, header, job.files)
    else:
        with job.claimed(header, job.files) as destination:
            if is_fbp:
                destination.save(fbp(), job.overwrite)
                return None
            whole = scan.prepared()
            result = Route.decide(whole.sinogram, weighted(whole.weights).options).solve()
            result = replace(result, image=image(result.image))
            destination.save(result.image, job.overwrite)
            if job.report is not None:
                job.write_report(fbp(), result)
    return replace(result, noise=Noise(result.noise.sigma / per_weight))


def _opened(source: Path, told: Scanning, job: Job) -> ScanRows:
    raw = _read(source, job.series)
    views, height, detectors = raw.counts.shape
    raw = replace(
        raw,
        angles=raw.angles
        if told.angles is None
        else _angles(str(told.angles), told.angle_unit, views),
        flat=raw.flat if told.flat is None else _field(str(told.flat), raw),
        dark=raw.dark if told.dark is None else _field(str(told.dark), raw),
        spacing=told.spacing or raw.spacing,
    )
    if raw.angles is None:
        raise ValueError(
            f"{source} has no angles; give them, as in 0:180deg or 0:360deg, with --angles"
        )
    if views > 8 and np.ptp(raw.angles) < np.deg2rad(6.4):
        raise ValueError("the angles span under 7 degrees, so they look like radians")
    if told.fan is not None and raw.spacing is None:
        raise ValueError("--fan needs --spacing")
    if not (rows := range(height)[_rows(told.slices)]):
        raise ValueError(f"{source} has {height} rows, counted from 0, so none in {told.slices}")
    centre = (detectors - 1) / 2 if told.fan is not None and told.centre is None else told.centre
    scan = ScanRows(raw, rows, told.line_integrals, centre, told.rings).centred()
    findings = [
        f"{views} views over {np.rad2deg(np.ptp(raw.angles)):.1f} degrees",
        f"centre {scan.centre:.1f}{' (found)' if centre is None else ''}",
        "" if raw.flat is not None or told.line_integrals else "open beam taken from the edges",
        "rings suppressed" if told.rings else "",
    ]
    job.tell(f"{source}: {'; '.join(filter(None, findings))}")
    return scan


def _open_beam(scan: Scan) -> float:
    """The weight of a ray that meets nothing."""
    weights = (scan.weights * np.exp(scan.sinogram))[scan.weights > 0]
    return float(np.median(weights)) if weights.size else 1.0


def _beam(raw: RawScan, centre: float | None, fan: tuple[float, float] | None) -> Beam:
    geometry: dict[str, Any] = {
        "angles": raw.angles,
        "detectors": raw.counts.shape[-1],
        "spacing": raw.spacing or 1.0,
        "centre": centre,
    }
    if fan is None:
        return ParallelBeam(**geometry)
    return FanBeam(**geometry, source_to_axis=fan[0], source_to_detector=fan[1])


def _rows(text: str) -> slice:
    if text.isdecimal():
        return slice(int(text), int(text) + 1)
    if not re.fullmatch(r"\d*:\d*", text):
        raise ValueError(f"--slices takes a row or a range such as 100:110, not {text!r}")
    return slice(*(int(end) if end else None for end in text.split(":")))


def _read(source: Path, series: str | None) -> RawScan:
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

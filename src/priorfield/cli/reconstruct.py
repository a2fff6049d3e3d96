"""`priorfield reconstruct`."""

import re
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from cyclopts import Parameter

import priorfield as pf
from priorfield.cli.console import progress_bars
from priorfield.cli.options import Flag, Memory, Scheduler, Series
from priorfield.cli.restore import Solving, settings_of
from priorfield.images.header import Header
from priorfield.images.hounsfield import is_hounsfield
from priorfield.images.volume import Volume
from priorfield.io.destination import Destination
from priorfield.io.formats import format_of, open_volume
from priorfield.io.table import read_table
from priorfield.support.arrays import Array, positive
from priorfield.support.outputs import Inputs

if TYPE_CHECKING:
    from priorfield.io.scans import Frames, RawScan
    from priorfield.running.files import Output
    from priorfield.tomography.beam import Beam

Text = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reconstructing(Solving):
    noise: float | Literal["auto"] = "auto"
    """The standard deviation of a line integral through the open beam, or auto."""
    method: Literal["auto", "map", "fbp"] = "auto"  # type: ignore[assignment]
    """auto gives the least error; map minimises the MAP cost; fbp uses no prior."""
    water: float | None = None
    """Water's attenuation in the output's unit, such as 0.02 per mm, for a prior in HU like ct."""

    @property
    def keywords(self) -> dict[str, Any]:
        if self.water is None:
            return super().keywords
        prior, water = pf.load_prior(self.prior or "ct"), positive(self.water, "--water")
        if not is_hounsfield(prior.unit):
            raise ValueError(f"--water is for a prior in HU, which {self.prior} is not")
        return super().keywords | {"prior": prior.rescaled(water / 1000, water)}


DEFAULTS = Reconstructing()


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
    series: Series = None,
    options: Reconstructing = DEFAULTS,
    memory: Memory = None,
    scheduler: Scheduler = None,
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
    """
    settings = settings_of("reconstruct", locals())
    from priorfield.planning.options import Options
    from priorfield.running.scan_rows import ScanField, ScanRows

    started = time.perf_counter()
    if options.method == "fbp" and options.report is not None:
        raise ValueError("a report compares a result with FBP, so it needs another --method")
    with progress_bars():
        raw = _read(source, series)
        views, height, detectors = raw.counts.shape
        raw = replace(
            raw,
            angles=raw.angles if angles is None else _angles(angles, angle_unit, views),
            flat=raw.flat if flat is None else _field(flat, raw),
            dark=raw.dark if dark is None else _field(dark, raw),
            spacing=spacing or raw.spacing,
        )
        if raw.angles is None:
            raise ValueError(
                f"{source} has no angles; give them, as in 0:180deg or 0:360deg, with --angles"
            )
        if views > 8 and np.ptp(raw.angles) < np.deg2rad(6.4):
            raise ValueError("the angles span under 7 degrees, so they look like radians")
        if fan is not None and raw.spacing is None:
            raise ValueError("--fan needs --spacing")
        rows = range(height)[_rows(slices)]
        if not rows:
            raise ValueError(f"{source} has {height} rows, counted from 0, so none in {slices}")
        given = (detectors - 1) / 2 if fan is not None and centre is None else centre
        scan = ScanRows(raw, rows, line_integrals, given, rings).centred()
    findings = [
        f"{views} views over {np.rad2deg(np.ptp(raw.angles)):.1f} degrees",
        f"centre {scan.centre:.1f}{' (found)' if given is None else ''}",
        "" if raw.flat is not None or line_integrals else "open beam taken from the edges",
        "rings suppressed" if rings else "",
    ]
    print(f"{source}: {'; '.join(filter(None, findings))}", flush=True)
    beam = _beam(raw, scan.centre, fan)
    steps = dict(zip("zyx", np.multiply(beam.pixel, [raw.aspect, 1, 1]), strict=True))
    shape = (len(rows),) * (len(rows) > 1) + beam.shape
    header = Header(shape, "zyx"[-len(shape) :], *((steps, "1/mm") if raw.spacing else ()))
    files = options.files(source, flat, dark, angles)
    sinogram = Volume(ScanField(scan, "sinogram"), Header((views, len(rows), detectors), "?yx"))
    per_weight = _open_beam(scan.prepared(slice(len(rows) // 2, len(rows) // 2 + 1))) ** 0.5
    sigma = None if options.noise == "auto" else options.noise * per_weight
    stored = format_of(source) in ("hdf5", "zarr") and options.method != "fbp" and len(rows) > 1
    place = replace(options.output(output, Inputs(), memory, scheduler), dtype="float32")
    with progress_bars():
        if place.is_streamed(sinogram if stored else None):
            noise = pf.Noise(sigma, ScanField(scan, "weights"))  # type: ignore[arg-type]
            solving = Options.of(beam, noise=noise, **options.keywords)
            result = place.stream(sinogram, header, solving, settings, files)
        else:
            with place.claimed(header, files) as destination:
                result = _in_memory(scan.prepared(), sigma, beam, destination, options, place)
    if result is None:
        print(f"{output}: FBP; {time.perf_counter() - started:.1f} s")
    else:
        found = replace(result, noise=pf.Noise(result.noise.sigma / per_weight))
        options.summarise(output, found, "through the open beam", started)


def _in_memory(
    scan: "pf.Scan",
    sigma: float | None,
    beam: "Beam",
    destination: Destination,
    options: Reconstructing,
    place: "Output",
) -> Any:
    def image(values: Array) -> "pf.Image":
        return pf.Image.of(destination.header, values.reshape(destination.header.shape))

    def fbp() -> "pf.Image":
        return image(pf.fbp(scan.sinogram, beam, "shepp-logan", options.threads))

    if options.method == "fbp":
        destination.save(fbp(), options.overwrite)
        return None
    result = pf.solve(scan.sinogram, beam, noise=pf.Noise(sigma, scan.weights), **options.keywords)
    result = replace(result, image=image(result.image))
    destination.save(result.image, options.overwrite)
    if options.report is not None:
        place.write_report(fbp(), result)
    return result


def _open_beam(scan: "pf.Scan") -> float:
    """The weight of a ray that meets nothing."""
    weights = (scan.weights * np.exp(scan.sinogram))[scan.weights > 0]
    return float(np.median(weights)) if weights.size else 1.0


def _beam(raw: "RawScan", centre: float | None, fan: tuple[float, float] | None) -> "Beam":
    geometry: dict[str, Any] = {
        "angles": raw.angles,
        "detectors": raw.counts.shape[-1],
        "spacing": raw.spacing or 1.0,
        "centre": centre,
    }
    if fan is None:
        return pf.ParallelBeam(**geometry)
    return pf.FanBeam(**geometry, source_to_axis=fan[0], source_to_detector=fan[1])


def _rows(text: str) -> slice:
    if text.isdecimal():
        return slice(int(text), int(text) + 1)
    if not re.fullmatch(r"\d*:\d*", text):
        raise ValueError(f"--slices takes a row or a range such as 100:110, not {text!r}")
    return slice(*(int(end) if end else None for end in text.split(":")))


def _read(source: Path, series: str | None) -> "RawScan":
    from h5py import is_hdf5

    from priorfield.io.scans import Frames, RawScan, read_scan

    if source.is_file() and is_hdf5(source) and (scan := read_scan(source, series)):
        return scan
    volume = open_volume(source, series)
    counts = volume.data if volume and len(volume.shape) == 3 else pf.read(source, series).data
    if len(counts.shape) > 3:
        raise ValueError(f"{source} has {len(counts.shape)} axes, not (views, slices, detectors)")
    return RawScan(Frames(counts if len(counts.shape) == 3 else counts[:, None]))


def _field(text: str, raw: "RawScan") -> "Frames | float":
    """Its images come from the same detector, so they are mirrored as the scan's are."""
    from priorfield.io.scans import Frames

    if not Path(text).exists() and re.fullmatch(r"[\d.e+-]+", text):
        return float(text)
    return Frames(pf.read(text).data, mirrored=raw.counts.mirrored)


def _angles(text: str, unit: str | None, views: int) -> Array:
    span = re.fullmatch(r"([-+.\d]+) *: *([-+.\d]+) *(deg|rad)?[a-z]*", text.lower())
    unit = (span and span[3]) or unit
    if unit is None:
        raise ValueError("say the angles' unit, as in --angles 0:180deg or --angle-unit deg")
    angles = np.linspace(float(span[1]), float(span[2]), views) if span else read_table(Path(text))
    if angles.size != max(angles.shape):
        raise ValueError(f"{text} must hold one column or one row of angles")
    return np.deg2rad(angles.ravel()) if unit == "deg" else angles.ravel()

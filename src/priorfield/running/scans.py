"""From the file of a raw scan to the file of its slices."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.images.volume import Volume
from priorfield.io.formats import format_of
from priorfield.noise.estimation import Noise
from priorfield.running.files import Job
from priorfield.running.route import Route
from priorfield.running.scan_opening import cropped, decided, findings, open_scan
from priorfield.running.scan_rows import ScanField, ScanRows
from priorfield.running.scanning import Scanning
from priorfield.solvers.result import Result
from priorfield.support.arrays import Array
from priorfield.support.threads import using_threads


def reconstruct_scan(source: Path, told: Scanning, job: Job, is_fbp: bool) -> Result[Any] | None:
    """The noise, as given and as found, is that of a line integral through the open beam."""
    if (is_fbp or told.centres) and job.report is not None:
        raise ValueError("a report compares a result with FBP, so it needs another --method")
    if is_fbp and job.options.keep:
        raise ValueError("--keep leaves some of FBP's noise, so it needs another --method")
    named = [str(one) for one in (told.flat, told.dark, told.angles) if one is not None]
    job = replace(job, dtype="float32", others=[*job.others, source, *map(Path, named)])
    with using_threads(job.options.threads):
        scan = open_scan(source, told, job.series)
        if told.centres is not None:
            from priorfield.running.centres import write_centres

            write_centres(scan, told, job)
            return None
        scan = decided(scan)
        job.tell(f"{source}: {findings(scan, told)}")
        is_stored = format_of(source) in ("hdf5", "zarr")
        return _reconstruct(scan, told, job, is_fbp, is_stored)


def _reconstruct(
    scan: ScanRows, told: Scanning, job: Job, is_fbp: bool, is_stored: bool
) -> Result[Any] | None:
    own, slices = scan.corrections, scan.shape[1]
    beam = cropped(own.beam(scan.views, told.size), told.region)
    height = own.aspect * scan.rows_a_slice / own.bin
    steps = dict(zip("zyx", np.multiply(beam.pixel, [height, 1, 1]), strict=True))
    shape = (slices,) * (slices > 1) + beam.framed(np.zeros(beam.shape, bool)).shape
    header = Header(shape, "zyx"[-len(shape) :], *((steps, "1/mm") if own.spacing else ()))
    volume = Volume(ScanField(scan), Header(scan.shape, "?yx"))
    per_weight = _open_beam(scan) ** 0.5
    given: Any = job.options.noise
    sigma = None if given.sigma is None else float(given.sigma * per_weight)

    def weighted(weights: Any) -> Job:
        return replace(
            job, options=replace(job.options, operator=beam, noise=Noise(sigma, weights))
        )

    def image(values: Array) -> Image:
        return Image.of(header, values.reshape(shape))

    def fbp() -> Image:
        return image(beam.fbp(scan.corrected()[0], told.filter, None))

    if job.is_streamed(volume if is_stored and not is_fbp and slices > 1 else None):
        result = weighted(ScanField(scan, is_weights=True)).stream(volume, header, job.files)
    else:
        with job.claimed(header, job.files) as destination:
            sinogram, weights = scan.corrected()
            if is_fbp:
                destination.save(fbp(), job.overwrite)
                missing = np.count_nonzero(weights == 0)
                job.tell(f"{job.output}: {missing:,} of {weights.size:,} rays set aside")
                return None
            result = Route.decide(sinogram, weighted(weights).options).solve()
            result = replace(result, image=image(result.image))
            destination.save(result.image, job.overwrite)
            if job.report is not None:
                job.write_report(fbp(), result)
    return replace(result, noise=Noise(result.noise.sigma / per_weight))


def _open_beam(scan: ScanRows) -> float:
    """The weight of a ray that meets nothing."""
    y, weights = scan.middle()
    known, rate = weights > 0, scan.corrections.rate if scan.corrections.line_integrals else 1
    faintest = known & (y <= np.quantile(y[known], 0.2)) if known.any() else known
    return float(np.median(weights[faintest] * np.exp(rate * y[faintest]))) if known.any() else 1.0

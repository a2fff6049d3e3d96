"""One slice about each of several axes, in one picture."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from priorfield.report.figures import plot_images
from priorfield.running.files import Job
from priorfield.running.scan_opening import cropped, decided
from priorfield.running.scan_rows import ScanRows
from priorfield.running.scanning import Scanning
from priorfield.support.outputs import Inputs, whole_file

_MOST = 36
_USUAL = 8  # steps, if their size is not given
_LARGEST = 1024  # pixels along a side of each tile
_TILE = 4.6  # inches, as `plot_images` draws it


def write_centres(scan: ScanRows, told: Scanning, job: Job) -> None:
    """By FBP of the middle one of the chosen slices."""
    centres = _centres(str(told.centres))
    if Path(job.output).suffix.lower() != ".png":
        raise ValueError(
            f"--centres draws a picture, so name one that ends in .png, not {job.output}"
        )
    with whole_file(job.output, job.overwrite, Inputs(job.files)) as draft:
        scan = decided(
            replace(scan, corrections=replace(scan.corrections, centre=np.median(centres)))
        )
        sinogram, images = scan.middle()[0][:, 0], {}
        size = told.size or scan.corrections.beam().shape[0]
        for centre in centres:
            beam = replace(scan.corrections, centre=centre).beam(scan.views, size)
            images[f"{centre:g}"] = cropped(beam, told.region).fbp(sinogram, told.filter, None)
        middle = list(images.values())[len(images) // 2]
        low, high = np.quantile(middle, [0.005, 0.995]).tolist()
        figure = plot_images(images, (low, high), int(np.ceil(len(images) ** 0.5)))
        figure.savefig(draft, format="png", dpi=np.clip(middle.shape[1], 400, _LARGEST) / _TILE)


def _centres(text: str) -> list[float]:
    if found := re.fullmatch(r"(\d+\.?\d*):(\d+\.?\d*)(?::(\d*\.?\d+))?", text.replace(" ", "")):
        first, last = float(found[1]), float(found[2])
        step = float(found[3] or (last - first) / _USUAL)
        if 0 < step <= last - first < step * _MOST:
            return np.arange(first, last + step / 2, step).round(6).tolist()
    raise ValueError(
        f"--centres takes FIRST:LAST or FIRST:LAST:STEP, for 2 to {_MOST} centres, not {text!r}"
    )

"""`priorfield demo`."""

import time
from pathlib import Path

import numpy as np

import priorfield as pf
from priorfield.cli.options import Overwrite
from priorfield.support.arrays import rms
from priorfield.support.outputs import whole_file

_HEAD_WINDOW = (-60, 140)  # HU


def demo(
    output: Path = Path("priorfield-demo.png"), *, noise: float = 40.0, overwrite: Overwrite = False
) -> None:
    """Add noise to a real CT slice, remove it, and draw the result.

    Args:
        output: The before-and-after picture to write, as PNG.
        noise: The noise to add, in HU.
    """
    with whole_file(output, overwrite) as file:
        summary = _draw(file, noise)
    print(f"{summary} Wrote {output}")


def _draw(file: Path, noise: float) -> str:
    from pydicom.data import get_testdata_file

    from priorfield.report.figures import plot_images

    sigma = pf.Noise(noise).sigma
    scan = pf.read(str(get_testdata_file("J2K_pixelrep_mismatch.dcm", download=False)))
    added = np.random.default_rng(0).normal(0, noise, scan.shape) * scan.valid
    noisy = pf.Image(scan.data + added, scan.spacing, scan.unit, scan.valid)
    pf.denoise(noisy, noise=sigma)  # so that the time is that of a warm call
    started = time.perf_counter()
    result = pf.solve(noisy, noise=sigma)
    seconds = time.perf_counter() - started
    before, after = (rms((image.data - scan.data)[scan.valid]) for image in (noisy, result.image))
    panels = {f"Noisy: {before:.1f} HU RMSE": noisy, f"Denoised: {after:.1f} HU RMSE": result.image}
    plot_images(panels | {"Original": scan}, _HEAD_WINDOW).savefig(file, format="png")
    return f"RMSE {before:.1f} HU before, {after:.1f} HU after, in {seconds:.2f} s."

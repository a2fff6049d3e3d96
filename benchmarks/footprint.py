"""Start-up time and peak memory, in new processes."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from bm3d import bm3d

from benchmarks.harness import Setup, add_noise, process, run_all, table


def footprint(setup: Setup) -> None:
    row = table("What", "Seconds", "Peak memory, MB")

    def report(what, *arguments, repeats=3, **environment):
        runs = [process(*arguments, **environment) for _ in range(repeats)]
        seconds, megabytes = map(statistics.median, zip(*runs, strict=True))
        row(what, f"{seconds:.2f}", f"{megabytes:.0f}")

    noisy = add_noise(setup.ct("ct/test")[0], 40, 0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = ("-m", "priorfield", "denoise", "--overwrite")
        one_slice = (*command, setup.files("ct/test")[0], folder / "out.dcm")
        report("`import priorfield`", "-c", "import priorfield")
        report("`denoise` of a DICOM slice, first run", *one_slice, repeats=1, NUMBA_CACHE_DIR=name)
        report("the same, later runs", *one_slice, NUMBA_CACHE_DIR=name)
        np.save(folder / "large.npy", np.tile(noisy, (8, 8)))
        large = (*command, folder / "large.npy", folder / "out.npy")
        report("`denoise` of 4096x4096", *large, repeats=1, NUMBA_CACHE_DIR=name)
    row(
        "BM3D's call alone, one slice",
        f"{run_all(partial(bm3d, sigma_psd=40), [noisy])[1]:.2f}",
        "",
    )

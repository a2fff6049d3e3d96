"""`priorfield denoise`."""

import time
from pathlib import Path
from typing import Literal

import priorfield as pf
from priorfield.cli.console import progress_bars, with_unit
from priorfield.cli.options import ChannelAxis, Overwrite, Threads
from priorfield.io import check_destination


def denoise(
    source: Path,
    output: Path,
    /,
    *,
    prior: str | None = None,
    noise: float | None = None,
    strength: float = 1.0,
    method: Literal["auto", "map"] = "auto",
    channel_axis: ChannelAxis = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Remove noise from an image.

    Args:
        source: A DICOM, PNG, TIFF or .npy file.
        output: The file to write; its suffix names the format.
        prior: A shipped prior's name, or a prior file. By default one is chosen.
        noise: The noise's standard deviation, in the image's unit. By default it is estimated.
        strength: Larger is smoother.
        method: auto gives the least error; map minimises the MAP cost.
    """
    started = time.perf_counter()
    image = pf.read(source)
    check_destination(output, image, overwrite)
    with progress_bars():
        result = pf.solve(
            image,
            prior=prior,
            noise=noise,
            strength=strength,
            method=method,
            channel_axis=channel_axis,
            threads=threads,
        )
    pf.write(output, result.image, overwrite)
    print(
        f"{output}: noise {with_unit(result.noise, image.unit)} "
        f"({'estimated' if noise is None else 'given'}), "
        f"prior {result.prior.name} ({'chosen' if prior is None else 'given'}), "
        f"strength {result.strength:g}, {time.perf_counter() - started:.1f} s"
        + ("" if result.converged else ", stopped before it had converged")
    )

"""`priorfield train`."""

import re
import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import priorfield as pf
from priorfield.atomic import check_writable
from priorfield.cli.console import progress_bars
from priorfield.cli.options import ChannelAxis, Flag, Overwrite, Threads


def train(
    *sources: Path,
    output: Annotated[Path, Parameter(alias="-o")],
    patch: str = "8x8",
    components: int = 64,
    samples: int = 200_000,
    augment: Flag = False,
    credits: str = "",
    seed: int = 0,
    channel_axis: ChannelAxis = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a prior from clean images.

    Args:
        sources: Image files, or folders of them.
        output: The prior file to write, such as mine.npz.
        patch: The patch's size, such as 5, 5x5 or 3x5x5.
        components: The number of classes.
        samples: The most patches to learn from.
        augment: Mirror and transpose patches, for images in which no direction is special.
        credits: Whom to credit for the images; it is saved with the prior.
        seed: The same seed gives the same prior.
    """
    started = time.perf_counter()
    check_writable(output, overwrite)
    if not re.fullmatch(r"\d+( *[xX, ] *\d+)*", patch):
        raise ValueError(f"--patch needs a size such as 5, 5x5 or 3x5x5, but is {patch!r}")
    sides = [int(side) for side in re.findall(r"\d+", patch)]
    with progress_bars():
        prior = pf.train(
            sources,
            patch=sides if len(sides) > 1 else sides[0],
            components=components,
            samples=samples,
            augment=augment,
            credits=credits,
            seed=seed,
            channel_axis=channel_axis,
            threads=threads,
        )
    prior.save(output, overwrite)
    seconds = time.perf_counter() - started
    print(f"{output}: {prior}, unit {prior.unit or 'not named'}, {seconds:.1f} s")

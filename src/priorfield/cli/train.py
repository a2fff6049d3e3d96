"""`priorfield train`."""

import re
import time
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import priorfield as pf
from priorfield.atomic import check_writable
from priorfield.cli.console import progress_bars
from priorfield.cli.options import ChannelAxis, Flag, Overwrite, Threads


def train(
    *sources: Path,
    output: Annotated[Path, Parameter(alias="-o")],
    kind: Literal["gm-mrf", "implicit"] = "gm-mrf",
    noise: float | Literal["auto"] | None = None,
    start: str | None = None,
    patch: str | None = None,
    components: int = 64,
    samples: int | None = None,
    augment: Flag = False,
    credits: str = "",
    seed: int = 0,
    channel_axis: ChannelAxis = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a prior from images.

    Args:
        sources: Image files, or folders of them.
        output: The prior file to write, such as mine.npz.
        kind: The model.
        noise: For noisy images: auto, or the standard deviation of their white noise.
        start: A shipped prior's name or a prior file, to adapt to the images.
        patch: The patch's size, such as 5, 5x5 or 3x5x5. By default 8x8, or 3x3 if implicit.
        components: The number of classes.
        samples: The most patches to learn from; by default 200,000, or twice that if noisy.
        augment: Mirror and transpose patches, for images in which no direction is special.
        credits: Whom to credit for the images; it is saved with the prior.
        seed: The same seed gives the same prior.
    """
    started = time.perf_counter()
    check_writable(output, overwrite)
    with progress_bars():
        prior = pf.train(
            sources,
            kind,
            patch=None if patch is None else _sides(patch),
            noise=noise,
            start=start,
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


def _sides(patch: str) -> list[int]:
    if not re.fullmatch(r"\d+( *[xX, ] *\d+)*", patch):
        raise ValueError(f"--patch needs a size such as 5, 5x5 or 3x5x5, but is {patch!r}")
    sides = [int(side) for side in re.findall(r"\d+", patch)]
    return sides * 2 if len(sides) == 1 else sides

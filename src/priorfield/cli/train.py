"""`priorfield train`."""

import re
import time
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import priorfield as pf
from priorfield.cli.console import progress_bars
from priorfield.cli.options import ChannelAxis, Device, Flag, Overwrite, Threads
from priorfield.io.formats import everything_in
from priorfield.support.arrays import positive
from priorfield.support.extras import require
from priorfield.support.outputs import Inputs, claim_file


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
    tune: Flag = False,
    minutes: float | None = None,
    low_dose: Path | None = None,
    credits: str = "",
    seed: int = 0,
    channel_axis: ChannelAxis = None,
    device: Device = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a prior from images.

    Args:
        sources: Image files, or folders of them.
        output: The prior file to write, such as mine.npz.
        kind: The model.
        noise: For noisy images: auto, or the standard deviation of their white noise.
        start: A shipped prior's name or a prior file, to adapt to the images, or to tune.
        patch: The patch's size, such as 5, 5x5 or 3x5x5. By default 8x8, or 3x3 if implicit.
        components: The number of classes.
        samples: The most patches to learn from; by default 200,000, or twice that if noisy.
        augment: Mirror and transpose patches, for images in which no direction is special.
        tune: Then tune it for the error that it leaves. It needs PyTorch, and clean images. The
            same command resumes an interrupted run.
        minutes: The time to spend on tuning; by default 10.
        low_dose: A file or a folder with a noisy twin of each image, in the same order, to tune on.
        credits: Whom to credit for the images; it is saved with the prior.
        seed: The same seed gives the same prior.
    """
    from priorfield.priors.loading import prior_files

    started = time.perf_counter()
    budget = 600.0 if minutes is None else 60 * positive(minutes, "--minutes")
    if tune:
        require("torch", "torch", "--tune")
    elif minutes is not None:
        raise ValueError("--minutes needs --tune")
    if start is not None and patch is not None:
        raise ValueError("the prior in --start has its own patch; leave out --patch")
    if tune and (noise is not None or kind != "gm-mrf"):
        raise ValueError("--tune needs a GM-MRF and clean images; for noisy twins, use --low-dose")
    if low_dose is not None and (not tune or len(sources) != 1):
        raise ValueError("--low-dose needs --tune, and one file or folder of full-dose images")
    shared: dict[str, Any] = {
        "augment": augment,
        "seed": seed,
        "channel_axis": channel_axis,
        "device": device,
        "threads": threads,
    }
    read = (file for path in (*sources, low_dose) if path for file in everything_in(path))
    with claim_file(output, overwrite, Inputs([*read, *prior_files(start)])), progress_bars():
        if tune and start is not None:
            prior: Any = pf.load_prior(start)
            prior.credits = "; ".join(filter(None, [credits, prior.credits]))
        else:
            sides = None if patch is None else _sides(patch)
            sizes: dict[str, Any] = {"patch": sides, "components": components, "samples": samples}
            prior = pf.train(
                sources, kind, noise=noise, start=start, credits=credits, **sizes | shared
            )
        if tune:
            images: Any = sources if low_dose is None else [(low_dose, sources[0])]
            checkpoint = output.with_name(f"{output.name}.checkpoint")
            if checkpoint.exists():
                print(f"{checkpoint}: resuming", flush=True)
            prior = pf.tune(prior, images, seconds=budget, checkpoint=checkpoint, **shared)
        prior.save(output, overwrite)
    seconds, error = time.perf_counter() - started, getattr(prior, "tuned_error", None)
    gain = f", {1 - error:.1%} less error on validation" if error else ""
    print(f"{output}: {prior}, unit {prior.unit or 'not named'}{gain}, {seconds:.1f} s")


def _sides(patch: str) -> list[int]:
    if not re.fullmatch(r"\d+( *[xX, ] *\d+)*", patch):
        raise ValueError(f"--patch needs a size such as 5, 5x5 or 3x5x5, but is {patch!r}")
    sides = [int(side) for side in re.findall(r"\d+", patch)]
    return sides * 2 if len(sides) == 1 else sides

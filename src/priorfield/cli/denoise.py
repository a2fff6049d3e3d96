"""`priorfield denoise`."""

import math
from typing import Annotated

from cyclopts import Parameter

from priorfield.cli.options import Memory, Paths, Scheduler
from priorfield.cli.restore import DEFAULTS, Restoring


def denoise(
    *paths: Paths,
    keep: float = 0.0,
    tissue: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, negative=())] = None,
    options: Restoring = DEFAULTS,
    memory: Memory = None,
    scheduler: Scheduler = None,
) -> None:
    """Remove noise from an image.

    Args:
        keep: The share of the original noise to leave in, such as 0.3.
        tissue: A strength for lung, fat, soft or bone, or for a range of values: soft=1.5 or
            -200:200=1.5. It may be repeated; elsewhere the strength is 1.
    """
    if tissue and options.strength != 1:
        raise ValueError("give either --strength or --tissue")
    strength = dict(map(_tissue_strength, tissue)) if tissue else options.strength
    level = None if options.noise == "auto" else options.noise
    keywords = {"noise": None, "keep": keep, "strength": strength}
    options.run(paths, keywords, level, memory=memory, scheduler=scheduler)


def _tissue_strength(text: str) -> tuple[str | tuple[float, float], float]:
    try:
        tissue, strength = text.split("=")
        if ":" not in tissue:
            return tissue.strip().lower(), float(strength)
        low, high = tissue.split(":")
        return (float(low or -math.inf), float(high or math.inf)), float(strength)
    except ValueError:
        raise ValueError(f"--tissue takes soft=1.5 or -200:200=1.5, not {text!r}") from None

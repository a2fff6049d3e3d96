"""`priorfield denoise`."""

import math
from typing import Annotated, Any

from cyclopts import Parameter

import priorfield as pf
from priorfield.cli.options import Paths
from priorfield.cli.restore import DEFAULTS, Restoring


def denoise(
    *paths: Paths,
    keep: float = 0.0,
    tissue: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, negative=())] = None,
    options: Restoring = DEFAULTS,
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

    def keywords(image: "pf.Image") -> dict[str, Any]:
        noise = None if options.noise == "auto" else pf.Noise.estimate(image, options.noise)
        return {"keep": keep, "strength": strength, "noise": noise}

    options.run(paths, keywords)


def _tissue_strength(text: str) -> tuple[str | tuple[float, float], float]:
    try:
        tissue, strength = text.split("=")
        if ":" not in tissue:
            return tissue.strip().lower(), float(strength)
        low, high = tissue.split(":")
        return (float(low or -math.inf), float(high or math.inf)), float(strength)
    except ValueError:
        raise ValueError(f"--tissue takes soft=1.5 or -200:200=1.5, not {text!r}") from None

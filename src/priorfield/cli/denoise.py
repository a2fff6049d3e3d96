"""`priorfield denoise`."""

import math
import time
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import priorfield as pf
from priorfield.cli.options import Paths
from priorfield.cli.restore import DEFAULTS, Restoring, settings_of
from priorfield.cli.streaming import IN_MEMORY, Streaming
from priorfield.images.volume import Volume
from priorfield.io.formats import open_volume
from priorfield.support.outputs import Inputs


def denoise(
    *paths: Paths,
    keep: float = 0.0,
    tissue: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, negative=())] = None,
    options: Restoring = DEFAULTS,
    streaming: Streaming = IN_MEMORY,
) -> None:
    """Remove noise from an image.

    Args:
        keep: The share of the original noise to leave in, such as 0.3.
        tissue: A strength for lung, fat, soft or bone, or for a range of values: soft=1.5 or
            -200:200=1.5. It may be repeated; elsewhere the strength is 1.
    """
    settings = settings_of("denoise", locals())
    if tissue and options.strength != 1:
        raise ValueError("give either --strength or --tissue")
    strength = dict(map(_tissue_strength, tissue)) if tissue else options.strength

    level = None if options.noise == "auto" else options.noise
    more = {"keep": keep, "strength": strength}

    def keywords(image: "pf.Image") -> dict[str, Any]:
        return more | {"noise": None if level is None else pf.Noise.estimate(image, level)}

    def restore(source: Path, output: str, inputs: Inputs) -> None:
        started, volume = time.perf_counter(), open_volume(source, options.series)
        if not streaming.applies(volume, output, options):
            return options.in_memory(keywords, fills_gaps=False)(source, output, inputs)
        volume = Volume.of(volume, options.channel_axis, options.axes)
        with streaming.claiming(
            options, output, volume.header, inputs, settings, options.files(source)
        ) as draft:
            result = streaming.run(options, more, volume, level, draft)
        options.summarise(output, result, volume.header.unit, started)

    options.run(paths, restore, settings)


def _tissue_strength(text: str) -> tuple[str | tuple[float, float], float]:
    try:
        tissue, strength = text.split("=")
        if ":" not in tissue:
            return tissue.strip().lower(), float(strength)
        low, high = tissue.split(":")
        return (float(low or -math.inf), float(high or math.inf)), float(strength)
    except ValueError:
        raise ValueError(f"--tissue takes soft=1.5 or -200:200=1.5, not {text!r}") from None

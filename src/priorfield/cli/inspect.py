"""`priorfield inspect`."""

from pathlib import Path
from zipfile import is_zipfile

import numpy as np

import priorfield as pf
from priorfield.cli.options import Series
from priorfield.estimator.schedule import Schedule
from priorfield.support.arrays import format_shape


def inspect(source: str, /, *, series: Series = None) -> None:
    """Describe an image or a prior.

    Args:
        source: An image file or folder, a prior file, or a shipped prior's name.
    """
    path = Path(source)
    is_prior = (
        path.suffix.lower() == ".npz" or is_zipfile(path) or not (path.suffix or path.exists())
    )
    facts = _prior_facts(pf.load_prior(source)) if is_prior else _image_facts(pf.read(path, series))
    for name, fact in facts.items():
        print(f"{name:<12}{fact}")


def _pixel_size(spacing: tuple[float, ...] | None) -> str:
    return (
        " x ".join(f"{size:.3g}".replace("nan", "?") for size in spacing) + " mm"
        if spacing
        else "not known"
    )


def _prior_facts(prior: pf.Prior) -> dict[str, object]:
    return {
        "prior": prior,
        "unit": prior.unit
        or (
            f"any; its range of {prior.span:g} is scaled to each image"
            if prior.span
            else "not named"
        ),
        "pixel size": _pixel_size(prior.spacing),
        **(_schedule_facts(prior.schedule) if isinstance(prior, pf.GMMRF) else {}),
        "credits": prior.credits or "none",
    }


def _schedule_facts(schedule: Schedule) -> dict[str, object]:
    facts: dict[str, object] = {
        "passes": "at the scales " + ", ".join(str(one.scale) for one in schedule.passes)
    }
    if schedule.kept_width:
        low, high = sorted(schedule.kept_range)
        facts["keeps"] = (
            f"what is coarser than {schedule.kept_width:g} pixels, from {low:g} to {high:g}"
        )
    return facts


def _image_facts(image: pf.Image) -> dict[str, object]:
    values = image.data[image.valid]
    channels = "" if image.channel_axis is None else f", channels on axis {image.channel_axis}"
    interval = "" if image.interval is None else f", {image.interval:.4g} s between frames"
    facts: dict[str, object] = {
        "shape": format_shape(image.shape) + channels,
        "axes": image.axes + interval,
        "pixel size": _pixel_size(image.spacing),
        "unit": image.unit or "not named",
        "values": f"{values.min():.6g} to {values.max():.6g}" if values.size else "none",
        "padding": f"{1 - np.mean(image.valid):.1%} of the pixels",
    }
    try:
        found = pf.solve(image, strength=0)  # settles the noise and the prior, and filters nothing
    except ValueError as error:
        return facts | {"noise": error}
    return facts | {"noise": found.noise.describe(image.unit), "prior": found.prior.name}

"""`priorfield inpaint`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import priorfield as pf
from priorfield.cli.options import Paths
from priorfield.cli.restore import DEFAULTS, Restoring
from priorfield.io.picture import Picture
from priorfield.support.arrays import Array


def inpaint(
    *paths: Paths,
    missing: Path | None = None,
    known: Path | None = None,
    options: Restoring = DEFAULTS,
) -> None:
    """Fill in missing pixels. The others stay as they are, unless --noise is a number.

    Args:
        missing: An image that is white where pixels are missing, and black elsewhere.
        known: An image that is white where pixels are known, and black elsewhere.
    """
    path = missing or known
    if path is None or (missing and known):
        raise ValueError("give one mask, with either --missing or --known")
    white = _white_pixels(pf.read(path))
    mask = pf.Mask(white if known else ~white)
    options = replace(options, noise=0.0 if options.noise == "auto" else options.noise)
    options.run(paths, {"operator": mask}, files=[path])


def _white_pixels(mask: pf.Image) -> Array:
    """Nearer the brightest value than the darkest, since painted masks have soft edges."""
    values = mask.data if mask.channel_axis is None else mask.data.max(mask.channel_axis)
    alpha = mask.source.alpha if isinstance(mask.source, Picture) else None
    if alpha is not None and np.ptp(alpha) > 0:
        values = values * alpha[..., 0]  # transparent counts as black
        if not values.any():
            raise ValueError("the mask is black on transparent; paint it white on black")
    if not np.isfinite(values).all():
        raise ValueError("the mask must not hold NaN or infinity")
    return values > ((values.min() + values.max()) / 2 if np.ptp(values) else 0)

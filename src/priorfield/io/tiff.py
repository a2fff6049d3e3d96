"""TIFF. Integer files come back as integers, and everything else is written as float32."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC, RESUNIT

from priorfield.image import Image
from priorfield.io.picture import Picture, samples_of, split_alpha, stored_as


@dataclass(frozen=True)
class TiffPicture(Picture):
    axes: str
    tags: dict[str, Any]


def read(path: Path) -> Image:
    with tifffile.TiffFile(path) as tiff:
        if len(tiff.series) != 1:
            raise ValueError(f"it holds {len(tiff.series)} separate images, not one")
        series = tiff.series[0]
        page, axes, samples = series.keyframe, series.axes, series.asarray()
        tags: dict[str, Any] = {
            "resolution": page.resolution,
            "resolutionunit": page.resolutionunit,
        }
        inverted = page.photometric == PHOTOMETRIC.MINISWHITE
        colours = page.samplesperpixel - sum(extra != 0 for extra in page.extrasamples)
        if page.photometric == PHOTOMETRIC.PALETTE and not tiff.is_imagej:
            assert page.colormap is not None
            samples, axes, colours = (page.colormap.T >> 8).astype(np.uint8)[samples], axes + "S", 3
    if samples.dtype == bool:
        samples = samples * np.uint8(255)
    if inverted:
        tags["photometric"] = "miniswhite"
    alpha = None
    if "S" in axes:
        samples, alpha = split_alpha(np.moveaxis(samples, axes.index("S"), -1), colours)
        axes = axes.replace("S", "") + "S" * (colours > 1)
    channel_axis = next((axes.index(name) for name in "SC" if name in axes), None)
    spacing = None
    # Inches are what programs write when they know no size.
    if tags["resolutionunit"] == RESUNIT.CENTIMETER and axes.strip("SC") == "YX":
        spacing = 10 / np.array(tags["resolution"][::-1])
    source = TiffPicture(samples.dtype, alpha, axes, tags)
    return Image(samples, spacing, channel_axis=channel_axis, source=source)


def write(file: BinaryIO, image: Image) -> None:
    source = image.source
    dtype = np.dtype(np.float32)
    if isinstance(source, Picture) and source.dtype.kind in "iu":
        dtype = source.dtype
    options: dict[str, Any] = {"photometric": "minisblack"}
    if image.spacing is not None:
        per_centimetre = (10 / image.spacing[-1], 10 / image.spacing[-2])
        options |= {"resolution": per_centimetre, "resolutionunit": RESUNIT.CENTIMETER}
    if isinstance(source, TiffPicture):
        options |= source.tags

    has_alpha = isinstance(source, Picture) and source.alpha is not None
    if has_alpha or image.channel_axis == image.data.ndim - 1:
        samples = samples_of(image, dtype)
        if image.channel_axis is not None and image.shape[-1] == 3:
            options["photometric"] = "rgb"
        options |= {"planarconfig": "contig", "extrasamples": ["unassalpha"] if has_alpha else None}
    else:
        samples = stored_as(image.data, dtype)
        if isinstance(source, TiffPicture):
            options["metadata"] = {"axes": source.axes}
        elif image.channel_axis is not None:
            names = ["Q"] * (image.data.ndim - 2) + ["Y", "X"]
            names[image.channel_axis] = "C"
            options["metadata"] = {"axes": "".join(names)}
    tifffile.imwrite(file, samples, **options)

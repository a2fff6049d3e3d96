"""Where plain, ImageJ and OME TIFF keep the pixel size and the rest."""

import codecs
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC, RESUNIT

from priorfield.image import Image
from priorfield.io.lengths import millimetres

_ORIENTATION = 274
# tifffile counts these itself.
_IMAGEJ_COUNTS = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _ome_pixels(tiff: tifffile.TiffFile, index: int) -> dict[str, Any]:
    return _listed(tifffile.xml2dict(tiff.ome_metadata or "")["OME"]["Image"])[index]["Pixels"]


def pixel_sizes(tiff: tifffile.TiffFile, index: int) -> dict[str, float]:
    """In mm, for whichever of X, Y and Z the file gives."""
    page = tiff.series[index].keyframe
    sizes = {
        name: 1 / density for name, density in zip("XY", page.resolution, strict=True) if density
    }
    # Inches are what programs write when they know no size.
    units = dict.fromkeys("XY", "cm" if page.resolutionunit == RESUNIT.CENTIMETER else "")
    if tiff.is_ome:
        pixels = _ome_pixels(tiff, index)
        sizes = {name: pixels.get(f"PhysicalSize{name}", 0) for name in "XYZ"}
        units = {name: pixels.get(f"PhysicalSize{name}Unit", "um") for name in "XYZ"}
    elif "unit" in (imagej := tiff.imagej_metadata or {}):
        sizes["Z"] = abs(imagej.get("spacing", 0))
        for name in "XYZ":
            unit = str(imagej.get(f"{name.lower()}unit", imagej["unit"]))
            units[name] = codecs.decode(unit, "unicode_escape") if "\\u" in unit else unit
    scaled = {name: size * millimetres(units.get(name)) for name, size in sizes.items()}
    return {name: size for name, size in scaled.items() if size > 0}


def source_options(tiff: tifffile.TiffFile, index: int) -> dict[str, Any]:
    page = tiff.series[index].keyframe
    kept = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED)
    photometric = PHOTOMETRIC.RGB if page.photometric == PHOTOMETRIC.YCBCR else page.photometric
    options: dict[str, Any] = {
        "photometric": photometric if photometric in kept else PHOTOMETRIC.MINISBLACK,
        "resolution": page.resolution,
        "resolutionunit": page.resolutionunit,
        "iccprofile": page.iccprofile,
        "ome": tiff.is_ome,
    }
    if page.extrasamples:
        options["extrasamples"] = page.extrasamples
    if _ORIENTATION in page.tags:
        options["extratags"] = [(_ORIENTATION, "H", 1, int(page.tags[_ORIENTATION].value), False)]
    if tiff.is_ome:
        # The XML is made anew, since the old one may point to the source file for the pixels.
        pixels = _ome_pixels(tiff, index)
        metadata = {
            k: v for k, v in pixels.items() if k.startswith(("PhysicalSize", "TimeIncrement"))
        }
        channels = _listed(pixels.get("Channel", []))
        names = ["Name", "Color", "EmissionWavelength", "ExcitationWavelength", "Fluor"]
        names += ("EmissionWavelengthUnit", "ExcitationWavelengthUnit")
        shared = [name for name in names if channels and all(name in one for one in channels)]
        metadata["Channel"] = {name: [one[name] for one in channels] for name in shared}
        options["metadata"] = metadata
    elif tiff.is_imagej:
        metadata = {
            k: v for k, v in (tiff.imagej_metadata or {}).items() if k not in _IMAGEJ_COUNTS
        }
        options |= {"imagej": True, "metadata": metadata}
        if page.photometric == PHOTOMETRIC.PALETTE:
            options |= {"photometric": PHOTOMETRIC.PALETTE, "colormap": page.colormap}
    return options


def new_options(image: Image, axes: str, dtype: np.dtype[Any], ome: bool) -> dict[str, Any]:
    """OME if asked for; ImageJ's flavour for a volume, since plain TIFF has no slice spacing."""
    options: dict[str, Any] = {"photometric": "rgb" if "S" in axes else "minisblack", "ome": ome}
    sizes = dict(zip("XYZ", (image.spacing or ())[::-1], strict=False))
    sizes = {name: size for name, size in sizes.items() if np.isfinite(size)}
    if ome:
        return options | {
            "metadata": {f"PhysicalSize{n}": 1000 * size for n, size in sizes.items()}
        }
    if not {"X", "Y"} <= sizes.keys():
        return options
    if "Z" in axes and "S" not in axes and "Q" not in axes and dtype.char in "BHhf":
        metadata = {"unit": "mm", "spacing": sizes["Z"]}
        resolution = 1 / sizes["X"], 1 / sizes["Y"]
        return options | {"imagej": True, "metadata": metadata, "resolution": resolution}
    per_centimetre = 10 / sizes["X"], 10 / sizes["Y"]
    return options | {"resolution": per_centimetre, "resolutionunit": RESUNIT.CENTIMETER}

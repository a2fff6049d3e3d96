"""The metadata of ImageJ's TIFF."""

import codecs
import re
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from priorfield.images.header import Header
from priorfield.io.units import known_steps, millimetres, seconds

# tifffile counts these itself.
_COUNTS = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack")
# A calibration, and the ranges shown on screen, which are in stored values.
_OF_STORED_VALUES = re.compile(r"cf|c\d|vunit|zeroclip|min|max|Ranges")
_POLYNOMIALS, _NONE = (0, 1, 2, 3), 20  # the codes in cf of degrees 1 to 4, and of no function


def _word(keys: dict[str, Any], *names: str) -> str | None:
    word = next((str(keys[name]) for name in names if name in keys), None)
    return codecs.decode(word, "unicode_escape") if word and "\\u" in word else word


def steps(keys: dict[str, Any], sizes: dict[str, float]) -> dict[str, float]:
    """`sizes` are those along x and y, in the file's unit. ImageJ leaves out a spacing of 1."""
    sizes = sizes | {"z": keys.get("spacing", 1 if "slices" in keys else 0)}
    found = {
        name: size * millimetres(_word(keys, f"{name}unit", "unit")) for name, size in sizes.items()
    }
    return known_steps(
        found | {"t": keys.get("finterval", 0) * seconds(_word(keys, "tunit") or "s")}
    )


def calibration(keys: dict[str, Any], dtype: np.dtype[Any]) -> Polynomial | None:
    """From stored to real values."""
    if (code := keys.get("cf", _NONE)) == _NONE:
        return None
    if code not in _POLYNOMIALS or keys.get("zeroclip"):
        raise ValueError(
            f"its ImageJ calibration (cf={code}) is no plain polynomial; in ImageJ, convert it "
            "to 32-bit, which applies the calibration"
        )
    function = Polynomial([float(keys.get(f"c{power}", 0)) for power in range(code + 2)])
    # ImageJ holds signed samples as unsigned ones, 32768 higher.
    return function(Polynomial([32768, 1])) if dtype == np.int16 else function


def unit(keys: dict[str, Any]) -> str | None:
    word = _word(keys, "vunit")
    return None if word == "Gray Value" else word


def kept(keys: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keys.items() if name not in _COUNTS}


def uncalibrated(keys: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keys.items() if not _OF_STORED_VALUES.fullmatch(name)}


def new_options(header: Header) -> dict[str, Any]:
    steps, options = header.steps, {}
    keys: dict[str, Any] = {"finterval": steps["t"]} if "t" in steps else {}
    if {"x", "y"} <= steps.keys():
        keys |= {"unit": "mm"} | ({"spacing": steps.get("z", 0)} if "z" in header.axes else {})
        options["resolution"] = 1 / steps["x"], 1 / steps["y"]
    return options | {"imagej": True, "metadata": keys}

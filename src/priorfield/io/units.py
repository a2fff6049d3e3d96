"""Units of length and time, as the formats spell them."""

import math
from collections.abc import Mapping
from typing import Any

_MU = "\N{GREEK SMALL LETTER MU}"
_LENGTHS = {
    1e3: "m meter metre",
    10.0: "cm centimeter centimetre",
    1.0: "mm millimeter millimetre",
    1e-3: f"um {_MU}m micron micrometer micrometre",
    1e-6: "nm nanometer nanometre",
    1e-7: "\N{LATIN SMALL LETTER A WITH RING ABOVE} angstrom",
    1e-9: "pm picometer picometre",
}
_TIMES = {
    86400.0: "d day",
    3600.0: "h hr hour",
    60.0: "min minute",
    1.0: "s sec second",
    1e-3: "ms msec millisecond",
    1e-6: f"us {_MU}s usec {_MU}sec microsecond",
    1e-9: "ns nsec nanosecond",
    1e-12: "ps picosecond",
}


def _size(unit: str | None, table: dict[float, str]) -> float:
    """Case folding also makes the two mus one."""
    name = (unit or "").strip().casefold()
    spellings = {name, name.removesuffix("s")} if len(name) > 2 else {name}
    return next((size for size, names in table.items() if spellings & {*names.split()}), math.nan)


def millimetres(unit: str | None) -> float:
    """In one `unit`, or NaN if that is no length."""
    return _size(unit, _LENGTHS)


def seconds(unit: str | None) -> float:
    """In one `unit`, or NaN if that is no time."""
    return _size(unit, _TIMES)


def known_steps(steps: Mapping[str, Any]) -> dict[str, float]:
    """Formats write 0 for a size that is not known."""
    return {name: abs(float(step)) for name, step in steps.items() if 0 < abs(step) < math.inf}

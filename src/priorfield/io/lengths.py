"""Units of length, as the formats spell them."""

import math

_NAMES = {
    1e3: "m meter metre",
    10.0: "cm centimeter centimetre",
    1.0: "mm millimeter millimetre",
    1e-3: "um \N{GREEK SMALL LETTER MU}m micron micrometer micrometre",
    1e-6: "nm nanometer nanometre",
    1e-7: "\N{LATIN SMALL LETTER A WITH RING ABOVE} angstrom",
    1e-9: "pm picometer picometre",
}
_MILLIMETRES = {name: size for size, names in _NAMES.items() for name in names.split()}


def millimetres(unit: str | None) -> float:
    """In one `unit`, or NaN if that is no length. Case folding also makes the two mus one."""
    return _MILLIMETRES.get((unit or "").casefold().removesuffix("s"), math.nan)

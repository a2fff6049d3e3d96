"""Hounsfield units, in which air is -1000 and water 0."""


def is_hounsfield(unit: str | None) -> bool:
    return (unit or "").strip().casefold() == "hu"

"""What is told about a raw scan. The command's options are made from it, so it imports little."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Scanning:
    """In place of an operator, it makes `solve_file` reconstruct a raw CT scan."""

    angles: str | None = None
    """The first and last view's, such as 0:360deg, or a file with each view's."""
    angle_unit: Literal["deg", "rad"] | None = None
    """The unit of a file of angles."""
    flat: str | None = None
    """The open beam: a number, or images. By default, the detector's edges."""
    dark: str | None = None
    """The reading without a beam: a number, or images."""
    line_integrals: bool = False
    """The source holds line integrals, not counts."""
    centre: float | None = None
    """The 0-based detector of the rotation axis. By default it is found."""
    rings: bool = True
    """Suppress rings."""
    slices: str = ":"
    """The detector rows to reconstruct, such as 100:110."""
    spacing: float | None = None
    """The detector's pitch in mm. Without it, values are per pixel."""
    fan: tuple[float, float] | None = None
    """For a fan beam, the distances in mm from the source to the axis and to the detector."""

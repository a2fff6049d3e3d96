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
    """The source holds line integrals in any unit, or an emission sinogram, and not counts."""
    centre: float | None = None
    """The 0-based detector of the rotation axis. By default it is found, with its tilt."""
    centres: str | None = None
    """Instead, write one picture that tries these, such as 290:300 or 290:300:0.5."""
    rings: bool = True
    """Suppress rings."""
    slices: str = ":"
    """The detector rows to reconstruct, such as 100:110."""
    spacing: float | None = None
    """The detector's pitch in mm. Without it, values are per pixel."""
    fan: tuple[float, float] | None = None
    """For a fan beam, the distances in mm from the source to the axis and to the detector."""
    hardening: float | Literal["auto"] = 0.0
    """Beam hardening: each line integral y becomes y + HARDENING y^2. auto finds the number."""
    phase: tuple[float, float, float] | None = None
    """Paganin's retrieval: delta over beta, the energy in keV, and the distance in mm from the
    sample to the detector."""
    views: str = ":"
    """The views to use, such as ::4 or 0:900."""
    bin: int = 1
    """Average so many detectors, and so many rows, into one."""
    size: int | None = None
    """The pixels along a side of a slice, which is centred on the axis. By default, the field's."""
    region: str | None = None
    """The rows and the columns of each slice to write, such as 100:300,50:250."""
    filter: Literal["ramp", "shepp-logan", "cosine", "hamming", "hann"] = "shepp-logan"
    """That of FBP, from sharp to smooth."""

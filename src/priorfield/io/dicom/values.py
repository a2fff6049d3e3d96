"""From a frame's stored values to real ones, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from pydicom.pixels import apply_modality_lut

from priorfield.images.hounsfield import is_hounsfield
from priorfield.io.dicom.frames import Frame
from priorfield.support.arrays import Array

REAL_WORLD = "RealWorldValueMappingSequence"


@dataclass(frozen=True)
class Line:
    slope: float
    intercept: float
    domain: tuple[float, float] = (-np.inf, np.inf)
    """The stored values that mean anything."""

    def real(self, stored: Array) -> Array:
        is_identity = (self.slope, self.intercept) == (1, 0)
        return stored if is_identity else np.float64(self.slope) * stored + self.intercept

    def stored(self, real: Array) -> Array:
        return (real.astype(np.float64) - self.intercept) / self.slope


@dataclass(frozen=True)
class Table:
    """A real value for each stored one in its `domain`, and NaN for any other."""

    values: Array
    domain: tuple[float, float]

    def real(self, stored: Array) -> Array:
        places = stored.astype(int) - int(self.domain[0])
        return np.r_[np.nan, self.values, np.nan].take(places + 1, mode="clip")

    def stored(self, real: Array) -> Array:
        """Whichever stands for the nearest value."""
        (first, last), (values, places) = self.domain, np.unique(self.values, return_index=True)
        nearest = first + places[np.searchsorted((values[1:] + values[:-1]) / 2, real)]
        return np.where(np.isnan(real), first - 1 if first > 0 else last + 1, nearest)


@dataclass(frozen=True)
class ModalityTable(Line):
    """What is written in its place is the real values themselves."""

    tags: Any = None

    def real(self, stored: Array) -> Array:
        return apply_modality_lut(stored, self.tags)


def real_world_items(frame: Frame) -> list[Dataset]:
    return list(frame.owner(REAL_WORLD).get(REAL_WORLD) or ())


def _unit_of(item: Dataset) -> str | None:
    code = (item.get("MeasurementUnitsCodeSequence") or [Dataset()])[0].get("CodeValue")
    return {"[hnsf'U]": "HU", "1": None}.get(code, code)


def domain_of(item: Dataset) -> tuple[float, float]:
    first, last = (
        item.get(f"{kind}RealWorldValue{end}ValueMapped", default)
        for end, default in (("First", -np.inf), ("Last", np.inf))
        for kind in ["DoubleFloat" * (f"DoubleFloatRealWorldValue{end}ValueMapped" in item)]
    )
    return first - 2**16 * (first > last), last  # some write a signed value as unsigned


def _piece(item: Dataset) -> Line | Table:
    if "RealWorldValueLUTData" in item:
        return Table(np.ravel(item.RealWorldValueLUTData).astype(float), domain_of(item))
    return Line(item.RealWorldValueSlope, item.RealWorldValueIntercept, domain_of(item))


def _real_world(items: list[Dataset]) -> Line | Table:
    """Those in the first item's unit, which may each cover a part of the stored values."""
    pieces = [_piece(items[0])]
    for piece in (_piece(one) for one in items[1:] if _unit_of(one) == _unit_of(items[0])):
        if all(
            piece.domain[0] > one.domain[1] or piece.domain[1] < one.domain[0] for one in pieces
        ):
            pieces.append(piece)
    if len(pieces) == 1:
        return pieces[0]
    pieces.sort(key=lambda piece: piece.domain)
    stored = [np.arange(piece.domain[0], piece.domain[1] + 1) for piece in pieces]
    if (np.diff(np.concatenate(stored)) != 1).any():
        raise ValueError("its real-world value maps leave some stored values out")
    values = np.concatenate([piece.real(part) for piece, part in zip(pieces, stored, strict=True)])
    return Table(values, (pieces[0].domain[0], pieces[-1].domain[1]))


def _rescaled_unit(frame: Frame) -> str | None:
    dataset = frame.dataset
    named = dataset.get("DoseUnits") or dataset.get("Units") or frame.rescaling.get("RescaleType")
    if named and named != "US":  # "unspecified"
        is_hu = named.upper().startswith(("HU", "HOUNSFIELD"))
        return "HU" if is_hu else {"GY": "Gy"}.get(named, str(named))
    # The CT Image module lets Rescale Type be absent exactly when the unit is HU.
    return "HU" if dataset.get("Modality") == "CT" and "RescaleIntercept" in dataset else None


def meaning(frame: Frame) -> tuple[Line | Table, str | None]:
    """The map to real values, and their unit.

    A real-world map counts, unless the rescaling gives HU or PET's units, which it only converts.
    """
    unit, tags, items = _rescaled_unit(frame), frame.rescaling, real_world_items(frame)
    if items and not (is_hounsfield(unit) or frame.dataset.get("Units")):
        return _real_world(items), _unit_of(items[0])
    if tags.get("ModalityLUTSequence"):
        return ModalityTable(1.0, 0.0, tags=tags), unit
    slope = frame.dataset.get("DoseGridScaling") or tags.get("RescaleSlope") or 1
    return Line(float(slope), float(tags.get("RescaleIntercept") or 0)), unit


def padding_range(dataset: Dataset, dtype: np.dtype[Any]) -> tuple[Any, Any] | None:
    """The least and the greatest stored value that the tags call padding."""
    kind = {"f4": "Float", "f8": "DoubleFloat"}.get(dtype.str[1:], "")
    first = dataset.get(f"{kind}PixelPaddingValue")
    if not isinstance(first, int | float):
        return None
    last = dataset.get(f"{kind}PixelPaddingRangeLimit")
    # Some scanners write a signed value as unsigned.
    ends = np.array([first, first if last is None else last]).astype(dtype)
    return ends.min(), ends.max()


def tagged_padding(stored: Array, dataset: Dataset) -> Array:
    """The pixels that the tags call padding, if those lie below or above all the others."""
    ends = padding_range(dataset, stored.dtype)
    if ends is None or (ends[0] > stored.min() and ends[1] < stored.max()):
        return np.zeros(stored.shape, bool)
    return (ends[0] <= stored) & (stored <= ends[1])

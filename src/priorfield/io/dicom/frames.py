"""One plane of a DICOM file: where it lies, when it was taken, and what sets it apart."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.valuerep import DT

from priorfield.io.dicom.mosaic import Mosaic
from priorfield.support.arrays import Array

_CONTENT, _MEASURES = "FrameContentSequence", "PixelMeasuresSequence"
# What makes two frames of one place and time differ, with the functional group that holds it.
_CONTRASTS = {
    "EchoNumbers": "",
    "EchoTime": "",
    "EffectiveEchoTime": "MREchoSequence",
    "InversionTime": "",
    "InversionTimes": "MRModifierSequence",
    "FlipAngle": "MRTimingAndRelatedParametersSequence",
    "ImageType": "",
    "ComplexImageComponent": "MRImageFrameTypeSequence",
    "MonoenergeticEnergyEquivalent": "MultienergyCTCharacteristicsSequence",
}
_REPEAT_VECTORS = "EnergyWindowVector", "DetectorVector", "RotationVector", "RRIntervalVector"
_TIME_VECTORS = "PhaseVector", "TimeSliceVector", "TimeSlotVector"
_DIFFUSION = "DiffusionBValue", "DiffusionGradientOrientation", "DiffusionGradientDirectionSequence"
# An enhanced image's other dimensions count repeats.
_PLACES_AND_MOMENTS = set(
    map(
        Tag,
        """StackID InStackPositionNumber ImagePositionPatient PlanePositionSequence
        TemporalPositionIndex TemporalPositionTimeOffset NominalCardiacTriggerDelayTime
        NominalPercentageOfCardiacPhase NominalRespiratoryTriggerDelayTime
        NominalPercentageOfRespiratoryPhase FrameAcquisitionNumber FrameAcquisitionDateTime
        FrameReferenceDateTime""".split()  # noqa: SIM905
        + list(_DIFFUSION),
    )
)
_CENTIMETRES = 3  # in an ultrasound region's physical units


@dataclass(frozen=True, eq=False)
class Frame:
    dataset: Dataset
    index: int
    mosaic: Mosaic | None = None

    def __str__(self) -> str:
        name = Path(str(self.dataset.filename)).name
        return f"frame {self.index + 1} of {name}" if frame_count(self.dataset) > 1 else name

    def owner(self, group: str) -> Dataset:
        """Of a functional `group`: the frame's own data set, the shared one, or the file's."""
        every = self.dataset.get("PerFrameFunctionalGroupsSequence") or ()
        own = [every[self.index]] if self.index < len(every) else []
        candidates = (*own, *(self.dataset.get("SharedFunctionalGroupsSequence") or ()))
        return next((groups for groups in candidates if groups.get(group)), self.dataset)

    def holder(self, group: str) -> Dataset:
        """Where the group's tags are."""
        items = self.owner(group).get(group) if group else None
        return items[0] if items else self.dataset

    def numbers(self, group: str, keyword: str) -> Array | None:
        return _numbers(self.holder(group).get(keyword))

    def element_of(self, vector: str) -> float | None:
        """From a tag that has a number for each frame."""
        values = self.dataset.get(vector)
        value = values[self.index] if isinstance(values, list | MultiValue) else values
        return None if value in (None, "") else float(value)

    @property
    def rescaling(self) -> Dataset:
        return self.holder("PixelValueTransformationSequence")

    def _placing(self, group: str, keyword: str) -> Array | None:
        """Nuclear medicine places a reconstruction through its detector."""
        if self.dataset.get("Modality") != "NM":
            return self.numbers(group, keyword)
        is_volume = "SliceVector" in self.dataset
        return self.numbers("DetectorInformationSequence", keyword) if is_volume else None

    @cached_property
    def orientation(self) -> Array | None:
        return self._placing("PlaneOrientationSequence", "ImageOrientationPatient")

    @property
    def depth(self) -> float | None:
        """In mm along the normal, where one position serves all the frames of a file."""
        if (offset := self.element_of("GridFrameOffsetVector")) is not None:
            return offset - (Frame(self.dataset, 0).element_of("GridFrameOffsetVector") or 0)
        number, step = self.element_of("SliceVector"), self.dataset.get("SpacingBetweenSlices")
        if number is not None and step:
            return (number - 1) * float(step)
        return self.element_of("SliceLocationVector")

    @cached_property
    def position(self) -> Array | None:
        if self.mosaic:
            return self.mosaic.origin + self.index * self.mosaic.step
        corner = self._placing("PlanePositionSequence", "ImagePositionPatient")
        if corner is None or (depth := self.depth) is None or self.orientation is None:
            return corner
        return corner + depth * np.cross(self.orientation[:3], self.orientation[3:])

    @cached_property
    def pixel_size(self) -> Array | None:
        """Between rows and between columns. A radiograph may give only its detector's."""
        keywords = "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing"
        found = [self.numbers(_MEASURES, keyword) for keyword in keywords]
        regions = {
            (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
            for region in self.dataset.get("SequenceOfUltrasoundRegions") or ()
            if region.get("PhysicalUnitsXDirection")
            == region.get("PhysicalUnitsYDirection")
            == _CENTIMETRES
        }
        found += [np.array(*regions)] if len(regions) == 1 else []
        usable = (one for one in found if one is not None and one.shape == (2,) and one.min() > 0)
        return next(usable, None)

    @property
    def thickness(self) -> float:
        return abs(float(self.holder(_MEASURES).get("SliceThickness") or 1)) or 1.0

    def _dimensions(self, are_repeats: bool) -> list[float]:
        pointers = (
            one.DimensionIndexPointer for one in self.dataset.get("DimensionIndexSequence", ())
        )
        values = self.numbers(_CONTENT, "DimensionIndexValues")
        pairs = zip(pointers, () if values is None else values.ravel(), strict=False)
        return [value for tag, value in pairs if (tag not in _PLACES_AND_MOMENTS) == are_repeats]

    @property
    def contrast(self) -> tuple[Any, ...]:
        """Its echo, energy window and the like, in a form that sorts."""
        tags = (_sortable(self.holder(group).get(name)) for name, group in _CONTRASTS.items())
        vectors = (self.element_of(name) or 0 for name in _REPEAT_VECTORS)
        return (self._dimensions(are_repeats=True), *vectors, *tags)

    @property
    def diffusion(self) -> tuple[Any, ...]:
        tags = self.holder("MRDiffusionSequence")
        direction = (tags.get(_DIFFUSION[2]) or [tags])[0].get(_DIFFUSION[1])
        return _sortable(tags.get(_DIFFUSION[0])), _sortable(direction)

    @property
    def moment(self) -> tuple[Any, ...]:
        """Orders the frames that share a position and a contrast."""
        content, dataset = self.holder(_CONTENT), self.dataset
        return (
            *(
                _sortable(content.get(f"TemporalPosition{name}"))
                for name in ("Index", "Identifier")
            ),
            *(self.element_of(name) or 0 for name in _TIME_VECTORS),
            self._dimensions(are_repeats=False),
            _sortable(dataset.get("AcquisitionNumber")),
            *(clock or 0 for clock in self.clocks),
            _sortable(dataset.get("InstanceNumber")),
            self.index,
        )

    @property
    def clocks(self) -> list[float | None]:
        """Its time in seconds by each clock that a class may keep, the most exact first."""
        dataset, content = self.dataset, self.holder(_CONTENT)
        delays = _numbers(dataset.get("FrameTimeVector"))
        duration = self.numbers("PhaseInformationSequence", "ActualFrameDuration")
        pause = self.numbers("PhaseInformationSequence", "PauseBetweenFrames") or 0
        gated = self._gated_frame_time()
        phases = {
            _sortable(one.get("ActualFrameDuration"))
            for one in dataset.get("PhaseInformationSequence") or ()
        }
        milliseconds = [
            None if delays is None else delays.ravel()[: self.index + 1].sum(),
            self.index * float(dataset.FrameTime) if dataset.get("FrameTime") else None,
            (duration + pause) * self.index if len(phases) == 1 and duration else None,
            gated and gated * (self.element_of("TimeSlotVector") or 0),
            _numbers(dataset.get("FrameReferenceTime")),
            self.numbers("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
        ]
        day = dataset.get("AcquisitionDate") or "20000101"
        acquired = dataset.get("AcquisitionTime") and f"{day}{dataset.AcquisitionTime}"
        trigger = _numbers(dataset.get("TriggerTime"))
        offset = self.numbers("TemporalPositionSequence", "TemporalPositionTimeOffset")
        return [
            *(None if one is None else float(one) / 1000 for one in milliseconds),
            None if offset is None else float(offset),
            _timestamp(content.get("FrameAcquisitionDateTime")),
            _timestamp(dataset.get("AcquisitionDateTime") or acquired),
            None if trigger is None else float(trigger) / 1000,
        ]

    def _gated_frame_time(self) -> float | None:
        data = self.holder("GatedInformationSequence").get("DataInformationSequence")
        return float(data[0].FrameTime) if data and data[0].get("FrameTime") else None


def frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _numbers(value: Any) -> Array | None:
    return None if value is None or value == "" else np.array(value, np.float64)


def _sortable(value: Any) -> tuple[Any, ...]:
    values = value if isinstance(value, list | MultiValue) else [value]
    return tuple(
        one if isinstance(one, str) else float(one) for one in values if one not in (None, "")
    )


def _timestamp(text: Any) -> float | None:
    try:
        return DT(str(text).replace(":", "")).timestamp() if text else None
    except ValueError, OverflowError:  # anonymisers leave all kinds of dates
        return None

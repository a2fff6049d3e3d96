"""Writing a derived DICOM series of the same study."""

import copy
import datetime
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, generate_uid

from priorfield.arrays import Shape
from priorfield.image import Image
from priorfield.io.dicom.pixels import Storage
from priorfield.progress import track

# Tags that describe the source's pixels, their encoding or their origin.
_STALE = (
    "DerivationCodeSequence",
    "DigitalSignaturesSequence",
    "EncapsulatedPixelDataValueTotalLength",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "HistogramSequence",
    "IconImageSequence",
    "InstanceCreatorUID",
    "LargestImagePixelValue",
    "LargestPixelValueInSeries",
    "MACParametersSequence",
    "SmallestImagePixelValue",
    "SmallestPixelValueInSeries",
    "SourceImageSequence",
)
# Validators allow these in an enhanced MR image only if it is an original.
_PULSE_SEQUENCE = """
    BulkMotionCompensationTechnique CoverageOfKSpace EchoPlanarPulseSequence EchoPulseSequence
    GeometryOfKSpaceTraversal MRAcquisitionType MultiPlanarExcitation MultipleSpinEcho
    NumberOfKSpaceTrajectories OversamplingPhase PhaseContrast PulseSequenceName
    RectilinearPhaseEncodeReordering SaturationRecovery SegmentedKSpaceTraversal
    SpectrallySelectedSuppression SteadyStatePulseSequence TimeOfFlightContrast
"""
_PALETTE = slice(0x00281101, 0x00281224)


def write(path: Path, image: Image) -> None:
    [dataset] = _derived(image)
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)


def write_series(folder: Path, image: Image) -> None:
    """The names are new, since the sources' may repeat between sub-folders."""
    total = len(image.source.datasets)
    for number, dataset in enumerate(track(_derived(image), "Writing", total), start=1):
        path = folder / f"{number:0{max(len(str(total)), 4)}}.dcm"
        pydicom.dcmwrite(path, dataset, enforce_file_format=True)


def _derived(image: Image) -> Iterator[Dataset]:
    frames, first = image.source.frames, image.source.datasets[0]
    if image.shape[: frames.ndim + 2] != (*frames.shape, first.Rows, first.Columns):
        raise ValueError("the image no longer has the size of its DICOM source")
    places: dict[int, dict[int, Shape]] = defaultdict(dict)
    for place, frame in np.ndenumerate(frames):
        places[id(frame.dataset)][frame.index] = place
    storage, series_uid = Storage(image, frames), generate_uid(prefix=None)
    for source in image.source.datasets:
        own = [place for _, place in sorted(places[id(source)].items())]
        dataset = _clean_copy(source)
        storage.store(
            dataset, *(np.array([part[p] for p in own]) for part in (image.data, image.valid))
        )
        dataset.SOPInstanceUID, dataset.SeriesInstanceUID = generate_uid(prefix=None), series_uid
        _describe(dataset, image.processing or "Written by priorfield")
        _refer_to(dataset, source)
        yield dataset


def _clean_copy(source: Dataset) -> Dataset:
    dataset = copy.deepcopy(source)
    if source.original_encoding[1] is False:
        # pydicom neither swaps raw words nor lets a data set that it has read change byte order.
        dataset = Dataset({element.tag: element for element in dataset})
        for element in dataset.iterall():
            if element.VR == "OW" and element.value:
                element.value = np.frombuffer(element.value, ">u2").astype("<u2").tobytes()
    is_enhanced_mr = source.SOPClassUID == EnhancedMRImageStorage
    for keyword in (*_STALE, *_PULSE_SEQUENCE.split() * is_enhanced_mr):
        dataset.pop(keyword, None)
    if source.PhotometricInterpretation == "PALETTE COLOR":
        del dataset[_PALETTE]
    for tag in [tag for tag in dataset.keys() if tag.is_private]:  # noqa: SIM118  (not elements)
        items = dataset[tag].value if dataset.get_item(tag).VR == "SQ" else ()
        if any("PixelData" in item for item in items):
            del dataset[tag]  # a maker's own thumbnail
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset


def _describe(dataset: Dataset, processing: str) -> None:
    dataset.SeriesDescription = f"priorfield {dataset.get('SeriesDescription') or ''}"[:64].strip()
    dataset.SeriesNumber = int(dataset.get("SeriesNumber") or 0) % 10**6 + 1000
    dataset.DerivationDescription = processing.encode("ascii", "replace").decode()[:1024]
    now = datetime.datetime.now()
    dataset.InstanceCreationDate = now.strftime("%Y%m%d")
    dataset.InstanceCreationTime = now.strftime("%H%M%S")
    kinds = dataset.get("ImageType") or []
    kinds = [kinds] if isinstance(kinds, str) else list(kinds)
    # PET and the enhanced kinds, which have a fourth value, allow only PRIMARY.
    stays_primary = dataset.get("Modality") in ("PT", "NM") or "VolumetricProperties" in dataset
    dataset.ImageType = ["DERIVED", "PRIMARY" if stays_primary else "SECONDARY", *kinds[2:]]
    if "VolumetricProperties" in dataset:
        for element in dataset.iterall():
            if element.keyword == "FrameType":
                element.value = ["DERIVED", *element.value[1:]]


def _item(**tags: object) -> Dataset:
    item = Dataset()
    item.update(tags)  # type: ignore[arg-type]
    return item


def _code(value: str, meaning: str) -> list[Dataset]:
    return [_item(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)]


def _refer_to(dataset: Dataset, source: Dataset) -> None:
    uids = {
        "ReferencedSOPClassUID": source.SOPClassUID,
        "ReferencedSOPInstanceUID": source.SOPInstanceUID,
    }
    purpose = _code("121322", "Source image for image processing operation")
    if "PerFrameFunctionalGroupsSequence" not in dataset:
        dataset.SourceImageSequence = [_item(**uids, PurposeOfReferenceCodeSequence=purpose)]
        return
    for shared in dataset.get("SharedFunctionalGroupsSequence", []):
        shared.pop("DerivationImageSequence", None)
    for number, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence, start=1):
        frame = _item(**uids, ReferencedFrameNumber=number, PurposeOfReferenceCodeSequence=purpose)
        derivation = _item(
            DerivationDescription=dataset.DerivationDescription,
            DerivationCodeSequence=_code("113087", "Smoothing"),
            SourceImageSequence=[frame],
        )
        groups.DerivationImageSequence = [derivation]
    series = _item(
        SeriesInstanceUID=source.SeriesInstanceUID, ReferencedSOPSequence=[_item(**uids)]
    )
    study = _item(StudyInstanceUID=source.StudyInstanceUID, ReferencedSeriesSequence=[series])
    dataset.SourceImageEvidenceSequence = [study]

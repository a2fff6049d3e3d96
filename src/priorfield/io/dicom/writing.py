"""Writing a derived DICOM series of the same study."""

import copy
import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import generate_uid

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.io.dicom.classes import class_of
from priorfield.io.dicom.pixels import Storage, stored_type
from priorfield.io.dicom.reading import Series, by_file
from priorfield.io.numbered import new_names, stamp
from priorfield.io.samples import refuse_floats
from priorfield.io.source import Request, Write
from priorfield.support.progress import track

# Tags that describe the source's pixels, their encoding or their origin.
_STALE = (
    "DVHSequence",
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
_PALETTE = slice(0x00281101, 0x00281225)
# In an ultrasound region, these give a meaning to particular stored values.
_PIXEL_COMPONENTS = slice(0x00186044, 0x00186061)
_LOSSY = {uid.JPEGBaseline8Bit: "ISO_10918_1", uid.JPEGExtended12Bit: "ISO_10918_1"}
_LOSSY_OR_NOT = {
    uid.JPEGLSNearLossless: "ISO_14495_1",
    uid.JPEG2000: "ISO_15444_1",
    uid.HTJ2K: "ISO_15444_15",
}
_CREATOR = "2.25.43113094007583620951464206399961497628"  # of the mark in a series' files


def sample_type(header: Header, request: Request) -> np.dtype[Any]:
    return stored_type(header.source.datasets[0])


def _check(header: Header, request: Request) -> Series:
    source = header.source
    if not isinstance(source, Series) or source.as_read is None:
        raise ValueError("DICOM needs an image that was read from DICOM")
    if header.shape != source.as_read.shape:
        raise ValueError("the image no longer has the size of its DICOM source")
    # Other names for the axes change nothing in the files.
    steps = {name: source.as_read.steps.get(name, step) for name, step in header.steps.items()}
    if steps != header.steps or header.unit not in (None, source.as_read.unit or header.unit):
        raise ValueError("the image no longer has the spacing and the unit of its DICOM source")
    if header.affine is not None and not np.array_equal(header.affine, source.as_read.affine):  # type: ignore[arg-type]
        raise ValueError("the image no longer lies where its DICOM source does")
    refuse_floats(request.floats and sample_type(header, request).kind != "f", "this DICOM class")
    return source


def writer(header: Header, request: Request) -> Write:
    if len(_check(header, request).datasets) > 1:
        raise ValueError("a series of slices needs a folder")

    def write(path: Path, image: Image) -> None:
        [dataset] = _derived(image)
        pydicom.dcmwrite(path, dataset, enforce_file_format=True)

    return write


def names(header: Header, request: Request) -> list[str]:
    """They are new, since the sources' may repeat between sub-folders."""
    return new_names(len(header.source.datasets), ".dcm")


def series_writer(header: Header, request: Request) -> Write:
    _check(header, request)
    files = names(header, request)

    def write(folder: Path, image: Image) -> None:
        for name, dataset in zip(track(files, "Writing", len(files)), _derived(image), strict=True):
            dataset.file_meta.PrivateInformationCreatorUID = uid.UID(_CREATOR)
            mark = stamp(request.name, name).encode()
            dataset.file_meta.PrivateInformation = mark + bytes(len(mark) % 2)
            pydicom.dcmwrite(folder / name, dataset, enforce_file_format=True)

    return write


def _derived(image: Image) -> Iterator[Dataset]:
    storage, series_uid = Storage(image, image.source.frames), generate_uid(prefix=None)
    for source, own in by_file(image.source.frames):
        places, frames = zip(*own, strict=True)
        dataset = _clean_copy(source)
        planes, valid = (np.array([part[p] for p in places]) for part in (image.data, image.valid))
        storage.store(dataset, list(frames), planes, valid)
        dataset.SOPClassUID = class_of(source)
        dataset.SOPInstanceUID, dataset.SeriesInstanceUID = generate_uid(prefix=None), series_uid
        _describe(dataset, image.processing or "Written by priorfield")
        _note_loss(dataset, source)
        _refer_to(dataset, source)
        yield dataset


def _note_loss(dataset: Dataset, source: Dataset) -> None:
    """What has been compressed with loss stays marked so, though our file is not compressed."""
    syntax = source.file_meta.TransferSyntaxUID
    is_denied = source.get("LossyImageCompression") == "00" and syntax in _LOSSY_OR_NOT
    if (method := (_LOSSY | _LOSSY_OR_NOT).get(syntax)) and not is_denied:
        dataset.LossyImageCompression = "01"
        dataset.LossyImageCompressionMethod = source.get("LossyImageCompressionMethod") or method


def _clean_copy(source: Dataset) -> Dataset:
    dataset = copy.deepcopy(source)
    if source.original_encoding[1] is False:
        # pydicom neither swaps raw words nor lets a data set that it has read change byte order.
        dataset = Dataset({element.tag: element for element in dataset})
        for element in dataset.iterall():
            if element.VR == "OW" and element.value:
                element.value = np.frombuffer(element.value, ">u2").astype("<u2").tobytes()
    elif any(element.VR is None for element in dataset.values()):
        list(dataset.iterall())  # it looks up the types, which a file may wrongly leave out
    is_enhanced_mr = class_of(source) == uid.EnhancedMRImageStorage
    for keyword in (*_STALE, *_PULSE_SEQUENCE.split() * is_enhanced_mr):
        dataset.pop(keyword, None)
    if source.PhotometricInterpretation == "PALETTE COLOR":
        del dataset[_PALETTE]
    for region in dataset.get("SequenceOfUltrasoundRegions") or ():
        del region[_PIXEL_COMPONENTS]
    for tag in [tag for tag in dataset.keys() if tag.is_private]:  # noqa: SIM118  (not elements)
        items = dataset[tag].value if dataset.get_item(tag).VR == "SQ" else ()
        if any("PixelData" in item for item in items):
            del dataset[tag]  # a maker's own thumbnail
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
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
    is_enhanced = (
        "VolumetricProperties" in dataset or dataset.SOPClassUID == uid.ParametricMapStorage
    )
    stays_primary = dataset.get("Modality") in ("PT", "NM") or is_enhanced
    dataset.ImageType = ["DERIVED", "PRIMARY" if stays_primary else "SECONDARY", *kinds[2:]]
    if is_enhanced:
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
        "ReferencedSOPClassUID": class_of(source),
        "ReferencedSOPInstanceUID": source.get("SOPInstanceUID"),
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

"""The classes of image that are read and written in full. Any other is refused."""

from pydicom import uid
from pydicom.dataset import Dataset

_NAMES = """
    CTImageStorage EnhancedCTImageStorage LegacyConvertedEnhancedCTImageStorage
    MRImageStorage EnhancedMRImageStorage EnhancedMRColorImageStorage
    LegacyConvertedEnhancedMRImageStorage
    PositronEmissionTomographyImageStorage EnhancedPETImageStorage
    LegacyConvertedEnhancedPETImageStorage NuclearMedicineImageStorage
    UltrasoundImageStorage UltrasoundMultiFrameImageStorage
    ComputedRadiographyImageStorage
    DigitalXRayImageStorageForPresentation DigitalXRayImageStorageForProcessing
    DigitalMammographyXRayImageStorageForPresentation
    DigitalMammographyXRayImageStorageForProcessing
    DigitalIntraOralXRayImageStorageForPresentation DigitalIntraOralXRayImageStorageForProcessing
    XRayAngiographicImageStorage XRayRadiofluoroscopicImageStorage
    BreastTomosynthesisImageStorage XRay3DAngiographicImageStorage XRay3DCraniofacialImageStorage
    ParametricMapStorage RTDoseStorage
    SecondaryCaptureImageStorage MultiFrameGrayscaleByteSecondaryCaptureImageStorage
    MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    MultiFrameTrueColorSecondaryCaptureImageStorage
    VLEndoscopicImageStorage VLMicroscopicImageStorage VLPhotographicImageStorage
"""
_RETIRED_ULTRASOUND = "1.2.840.10008.5.1.4.1.1.3", "1.2.840.10008.5.1.4.1.1.6"
SUPPORTED = {getattr(uid, name) for name in _NAMES.split()} | set(_RETIRED_ULTRASOUND)


def class_of(dataset: Dataset) -> uid.UID:
    named = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    return uid.UID(named or "")


def check_supported(dataset: Dataset) -> None:
    if (kind := class_of(dataset)) not in SUPPORTED:
        raise ValueError(
            f"its DICOM class, {kind.name or 'which it does not name'}, is not supported"
        )

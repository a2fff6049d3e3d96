"""Each class keeps its values' meaning and its axes, or is refused by name."""

import gzip
from dataclasses import replace
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicoms import at, image, item, save, write_series
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.pixels import apply_color_lut

import priorfield as pf

RAMP = np.arange(12 * 10, dtype="u2").reshape(12, 10)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sample(name):
    return get_testdata_file(name, download=False)


def written(scan, values=None):
    pf.write("out.dcm", scan if values is None else replace(scan, data=values), overwrite=True)
    return pydicom.dcmread("out.dcm")


def numbered(count):
    return np.arange(count, dtype="u2")[:, None, None] + 0 * RAMP


def value_map(first=0, last=4095, unit="ms", **function):
    code = item(CodeValue=unit, CodingSchemeDesignator="UCUM", CodeMeaning=unit)
    mapping = item(MeasurementUnitsCodeSequence=[code], LUTLabel="T1", **function)
    mapping.add_new("RealWorldValueFirstValueMapped", "US", first)
    mapping.add_new("RealWorldValueLastValueMapped", "US", last)
    return mapping


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, -9), (2000, 0)])
def test_a_real_world_map_is_applied_and_stays_true(scale, shift):
    line = value_map(RealWorldValueSlope=0.01, RealWorldValueIntercept=2)
    scan = pf.read(
        save(image(RAMP, RealWorldValueMappingSequence=[line], RescaleSlope=3, RescaleIntercept=0))
    )
    assert scan.unit == "ms"
    assert_allclose(scan, 0.01 * RAMP + 2)
    out = written(scan, wanted := scale * scan.data + shift)
    [line], stored = out.RealWorldValueMappingSequence, out.pixel_array
    slope = line.RealWorldValueSlope
    assert_allclose(slope * stored + line.RealWorldValueIntercept, wanted, atol=slope * 0.51)
    assert line.RealWorldValueFirstValueMapped <= stored.min()
    assert line.RealWorldValueLastValueMapped >= stored.max()
    assert out.RescaleSlope / slope == pytest.approx(300)


def test_maps_in_pieces_and_tables_are_applied():
    table = value_map(0, 59, RealWorldValueLUTData=[n**2 / 4 for n in range(60)])
    line = value_map(60, 99, RealWorldValueSlope=30.0, RealWorldValueIntercept=-900.0)
    scan = pf.read(save(image(RAMP, RealWorldValueMappingSequence=[table, line])))
    assert_array_equal(scan.valid, RAMP < 100)
    expected = np.where(RAMP < 60, RAMP**2 / 4, 30.0 * RAMP - 900)
    assert_allclose(scan.data[scan.valid], expected[scan.valid])
    assert_array_equal(written(scan).pixel_array, np.minimum(RAMP, 100))


@pytest.mark.parametrize("scale", [1, 5000])
def test_a_dose_is_in_grays_on_its_grid(scale):
    source = pydicom.dcmread(sample("rtdose.dcm"))
    dose = pf.read(sample("rtdose.dcm"))
    assert_allclose(dose, source.pixel_array * float(source.DoseGridScaling), rtol=1e-6)
    assert (dose.axes, dose.spacing) == ("zyx", (5, 10, 10))
    out = written(dose, scale * dose.data)
    assert_allclose(out.pixel_array * float(out.DoseGridScaling), scale * dose.data, rtol=1e-6)


def test_a_float_map_is_read_and_written():
    dataset, values = image(RAMP, uid.ParametricMapStorage), (RAMP / 7).astype("f4")
    del dataset.PixelData, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation
    dataset.BitsAllocated, dataset.FloatPixelData = 32, values.tobytes()
    assert_array_equal(written(pf.read(save(dataset))).pixel_array, values, strict=True)


def test_a_palette_becomes_8_bit_colour():
    source = pydicom.dcmread(sample("examples_palette.dcm"))
    scan, colours = (
        pf.read(sample("examples_palette.dcm")),
        apply_color_lut(source.pixel_array, source),
    )
    assert_allclose(written(scan).pixel_array, colours / 257, atol=0.5)
    assert scan.spacing == pytest.approx(
        [10 * source.SequenceOfUltrasoundRegions[0].PhysicalDeltaX] * 2
    )


def test_an_ultrasound_cine_is_time_and_stays_marked_as_lossy():
    scan = pf.read(sample("examples_ybr_color.dcm"))
    assert (scan.axes, scan.interval) == ("tyxc", pytest.approx(0.033333))
    out = written(scan)
    assert_array_equal(out.pixel_array, scan)
    assert out.LossyImageCompression == "01"


def test_12_bit_jpeg_is_read_and_its_loss_is_noted():
    dataset = image(30 * RAMP, uid.SecondaryCaptureImageStorage, "OT", BitsStored=12, HighBit=11)
    encoded = bytes(imagecodecs.jpeg8_encode(30 * RAMP, level=95, bitspersample=12))
    dataset.add_new("PixelData", "OB", pydicom.encaps.encapsulate([encoded]))
    dataset.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    scan = pf.read(save(dataset))
    assert_array_equal(scan, imagecodecs.jpeg8_decode(encoded))
    assert written(scan).LossyImageCompression == "01"


@pytest.mark.parametrize(
    ("photometric", "ends"), [("MONOCHROME1", (125, 100)), ("MONOCHROME2", (0, 19))]
)
def test_a_range_of_padding_holds_the_padding_and_nothing_else(photometric, ends):
    dataset = image(RAMP, uid.DigitalXRayImageStorageForPresentation, "DX", photometric)
    dataset.add_new("PixelPaddingValue", "US", ends[0])
    dataset.add_new("PixelPaddingRangeLimit", "US", ends[1])
    dataset.ImagerPixelSpacing = [0.1, 0.2]
    scan, padding = pf.read(save(dataset)), (min(ends) <= RAMP) & (max(ends) >= RAMP)
    assert (scan.spacing, scan.valid.tolist()) == ((0.1, 0.2), (~padding).tolist())
    out = written(scan, np.where(scan.valid, 1.1 * scan.data - 6, scan.data))
    assert (out.PixelPaddingValue, out.PixelPaddingRangeLimit) == ends
    assert_array_equal(pf.read("out.dcm").valid, ~padding)


@pytest.mark.parametrize(
    "kind", [uid.SegmentationStorage, uid.RTImageStorage, uid.EnhancedUSVolumeStorage]
)
def test_other_classes_are_refused_by_name_and_passed_over_beside_a_series(kind):
    write_series("study", numbered(3))
    other = save(image(RAMP, kind, "OT", SeriesInstanceUID="1.2.9", **at(0)), "study/other.dcm")
    with pytest.raises(ValueError, match=rf"other\.dcm.*{kind.name}"):
        pf.read(other)
    assert pf.read("study").shape == (3, *RAMP.shape)


def test_echoes_and_times_each_get_an_axis(rng):
    places = list(np.ndindex(3, 2, 4))
    for name, n in enumerate(rng.permutation(len(places))):
        time, echo, z = places[n]
        tags = {"EchoTime": 10 + 5 * echo, "AcquisitionTime": f"1200{2 * time:02}.5"}
        save(image(numbered(24)[n], InstanceNumber=1, **tags | at(z)), f"in/{name}.dcm")
    scan = pf.read("in")
    assert (scan.axes, scan.interval) == ("trzyx", 2)
    assert_array_equal(scan.data[..., 0, 0].ravel(), range(24))
    pf.write("out", scan)
    assert_array_equal(pf.read("out"), scan)


def test_an_enhanced_image_follows_its_dimensions(rng):
    places, order = list(np.ndindex(2, 3)), rng.permutation(6)
    dataset = image(numbered(6)[order], uid.EnhancedMRImageStorage)
    dataset.DimensionIndexSequence = [
        item(DimensionIndexPointer=tag) for tag in (0x00209057, 0x20051429)
    ]
    shared = item(PlaneOrientationSequence=[item(**at(0))], PixelMeasuresSequence=[item(**at(0))])
    dataset.SharedFunctionalGroupsSequence = [shared]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(**at(z))],
            FrameContentSequence=[item(DimensionIndexValues=[z + 1, label + 1])],
        )
        for label, z in (places[n] for n in order)
    ]
    scan = pf.read(save(dataset))
    assert (scan.axes, scan.data[..., 0, 0].ravel().tolist()) == ("rzyx", list(range(6)))
    assert_array_equal(written(scan).pixel_array, dataset.pixel_array)


def test_diffusion_directions_are_repeats_in_their_order(data):
    scan = pf.read(data / "mri/diffusion")
    assert (scan.axes, scan.shape[:2], scan.interval) == ("rzyx", (13, 40), None)
    assert scan.data[0].mean() > 2 * scan.data[1:].mean()


def nuclear(count, **tags):
    detector = item(**at(40))
    return image(
        numbered(count),
        uid.NuclearMedicineImageStorage,
        "NM",
        PixelSpacing=[0.5, 0.25],
        DetectorInformationSequence=[detector],
        **tags,
    )


@pytest.mark.parametrize("step", [4, -4])
def test_a_nuclear_volume_is_stacked_as_its_sign_says(step):
    pf.write("out.nii", pf.read(save(nuclear(3, SliceVector=[1, 2, 3], SpacingBetweenSlices=step))))
    out = nibabel.load("out.nii")
    heights = out.affine[2, 3] + out.affine[2, 2] * np.arange(3)
    assert_allclose(heights, 40 + step * out.get_fdata()[0, 0])


def test_nuclear_detectors_are_no_slices():
    vectors = {"DetectorVector": [1, 1, 1, 2, 2, 2], "TimeSliceVector": [1, 2, 3] * 2}
    phase = item(ActualFrameDuration=1500, PauseBetweenFrames=500)
    scan = pf.read(save(nuclear(6, PhaseInformationSequence=[phase], **vectors)))
    assert (scan.axes, scan.interval, scan.affine) == ("tryx", 2, None)
    assert scan.data[..., 0, 0].tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.filterwarnings("ignore:The DICOM readers")
def test_a_mosaic_is_a_volume_in_its_place_and_a_mosaic_again():
    from nibabel.nicom.dicomwrappers import wrapper_from_file

    packed = Path(nibabel.__file__).parent / "nicom/tests/data/siemens_dwi_0.dcm.gz"
    Path("in.dcm").write_bytes(gzip.decompress(packed.read_bytes()))
    scan, theirs = pf.read("in.dcm"), wrapper_from_file("in.dcm")
    assert_allclose(
        scan.affine, (theirs.affine * [[-1], [-1], [1], [1]])[:, [1, 0, 2, 3]], atol=1e-3
    )
    written(scan, values := np.arange(scan.data.size).reshape(scan.shape) % 4001)
    assert_array_equal(np.moveaxis(wrapper_from_file("out.dcm").get_data(), -1, 0), values)


@pytest.mark.parametrize("name", ["out.nii", "out.tif", "out.ome.tif", "out.h5"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"heights": [0, 2, 4, 6, 10, 14]}, "unevenly"),
        ({"heights": [0, 2.5, 5, 7.5, 10.2, 12.9]}, "unevenly"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.96, 0.28]}, "tilted"),
    ],
)
def test_slices_off_a_regular_grid_go_only_to_dicom(name, options, cause):
    scan = pf.read(write_series("in", numbered(6), **options))
    with pytest.raises(ValueError, match=cause):
        pf.write(name, scan)
    pf.write("out", scan)
    assert_array_equal(pf.read("out"), scan)


@pytest.mark.parametrize("way", ["way.tif", "way.ome.tif", "way.h5"])
def test_left_stays_left_through_any_format(way):
    pf.write(way, pf.read(write_series("in", numbered(3))))
    pf.write("out.nii", pf.read(way))
    out = sitk.ReadImage("out.nii")
    assert_allclose([*out.GetOrigin(), *out.GetDirection()], [-3, 5, 0, *np.eye(3).flat], atol=1e-6)


def test_a_changed_geometry_is_not_written_under_the_old_tags():
    scan = pf.read(write_series("in", numbered(3)))
    for change in ({"spacing": (1, 1, 1)}, {"unit": "1/mm"}, {"affine": -scan.affine}):
        with pytest.raises(ValueError, match="no longer"):
            pf.write("out", replace(scan, **change))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_sample_of_pydicom_comes_back_or_is_refused():
    count = 0
    for path in sorted(Path(sample("CT_small.dcm")).parent.glob("*.dcm")):
        try:
            scan = pf.read(path)
        except ValueError:
            continue
        count += 1
        written(scan)
        assert_allclose(pf.read("out.dcm"), scan, rtol=1e-6, err_msg=path.name)
    assert count > 50

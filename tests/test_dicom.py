import shutil
import subprocess
from dataclasses import replace

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from pydicom.data import get_testdata_file
from pydicom.fileset import FileSet
from pydicom.uid import generate_uid

import priorfield as pf

SMALL = get_testdata_file("CT_small.dcm", download=False)
TILTED = [0.8, 0.6, 0, -0.48, 0.64, 0.6]
NORMAL = np.cross(TILTED[:3], TILTED[3:])


def save_series(folder, heights=(0, 2, 4, 6), number=3, prefix="IM", **tags):
    """Slice n is 10 n brighter than the first. Names and instance numbers run backwards."""
    folder.mkdir(exist_ok=True, parents=True)
    uid = generate_uid()
    for n, height in enumerate(heights):
        dataset = pydicom.dcmread(SMALL)
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        dataset.SeriesInstanceUID, dataset.SeriesNumber = uid, number
        dataset.ImageOrientationPatient, dataset.PixelSpacing = TILTED, [0.5, 0.7]
        dataset.ImagePositionPatient = list((10 + height * NORMAL).round(5))
        dataset.InstanceNumber, dataset.RescaleIntercept = len(heights) - n, -1024 + 10 * n
        dataset.update(tags)
        dataset.save_as(folder / f"{prefix}{len(heights) - n}")
    return folder


def with_itk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def assert_same_geometry(one, other):
    for name in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert_allclose(getattr(one, name)(), getattr(other, name)(), atol=1e-4)


def errors(path):
    lines = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr.splitlines()
    return {line for line in lines if line.startswith("Error")}


def test_slices_are_ordered_by_position_and_rescaled_each_by_its_own(tmp_path):
    scan = pf.read(save_series(tmp_path))
    assert_allclose(scan.data[:, 0, 0] - scan.data[0, 0, 0], [0, 10, 20, 30])
    assert_allclose(scan.spacing, (2, 0.5, 0.7), atol=1e-4)
    assert_array_equal(scan, sitk.GetArrayFromImage(with_itk(tmp_path)))


def test_a_scanners_export_is_understood(tmp_path):
    expected = pf.read(save_series(tmp_path / "plain"))
    save_series(tmp_path / "scout", [0], 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    disc = FileSet()
    for path in sorted(tmp_path.glob("*/IM*")):
        disc.add(path)
    disc.write(tmp_path / "disc")
    shutil.copy(get_testdata_file("reportsi.dcm", download=False), tmp_path / "disc/report.dcm")
    (tmp_path / "disc/README.TXT").write_text("Insert the disc")
    pf.write(tmp_path / "disc/logo.png", np.eye(20) * 255)
    for path in ("disc", "disc/DICOMDIR"):
        assert_array_equal(pf.read(tmp_path / path), expected)


def test_several_series_are_listed_and_never_mixed(tmp_path):
    save_series(tmp_path, SeriesDescription="thin")
    save_series(tmp_path, (0, 5), 7, "B", SeriesDescription="thick")
    with pytest.raises(ValueError, match=r"(?s)2 series.*7: CT 'thick', 2 of.*3: CT 'thin', 4 of"):
        pf.read(tmp_path)
    assert len(pf.read(tmp_path, series=7).data) == 2


@pytest.mark.parametrize(
    ("heights", "cause"),
    [((0, 2, 6, 8), "missing between IM3 and IM2"), ((0, 2, 2, 4), "doubled: IM2 and IM3")],
)
def test_a_missing_or_doubled_slice_is_named(tmp_path, heights, cause):
    with pytest.raises(ValueError, match=cause):
        pf.read(save_series(tmp_path, heights))


@pytest.mark.parametrize("length", [200, 1500, 20_000])
def test_a_truncated_slice_is_named(tmp_path, length):
    path = save_series(tmp_path) / "IM1"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match="IM1 is damaged or truncated"):
        pf.read(tmp_path)


def test_mixed_sizes_and_huge_claims_are_refused(tmp_path):
    dataset = pydicom.dcmread(save_series(tmp_path) / "IM2")
    dataset.Rows, dataset.NumberOfFrames = 64, 10**9
    dataset.save_as(tmp_path / "IM2")
    with pytest.raises(ValueError, match="IM2 is 64x128, but IM1 is 128x128"):
        pf.read(tmp_path)
    with pytest.raises(ValueError, match="the limit is"):
        pf.read(tmp_path / "IM2")


@pytest.mark.parametrize(
    ("heights", "shape", "step"),
    [
        ((0, 1, 2, 3, 4), (5,), 1),
        ((0, 3, 6, 9, 12), (5,), 3),
        ((0, 0, 0, 0, 0), (5,), None),
        ((0, 1, 2, 4, 6), (5,), None),
        ((0, 1, 2, 3, 4) * 2, (2, 5), 1),
    ],
)
def test_only_even_slices_make_a_volume(tmp_path, heights, shape, step):
    result = pf.solve(pf.read(save_series(tmp_path / "in", heights)), noise=10)
    assert result.image.shape[:-2] == shape
    assert result.image.header.steps.get("z") == pytest.approx(step)
    pf.write(tmp_path / "out", result.image)
    assert_allclose(pf.read(tmp_path / "out"), result.image, atol=0.501)


def test_a_series_comes_back_derived_with_its_geometry(tmp_path):
    clean = pf.denoise(pf.read(save_series(tmp_path / "in", InstanceCreatorUID="1.2.3")), noise=20)
    pf.write(tmp_path / "out", clean)
    assert_same_geometry(with_itk(tmp_path / "out"), with_itk(tmp_path / "in"))
    assert_allclose(sitk.GetArrayFromImage(with_itk(tmp_path / "out")), clean, atol=0.501)
    written = [pydicom.dcmread(path) for path in sorted((tmp_path / "out").iterdir())]
    assert len({one.SeriesInstanceUID for one in written}) == 1
    assert len({one.SOPInstanceUID for one in written}) == 4
    for one in written:
        source = pydicom.dcmread(tmp_path / f"in/IM{one.InstanceNumber}")
        assert list(one.ImageType) == ["DERIVED", "SECONDARY", "AXIAL"]
        assert (
            one.SOPInstanceUID == one.file_meta.MediaStorageSOPInstanceUID != source.SOPInstanceUID
        )
        assert one.SeriesInstanceUID != source.SeriesInstanceUID
        assert one.StudyInstanceUID == source.StudyInstanceUID
        assert one.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert "noise 20" in one.DerivationDescription
        assert "InstanceCreatorUID" not in one


def test_padding_is_kept_and_tagged(head_file, tmp_path):
    clean = pf.denoise(pf.read(head_file), noise=10)
    pf.write(tmp_path / "out.dcm", clean)
    written = pydicom.dcmread(tmp_path / "out.dcm")
    assert_array_equal(written.pixel_array == written.PixelPaddingValue, ~clean.valid)


def test_a_wrong_padding_tag_hides_no_tissue(tmp_path):
    assert pf.read(save_series(tmp_path, PixelPaddingValue=1024)).valid.all()


@pytest.mark.parametrize(("scale", "shift", "step"), [(1, -3000, 1), (1, 40_000, 1), (100, 0, 4)])
def test_values_neither_wrap_nor_clip(tmp_path, scale, shift, step):
    scan = pf.read(SMALL)
    moved = replace(scan, data=scale * scan.data + shift)
    pf.write(tmp_path / "out.dcm", moved)
    assert_allclose(pf.read(tmp_path / "out.dcm").data, moved.data, atol=step / 2)


def test_nifti_keeps_left_and_right(tmp_path):
    scan = pf.read(save_series(tmp_path / "in"))
    pf.write(tmp_path / "out.nii.gz", scan)
    written = sitk.ReadImage(str(tmp_path / "out.nii.gz"))
    assert_same_geometry(written, with_itk(tmp_path / "in"))
    assert_array_equal(sitk.GetArrayFromImage(written), scan)
    assert nibabel.aff2axcodes(nibabel.load(tmp_path / "out.nii.gz").affine) == ("L", "P", "S")
    assert pf.read(tmp_path / "out.nii.gz").unit == "HU"


def test_sources_and_other_files_are_never_replaced(tmp_path):
    scan = pf.read(save_series(tmp_path / "study/in"))
    for path in ("study/in", "study", "study/in/IM1"):
        with pytest.raises(ValueError, match="the input"):
            pf.write(tmp_path / path, scan, overwrite=True)
    pf.write(tmp_path / "out", scan)
    for name in ("mine.dcm", "thesis.tex"):
        (tmp_path / "out" / name).write_text("mine")
    shorter = pf.read(save_series(tmp_path / "shorter", (0, 2)))
    pf.write(tmp_path / "out", shorter, overwrite=True)
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert names == ["0001.dcm", "0002.dcm", "mine.dcm", "thesis.tex"]


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_unfinished_series_leaves_nothing(tmp_path, monkeypatch, fault):
    scan, dcmwrite = pf.read(save_series(tmp_path / "in")), pydicom.dcmwrite

    def write_until_full(path, *arguments, **options):
        dcmwrite(path, *arguments, **options)
        if path.name == "0003.dcm":
            raise fault

    monkeypatch.setattr(pydicom, "dcmwrite", write_until_full)
    with pytest.raises(type(fault), match=r"No space.*/out'$" if fault.args else None):
        pf.write(tmp_path / "out", scan)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_every_transfer_syntax_gives_the_same_slice(data):
    first, *others = map(pf.read, sorted(data.glob("formats/dicom/ct_*.dcm")))
    assert len(others) == 5
    for other in others:
        assert_array_equal(other, first)


def test_padding_is_found_in_every_padded_slice(data):
    for path in sorted((data / "ct/extra").iterdir()) + sorted((data / "ct/test").iterdir()):
        scan = pf.read(path)
        assert_array_equal(scan.valid, scan.data > -1900, path.name)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
def test_the_validator_finds_no_new_error(data, tmp_path):
    sources = [
        *data.glob("formats/dicom/*.dcm"),
        *map(
            min,
            map(
                list,
                (
                    folder.iterdir()
                    for folder in (
                        *data.glob("ct/series/*"),
                        data / "formats/dicom/per-slice-slope",
                    )
                ),
            ),
        ),
    ]
    for n, source in enumerate(sources):
        scan = pf.read(source)
        pf.write(tmp_path / f"{n}.dcm", replace(scan, data=scan.data - 3 * scan.valid))
        assert errors(tmp_path / f"{n}.dcm") <= errors(source), source.name

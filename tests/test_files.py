from dataclasses import replace

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from pydicom.data import get_testdata_file

import priorfield as pf
from priorfield.atomic import whole_file


@pytest.fixture
def small_ct():
    return pf.read(get_testdata_file("CT_small.dcm", download=False))


def test_dicom_comes_back_derived_with_new_uids(head_file, tmp_path):
    clean = pf.denoise(pf.read(head_file), noise=10)
    pf.write(tmp_path / "out.dcm", clean)
    source, written = pydicom.dcmread(head_file), pydicom.dcmread(tmp_path / "out.dcm")
    assert list(written.ImageType[:2]) == ["DERIVED", "SECONDARY"]
    assert written.SOPInstanceUID == written.file_meta.MediaStorageSOPInstanceUID
    assert written.SOPInstanceUID != source.SOPInstanceUID
    assert written.SeriesInstanceUID != source.SeriesInstanceUID
    assert written.StudyInstanceUID == source.StudyInstanceUID
    assert written.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    values = written.pixel_array * written.RescaleSlope + written.RescaleIntercept
    assert_allclose(values, clean.data, atol=0.501)
    assert_array_equal(pf.read(tmp_path / "out.dcm").valid, clean.valid)


@pytest.mark.parametrize(("scale", "shift", "step"), [(1, -3000, 1), (1, 40_000, 1), (100, 0, 4)])
def test_dicom_values_neither_wrap_nor_clip(small_ct, tmp_path, scale, shift, step):
    moved = replace(small_ct, data=scale * small_ct.data + shift)
    pf.write(tmp_path / "out.dcm", moved)
    assert_allclose(pf.read(tmp_path / "out.dcm").data, moved.data, atol=step / 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_png_keeps_its_depth_and_alpha(rng, tmp_path, dtype, samples):
    pixels = rng.integers(0, np.iinfo(dtype).max, (12, 14, samples), dtype).squeeze()
    imagecodecs.imwrite(tmp_path / "in.png", pixels)
    pf.write(tmp_path / "out.PNG", pf.read(tmp_path / "in.png"))
    assert_array_equal(imagecodecs.imread(tmp_path / "out.PNG"), pixels, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.float32])
@pytest.mark.parametrize(
    ("shape", "photometric"),
    [
        ((12, 14), "minisblack"),
        ((3, 12, 14), "minisblack"),
        ((12, 14, 3), "rgb"),
        ((12, 14, 4), "rgb"),
    ],
)
def test_tiff_keeps_its_type_and_layout(rng, tmp_path, dtype, shape, photometric):
    pixels = rng.integers(0, 100, shape).astype(dtype)
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric=photometric)
    pf.write(tmp_path / "out.tif", pf.read(tmp_path / "in.tif"))
    assert_array_equal(tifffile.imread(tmp_path / "out.tif"), pixels, strict=True)


def test_integer_pictures_saturate(tmp_path):
    pf.write(tmp_path / "out.png", [[-3.0, 0.6], [254.4, 260.0]])
    assert_array_equal(pf.read(tmp_path / "out.png"), [[0, 1], [254, 255]])


@pytest.mark.parametrize("name", ["out.tif", "out.npy"])
def test_other_formats_keep_hu(small_ct, tmp_path, name):
    pf.write(tmp_path / name, small_ct)
    assert_array_equal(pf.read(tmp_path / name), small_ct)


def test_png_refuses_what_it_would_destroy(small_ct, rng, tmp_path):
    for image in (small_ct, rng.random((8, 8))):
        with pytest.raises(ValueError, match="PNG holds whole numbers"):
            pf.write(tmp_path / "out.png", image)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.npy"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), whole_file(path, overwrite=True) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [one.read_bytes() for one in tmp_path.iterdir()] == [b"old"]


def test_padding_is_found_in_every_padded_slice(data):
    for path in sorted((data / "ct/extra").iterdir()) + sorted((data / "ct/test").iterdir()):
        scan = pf.read(path)
        assert_array_equal(scan.valid, scan.data > -1900, path.name)

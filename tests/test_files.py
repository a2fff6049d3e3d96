import struct

import h5py
import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import priorfield as pf
from priorfield.support.outputs import whole_file


def copy_through(source, name):
    pf.write(source.with_name(name), pf.read(source))
    return source.with_name(name)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["out.PNG", "out.tif"])
def test_png_keeps_its_depth_and_alpha(rng, tmp_path, dtype, samples, name):
    pixels = rng.integers(0, np.iinfo(dtype).max, (12, 14, samples), dtype).squeeze()
    imagecodecs.imwrite(tmp_path / "in.png", pixels)
    assert_array_equal(
        imagecodecs.imread(copy_through(tmp_path / "in.png", name)), pixels, strict=True
    )


def test_png_keeps_its_resolution(tmp_path):
    PIL.Image.new("L", (9, 9)).save(tmp_path / "in.png", dpi=(254, 254))
    assert PIL.Image.open(copy_through(tmp_path / "in.png", "out.png")).info["dpi"] == (254, 254)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.float32])
@pytest.mark.parametrize(
    ("shape", "photometric"),
    [
        ((12, 14), "miniswhite"),
        ((3, 12, 14), "minisblack"),
        ((12, 14, 3), "rgb"),
        ((12, 14, 4), "rgb"),
    ],
)
def test_tiff_keeps_its_type_and_layout(rng, tmp_path, dtype, shape, photometric):
    pixels = rng.integers(0, 100, shape).astype(dtype)
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric=photometric)
    with tifffile.TiffFile(copy_through(tmp_path / "in.tif", "out.tif")) as tiff:
        assert_array_equal(tiff.asarray(), pixels, strict=True)
        assert tiff.pages[0].photometric.name.lower() == photometric


def test_imagej_and_ome_keep_their_axes_and_sizes(rng, tmp_path):
    pixels = rng.integers(0, 100, (2, 5, 3, 12, 14), np.uint16)
    metadata = {"axes": "TZCYX", "spacing": 2, "unit": "micron", "finterval": 7}
    tifffile.imwrite(tmp_path / "in.tif", pixels, imagej=True, resolution=(4, 2), metadata=metadata)
    for name in ("in.tif", "out.tif", "out.ome.tif", "again.tif"):
        source = tmp_path / ("out.ome.tif" if name == "again.tif" else "in.tif")
        path = source if name == "in.tif" else copy_through(source, name)
        image = pf.read(path)
        assert_array_equal(tifffile.imread(path), pixels, strict=True)
        assert image.channel_axis == 2
        assert_allclose(image.spacing, (np.nan, 2e-3, 5e-4, 2.5e-4))
    assert tifffile.TiffFile(tmp_path / "out.tif").imagej_metadata["finterval"] == 7
    assert tifffile.TiffFile(tmp_path / "again.tif").is_ome


def test_time_is_not_taken_for_slices(tmp_path):
    metadata = {"axes": "TYX", "spacing": 1, "unit": "mm"}
    tifffile.imwrite(
        tmp_path / "in.tif", np.zeros((5, 12, 14), "f4"), imagej=True, metadata=metadata
    )
    assert pf.read(tmp_path / "in.tif").slice_spacing is None
    assert nibabel.load(copy_through(tmp_path / "in.tif", "out.nii")).shape == (14, 12, 1, 5)


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out.nii", "out.h5"])
def test_a_volume_keeps_its_values_and_spacing(rng, tmp_path, name):
    volume = pf.Image(rng.normal(0, 500, (4, 12, 14)), spacing=(2, 0.5, 0.25))
    pf.write(tmp_path / name, volume)
    assert_array_equal(pf.read(tmp_path / name), volume)
    assert_allclose(pf.read(tmp_path / name).spacing, volume.spacing)


def test_hdf5_datasets_are_chosen_by_name_and_keep_their_attributes(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["scan/a"], file["scan/b"] = np.eye(9, dtype=np.uint16), np.ones((3, 3))
        file["scan/a"].attrs["exposure"] = 3
    with pytest.raises(ValueError, match="scan/a: 9x9 uint16"):
        pf.read(tmp_path / "in.h5")
    pf.write(tmp_path / "out.h5", pf.read(tmp_path / "in.h5", series="/scan/a"))
    with h5py.File(tmp_path / "out.h5") as file:
        assert (file["scan/a"].dtype, file["scan/a"].attrs["exposure"]) == (np.uint16, 3)


@pytest.fixture
def numbered(tmp_path):
    (tmp_path / "in").mkdir()
    for n in range(8, 12):
        imagecodecs.imwrite(tmp_path / f"in/c2_z{n}.png", np.full((9, 9), n, np.uint16))
    return tmp_path / "in"


def test_numbered_images_are_stacked_by_number_and_keep_their_names(numbered):
    assert_array_equal(pf.read(numbered).data[:, 0, 0], [8, 9, 10, 11])
    written = imagecodecs.imread(copy_through(numbered, "out") / "c2_z10.png")
    assert_array_equal(written, np.full((9, 9), 10, np.uint16), strict=True)


def test_a_faulty_stack_is_named(numbered):
    imagecodecs.imwrite(numbered / "c2_z12.png", np.ones((5, 5), np.uint16))
    with pytest.raises(ValueError, match=r"c2_z12\.png is 5x5"):
        pf.read(numbered)
    (numbered / "c2_z10.png").unlink()
    with pytest.raises(ValueError, match=r"missing between c2_z9\.png and c2_z11\.png"):
        pf.read(numbered)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.nii", "a.nii.gz", "a.h5", "a.npy"])
def test_a_truncated_file_is_named(rng, tmp_path, name):
    pf.write(tmp_path / name, pf.Image(rng.random((6, 30, 30)), spacing=1))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:9000])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        pf.read(tmp_path / name)


def test_huge_claims_are_refused(tmp_path):
    png = bytearray(imagecodecs.png_encode(np.eye(9, dtype=np.uint8)))
    png[16:24] = struct.pack(">II", 10**5, 10**5)
    (tmp_path / "a.png").write_bytes(png)
    header = nibabel.Nifti1Header()
    header.set_data_shape((9000, 9000, 9000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (10**5, 10**5), "f4", chunks=True)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="the limit is"):
            pf.read(path)


def test_integer_pictures_saturate(tmp_path):
    pf.write(tmp_path / "out.png", [[-3.0, 0.6], [254.4, 260.0]])
    assert_array_equal(pf.read(tmp_path / "out.png"), [[0, 1], [254, 255]])


def test_png_refuses_what_it_would_destroy(head, rng, tmp_path):
    for image in (head, rng.random((8, 8))):
        with pytest.raises(ValueError, match="PNG holds whole numbers"):
            pf.write(tmp_path / "out.png", image)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.npy"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), whole_file(path, overwrite=True) as draft:
        draft.write_bytes(b"half")
        raise KeyboardInterrupt
    assert [one.read_bytes() for one in tmp_path.iterdir()] == [b"old"]


def own_library(path):
    """The values that the format's usual library gives, without alpha."""
    if path.is_dir():
        return sitk.GetArrayFromImage(
            sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
        )
    if path.name == "mlut_18.dcm":
        dataset = pydicom.dcmread(path)
        return pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
    if path.name == "RG3_J2KI.dcm":  # SimpleITK inverts MONOCHROME1
        return pydicom.dcmread(path).pixel_array
    if path.suffix == ".dcm":
        values = sitk.GetArrayFromImage(sitk.ReadImage(str(path))).squeeze()
        return values[::-1] if path.name.startswith("eCT") else values  # its frames run downwards
    if ".nii" in path.name:
        return nibabel.load(path).get_fdata().T
    if "palette" in path.name or path.name in ("basn0g01.png", "basn3p08.png", "tbbn3p08.png"):
        return np.array(PIL.Image.open(path).convert("L" if "0g" in path.name else "RGBA"))
    if path.name == "basn4a08.png":  # SimpleITK has no grey with alpha
        return np.array(PIL.Image.open(path))
    return (
        sitk.GetArrayFromImage(sitk.ReadImage(str(path)))
        if path.suffix == ".png"
        else tifffile.imread(path)
    )


@pytest.mark.parametrize("kind", ["dicom", "nifti", "png", "tiff"])
def test_every_sample_is_read_denoised_and_written_back(data, tmp_path, kind):
    for path in sorted((data / "formats" / kind).iterdir()):
        image, expected = pf.read(path), own_library(path)
        if expected.shape != image.shape:
            expected = expected[..., :3] if image.channel_axis else expected[..., 0]
        assert_allclose(image, expected, rtol=1e-6, err_msg=path.name)
        clean = pf.denoise(image)
        pf.write(tmp_path / path.name, clean)
        back = pf.read(tmp_path / path.name)
        assert_allclose(back.spacing or (), image.spacing or (), err_msg=path.name)
        inside = (image.data.min() < clean.data) & (clean.data < image.data.max())
        step = 4 if path.is_dir() else 1
        assert_allclose(back.data[inside], clean.data[inside], atol=0.51 * step, err_msg=path.name)

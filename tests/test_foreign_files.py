"""TIFF, JPEG, HDF5 and Zarr as other programs write them."""

import re
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile
from dicoms import image, save
from numpy.testing import assert_allclose, assert_array_equal

import priorfield as pf
from priorfield.images.image import as_image

STACK = np.random.default_rng(0).integers(0, 200, (4, 12, 14)).astype("u2")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_imagej(pixels, **keys):
    words = "".join(
        f"{key}={value}\n" for key, value in {"ImageJ": "1.54", "images": 4, **keys}.items()
    )
    tifffile.imwrite(
        "in.tif",
        pixels,
        photometric="minisblack",
        description=words,
        metadata=None,
        resolution=(2, 2),
    )


@pytest.mark.parametrize("terms", [(-32768, 1), (3, 0.25), (1, 2, 0.5)])
@pytest.mark.parametrize(
    ("name", "dtype"), [("out.tif", None), ("out.tif", "f4"), ("out.ome.tif", None)]
)
def test_an_imagej_calibration_is_applied_and_stays_true(terms, name, dtype):
    write_imagej(
        STACK, slices=4, cf=len(terms) - 2, vunit="OD", **{f"c{n}": c for n, c in enumerate(terms)}
    )
    real = np.polyval(terms[::-1], STACK.astype(float))
    pf.write(name, pf.read("in.tif"), dtype=dtype)
    assert pf.read(name).unit == "OD"
    with tifffile.TiffFile(name) as out:
        keys = out.imagej_metadata or {}
        assert_allclose(keys.get("c0", 0) + keys.get("c1", 1) * out.asarray().astype(float), real)


def test_another_imagej_calibration_is_refused():
    write_imagej(STACK, cf=7, c0=1, c1=1, c2=1, c3=1)
    with pytest.raises(ValueError, match=r"in\.tif.*calibration"):
        pf.read("in.tif")


@pytest.mark.parametrize(
    ("keys", "axes", "steps"),
    [
        ({}, "?yx", {}),
        ({"slices": 4, "unit": "mm"}, "zyx", {"z": 1, "y": 0.5, "x": 0.5}),
        ({"frames": 4, "finterval": 3, "tunit": "min"}, "tyx", {"t": 180}),
    ],
)
def test_imagej_stacks_keep_what_they_say_and_no_more(keys, axes, steps):
    write_imagej(STACK, **keys)
    pf.write("out.tif", pf.read("in.tif"))
    assert tifffile.TiffFile("out.tif").series[0].axes == tifffile.TiffFile("in.tif").series[0].axes
    assert_array_equal(tifffile.imread("out.tif"), STACK, strict=True)
    assert (pf.read("out.tif").axes, pf.read("out.tif").header.steps) == (axes, steps)


def test_separate_sample_planes_stay_separate():
    tifffile.imwrite("in.tif", STACK[:3], photometric="rgb", planarconfig="separate")
    pf.write("out.tif", pf.read("in.tif"))
    assert_array_equal(tifffile.imread("out.tif"), STACK[:3])


def test_one_ome_image_of_several_keeps_all_that_is_said_of_it():
    with tifffile.TiffWriter("in.ome.tif") as writer:
        for name in ("first", "well µ2"):
            planes = {"PositionX": [7.5] * 4, "DeltaT": [0, 0, 2, 2]}
            metadata = {
                "axes": "TCYX",
                "Name": name,
                "Plane": planes,
                "Channel": {"Name": ["01", "2"]},
            }
            writer.write(STACK.reshape(2, 2, 12, 14), metadata=metadata)
    pf.write("out.tif", pf.read("in.ome.tif", 2), dtype="float32")
    said = tifffile.xml2dict(tifffile.tiffcomment("out.tif"))["OME"]["Image"]
    assert (said["Name"], said["Pixels"]["Type"]) == ("well µ2", "float")
    assert [plane["PositionX"] for plane in said["Pixels"]["Plane"]] == [7.5] * 4
    back = pf.read("out.tif")
    assert (back.axes, back.channel_names, back.interval) == ("tcyx", ("01", "2"), 2)
    assert_array_equal(back.data.reshape(STACK.shape), STACK)


def ome_xml(body, number):
    return f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{number}">{body}</OME>'  # noqa: E501


def ome_image(depth, planes):
    sizes = f'SizeX="14" SizeY="12" SizeZ="{depth}" SizeC="1" SizeT="1" PhysicalSizeZ="3000"'
    return f'<Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint16" {sizes}>{planes}</Pixels></Image>'  # noqa: E501


@pytest.mark.parametrize("holder", ["0.ome.tif", "set.companion.ome"])
def test_an_ome_set_of_files_is_one_stack(holder):
    Path("in").mkdir()
    plane = (
        '<TiffData FirstZ="{0}" IFD="0"><UUID FileName="{0}.ome.tif">urn:uuid:{0}</UUID></TiffData>'
    )
    whole = ome_image(4, "".join(map(plane.format, range(4))))
    Path("in/set.companion.ome").write_text(ome_xml(whole, 9))
    for z in range(4):
        body = whole if holder.startswith(str(z)) else f'<BinaryOnly MetadataFile="{holder}"/>'
        tifffile.imwrite(f"in/{z}.ome.tif", STACK[z], description=ome_xml(body, z), metadata=None)
    for path in ("in", "in/2.ome.tif"):
        stack = pf.read(path)
        pf.write("out.ome.tif", stack, overwrite=True)
        assert_array_equal(pf.read("out.ome.tif"), STACK)
        assert stack.slice_spacing == 3
    with pytest.raises(ValueError, match="the input"):
        pf.write("in/3.ome.tif", stack, overwrite=True)
    Path("in/3.ome.tif").unlink()
    with pytest.raises(ValueError, match=r"3\.ome\.tif, which is missing"):
        pf.read("in")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_turned_picture_is_read_and_written_the_right_way_up(photo, suffix, orientation):
    def shown(name):
        return np.array(PIL.ImageOps.exif_transpose(PIL.Image.open(name)), float)

    exif = PIL.Image.Exif()
    exif[274] = orientation
    PIL.Image.fromarray(photo[:40, :64].astype("u1")).convert("RGB").save(f"in{suffix}", exif=exif)
    picture = pf.read(f"in{suffix}")
    assert_array_equal(picture, shown(f"in{suffix}"))
    for name in {f"out{suffix}", "out.png", "out.tif"}:
        pf.write(name, picture)
        assert_allclose(shown(name), picture, atol=2 * (name == "out.jpg"))


def test_an_animated_png_is_refused():
    first, second = (PIL.Image.fromarray(one.astype("u1")) for one in STACK[:2])
    first.save("in.png", save_all=True, append_images=[second])
    with pytest.raises(ValueError, match="animated"):
        pf.read("in.png")


def test_a_negative_does_not_become_its_opposite():
    tifffile.imwrite("in.tif", STACK[0], photometric="miniswhite")
    for source in ("in.tif", save(image(STACK[0], photometric="MONOCHROME1"))):
        pf.write("out.ome.tif", pf.read(source), overwrite=True)
        assert tifffile.TiffFile("out.ome.tif").pages[0].photometric.name == "MINISWHITE"
        with pytest.raises(ValueError, match="white"):
            pf.write("out.png", pf.read(source))


def test_frames_that_were_appended_one_by_one_are_a_stack():
    for frame in STACK:
        tifffile.imwrite("in.tif", frame, append=True)
    assert_array_equal(pf.read("in.tif"), STACK)
    assert_array_equal(pf.read("in.tif", 2), STACK[1])


def test_nifti_keeps_its_header_when_time_is_renamed():
    nibabel.save(
        nibabel.Nifti1Image(STACK.T.reshape(14, 12, 2, 2), np.diag([2, 2, 3, 1])), "in.nii"
    )
    pf.write("out.nii", as_image(pf.read("in.nii"), axes="rzyx"))
    out = nibabel.load("out.nii").header
    assert (out.get_data_dtype(), out["sform_code"], pf.read("out.nii").axes) == ("u2", 2, "rzyx")


def test_a_truncated_jpeg_is_refused(photo):
    Path("in.jpg").write_bytes(bytes(imagecodecs.jpeg8_encode(photo.astype("u1")))[:-900])
    with pytest.raises(ValueError, match=r"in\.jpg.*truncated"):
        pf.read("in.jpg")


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_packed_values_are_unpacked(suffix):
    packing = {"scale_factor": 0.01, "add_offset": -5.0, "_FillValue": int(STACK[0, 0, 0])}
    if suffix == ".h5":
        with h5py.File("in.h5", "w") as file:
            file.create_dataset("data", data=STACK).attrs.update(packing)
    else:
        pytest.importorskip("zarr").create_array("in.zarr", data=STACK, attributes=packing)
    pf.write(f"out{suffix}", pf.read(f"in{suffix}"))
    expected = np.where(STACK[0, 0, 0] == STACK, np.nan, 0.01 * STACK - 5)
    assert_allclose(pf.read(f"out{suffix}"), expected, rtol=1e-6)


def test_axes_are_named_by_labels_scales_and_dimension_names():
    with h5py.File("in.h5", "w") as file:
        file["time"], file["data"] = np.arange(4), STACK
        file["time"].make_scale()
        file["data"].dims[0].attach_scale(file["time"])
        file["data"].attrs["units"] = np.array([b"HU"])
    pytest.importorskip("zarr").create_array(
        "in.zarr", data=STACK, dimension_names=["Y", "X", "channel"]
    )
    assert (pf.read("in.h5").axes, pf.read("in.h5").unit) == ("tyx", "HU")
    pf.write("out.zarr", pf.read("in.zarr"))
    assert pf.read("out.zarr").axes == "yxc"
    assert '"channel"' in Path("out.zarr/zarr.json").read_text()


def write_virtual(path, source, name="data"):
    layout = h5py.VirtualLayout(STACK.shape, STACK.dtype)
    layout[:] = h5py.VirtualSource(source, name, STACK.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)


def test_whatever_is_missing_behind_hdf5_is_named():
    Path("scan").mkdir()
    pf.write("scan/frames.h5", STACK)
    write_virtual("scan/inner.h5", "frames.h5")
    write_virtual("scan/outer.h5", "inner.h5")
    write_virtual("scan/misnamed.h5", "frames.h5", "other")
    with h5py.File("scan/linked.h5", "w") as file:
        file["entry/data"] = h5py.ExternalLink("frames.h5", "data")
        file["alias"] = h5py.SoftLink("/entry/data")
    for name in ("outer", "linked"):
        assert_array_equal(pf.read(f"scan/{name}.h5"), STACK)
    with pytest.raises(ValueError, match=r"frames\.h5 has no other"):
        pf.read("scan/misnamed.h5")
    Path("scan/frames.h5").unlink()
    for name in ("outer", "linked"):
        with pytest.raises(ValueError, match=r"frames\.h5 is missing"):
            pf.read(f"scan/{name}.h5")


def test_a_filter_is_used_if_it_is_installed_and_named_if_not():
    plugin = pytest.importorskip("hdf5plugin")
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=STACK, **plugin.Bitshuffle())

    def read(first):
        code = f"import sys, priorfield; {first}; print(priorfield.read('in.h5').data.sum())"
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert float(read("pass").stdout) == STACK.sum()
    assert "pip install hdf5plugin" in read("sys.modules['hdf5plugin'] = None").stderr


def test_nothing_is_rounded_or_clipped_silently():
    with pytest.raises(ValueError, match="subtract their offset"):
        pf.Image(STACK + np.int64(10**9))
    with pytest.warns(UserWarning, match="steps of 128"):
        pf.Image(STACK * np.int64(10**7 + 1))
    far_out = np.tile(STACK[0], (9, 9)).astype(float)
    far_out[0, 0] = 900
    pf.write("wide.png", far_out)
    assert_array_equal(pf.read("wide.png"), far_out)
    with pytest.raises(ValueError, match="from -900"):
        pf.write("out.png", np.where(far_out == 900, -900, far_out))
    picture = pf.read("wide.png")
    picture.data[0, 0] = -900
    with pytest.warns(UserWarning, match="clipped"):
        pf.write("out.tif", picture)


def claim_much(name):
    """About a billion values, which is within the limit."""
    side = 30_000
    if ".nii" in name:
        header = nibabel.Nifti1Header()
        header.set_data_shape((side, side))
        with nibabel.openers.Opener(name, "wb") as file:
            file.write(header.binaryblock + bytes(900))
    elif name.endswith(".png"):
        encoded = bytearray(imagecodecs.png_encode(STACK[0]))
        encoded[16:24] = struct.pack(">II", side, side)
        Path(name).write_bytes(encoded)
    elif name.endswith(".jpg"):
        encoded = bytes(imagecodecs.jpeg8_encode(STACK[0].astype("u1")))
        Path(name).write_bytes(
            encoded.replace(struct.pack(">HH", 12, 14), struct.pack(">HH", side, side), 1)
        )
    elif name.endswith(".ome.tif"):
        xml = ome_xml(ome_image(10**7, "<TiffData/>"), 0)
        tifffile.imwrite(name, STACK[0], description=xml, metadata=None)
    elif name.endswith(".tif"):
        tifffile.imwrite(name, STACK[0], compression="zlib", metadata=None)
        with tifffile.TiffFile(name, mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tiff.pages[0].tags[tag].overwrite(side)
    elif name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("data", (side, side), "f4", chunks=True)
    elif name.endswith(".zarr"):
        pytest.importorskip("zarr").create_array(name, shape=(side, side), dtype="f4")
    else:
        save(image(STACK[0], NumberOfFrames=5_000_000), name)


@pytest.mark.parametrize(
    "suffix", [".nii", ".nii.gz", ".png", ".jpg", ".tif", ".ome.tif", ".h5", ".zarr", ".dcm"]
)
def test_a_tiny_file_that_claims_much_is_refused_in_little_memory(suffix):
    claim_much(f"in{suffix}")
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"in{re.escape(suffix)}.*(it claims|exceeds limit)"):
            pf.read(f"in{suffix}")
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()

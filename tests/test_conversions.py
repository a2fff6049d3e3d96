"""From every format to every other: values, axes and geometry survive, or the write is refused."""

import itertools
import tempfile
import warnings
from pathlib import Path

import h5py
import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from dicoms import at, image, save
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import priorfield as pf
from priorfield.io.destination import Destination
from priorfield.io.picture import Picture

zarr = pytest.importorskip("zarr")

SUFFIXES = ".tif", ".ome.tif", ".nii", ".nii.gz", ".h5", ".zarr", ".ome.zarr", ".png", ".npy", ""
TARGETS = *SUFFIXES, ".dcm", ".jpg"
HOLD_ANYTHING = ".tif", ".h5", ".zarr"


@st.composite
def images(draw):
    others = draw(st.lists(st.sampled_from("tczr"), unique=True))
    axes = "".join(draw(st.permutations([*others, "y", "x"]) | st.just([*others, "y", "x"])))
    shape = [draw(st.integers(5, 9) if name in "yx" else st.integers(1, 4)) for name in axes]
    sizes = {name: draw(st.sampled_from([2e-4, 0.3, 1, 2.5])) for name in "xyz"}
    known = draw(st.sampled_from(["", "xy", "xyz", "xyz"]))
    spacing = [sizes[name] if name in known else np.nan for name in axes.replace("c", "")]
    affine = None
    if known == "xyz" and draw(st.booleans()):
        turn = Rotation.random(random_state=draw(st.integers(0, 9))).as_matrix()
        mirrored = turn * [draw(st.sampled_from([-1, 1])), 1, 1] * list(sizes.values())
        affine = np.vstack([np.column_stack([mirrored, [3, -4, 5]]), [0, 0, 0, 1]])
    dtype = np.dtype(draw(st.sampled_from(["u1", "i1", "u2", "i2", "u4", "f4"])))
    values = np.random.default_rng(0).integers(-100 * (dtype.kind != "u"), 100, shape)
    names = ["488", '<GFP> & "µ"', "01", "d"][: shape[axes.find("c")] * ("c" in axes)]
    return pf.Image(
        values + (dtype.kind == "f") * 0.25,
        spacing,
        draw(st.sampled_from([None, "HU", "1/mm", "µg/ml"])),
        affine=affine,
        source=Picture(dtype=dtype),
        axes=axes,
        interval=draw(st.sampled_from([None, 0.04, 90])),
        channel_names=draw(st.sampled_from([(), names])),
    )


def is_written(path, picture):
    """Any refusal must come from the header alone, but for values that PNG cannot hold."""
    try:
        Destination.of(path, picture.header).check_values(picture.data)
    except ValueError:
        assert "".join(path.suffixes) not in HOLD_ANYTHING
        return False
    pf.write(path, picture)
    return True


def assert_survives(picture, path):
    back = pf.read(path)
    if path.suffix == ".npy":
        return assert_array_equal(back, picture)
    if "?" in picture.axes and ".ome.zarr" in path.name:  # it must name every axis
        return assert_array_equal(np.sort(back.data, None), np.sort(picture.data, None))
    assert sorted(back.axes) == sorted(picture.axes)
    values = back.data.transpose(back.header.ordered(picture.axes)[1])
    assert_allclose(values, picture.data, atol=0.5 * (path.suffix == ".png"))
    ours, theirs = picture.header.steps, dict(back.header.steps)
    if ".nii" in path.name and picture.header.length("z") == 1 and "z" not in ours:
        theirs.pop("z", None)  # NIfTI gives even one slice a thickness
    assert theirs == pytest.approx(ours, rel=1e-5)
    assert (back.unit, back.channel_names) == (picture.unit, picture.channel_names)
    assert (back.affine is None) == (picture.affine is None)
    if picture.affine is not None:
        assert_allclose(back.affine, picture.affine, rtol=1e-5, atol=1e-9)


def convert_to_all(source):
    picture = pf.read(source)
    for suffix in TARGETS:
        path = source.with_name(f"out{suffix}")
        # What came from OME stays OME, which is not all that these names can hold.
        with warnings.catch_warnings(action="error"):
            if ".ome." in source.name and suffix in HOLD_ANYTHING:
                pf.write(path, picture)
            elif not is_written(path, picture):
                continue
        assert_survives(picture, path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=20)
@given(picture=images())
def test_every_format_converts_to_every_other(suffix, picture):
    with tempfile.TemporaryDirectory() as folder:
        if suffix == ".png":
            first = tuple(slice(None) if name in "yx" else slice(1) for name in picture.axes)
            picture = pf.Image.of(
                picture.header.renamed(picture.axes.replace("c", "?")), abs(picture.data[first])
            )
            picture.axes = picture.axes.replace("?", "c")
        if is_written(source := Path(folder, f"in{suffix}"), picture):
            assert_survives(picture, source)
            convert_to_all(source)


@settings(max_examples=15)
@given(st.tuples(*[st.integers(1, 3)] * 3), st.sampled_from(["u1", "u2", "i2"]), st.integers(0, 9))
def test_dicom_converts_to_every_format(lengths, dtype, seed):
    turn, rng = Rotation.random(random_state=seed).as_matrix(), np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        for n, (time, echo, z) in enumerate(np.ndindex(lengths)):
            tags = at(0) | {"EchoTime": 5 + echo, "TriggerTime": 40 * time}
            tags["ImageOrientationPatient"] = turn[:2].round(8).ravel().tolist()
            tags["ImagePositionPatient"] = (7 + 2 * z * turn[2]).round(6).tolist()
            save(image(rng.integers(0, 100, (6, 7)).astype(dtype), **tags), f"{folder}/in/{n}.dcm")
        scan = pf.read(Path(folder, "in"))
        assert scan.axes == "".join(itertools.compress("trz", np.greater(lengths, 1))) + "yx"
        convert_to_all(Path(folder, "in"))


def test_jpeg_converts_to_every_format(tmp_path):
    PIL.Image.new("RGB", (16, 12), (200, 100, 50)).save(tmp_path / "in.jpg")
    convert_to_all(tmp_path / "in.jpg")


@pytest.mark.parametrize("axes", ["tzcyx", "zctyx", "xyczt"])
def test_other_programs_find_the_axes_and_the_steps(tmp_path, axes):
    lengths, steps = dict(t=2, z=3, c=4, y=5, x=6), dict(t=np.nan, z=2, y=0.5, x=0.25)  # noqa: C408
    values = np.random.default_rng(0).random([lengths[name] for name in axes], np.float32)
    spacing = [steps[name] for name in axes.replace("c", "")]
    picture = pf.Image(values, spacing, axes=axes, interval=0.5)

    def ordered(names):
        return np.einsum(f"{axes}->{names.lower()}", values)

    for suffix in (".tif", ".ome.tif", ".nii", ".h5", ".zarr", ".ome.zarr"):
        pf.write(tmp_path / f"out{suffix}", picture)
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert_array_equal(tiff.asarray(), ordered(tiff.series[0].axes))
        assert [tiff.imagej_metadata[key] for key in ("finterval", "spacing")] == [0.5, 2]
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as tiff:
        assert_array_equal(tiff.asarray(), ordered(tiff.series[0].axes))
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        assert (pixels["TimeIncrement"], pixels["PhysicalSizeZ"]) == (0.5, 2000)
    nifti = nibabel.load(tmp_path / "out.nii")
    assert_array_equal(nifti.get_fdata(), ordered("xyztc"))
    assert (nifti.header.get_zooms()[:4], nifti.header["sform_code"]) == ((0.25, 0.5, 2, 0.5), 0)
    with h5py.File(tmp_path / "out.h5") as file:
        assert "".join(axis.label for axis in file["data"].dims) == axes
        assert_array_equal(file["data"], values)
    assert zarr.open(tmp_path / "out.zarr").metadata.dimension_names == tuple(axes)
    [level] = (
        pytest.importorskip("ngff_zarr")
        .from_ngff_zarr(tmp_path / "out.ome.zarr", validate=True)
        .images
    )
    assert_array_equal(level.data, ordered("".join(level.dims)))
    assert (level.scale["t"], level.axes_units["t"], level.scale["z"]) == (0.5, "second", 2)


@pytest.mark.parametrize(
    ("options", "axes", "spacing"),
    [
        ({}, "??yx", None),
        ({"spacing": (np.nan, 2, 1, 1)}, "tzyx", (np.nan, 2, 1, 1)),
        ({"channel_axis": 1}, "?cyx", None),
        ({"axes": "ZTYX", "spacing": (3, 1, 1)}, "ztyx", (3, np.nan, 1, 1)),
        ({"axes": "tryx", "spacing": 2}, "tryx", (np.nan, np.nan, 2, 2)),
    ],
)
def test_an_array_gets_its_names(options, axes, spacing):
    picture = pf.Image(np.zeros((2, 5, 9, 9)), **options)
    assert picture.axes == axes
    np.testing.assert_equal(picture.spacing, spacing)


@pytest.mark.parametrize(
    "options",
    [{"axes": "yx"}, {"axes": "zzx"}, {"axes": "wyx"}, {"axes": "tyx", "channel_axis": 0}],
)
def test_wrong_names_are_refused(options):
    with pytest.raises(ValueError, match="axes"):
        pf.Image(np.zeros((2, 9, 9)), **options)


def test_a_stack_keeps_the_name_of_its_axis(head):
    frames = np.stack([head[:40, :40]] * 6)
    for axes in ("zyx", "tyx"):
        result = pf.solve(pf.Image(frames, 1, "HU", axes=axes, interval=1), noise=20)
        assert (result.prior.name, result.image.axes) == ("ct", axes)


def test_an_enlarged_image_stays_in_its_place():
    coarse = pf.Image(np.eye(16), (2, 2), affine=np.diag([2, 2, 1, 1]))
    fine = pf.reconstruct(coarse, pf.Subsample(2, average=True), noise=0.1)
    assert fine.spacing == (1, 1)
    assert_allclose(fine.affine @ [0.5, 0.5, 0, 1], coarse.affine @ [0, 0, 0, 1])

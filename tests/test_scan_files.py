"""The layouts of raw scans give the same frames."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import priorfield as pf
from priorfield.cli import main
from priorfield.io.scans import read_scan

FRAMES = np.random.default_rng(0).integers(500, 900, (22, 6, 16))
FRAMES[0], FRAMES[1] = 10, 1000
DEGREES = np.r_[0, 0, np.linspace(0, 180, 20)]


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "scan.nxs", "w") as file:
        yield file


def nxtomo(file, name, frames=FRAMES):
    entry = file.create_group(name)
    entry["instrument/detector/data"], entry["sample/rotation_angle"] = frames, DEGREES
    entry["instrument/detector/image_key"] = [2, 1] + [0] * 20
    return entry["instrument/detector"]


def scan_in(file, tmp_path, series=None):
    file.close()
    return read_scan(tmp_path / "scan.nxs", series)


def assert_as_measured(scan):
    assert scan.counts.shape == (20, 6, 16)
    for frames, expected in ((scan.counts, FRAMES[2:]), (scan.flat, FRAMES[1:2])):
        assert_array_equal(frames.rows(slice(1, 3)), expected[:, 1:3])
    assert_allclose(scan.angles, np.deg2rad(DEGREES[2:]))


@pytest.mark.parametrize("axes", ["theta:y:x", "y:theta:x", "x:y:theta"])
def test_data_exchange_follows_its_axes(file, tmp_path, axes):
    order = [["theta", "y", "x"].index(name) for name in axes.split(":")]
    file["exchange/data"], file["exchange/data_white"] = (
        FRAMES[2:].transpose(order),
        FRAMES[1:2].transpose(order),
    )
    file["exchange/data"].attrs["axes"] = axes
    assert_as_measured(scan_in(file, tmp_path))


def test_a_subentry_is_found_and_its_frames_may_be_in_another_file(file, tmp_path):
    pf.write(tmp_path / "frames.h5", FRAMES)
    nxtomo(file, "entry1/tomo_entry", h5py.ExternalLink("frames.h5", "data"))
    assert_as_measured(scan_in(file, tmp_path))
    (tmp_path / "frames.h5").unlink()
    with pytest.raises(ValueError, match=r"frames\.h5 is missing"):
        scan_in(file, tmp_path)


def test_one_scan_of_several_is_chosen_by_name(file, tmp_path):
    nxtomo(file, "first", 0 * FRAMES)
    nxtomo(file, "second/tomo")
    with pytest.raises(ValueError, match="second/tomo: NXtomo"):
        scan_in(file, tmp_path)
    assert_as_measured(scan_in(file, tmp_path, "second"))


def turn(detector, vector, degrees):
    rotation = detector.create_dataset("transformations/turn", data=degrees)
    rotation.attrs.update(transformation_type="rotation", units="deg", vector=vector)


@pytest.mark.parametrize(("vector", "axes"), [((1, 0, 0), 1), ((0, 1, 0), 2), ((0, 0, 1), (1, 2))])
def test_a_half_turn_of_the_detector_is_undone(file, tmp_path, vector, axes):
    turn(nxtomo(file, "entry", np.flip(FRAMES, axes)), vector, 180)
    assert_as_measured(scan_in(file, tmp_path))


def test_another_turn_is_refused(file, tmp_path):
    turn(nxtomo(file, "entry"), (0, 0, 1), 90)
    with pytest.raises(ValueError, match="turned by 90 degrees"):
        scan_in(file, tmp_path)


def test_oblong_pixels_give_the_slices_their_spacing(file, tmp_path):
    detector = nxtomo(file, "entry")
    for name, size in (("x", 10), ("y", 40)):
        detector.create_dataset(f"{name}_pixel_size", data=[size]).attrs["units"] = np.array(
            [b"um"]
        )
    file.close()
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "reconstruct",
                f"{tmp_path}/scan.nxs",
                f"{tmp_path}/out.nii",
                "--method=fbp",
                "--centre=8",
            ]
        )
    assert pf.read(tmp_path / "out.nii").spacing == pytest.approx((0.04, 0.01, 0.01))

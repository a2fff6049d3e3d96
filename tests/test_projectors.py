import astra
import numpy as np
import pytest
import svmbir
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import rmse
from scipy import ndimage
from skimage.transform import radon

import priorfield as pf

FAN = {"source_to_axis": 150, "source_to_detector": 300}


def disc(beam, radius, x=0.0, y=0.0):
    """Water, with x to the right and y up, in mm."""
    rows, columns = ((np.arange(8 * n) - (8 * n - 1) / 2) / 8 * beam.pixel for n in beam.shape)
    inside = np.hypot.outer(-rows - y, columns - x) < radius
    return 0.02 * inside.reshape(beam.shape[0], 8, -1, 8).mean(axis=(1, 3))


def chords(beam, radius, x=0.0, y=0.0):
    places = (np.arange(8 * beam.detectors) / 8 - 7 / 16 - beam.centre) * beam.spacing
    angles = beam.angles[:, None]
    if isinstance(beam, pf.FanBeam):
        tilts = places / beam.source_to_detector
        tilts = tilts if beam.curved else np.arctan(tilts)
        angles, places = angles - tilts, beam.source_to_axis * np.sin(tilts)
    misses = places - x * np.cos(angles) - y * np.sin(angles)
    lengths = 2 * np.sqrt(np.maximum(radius**2 - misses**2, 0))
    return 0.02 * lengths.reshape(len(beam.angles), -1, 8).mean(axis=2)


def turn(views, degrees=360):
    return np.deg2rad(degrees) * np.arange(views) / views


UNEVEN = np.sort(np.random.default_rng(0).uniform(0, np.pi, 300))
BEAMS = {
    "half turn": pf.ParallelBeam(turn(180, 180), 96, 0.7),
    "odd": pf.ParallelBeam(turn(180, 180), 97, 0.7),
    "full turn, both ends": pf.ParallelBeam(np.linspace(0, 2 * np.pi, 241), 96, 0.7),
    "uneven": pf.ParallelBeam(UNEVEN, 96, 0.7),
    "own grid": pf.ParallelBeam(-turn(200, 270), 120, 0.6, centre=55.3, shape=(71, 80), pixel=0.9),
    "flat fan": pf.FanBeam(turn(360), 96, 1.5, **FAN),
    "curved fan": pf.FanBeam(turn(360), 101, 1.5, **FAN, curved=True, centre=47.2, shape=90),
    "short fan": pf.FanBeam(1 + turn(240, 212), 96, 1.5, **FAN),
}
every_beam = pytest.mark.parametrize("beam", BEAMS.values(), ids=BEAMS)


@every_beam
def test_a_disc_projects_to_its_chords(beam):
    expected = chords(beam, 20, 6, -4)
    assert rmse(beam.forward(disc(beam, 20, 6, -4)), expected) < 0.006 * expected.max()


@every_beam
@pytest.mark.parametrize("method", ["ramp", "hann", "reconstruct"])
def test_water_comes_back_at_its_level_and_in_its_place(beam, method):
    y, truth = chords(beam, 20, 6, -4), disc(beam, 20, 6, -4)
    image = pf.reconstruct(y, beam) if method == "reconstruct" else pf.fbp(y, beam, method)
    assert image[ndimage.binary_erosion(truth > 0.0199, iterations=4)].mean() == pytest.approx(
        0.02, rel=0.005
    )
    near = ndimage.binary_dilation(truth > 0, iterations=4)
    assert_allclose(ndimage.center_of_mass(image * near), ndimage.center_of_mass(truth), atol=0.05)


@given(
    st.lists(st.floats(-6, 6), min_size=1, max_size=5),
    st.tuples(st.integers(1, 20), st.integers(1, 20)),
    st.floats(0.2, 4),
    st.floats(0, 11),
    st.booleans(),
)
def test_the_adjoint_is_exact(angles, shape, pixel, centre, fan):
    grid = {"centre": centre, "shape": shape, "pixel": pixel}
    beam = pf.FanBeam(angles, 12, **FAN, **grid) if fan else pf.ParallelBeam(angles, 12, **grid)
    assert pf.adjoint_test(beam, (2, *shape)) < 1e-10


def test_a_stack_is_its_slices(rng):
    beam, x = BEAMS["half turn"], rng.random((3, 96, 96))
    assert_array_equal(beam.forward(x)[:, 1], beam.forward(x[1]))
    assert_allclose(pf.fbp(beam.forward(x), beam)[1], pf.fbp(beam.forward(x[1]), beam), atol=1e-6)


@pytest.fixture(scope="module")
def blobs():
    points = np.zeros((64, 64), np.float32)
    points[[20, 40, 30], [25, 22, 45]] = 100, 200, 300
    return ndimage.gaussian_filter(points, 2)


@pytest.mark.parametrize("fan", [False, True])
def test_astra_agrees(blobs, fan):
    angles = turn(30)
    if fan:
        beam, geometry = (
            pf.FanBeam(angles, 70, 2, **FAN, shape=64),
            ("fanflat", 2, 70, angles, 150, 150),
        )
    else:
        beam, geometry = pf.ParallelBeam(angles, 70, shape=64), ("parallel", 1, 70, angles)
    kind = "strip_fanflat" if fan else "strip"
    peer = astra.create_projector(
        kind, astra.create_proj_geom(*geometry), astra.create_vol_geom(64, 64)
    )
    expected = astra.OpTomo(peer).FP(blobs)
    assert_allclose(beam.forward(blobs), expected, atol=0.03 * expected.max())


@pytest.mark.parametrize("size", [63, 64])
def test_scikit_image_agrees(blobs, size):
    image, degrees = blobs[:size, :size], np.arange(0, 180, 7.0)
    expected = radon(image * (np.hypot(*np.indices(image.shape) - 32) < 30), degrees).T
    odd = size | 1
    beam = pf.ParallelBeam(np.deg2rad(degrees), size, centre=size // 2, shape=odd)
    assert_allclose(
        beam.forward(np.pad(image, (0, odd - size))), expected, atol=0.02 * expected.max()
    )


def test_svmbir_agrees(blobs, tmp_path):
    angles = turn(30)
    peer = {"center_offset": 2.5, "verbose": 0, "svmbir_lib_path": str(tmp_path)}
    expected = svmbir.project(blobs[None], -angles - np.pi / 2, 70, **peer)
    beam = pf.ParallelBeam(angles, 70, centre=69 / 2 + 2.5, shape=64)
    assert_allclose(beam.forward(blobs[None]), expected, atol=0.02 * expected.max())

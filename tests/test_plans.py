"""One route: a plan, and the same image from arrays, Dask arrays and stores."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reference import noisy, rmse
from scipy import ndimage

import priorfield as pf
from priorfield.running import files, route
from priorfield.running.drafts import Draft

da = pytest.importorskip("dask.array")


def smooth(photo):
    return ndimage.gaussian_filter(ndimage.zoom(photo, 2), 4)


def uneven(clean, seed=0):
    return clean + np.linspace(8, 30, clean.shape[-1]) * noisy(0 * clean, 1, seed)


@pytest.mark.parametrize("case", ["white", "uneven", "channels", "blur", "scan"])
def test_a_plan_gives_what_solve_does_also_when_pickled(photo, case):
    beam = pf.ParallelBeam(np.arange(40) * np.pi / 40, 64)
    y, operator, options = {
        "white": (noisy(photo, 20), None, {"keep": 0.2}),
        "uneven": (uneven(smooth(photo)), None, {}),
        "channels": (uneven(np.stack([smooth(photo), smooth(photo).T])), None, {"channel_axis": 0}),
        "blur": (noisy(photo[:64, :64], 3), pf.Blur(np.ones((3, 3)) / 9), {"bounds": (0, 255)}),
        "scan": (noisy(beam.forward(np.pad(photo[:40, :40], 12) / 5e3), 0.02), beam, {}),
    }[case]
    plan, expected = pf.plan(y, operator, **options), pf.solve(y, operator, **options)
    for one in (plan, pickle.loads(pickle.dumps(plan))):
        assert_array_equal(one.solve(y).image, expected.image)
    assert str(plan.solve(y).noise) == str(expected.noise)
    assert "photo: GMMRF" in str(plan)
    assert ("uneven" in str(plan)) == (case in ("uneven", "channels"))


def test_a_plan_keeps_its_decisions_and_finds_uneven_noise_anew(photo):
    plan, other = pf.plan(uneven(smooth(photo))), np.tile(smooth(photo), (2, 1, 2))[..., 50:]
    result = plan.solve(y := uneven(other, 1)[..., ::-1])
    assert result.prior is plan.prior and result.noise.sigma == plan.noise.sigma
    assert result.noise.weights[..., :40].mean() < result.noise.weights[..., -40:].mean() / 3
    assert rmse(result.image, other[..., ::-1]) < 1.1 * rmse(pf.denoise(y), other[..., ::-1])
    with pytest.raises(ValueError, match="other channels"):
        plan.solve(np.zeros((40, 40, 3)))


@settings(max_examples=12)
@given(
    st.sampled_from(["zyx", "yxt", "czyx", "zyxc"]),
    st.sampled_from(["auto", "white", "weights", "dropped", "photons"]),
    st.sampled_from([{}, {"keep": 0.3}, {"strength": {(0, 90): 2}}, {"bounds": (20, 200)}]),
    st.sampled_from([160**2, 160 * 260, 10**6]),
)
def test_arrays_dask_arrays_and_stores_give_the_same_image(photo, axes, kind, options, most):
    rng, names = np.random.default_rng(0), axes.replace("t", "z")
    clean = np.array([[photo, photo.T], [photo[::-1], photo / 2]]).repeat(2, axis=-1)
    clean = np.einsum(
        f"czyx->{names}" if "c" in axes else f"zyx->{names}", clean if "c" in axes else clean[0]
    )
    weights = np.broadcast_to(0.5 + clean / 255, clean.shape) * (
        kind != "dropped" or rng.random(clean.shape) > 1e-3
    )
    noise = {"auto": None, "white": 10, "photons": pf.Noise(2, gain=1)}.get(
        kind, pf.Noise(10, weights)
    )
    y, options = noisy(clean, 10).astype("f4"), options | {"noise": noise, "effort": "fast"}
    whole, most = pf.denoise(pf.Image(y, axes=axes), **options).data, most * (1 + ("c" in axes))
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setattr(route, "_dask_block", lambda _: most)
        patch.setattr(files, "MOST_VALUES", most)
        named = pytest.importorskip("xarray").DataArray(da.from_array(y, 70), dims=list(axes))
        pf.write(source := Path(folder, "in.h5"), pf.Image(y, axes=axes))
        pf.solve_file(source, output := Path(folder, "out.zarr"), memory="8GB", **options)
        for image in (pf.denoise(named, **options).values, pf.read(output).data):
            assert np.abs(image - whole).max() < 0.01 * 10


def test_a_data_array_comes_back_as_one_and_names_its_axes(head):
    xarray = pytest.importorskip("xarray")
    frames = noisy(np.stack([head[:64, :64]] * 3), 30)
    y = xarray.DataArray(
        frames.transpose(1, 2, 0), {"time": [1, 2, 4]}, ("y", "x", "time"), attrs={"units": "HU"}
    )
    result = pf.solve(y)
    assert (result.image.dims, result.image.time.values.tolist()) == (y.dims, [1, 2, 4])
    assert_array_equal(
        result.image.values.transpose(2, 0, 1), pf.denoise(pf.Image(frames, unit="HU"))
    )


def test_slices_are_linked_wherever_their_axis_lies(head):
    volume = noisy(np.stack([[head[n : n + 40, :40] for n in range(6)]] * 2), 30)
    expected = pf.solve(pf.Image(volume, 1, "HU", axes="tzyx"))
    result = pf.solve(pf.Image(volume.swapaxes(0, 1), 1, "HU", axes="ztyx"))
    assert result.prior.name == "ct-3d"
    assert_array_equal(result.image.data.swapaxes(0, 1), expected.image)


def test_a_pixel_without_weight_changes_nothing(head):
    y, weights = noisy(head, 30), np.ones(head.shape)
    options = {"prior": "ct", "strength": {"soft": 2}}
    expected = pf.denoise(y, noise=30, **options)
    y[80, 80], weights[80, 80] = 5000, 0
    for kind in (np.asarray, da.from_array):
        restored = pf.denoise(kind(y), noise=pf.Noise(30, kind(weights)), **options)
        assert np.abs(restored - expected).max() < 5


def test_a_region_without_weight_is_filled_in_blocks_too(photo):
    weights = np.ones(photo.shape)
    weights[60:66, 70:76] = 0
    y = np.where(weights, noisy(photo, 10), 9000)
    lazy = pf.denoise(da.from_array(y), noise=pf.Noise(10, da.from_array(weights)))
    assert_array_equal(lazy, pf.denoise(y, noise=pf.Noise(10, weights)))


@pytest.mark.parametrize("is_sampled", [True, False])
def test_one_slice_that_is_wider_than_the_detector_gets_no_rim(is_sampled):
    beam, offsets = pf.ParallelBeam(np.arange(60) * np.pi / 60, 64), np.arange(64) - 31.5
    chords = [2 * np.sqrt(np.maximum(radius**2 - offsets**2, 0)) for radius in [40] + [20] * 15]
    y = noisy(0.02 * np.broadcast_to(chords, (60, 16, 64)), 0.005)
    x = pf.plan(y[:, 1 - is_sampled :], beam, effort="fast").solve(y).image[0] / 0.02
    radii = np.hypot.outer(offsets, offsets)
    assert x[(radii > 29) & (radii < 31.5)].mean() == pytest.approx(1, abs=0.25)


def test_solve_file_resumes_and_knows_its_options_apart(head, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_VALUES", 64**2)
    pf.write(source := tmp_path / "in.h5", noisy(np.stack([head[:64, :64]] * 4), 30))
    add, added = Draft.add, []

    def add_until_two(draft, *block):
        add(draft, *block)
        added.append(block)
        if len(added) == 2:
            raise KeyboardInterrupt

    def solve(weight):
        noise = pf.Noise(30, np.linspace(1, weight, 64))
        return pf.solve_file(source, tmp_path / "out.h5", noise=noise, memory="1GB")

    monkeypatch.setattr(Draft, "add", add_until_two)
    with pytest.raises(KeyboardInterrupt):
        solve(2)
    with pytest.raises(FileExistsError, match="other input or options"):
        solve(3)
    assert (solve(2).image, len(added)) == (None, 4)


def test_solve_file_takes_any_operator(photo, tmp_path):
    pf.write(tmp_path / "in.tif", pf.Image(photo[:32, :32], 2))
    result = pf.solve_file(tmp_path / "in.tif", tmp_path / "out.nii", pf.Subsample(2), noise=1)
    assert_array_equal(pf.read(tmp_path / "out.nii"), result.image)
    assert (result.image.shape, pf.read(tmp_path / "out.nii").spacing) == ((64, 64), (1, 1))


def test_measurements_may_be_one_row_or_a_vector(photo):
    x = photo[:12, :12]
    row = pf.as_operator(lambda x: x.reshape(1, -1), lambda y: y[0].reshape(12, 12))
    vector = pf.as_operator(np.ravel, lambda y: y[np.arange(144)].reshape(12, 12))
    images = [pf.reconstruct(one.forward(x), one, noise=5) for one in (row, vector)]
    assert_array_equal(*images)


def test_the_result_names_the_prior_that_was_used(head):
    opposed = noisy(np.stack([head, -head]), 20)
    result = pf.solve(pf.Image(opposed, unit="HU", axes="cyx"))
    assert (result.prior.name, result.prior.span) == ("photo", None)


@pytest.mark.parametrize("option", [{"effort": "fast"}, {"device": "cpu"}])
def test_an_option_that_the_prior_cannot_honour_is_refused(photo, option):
    pytest.importorskip("torch")
    with pytest.raises(ValueError, match="is for a GM-MRF"):
        pf.denoise(photo, prior="qggmrf", noise=5, **option)

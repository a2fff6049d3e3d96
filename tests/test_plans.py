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
from priorfield.cli import main
from priorfield.operators.protocol import Identity
from priorfield.running import files, route
from priorfield.running.drafts import Draft
from priorfield.solvers.choice import Solver
from priorfield.solvers.problem import Problem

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
    assert f"{'cells' if case in ('uneven', 'channels') else 'photo'}: GMMRF" in str(plan)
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
    st.sampled_from([160 * 420, 160 * 520, 10**6]),
)
def test_arrays_dask_arrays_and_stores_give_the_same_image(photo, axes, kind, options, most):
    rng, names = np.random.default_rng(0), axes.replace("t", "z")
    clean = np.tile(np.array([[photo, photo.T], [photo[::-1], photo / 2]]).repeat(2, axis=-1), 2)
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
    assert "along t, along z" in repr(pf.plan(pf.Image(volume, 1, "HU", axes="tzyx")))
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
    assert (result.prior.name, result.prior.span) == ("cells", None)


@pytest.mark.parametrize("option", [{"effort": "fast"}, {"device": "cpu"}])
def test_an_option_that_the_prior_cannot_honour_is_refused(photo, option):
    pytest.importorskip("torch")
    with pytest.raises(ValueError, match="is for a GM-MRF"):
        pf.denoise(photo, prior="qggmrf", noise=5, **option)


@pytest.mark.parametrize("axes", ["yxz", "yxt", "ytx"])
@pytest.mark.parametrize("name", ["blur", "mask", "subsample"])
def test_operators_act_on_the_rows_and_columns_wherever_they_lie(photo, rng, axes, name):
    stack = noisy(np.array([photo[:40, :48], photo[60:100, :48]]), 2)
    operator = {
        "blur": pf.Blur(rng.random((3, 5)) / 7.5),
        "mask": pf.Mask(rng.random((40, 48)) < 0.7),
        "subsample": pf.Subsample((1, 2)),
    }[name]
    other = axes.replace("y", "").replace("x", "")
    usual = pf.reconstruct(pf.Image(stack, 1, axes=f"{other}yx"), operator, noise=2)
    moved = pf.Image(np.moveaxis(stack, 0, axes.index(other)), 1, axes=axes)
    restored = pf.reconstruct(moved, operator, noise=2)
    assert_array_equal(np.moveaxis(restored.data, axes.index(other), 0), usual.data)
    assert restored.header.steps == usual.header.steps


def test_a_scan_has_its_channels_in_place_of_its_slices(photo):
    beam = pf.ParallelBeam(np.arange(40) * np.pi / 40, 32)
    y = noisy(beam.forward(np.pad([photo[:16, :16], photo[60:76, :16]], [(0,), (8,), (8,)])), 9)
    y /= 2000
    expected = pf.reconstruct(y, beam, noise=0.005)
    for values in (y, da.from_array(y)):
        actual = pf.reconstruct(values, beam, noise=0.005, channel_axis=1)
        assert rmse(np.asarray(actual), expected) < 1e-6
    with pytest.raises(ValueError, match="channels must take the place of its slices"):
        pf.reconstruct(y, beam, channel_axis=0)


@pytest.mark.parametrize("sample", [np.zeros((64, 64)), noisy(np.zeros((64, 64)), 1)])
def test_a_plan_from_an_empty_corner_is_refused_for_the_subject(photo, sample):
    with pytest.raises(ValueError, match="plan from a sample that shows the subject"):
        pf.plan(sample).solve(noisy(photo, 10))


def test_a_data_array_keeps_its_names_everywhere(photo, tmp_path):
    xarray = pytest.importorskip("xarray")
    stack = np.dstack([noisy(photo[:48, :48], 10, seed) for seed in range(2)])
    y = xarray.DataArray(stack, {"time": [3, 5]}, ("y", "x", "time"), attrs={"units": b"counts"})
    weights = xarray.DataArray(np.linspace(1, 2, 48), dims="y")
    expected = pf.denoise(y, noise=pf.Noise(10, weights=weights.data[:, None, None]))
    assert_array_equal(pf.denoise(y, noise=pf.Noise(10, weights=weights)), expected)
    enlarged = pf.reconstruct(y, pf.Subsample(2), noise=10)
    assert (enlarged.sizes, enlarged.attrs) == ({"y": 96, "x": 96, "time": 2}, y.attrs)
    assert enlarged.time.values.tolist() == [3, 5]
    assert pf.prox("photo", y[..., 0], 10).dims == ("y", "x")
    pf.write(tmp_path / "y.h5", y)
    saved = pf.read(tmp_path / "y.h5")
    assert (saved.axes, saved.unit) == ("yxt", "counts")


def test_python_has_the_commands_batches_and_raw_scans(photo, tmp_path):
    beam = pf.ParallelBeam(np.linspace(0, np.pi, 60), 48)
    counts = noisy(1e4 * np.exp(-beam.forward(np.pad(photo[:24, :24], 12)) / 5000), 30)
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", counts)
    pf.solve_file(sorted(tmp_path.glob("*.npy")), tmp_path / "all", noise=30)
    assert_array_equal(np.load(tmp_path / "all/b.npy"), pf.denoise(counts, noise=30))
    for method in ("auto", "fbp"):
        ours, theirs = tmp_path / f"{method}.tif", tmp_path / f"{method}-command.tif"
        told = pf.Scanning(angles="0:180deg", flat=1e4)
        pf.solve_file(tmp_path / "a.npy", ours, told, method=method)
        with pytest.raises(SystemExit, match=r"^0$"):
            words = ["--angles", "0:180deg", "--flat", "1e4", "--method", method]
            main(["reconstruct", str(tmp_path / "a.npy"), str(theirs), *words])
        assert_array_equal(pf.read(ours).data, pf.read(theirs).data)


@pytest.mark.parametrize(("name", "method"), [("photo", "auto"), ("qggmrf", "map")])
def test_the_solvers_take_another_data_term(photo, rng, name, method):
    class Cauchy(Problem):
        def misfit(self, x):
            return 4.5 * np.log1p(((x - self.y) / self.sigma) ** 2 / 9).sum()

        def surrogate(self, x):
            weights = 1 / (1 + ((x - self.y) / self.sigma) ** 2 / 9)
            return Problem(self.y, self.operator, weights, self.sigma, None)

    y = noisy(photo, 10) + 150 * (rng.random(photo.shape) < 0.03).astype("f4")
    prior, start = pf.load_prior(name).calibrated(15, 10), ndimage.median_filter(y, 3)
    errors = []
    for term in (Problem, Cauchy):
        problem = term(y, Identity(), np.ones_like(y), 10.0, None)
        estimate = Solver(method, 50, None)(problem, prior, prior.denoiser("fast"), start, 15)
        errors.append(rmse(estimate.x, photo))
    assert errors[1] < 0.6 * errors[0]

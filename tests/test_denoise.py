import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import noisy, rmse
from skimage.restoration import denoise_tv_chambolle
from threadpoolctl import threadpool_info

import priorfield as pf
from priorfield.estimator.engine import NUMBA
from priorfield.estimator.passes import Estimator, filtering_mixture


@pytest.mark.parametrize(("name", "sigma", "prior"), [("head", 40, "ct"), ("photo", 25, "photo")])
def test_beats_total_variation_with_nothing_told(request, name, sigma, prior):
    clean = request.getfixturevalue(name)
    y = noisy(clean, sigma)
    result = pf.solve(y)
    assert result.prior.name == prior
    assert result.noise.sigma == pytest.approx(sigma, rel=0.06)
    best = min(rmse(denoise_tv_chambolle(y, weight=w * sigma), clean) for w in (0.5, 0.7, 1, 1.4))
    assert rmse(result.image, clean) < 0.92 * best


def test_borders_are_restored_like_the_middle():
    ramp = np.broadcast_to(np.linspace(0, 60, 41), (60, 40, 41))
    errors = np.sqrt(np.mean((pf.denoise(noisy(ramp, 40), prior="ct", noise=40) - ramp) ** 2, 0))
    assert errors.max() < 14
    assert errors[[0, -1]].mean() < 1.7 * errors[10:-10, 10:-10].mean()


@pytest.mark.parametrize(("scale", "offset"), [(1 / 255, 0), (257, 0), (1, -128), (1e-12, 0)])
@pytest.mark.parametrize("sigma", [20, None])
def test_copies_at_any_scale_give_the_same_picture(photo, scale, offset, sigma):
    y = noisy(photo, 20)
    copy = pf.denoise(scale * y + offset, noise=sigma and scale * sigma)
    assert rmse((copy - offset) / scale, pf.denoise(y, noise=sigma)) < 0.05


@given(
    st.tuples(st.integers(9, 40), st.integers(9, 40)),
    st.sampled_from([np.uint8, np.int16, ">u2", np.float16, np.float32, np.float64]),
    st.booleans(),
)
def test_any_shape_type_and_layout_is_taken_and_left_untouched(shape, dtype, transposed):
    y = np.random.default_rng(0).integers(80, 120, shape).astype(dtype)
    y = y.T if transposed else y
    y.flags.writeable = False
    restored = pf.denoise(y, noise=12)
    assert restored.dtype == np.float32
    assert restored.std() < 0.6 * y.std(dtype=float)
    assert_allclose(restored, pf.denoise(np.array(y, np.float32, order="C"), noise=12), atol=1e-3)


def test_a_stack_is_restored_slice_by_slice(head):
    stack = noisy(np.stack([head, head.T]), 40)
    apart = [pf.denoise(one, prior="ct", noise=40) for one in stack]
    assert rmse(pf.denoise(stack, prior="ct", noise=40), apart) < 0.05


@pytest.mark.parametrize("trained", [False, True])
def test_more_effort_leaves_less_error(photo, trained):
    y, prior = noisy(photo, 25), pf.train(photo, patch=6, components=16) if trained else None
    efforts = "fast", "balanced", "best"
    errors = [rmse(pf.denoise(y, prior=prior, noise=25, effort=one), photo) for one in efforts]
    assert errors[0] > errors[1] > errors[2]


def test_adapting_to_the_image_pays(photo):
    adapting = pf.train(photo, patch=6, components=16)
    fixed = adapting.rescaled(1)
    fixed.schedule = replace(fixed.schedule, adapts=False)
    woven = np.tile(photo, (2, 2)) + 12 * np.sin(np.add.outer(np.arange(320), 2 * np.arange(320)))
    y = noisy(woven, 20)
    assert rmse(pf.denoise(y, prior=adapting, noise=20), woven) < 0.95 * rmse(
        pf.denoise(y, prior=fixed, noise=20), woven
    )


def test_an_image_comes_back_as_an_image_with_its_padding(head_file):
    scan = pf.read(head_file)
    clean = pf.denoise(scan, noise=10)
    assert (clean.unit, clean.spacing) == ("HU", scan.spacing)
    assert 0.1 < np.mean(~scan.valid) < 0.3
    assert_array_equal(clean.data[~scan.valid], scan.data[~scan.valid])
    assert np.abs(clean.data - scan.data).max() < 60


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_wild_pixel_does_not_spread(photo, bad):
    y = noisy(photo, 20)
    expected = pf.denoise(y, noise=20)
    y[30, 40] = expected[30, 40] = bad
    actual = pf.denoise(y, noise=20)
    others = np.arange(y.size).reshape(y.shape) != 30 * y.shape[1] + 40
    assert_array_equal(actual[30, 40], y[30, 40])
    assert rmse(actual[others], expected[others]) < 1


def test_a_masked_array_stays_masked(photo):
    y = np.ma.masked_less(np.where(photo < 20, -9999, noisy(photo, 5)), -999)
    assert_array_equal(pf.denoise(y, noise=5).mask, photo < 20)


@pytest.mark.parametrize("scale", [1 / 255, 257])
def test_a_trained_prior_refuses_an_image_on_another_scale(photo, scale):
    with pytest.raises(ValueError, match="rescaled"):
        pf.denoise(scale * photo, prior=pf.train(photo, patch=3, components=2), noise=scale)


def test_metal_does_not_ring(head):
    clean = head.copy()
    clean[100:106, 100:106] = 20_000
    error = pf.denoise(noisy(clean, 20), prior="ct", noise=20) - clean
    assert np.abs(error).max() < 0.01 * 20_000


@pytest.mark.parametrize("method", ["auto", "map"])
def test_nothing_changes_without_noise_or_without_contrast(photo, method):
    assert_array_equal(pf.denoise(photo, noise=0, method=method), photo)
    for noise in (None, 10):
        assert_array_equal(pf.denoise(np.full((32, 32), 7), noise=noise, method=method), 7)


def test_results_do_not_depend_on_threads_or_forks(head):
    y = noisy(np.tile(head, (2, 2)), 40)
    expected = pf.denoise(y, threads=1)
    blas_before = threadpool_info()
    with ThreadPoolExecutor(2) as pool:
        for actual in pool.map(lambda threads: pf.denoise(y, threads=threads), [2, 5]):
            assert_array_equal(actual, expected)
    assert threadpool_info() == blas_before
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(pf.denoise, [y]).get(120), expected)


def test_importing_loads_no_large_library():
    code = "import sys, priorfield; sys.exit(bool({'numba', 'scipy', 'pydicom'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        (np.zeros((0, 5)), {}, "empty"),
        (np.eye(20) * 1j, {}, "complex"),
        (np.ones(100), {}, "rows and columns"),
        ("scan.dcm", {}, "array of numbers"),
        (np.eye(20) * 1e300, {}, "float32"),
        (np.eye(4), {"noise": 1}, "smaller than the patch"),
        (np.eye(12), {}, "too small to estimate"),
        (np.eye(20), {"noise": -1}, "noise must .* not negative"),
        (np.eye(20), {"noise": np.nan}, "noise must be a finite"),
        (np.eye(20), {"strength": -1}, "strength"),
        (np.eye(20), {"method": "best"}, "method"),
        (np.eye(20), {"effort": "most"}, "effort"),
        (np.eye(20), {"threads": 0}, "threads"),
        (pf.Image(np.eye(20), unit="1/mm"), {"prior": "ct"}, "unit is HU, but the image's is 1/mm"),
    ],
)
def test_bad_input_is_refused_by_name(y, options, cause):
    with pytest.raises(ValueError, match=cause):
        pf.denoise(y, **options)


@pytest.mark.parametrize("axes", [(-1,), (-2,), (-2, -1)])
def test_a_mirrored_estimator_is_the_estimator_of_the_mirrored_image(head, axes):
    # With these sides, the grids at every scale are the same from either end.
    prior, y = pf.load_prior("ct"), noisy(head[20:69, 20:85], 30).astype(np.float32)
    diagonal = np.kron(np.eye(8, k=1), np.eye(8, k=1))
    noise = np.eye(64) + 0.3 * (diagonal + diagonal.T)
    flipped_noise = np.flip(noise.reshape((8,) * 4), [*axes, *np.subtract(axes, 2)]).reshape(64, 64)

    def estimate(image, covariance, mirror=()):
        mixture, passes = filtering_mixture(prior), prior.schedule.passes
        estimator = Estimator.prepared(prior, mixture, lambda _: covariance, 30, passes)
        return estimator.mirrored(mirror)(NUMBA, image)

    expected = np.flip(estimate(np.flip(y, axes), flipped_noise), axes)
    assert (
        rmse(estimate(y, flipped_noise, axes), expected) < 0.01 < rmse(estimate(y, noise), expected)
    )


@pytest.mark.parametrize("prior", ["photo", "cells", "ct"])
@pytest.mark.parametrize("sigma", [0.05, 0.3])
def test_noise_far_fainter_than_the_scenes_grain_is_not_made_worse(head, photo, prior, sigma):
    clean = head if prior == "ct" else photo
    y = noisy(clean, sigma)
    assert rmse(pf.denoise(y, prior=prior, noise=sigma), clean) < 1.05 * rmse(y, clean)

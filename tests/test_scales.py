"""The products, resampling and noise that passes at several scales rest on."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import noisy, rmse
from scipy import ndimage

import priorfield as pf
from priorfield.estimator.engine import NUMBA
from priorfield.estimator.passes import Estimator
from priorfield.estimator.pyramid import Pyramid
from priorfield.images import resampling
from priorfield.kernels.products import add_products
from priorfield.noise.spectrum import Correlation, autocorrelation


@given(
    st.integers(0, 20),
    st.integers(1, 70),
    st.integers(1, 9),
    st.sampled_from([np.float32, np.float64]),
)
def test_products_read_and_write_only_their_own_rows(rows, inner, vectors, dtype):
    rng, columns = np.random.default_rng(rows), 16 * vectors
    left, right, bias, factors, out = (
        rng.normal(size=shape).astype(dtype)
        for shape in (200, (inner, columns), columns, rows, (9, columns))
    )
    starts, steps, targets = (
        rng.integers(most, size=count, dtype=np.uint64)
        for most, count in ((100, rows), (100, inner), (9, rows))
    )
    expected = out.copy()
    np.add.at(expected, targets, factors[:, None] * (left[starts[:, None] + steps] @ right + bias))
    add_products(left, starts, steps, right, bias, factors, out, targets * columns)
    assert_allclose(out, expected, atol=2000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("features", [4, 16, 40])
@pytest.mark.parametrize("reach", [1, 2])
def test_a_layer_of_the_network_is_a_convolution_of_any_width(rng, features, reach):
    context, taps, offset = (
        rng.normal(size=shape).astype(np.float32)
        for shape in ((2, 5, 7, features), (3, 3, features, features), features)
    )
    padded = np.pad(context.clip(0), [(0, 0), (reach, reach), (reach, reach), (0, 0)])
    expected = context + offset
    for i, j in np.ndindex(3, 3):
        expected += padded[:, reach * i :, reach * j :][:, :5, :7] @ taps[i, j]
    found = NUMBA.residual_convolution(context, taps.reshape(-1, features), offset, reach)
    assert_allclose(found, expected, atol=1e-4)


def test_products_are_right_on_a_processor_with_narrow_vectors(tmp_path):
    code = (
        "import numpy as np; from priorfield.kernels.products import add_product;"
        "a, out = np.random.default_rng(0).random((48, 48)), np.zeros((48, 48));"
        "add_product(a, a, out); assert np.allclose(out, a @ a)"
    )
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)


@given(st.integers(2, 40), st.integers(2, 40), st.sampled_from([2, 4, 8]))
def test_shrinking_is_a_lanczos_filter_at_every_few_pixels(rows, columns, factor):
    x, taps = np.random.default_rng(0).random((rows, columns)), resampling.lanczos(factor)
    expected = ndimage.correlate1d(x, taps, 0, mode="mirror")
    expected = ndimage.correlate1d(expected, taps, 1, mode="mirror")[::factor, ::factor]
    assert_allclose(resampling.shrink(x, factor), expected, atol=1e-5)


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([0.6, 2.4, 4]))
def test_a_blur_is_that_of_scipy(rows, columns, width):
    x = np.random.default_rng(0).random((2, rows, columns), np.float32)
    expected = ndimage.gaussian_filter(x, width, mode="constant", truncate=3, axes=(1, 2))
    assert_allclose(resampling.blurred(x, width), expected, atol=1e-5)


@pytest.mark.parametrize("new", [range(9, 60, 2), range(12, 50, 8), range(13, 50, 4)])
def test_a_tent_carries_a_slope_from_one_grid_to_another(new):
    old = range(-3, 80, 4)
    moved = resampling.resample(np.float32([old]), resampling.tent(old, new), -1)
    assert_allclose(moved[0], new, atol=1e-4)


@pytest.mark.parametrize("factor", [2, 4])
@pytest.mark.parametrize("slope", [-0.5, 0, 1])
def test_the_covariance_of_shrunk_noise_is_that_of_a_sample(rng, factor, slope):
    spectrum = (np.hypot.outer(*[np.fft.fftfreq(768)] * 2) + 0.02) ** slope
    white = np.fft.fft2(rng.normal(size=spectrum.shape))
    noise = np.fft.ifft2(white * np.sqrt(spectrum / spectrum.mean())).real
    patches = np.lib.stride_tricks.sliding_window_view(resampling.shrink(noise, factor), (3, 3))
    seen = np.cov(patches.reshape(-1, 9).T)
    correlation = Correlation((autocorrelation(spectrum, spectrum.shape),))
    assert_allclose(correlation.covariance((3, 3), factor=factor), seen, atol=0.04 * seen.max())


def test_a_coarse_pass_is_a_fine_one_of_the_shrunk_image(photo):
    prior, y = pf.train(photo, patch=4, components=4), np.float32(noisy(photo[:57, :70], 60))
    white = partial(Correlation().covariance, prior.patch, None)

    def change(image, covariance, scale):
        estimator = Estimator.prepared(prior, prior.mixture, covariance, 60, [pf.Pass(scale=scale)])
        return estimator(NUMBA, image) - image

    expected = change(resampling.shrink(y, 4), lambda _: white(4), 1)
    enlarged = Pyramid(NUMBA, y, None, prior.patch).enlarged(expected, 4)
    assert rmse(change(y, white, 4), enlarged) < 1e-3
    assert expected.std() > 3


@pytest.mark.parametrize(
    ("settings", "cause"), [({"scale": 3}, "scale is one of"), ({"reuses": True}, "no filters")]
)
def test_a_pass_that_cannot_run_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        pf.Schedule((pf.Pass(**settings),))


def test_images_with_like_noise_share_their_filters(photo, monkeypatch):
    y = noisy(photo[:40, :40], 20)
    first = pf.denoise(y, prior="photo", noise=20)
    monkeypatch.delattr(Estimator, "prepared")
    assert_array_equal(pf.denoise(y, prior="photo", noise=20), first)
    assert_allclose(pf.denoise(3 * y + 7, prior="photo", noise=60), 3 * first + 7, atol=0.05)


def test_no_filters_are_shared_with_another_schedule_or_spectrum(photo):
    y, prior = noisy(photo[:40, :40], 20), pf.load_prior("photo")
    first = pf.denoise(y, prior=prior, noise=20)
    pink = pf.Noise(20, spectrum=1 / (0.05 + np.hypot.outer(*[np.fft.fftfreq(40)] * 2)))
    assert rmse(pf.denoise(y, prior=prior, noise=pink), first) > 1
    passes = tuple(one._replace(width=one.width / 3) for one in prior.schedule.passes)
    prior.schedule = replace(prior.schedule, passes=passes)
    assert rmse(pf.denoise(y, prior=prior, noise=20), first) > 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@given(size=st.integers(1, 40))
def test_inverses_are_those_of_lapack(dtype, size):
    roots = np.random.default_rng(size).normal(size=(3, size, size))
    matrices = roots @ roots.mT + np.eye(size)
    inverses, log_determinants = NUMBA.invert(matrices.astype(dtype))
    assert_allclose(inverses, np.linalg.inv(matrices), atol=200 * np.finfo(dtype).eps)
    assert_allclose(log_determinants, np.linalg.slogdet(matrices)[1], rtol=1e-5, atol=1e-6)


@given(st.sampled_from([2, 4]), st.integers(40, 60), st.floats(0, 0.04))
def test_a_slow_wave_survives_shrinking_and_enlarging(factor, side, frequency):
    x = np.cos(2 * np.pi * frequency * np.add.outer(np.arange(90), np.arange(side) / 2))
    small = resampling.shrink(x, factor)
    assert_allclose(small[5:-5, :3], resampling.shrink(x.T, factor).T[5:-5, :3], atol=1e-6)
    inner = np.s_[16:-16, 16:-16]
    assert_allclose(
        Pyramid(NUMBA, x, None, (1, 1)).enlarged(small, factor)[inner], x[inner], atol=0.03
    )


@pytest.mark.parametrize("name", ["photo", "cells"])
def test_the_prior_that_fits_better_is_chosen(photo, rng, name):
    beads = ndimage.gaussian_filter(2000.0 * (rng.random(photo.shape) < 0.004), 2)
    x = photo if name == "photo" else beads
    y = noisy(x, 15)
    result, other = pf.solve(y, noise=15), ({"photo", "cells"} - {name}).pop()
    assert result.prior.name == name
    assert rmse(result.image, x) < rmse(pf.denoise(y, prior=other, noise=15), x)


def test_a_faint_lesion_keeps_most_of_its_contrast():
    discs = np.tile(np.hypot.outer(*[np.arange(-16, 16)] * 2) < 5, (6, 6))
    y = noisy(np.full(discs.shape, 40), 45)
    change = pf.denoise(y + 20 * discs, prior="ct", noise=45) - pf.denoise(y, prior="ct", noise=45)
    assert change[discs].mean() > 0.65 * 20

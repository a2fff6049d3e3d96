"""The products, resampling and noise that passes at several scales rest on."""

import os
import subprocess
import sys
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
    assert rmse(change(y, white, 4), resampling.enlarge(expected, 4, y.shape)) < 1e-3
    assert expected.std() > 3


@pytest.mark.parametrize(
    ("settings", "cause"), [({"scale": 3}, "scale is one of"), ({"reuses": True}, "no filters")]
)
def test_a_pass_that_cannot_run_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        pf.Schedule((pf.Pass(**settings),))


def test_a_plan_prepares_its_filters_once(photo, monkeypatch):
    y = noisy(photo[:40, :40], 20)
    plan = pf.plan(y, prior="photo", noise=20)
    first = plan.solve(y).image
    monkeypatch.delattr(Estimator, "prepared")
    assert_array_equal(plan.solve(y).image, first)

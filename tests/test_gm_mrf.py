import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture

import priorfield as pf

LAYOUTS = [
    pytest.param((3, 3), 1, (9, 11), id="grey"),
    pytest.param((2, 4), 1, (3, 70), id="several tiles"),
    pytest.param((3, 3), 1, (2, 5, 6), id="stack"),
    pytest.param((2, 3, 2), 1, (4, 5, 6), id="volume"),
    pytest.param((2, 2), 3, (5, 6, 3), id="channels"),
    pytest.param((2, 2, 2), 2, (3, 4, 5, 2), id="volume with channels"),
]


@pytest.mark.parametrize(("patch", "channels", "shape"), LAYOUTS)
def test_matches_the_definition(rng, patch, channels, shape):
    prior = reference.random_prior(rng, patch, channels=channels)
    x, v = rng.normal(size=(2, *shape))
    gradient, hessian = reference.surrogate(prior, x)
    surrogate = prior.surrogate(x)
    assert prior.energy(x) == pytest.approx(reference.energy(prior, x), rel=1e-9)
    assert_allclose(prior.gradient(x), gradient, atol=1e-7)
    assert_allclose(surrogate.hessian(v).ravel(), hessian @ v.ravel(), atol=1e-7)
    assert_allclose(surrogate.diagonal.ravel(), np.diag(hessian), atol=1e-7)
    weights = prior.class_weights(x)
    assert weights.ndim == len(shape) + (channels == 1)
    assert_allclose(weights.reshape(-1, 3), reference.class_weights(prior, x), atol=1e-7)


def test_the_shipped_prior_matches_the_definition_on_real_ct(head):
    prior, x = pf.load_prior("ct"), head[60:80, 20:60].astype(float)
    assert prior.energy(x) == pytest.approx(reference.energy(prior, x), rel=1e-8)


def test_gradient_matches_finite_differences(rng):
    prior = reference.random_prior(rng, (3, 3))
    x, v = rng.normal(size=(2, 12, 12))
    slope = (prior.energy(x + 1e-4 * v) - prior.energy(x - 1e-4 * v)) / 2e-4
    assert np.vdot(prior.gradient(x), v) == pytest.approx(slope, rel=1e-5)


def test_a_scikit_learn_mixture_gives_its_scores_and_classes(head):
    x = head[40:100, :80].astype(float)
    patches = np.lib.stride_tricks.sliding_window_view(x, (3, 3)).reshape(-1, 9)
    fitted = GaussianMixture(5, reg_covar=1, random_state=0).fit(patches)
    prior = pf.GMMRF(fitted.weights_, fitted.means_, fitted.covariances_)
    assert prior.energy(x) == pytest.approx(-fitted.score_samples(patches).sum() / 9, rel=1e-9)
    classes = prior.classify(x)
    assert classes.shape == x.shape
    assert_array_equal(classes[1:-1, 1:-1].ravel(), fitted.predict(patches))


@given(st.integers(0, 1000), st.floats(0.01, 10))
def test_the_surrogate_touches_the_energy_and_lies_above_it(seed, distance):
    rng = np.random.default_rng(seed)
    prior = reference.random_prior(rng, (2, 3))
    x, v = rng.normal(size=(2, 7, 8))
    surrogate = prior.surrogate(x)
    assert surrogate(x) == pytest.approx(prior.energy(x), rel=1e-12)
    assert surrogate(x + distance * v) > prior.energy(x + distance * v)


@given(st.sampled_from([-3.0, 1e-6, 0.5, 1e6]), st.floats(-100, 100))
def test_a_rescaled_prior_is_the_same_prior(scale, shift):
    rng = np.random.default_rng(0)
    prior, x = reference.random_prior(rng, (3, 3)), rng.normal(size=(8, 8))
    other, moved = prior.rescaled(scale, scale * shift), scale * (x + shift)
    assert_allclose(other.gradient(moved) * scale, prior.gradient(x), atol=1e-6)
    restored = pf.denoise(moved, prior=other, noise=abs(scale)) / scale - shift
    assert_allclose(restored, pf.denoise(x, prior=prior, noise=1), atol=2e-3)


@pytest.mark.parametrize(("patch", "channels", "shape"), LAYOUTS)
def test_one_dense_pass_is_the_average_posterior_mean(rng, patch, channels, shape):
    prior = reference.random_prior(rng, patch, channels=channels)
    prior.schedule = pf.Schedule((pf.Pass(taper=1e6, vote=0),), stride=1, cutoff=0)
    y = rng.normal(size=shape)
    expected = reference.posterior_mean(prior, y, 0.8**2 * np.eye(prior.means.shape[1]))
    actual = pf.denoise(y, prior=prior, noise=0.8, channel_axis=-1 if channels > 1 else None)
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (([1.0], np.zeros((1, 4)), [np.eye(3)]), "shapes"),
        (([0.5], np.zeros((1, 4)), [np.eye(4)]), "sum to 1"),
        (([1.0], np.zeros((1, 4)), [-np.eye(4)]), "positive definite"),
        (([1.0], np.zeros((1, 4)), [np.tri(4)]), "symmetric"),
        (([1.0], np.full((1, 4), np.nan), [np.eye(4)]), "NaN"),
        (([1.0], np.zeros((1, 6)), [np.eye(6)]), "patch"),
    ],
)
def test_arrays_that_are_no_mixture_are_refused(arrays, cause):
    with pytest.raises(ValueError, match=cause):
        pf.GMMRF(*arrays)

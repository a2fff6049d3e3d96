import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import noisy, rmse
from scipy.optimize import minimize

import priorfield as pf

SHAPES = [(2, 1.2, 0.7), (2, 1, 3), (1.6, 1.1, 0.5), (2, 2, 1), (1.3, 1.3, 0), (2, 1, 0)]


def slow_energy(x, p, q, c, sigma):
    offsets = [o for o in itertools.product((-1, 0, 1), repeat=x.ndim) if any(o)]
    normaliser = sum(1 / np.linalg.norm(offset) for offset in offsets)
    total = 0
    for i, j in itertools.combinations(np.ndindex(x.shape), 2):
        if np.abs(np.subtract(i, j)).max() == 1:
            gap, weight = abs(x[i] - x[j]), 1 / np.linalg.norm(np.subtract(i, j)) / normaliser
            if c == 0:
                total += weight * gap**q / (q * sigma**q)
            else:
                total += weight * gap**p / (1 + (gap / c) ** (p - q)) / (p * sigma**p)
    return total


@pytest.mark.parametrize("shape", [(5, 6), (3, 2, 4)])
@pytest.mark.parametrize(("p", "q", "c"), SHAPES)
def test_energy_and_gradient_match_the_definition(rng, shape, p, q, c):
    prior = pf.QGGMRF(p, q, c, sigma=0.3, dimensions=len(shape))
    x, v = rng.normal(size=(2, *shape))
    assert prior.energy(x) == pytest.approx(slow_energy(x, p, q, c, 0.3), rel=1e-4)
    slope = (prior.energy(x + 1e-6 * v) - prior.energy(x - 1e-6 * v)) / 2e-6
    assert np.vdot(prior.gradient(x), v) == pytest.approx(slope, rel=1e-5)


@given(st.sampled_from(SHAPES), st.integers(0, 100), st.floats(1e-3, 10))
def test_the_surrogate_lies_above_the_energy(shape, seed, distance):
    prior = pf.QGGMRF(*shape, sigma=0.5)
    x, v = np.random.default_rng(seed).normal(size=(2, 2, 5, 6))
    x = x.round()  # with ties, where the curvature is greatest
    assert prior.surrogate(x)(x + distance * v) >= prior.energy(x + distance * v) - 1e-9


@pytest.mark.parametrize("bounds", [None, (0, None), (20, 150)])
def test_it_reaches_the_minimum_that_scipy_finds(photo, bounds):
    prior, blur = pf.QGGMRF(2, 1.2, c=5, sigma=2), pf.Blur(np.ones((3, 3)) / 9, "reflect")
    y = noisy(blur.forward(photo[50:74, 30:54] - 20), 5).astype(float)

    def cost(flat):
        x = flat.reshape(y.shape)
        residual = (blur.forward(x) - y) / 25
        gradient = blur.adjoint(residual) + prior.gradient(x)
        return 25 * np.sum(residual**2) / 2 + prior.energy(x), gradient.ravel()

    limits = bounds and [bounds] * y.size
    best = minimize(cost, y.ravel(), jac=True, bounds=limits, method="L-BFGS-B", tol=1e-13)
    result = pf.solve(y, blur, prior=prior, noise=5, bounds=bounds)
    assert result.converged
    assert (np.diff(result.costs) <= 0).all()
    assert result.costs[-1] == pytest.approx(best.fun, rel=1e-4)
    assert rmse(result.image.ravel(), best.x) < 0.2


@pytest.mark.parametrize("prior", [pf.QGGMRF(), pf.QGGMRF(1, 1, c=0), pf.QGGMRF(c=10)])
@pytest.mark.parametrize("sigma", [10, 40])
def test_the_default_scale_is_near_the_best(photo, prior, sigma):
    y = noisy(photo, sigma)
    weaker, default, stronger = (
        rmse(pf.denoise(y, prior=prior, noise=sigma, strength=s), photo) for s in (0.5, 1, 2)
    )
    assert default < min(weaker, stronger)


def test_the_default_scale_follows_the_data(photo):
    y = noisy(photo, 20)
    small = pf.denoise(y / 255, prior=pf.QGGMRF(), noise=20 / 255)
    assert_allclose(255 * small, pf.denoise(y, prior=pf.QGGMRF(), noise=20), atol=0.05)


def test_linking_slices_helps_a_volume(photo):
    volume = np.stack([photo[:60, :60]] * 6)
    flat, linked = (
        rmse(pf.denoise(noisy(volume, 20), prior=pf.QGGMRF(dimensions=n), noise=20), volume)
        for n in (2, 3)
    )
    assert linked < 0.95 * flat


@pytest.mark.parametrize("settings", [{"p": 3}, {"q": 0.5}, {"p": 1.2, "q": 1.5}, {"c": -1}])
def test_settings_that_are_not_convex_are_refused(settings):
    with pytest.raises(ValueError, match=r"q <= p|negative"):
        pf.QGGMRF(**settings)

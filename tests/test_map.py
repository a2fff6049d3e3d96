import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from reference import noisy

import priorfield as pf


def test_the_cost_is_the_stated_one_and_never_rises(head):
    prior = pf.train(head, patch=5, components=10, epochs=4)
    y = noisy(head[40:100, :60], 40)
    result = pf.solve(y, prior=prior, noise=40, strength=0.7, method="map")
    assert result.converged
    assert len(result.costs) > 3
    assert (np.diff(result.costs) < 0).all()
    stated = np.sum((y - result.image) ** 2) / (2 * 40**2) + 0.7 * prior.energy(result.image)
    assert result.costs[-1] == pytest.approx(stated, rel=1e-5)


def test_one_gaussian_gives_the_closed_form(rng):
    prior = reference.random_prior(rng, (3, 3), classes=1)
    y = rng.normal(size=(10, 12))
    gradient, hessian = reference.surrogate(prior, np.zeros(y.shape))
    expected = np.linalg.solve(np.eye(y.size) / 0.25 + hessian, (y / 0.25 - gradient).ravel())
    actual = pf.denoise(y, prior=prior, noise=0.5, method="map", tolerance=1e-5)
    assert_allclose(actual.ravel(), expected, atol=2e-4)


def test_stopping_early_is_reported(rng):
    prior, seen = reference.random_prior(rng, (3, 3)), []
    y = rng.normal(size=(10, 12))
    result = pf.solve(y, prior=prior, noise=1, method="map", iterations=1, callback=seen.append)
    assert not result.converged
    assert_allclose(seen, [result.image])

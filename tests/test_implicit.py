import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import noisy, rmse
from scipy.special import softmax
from scipy.stats import norm
from skimage.data import camera

import priorfield as pf


@pytest.fixture(scope="module", params=[3, 5])
def prior(request):
    return pf.train(camera()[220:], "implicit", patch=request.param, components=16, epochs=8)


@pytest.fixture
def x(photo):
    return noisy(photo[50:62, 30:44], 3).astype(float)


def neighbours_of(x, radius):
    side = 2 * radius + 1
    blocks = np.lib.stride_tricks.sliding_window_view(np.pad(x, radius, "symmetric"), (side, side))
    return np.delete(blocks.reshape(*x.shape, -1), side**2 // 2, axis=-1)


def dense(multiply, shape):
    return np.array([multiply(unit.reshape(shape)).ravel() for unit in np.eye(np.prod(shape))])


def class_densities(model, value, around):
    """The terms of equation 11 for one pixel."""
    z = around - around.mean()
    z = z * np.linalg.norm(z) ** (model.power - 1)
    gate = softmax(
        np.log(model.weights) - ((z - model.centres) ** 2).sum(1) / 2 / model.gate_sigma**2
    )
    return gate * norm(model.predictors @ around + model.intercepts, model.sigmas).pdf(value)


def test_d_is_the_derivative_of_the_conditional_density(prior, x):
    model = prior.conditional
    around = neighbours_of(x, model.radius)
    by_hand = class_densities(model, x[3, 4], around[3, 4]).sum()
    assert model.log_density(x, around)[3, 4] == pytest.approx(np.log(by_hand))
    slope = (model.log_density(x - 1e-5, around) - model.log_density(x + 1e-5, around)) / 2e-5
    assert_allclose(prior.gradient(x), slope, atol=1e-6)
    assert_allclose(prior.gradient(x.astype(np.float32)), slope, atol=1e-3)


@pytest.mark.parametrize("alpha", [0, 0.45])
def test_b_meets_the_three_conditions(prior, x, alpha):
    model = prior.conditional
    around = neighbours_of(x, model.radius)
    numbers = np.pad(np.arange(x.size).reshape(x.shape), model.radius, constant_values=-1)
    others = neighbours_of(numbers, model.radius)[(slice(model.radius, -model.radius),) * 2]
    approximate = np.zeros((x.size, x.size))
    for s, pixel in enumerate(np.ndindex(x.shape)):
        terms = class_densities(model, x[pixel], around[pixel])
        precisions = terms / terms.sum() / model.sigmas**2
        inside = others[pixel] >= 0
        approximate[s, others[pixel][inside]] = -(precisions @ model.predictors)[inside]
        approximate[s, s] = precisions.sum()
    approximate = (approximate + approximate.T) / 2

    surrogate = pf.ImplicitMRF(model, alpha=alpha).surrogate(x)
    b = dense(surrogate.hessian, x.shape)
    assert_allclose(b - np.diag(np.diag(b)), approximate - np.diag(np.diag(approximate)), atol=1e-9)
    assert (np.diag(b) >= (1 + alpha) * np.diag(approximate) - 1e-9).all()
    assert np.linalg.eigvalsh(b).min() > 0
    assert np.linalg.eigvalsh(b - approximate).min() > -1e-9
    for step in np.r_[-np.geomspace(0.1, 300, 12), np.geomspace(0.1, 300, 12)]:
        rise = model.log_density(x, around) - model.log_density(x + step, around)
        assert (surrogate.diagonal >= 2 * (rise - step * surrogate.gradient) / step**2 - 1e-9).all()


class Gaussian:
    """Each pixel is normal about `rho` times the mean of its four nearest neighbours."""

    radius = 1
    predictor = 0.95 * np.array([0, 1, 0, 1, 1, 0, 1, 0])[:, None, None] / 4

    def derivatives(self, x, neighbours):
        return (x - (self.predictor * neighbours).sum(axis=0)) / 4, 1 / 4, -self.predictor / 4


class Atlas:
    """The same, about a known image: so the density varies from pixel to pixel."""

    radius = 1

    def __init__(self, atlas):
        self.atlas = atlas

    def derivatives(self, x, neighbours):
        expected = np.moveaxis(neighbours_of(self.atlas, 1), -1, 0)
        return Gaussian().derivatives(x - self.atlas, neighbours - expected)


@pytest.mark.parametrize("varies", [False, True])
def test_a_gaussian_mrf_known_by_its_conditionals_gives_the_closed_form(rng, varies):
    y, atlas = rng.normal(0, 5, (2, 9, 11))
    rows, columns = (
        np.eye(n, k=1) + np.eye(n, k=-1) + np.diag(np.isin(range(n), (0, n - 1))) for n in y.shape
    )
    adjacency = np.kron(rows, np.eye(11)) + np.kron(np.eye(9), columns)
    precision = (np.eye(y.size) - 0.95 / 4 * adjacency) / 4 / 0.8**2
    target = y.ravel() / 9 + varies * precision @ atlas.ravel()
    expected = np.linalg.solve(np.eye(y.size) / 9 + precision, target)
    prior = pf.ImplicitMRF(Atlas(atlas) if varies else Gaussian(), lam=0.8)
    result = pf.solve(y, prior=prior, noise=3, tolerance=1e-5)
    assert result.converged
    assert result.costs is None
    assert_allclose(result.image.ravel(), expected, atol=1e-3)


def test_a_trained_prior_settles_by_itself_near_the_truth(prior, photo):
    estimates = []
    result = pf.solve(noisy(photo, 20), prior=prior, noise=20, callback=estimates.append)
    assert result.converged
    assert len(estimates) < 30
    assert rmse(result.image, photo) < 10


def test_rescaling_and_saving_keep_the_prior(prior, x, tmp_path):
    prior.rescaled(-0.01, 5).save(tmp_path / "p.npz")
    for other in (prior.rescaled(-0.01, 5), pf.load_prior(tmp_path / "p.npz")):
        assert_allclose(-0.01 * other.gradient(-0.01 * x + 5), prior.gradient(x), atol=1e-8)


def test_a_users_density_is_checked(x, tmp_path):
    class Hollow(Gaussian):
        def derivatives(self, x, neighbours):
            return x, -1, 0

    with pytest.raises(ValueError, match="curvature"):
        pf.denoise(x, prior=pf.ImplicitMRF(Hollow()), noise=1)
    with pytest.raises(ValueError, match="cannot be saved"):
        pf.ImplicitMRF(Gaussian()).save(tmp_path / "p.npz")
    with pytest.raises(ValueError, match="odd square"):
        pf.train(x, "implicit", patch=4)

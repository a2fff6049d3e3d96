"""The plug-ins against the real packages, mostly through their examples."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import priorfield as pf

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    "package", ["mbirtorch", "svmbir", "astra", "pylops", "pyproximal", "deepinv"]
)
def test_the_example_beats_its_baseline(package, monkeypatch):
    pytest.importorskip(package)
    monkeypatch.syspath_prepend(EXAMPLES)
    found = runpy.run_path(EXAMPLES / f"with_{package}.py")
    assert found["after"] < 0.9 * found["before"]


def test_pyproximal_finds_the_map_estimate(rng):
    pyproximal = pytest.importorskip("pyproximal")
    from priorfield.interop.pyproximal import PriorOperator

    prior, y = reference.random_prior(rng, (2, 2), classes=1), rng.normal(size=(9, 11))
    energy = PriorOperator(prior, y.shape, strength=2)
    admm = pyproximal.optimization.primal.ADMM
    x, _ = admm(pyproximal.L2(b=y.ravel()), energy, y.ravel(), tau=1.0, niter=40)
    assert_allclose(x - y.ravel() + energy.grad(x), 0, atol=2e-3)
    assert energy(x) == pytest.approx(2 * reference.energy(prior, x.reshape(y.shape)))


def test_a_sinogram_of_another_shape_is_refused():
    pytest.importorskip("svmbir")
    from priorfield.interop.svmbir import SvmbirOperator

    with pytest.raises(ValueError, match="sinogram is 9x1x31, not 9x1x32"):
        pf.reconstruct(np.ones((9, 1, 31)), SvmbirOperator(np.arange(9) / 3, (9, 1, 32)))


def test_deepinv_gets_each_image_its_own_noise_and_a_true_prox(rng):
    deepinv = pytest.importorskip("deepinv")
    import torch

    from priorfield.interop.deepinv import Denoiser, Prior

    x = torch.tensor(rng.normal(size=(2, 1, 16, 17)))
    restored = Denoiser()(x, torch.tensor([0.0, 1.0]))
    assert_allclose(restored[0], x[0], atol=1e-6)
    assert restored[1].std() < 0.5
    mixture = reference.random_prior(rng, (2, 2))
    prior = Prior(mixture)
    assert isinstance(prior, deepinv.optim.Prior)
    assert float(prior(x)[1]) == pytest.approx(reference.energy(mixture, x[1].numpy()))
    nearest = prior.prox(x, gamma=0.3)
    assert_allclose(nearest - x + 0.3 * prior.grad(nearest), 0, atol=2e-3)

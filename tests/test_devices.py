"""PyTorch against Numba: on the CPU, and on a GPU if there is one."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from reference import noisy, rmse
from skimage import data as pictures

import priorfield as pf

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def device(request):
    return request.param


@pytest.mark.parametrize("sigma", [2, 40])
@pytest.mark.parametrize("effort", ["fast", "balanced", "best"])
def test_both_paths_give_the_same_ct(head, device, sigma, effort):
    y, options = noisy(head, sigma), {"prior": "ct", "noise": sigma, "effort": effort}
    with torch.autocast(device):
        difference = pf.denoise(y, device=device, **options) - pf.denoise(y, **options)
    assert np.sqrt(np.mean(difference**2)) < 0.002 * sigma
    assert abs(difference.mean()) < 0.005


@pytest.mark.parametrize("case", ["colour", "volume", "uneven", "adapted", "wild", "blurred"])
def test_both_paths_agree_on_every_kind_of_problem(head, photo, device, case):
    y, options = noisy(photo, 20), {"noise": 20}
    if case == "colour":
        y = noisy(pictures.astronaut()[100:160, 200:270], 20)
    elif case == "volume":
        y, options["prior"] = noisy(np.stack([head[40:90, 30:80]] * 7), 20), "ct-3d"
    elif case == "uneven":
        options["noise"] = pf.Noise(20, np.linspace(0.5, 2, 160))
    elif case == "adapted":
        options["prior"] = pf.train(photo, patch=5, components=6)
    elif case == "wild":
        y[30, 30] = 1e30
    else:
        options["operator"] = pf.Blur(np.ones((3, 3)) / 9)
    assert rmse(pf.solve(y, device=device, **options).image, pf.solve(y, **options).image) < 0.05


def test_tensors_in_give_tensors_out(photo, device):
    y = torch.tensor(photo, device=device, dtype=torch.bfloat16, requires_grad=True)
    restored = pf.denoise(y, noise=5)
    assert (restored.device, restored.dtype) == (y.device, torch.float32)
    assert rmse(restored.cpu().numpy(), pf.denoise(photo, noise=5)) < 0.01


def test_prox_is_the_same(rng, device):
    prior, v = reference.random_prior(rng, (3, 3)), rng.normal(size=(20, 21))
    found = pf.prox(prior, torch.tensor(v, device=device), 0.5, device=device)
    assert found.dtype == torch.float64
    assert_allclose(found.cpu().numpy(), pf.prox(prior, v, 0.5), atol=1e-6)


@pytest.mark.parametrize("noise", [None, 3])
def test_em_is_the_same(head, device, noise):
    options = {"patch": 3, "components": 4, "epochs": 3, "noise": noise}
    ours, theirs = pf.train(head, **options), pf.train(head, device=device, **options)
    assert_allclose(theirs.means, ours.means, atol=0.5)
    assert theirs.energy(head) == pytest.approx(ours.energy(head), rel=1e-3)


@pytest.mark.parametrize(("name", "cause"), [("cuda:99", "no GPU.*nvidia-smi"), ("gpu", '"cuda"')])
def test_a_missing_device_is_refused_with_advice(name, cause):
    with pytest.raises(ValueError, match=cause):
        pf.denoise(np.eye(32), noise=1, device=name)

import json
from pathlib import Path

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import priorfield as pf

FILES = Path(__file__).parent / "files"


@pytest.fixture
def prior(rng):
    prior = reference.random_prior(rng, (2, 3), channels=2).rescaled(2, 1, unit="HU")
    prior.spacing, prior.credits = (0.5, 0.7), "Ünïcode"
    prior.schedule = pf.Schedule((pf.Pass(width=0.9),), stride=1, rank=5)
    return prior


@pytest.fixture
def saved(prior, tmp_path):
    prior.save(tmp_path / "mine.npz")
    return tmp_path / "mine.npz"


def test_a_saved_prior_comes_back_whole(prior, saved):
    loaded = pf.load_prior(saved)
    for name in ("weights", "means", "covariances"):
        assert_array_equal(getattr(loaded, name), getattr(prior, name))
    for name in ("patch", "channels", "unit", "spacing", "credits", "schedule"):
        assert getattr(loaded, name) == getattr(prior, name)


def test_a_pairwise_prior_keeps_what_is_left_to_derive(tmp_path, photo):
    prior = pf.QGGMRF(q=1.1, c=3)
    prior.save(tmp_path / "p.npz")
    expected = pf.denoise(photo, prior=prior, noise=9)
    assert_array_equal(pf.denoise(photo, prior=tmp_path / "p.npz", noise=9), expected)


def test_a_file_of_version_1_opens_whole():
    prior = pf.load_prior(FILES / "version-1.npz")
    expected = reference.random_prior(np.random.default_rng(0), (2, 2), classes=2)
    assert_allclose(prior.covariances, expected.covariances)
    assert (prior.unit, prior.credits, prior.schedule) == ("HU", "A test", expected.schedule)


@pytest.mark.parametrize("kind", ["trained", "tuned", "implicit", "pairwise"])
def test_a_file_of_version_2_opens_whole(kind):
    """The results are those of the release that saved the files."""
    prior = pf.load_prior(FILES / f"version-2-{kind}.npz")
    results = np.load(FILES / "version-2-results.npz")
    assert (prior.unit, prior.spacing) == ("grey", (0.5, 0.5))
    assert prior.credits == "scikit-image's camera (CC0)"
    assert_allclose(prior.gradient(results["noisy"]), results[f"{kind}_gradient"], atol=1e-6)
    denoised = pf.denoise(results["noisy"], prior=prior, noise=20)
    assert reference.rmse(denoised, results[f"{kind}_denoised"]) < 0.05


def test_saving_does_not_overwrite(prior, saved):
    with pytest.raises(FileExistsError):
        prior.save(saved)


def test_a_newer_file_is_refused(saved):
    arrays = dict(np.load(saved))
    arrays["metadata"] = json.dumps(json.loads(arrays["metadata"].item()) | {"format_version": 99})
    np.savez(saved, **arrays)
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        pf.load_prior(saved)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-40], lambda b: b[:900] + bytes(20) + b[920:], lambda b: b"text"],
)
def test_a_damaged_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match=r"mine\.npz is damaged"):
        pf.load_prior(saved)


def test_pickles_are_never_opened(saved):
    np.savez(saved, **dict(np.load(saved)) | {"means": np.array([print], object)})
    with pytest.raises(ValueError, match="allow_pickle"):
        pf.load_prior(saved)


def test_an_unknown_name_lists_the_shipped_priors():
    with pytest.raises(FileNotFoundError, match="ct, ct-3d, photo"):
        pf.load_prior("mri")


def test_changing_a_shipped_prior_does_not_reach_the_next_user():
    pf.load_prior("ct").unit = "mm"
    assert pf.load_prior("ct").unit == "HU"
    assert "CC BY" in pf.load_prior("ct").credits

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import noisy, rmse
from skimage.data import camera

import priorfield as pf
from priorfield.learning.sampling import sample_patches


@pytest.mark.parametrize("offset", [0, 30_000])
def test_em_recovers_a_known_mixture(rng, offset):
    weights = np.array([0.2, 0.3, 0.5])
    means = offset + np.array([[-6, -6, -5, -5], [0, 2, 0, -2], [5, 5, 5, 5]])
    factors = rng.normal(size=(3, 4, 4)) / 3
    covariances = factors @ factors.mT + 0.5 * np.eye(4)
    draws = map(
        rng.multivariate_normal, means, covariances, (60_000 * weights).astype(int), strict=True
    )
    stack = np.concatenate(list(draws)).reshape(-1, 2, 2).astype(np.float32)
    prior = pf.train(stack, patch=2, components=3)
    order = np.argsort(prior.means[:, 0])
    assert_allclose(prior.weights[order], weights, atol=0.005)
    assert_allclose(prior.means[order], means, atol=0.04)
    assert_allclose(prior.covariances[order], covariances, atol=0.06)


def test_narrow_classes_far_apart_keep_their_variance(rng):
    stack = rng.normal(size=(20_000, 3, 3)) + rng.choice([0, 30_000], (20_000, 1, 1))
    prior = pf.train(stack.astype(np.float32), patch=3, components=2)
    assert_allclose(prior.covariances, [np.eye(9)] * 2, atol=0.06)


def test_em_takes_known_noise_out(rng):
    truth = np.array([np.diag([1.0, 2, 3, 4]), np.full((4, 4), 3) + np.eye(4)])
    clean = np.concatenate(
        [rng.multivariate_normal([m] * 4, s, 50_000) for m, s in zip((-9, 9), truth, strict=True)]
    )
    prior = pf.train(noisy(clean, 2, seed=1).reshape(-1, 2, 2), patch=2, components=2, noise=2)
    assert_allclose(prior.covariances[np.argsort(prior.means[:, 0])], truth, atol=0.15)


@pytest.mark.parametrize("noise", [20, "auto"])
def test_noisy_images_teach_nearly_as_well_as_clean_ones(photo, noise):
    lessons, settings = camera()[230:].astype(float), {"patch": 5, "components": 16, "epochs": 8}

    def error(images, noise=None):
        prior = pf.train(images, noise=noise, **settings)
        return rmse(
            pf.denoise(noisy(photo[:120, :120], 20, seed=1), prior=prior, noise=20),
            photo[:120, :120],
        )

    assert error(noisy(lessons, 20), noise) < 1.08 * error(lessons)
    assert error(noisy(lessons, 20), noise) < 0.8 * error(noisy(lessons, 20))


def test_a_shipped_prior_adapts_to_other_images():
    weave = 100 + 30 * np.sin(2.0 * np.arange(200)[:, None]) * np.sin(1.3 * np.arange(200))
    prior = pf.train(noisy(weave, 20), start="photo", noise=20)
    y = noisy(weave[:60, :60], 20, seed=1)
    assert rmse(pf.denoise(y, prior=prior, noise=20), weave[:60, :60]) < 0.8 * rmse(
        pf.denoise(y, noise=20), weave[:60, :60]
    )
    assert "Kodak" in prior.credits


def test_the_seed_decides_and_the_threads_do_not(photo):
    one, same, other = (
        pf.train(photo, patch=4, components=6, epochs=3, seed=seed, threads=threads)
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    )
    assert_array_equal(one.covariances, same.covariances)
    assert not np.array_equal(one.covariances, other.covariances)


def test_padding_and_nan_are_left_out(rng):
    image = rng.normal(0, 10, (80, 80))
    image[:30], image[50, 50] = -3024, np.nan
    prior = pf.train(image, patch=3, components=2)
    assert np.abs(prior.means).max() < 20
    assert prior.covariances.max() < 200


def test_every_patch_has_the_same_chance(rng):
    images = [
        np.full((side, side), value, np.float32) for value, side in enumerate([100, 400, 200])
    ]
    patches, _ = sample_patches(((x, x >= 0, 0) for x in images), (1, 1), 21_000, rng)
    assert_allclose(np.bincount(patches.ravel().astype(int)), [1000, 16_000, 4000], rtol=0.1)


def test_memory_does_not_grow_with_the_images(rng):
    def peak(count):
        tracemalloc.start()
        images = (rng.random((256, 256), np.float32) for _ in range(count))
        pf.train(images, patch=4, components=2, samples=5000, epochs=1)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(100) < 1.2 * peak(4)


def test_a_folder_of_ct_gives_a_prior_that_cleans_other_patients(data):
    prior = pf.train(data / "ct/train", samples=50_000, components=24, epochs=5)
    assert prior.unit == "HU"
    assert 0.54 < prior.spacing[0] < 0.98
    clean = pf.read(min((data / "ct/extra").iterdir())).data[128:384, 128:384]
    assert rmse(pf.denoise(noisy(clean, 40), prior=prior, noise=40), clean) < 25


def test_channels_are_learned_jointly(photo):
    colour = np.stack([photo, photo / 2])
    prior = pf.train(colour, patch=4, components=8, channel_axis=0, epochs=4)
    y = noisy(colour, 20)
    joint = pf.denoise(y, prior=prior, noise=20, channel_axis=0)
    apart = pf.denoise(y, prior="photo", noise=20, link=False)
    assert rmse(joint, colour) < 0.95 * rmse(apart, colour)
    with pytest.raises(ValueError, match="channel_axis"):
        pf.denoise(y, prior=prior, noise=20)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ([], "no images"),
        (np.ones((64, 64)), "constant"),
        (np.eye(10), "too few"),
        ([np.eye(64), np.eye(4)], "image 1: .* smaller than the patch"),
        ([pf.Image(np.eye(64), unit="HU"), pf.Image(np.eye(64), unit="1/mm")], "unit"),
    ],
)
def test_bad_training_images_are_refused(images, cause):
    with pytest.raises(ValueError, match=cause):
        pf.train(images)

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import noisy, rmse
from scipy import ndimage
from skimage.data import astronaut

import priorfield as pf


@pytest.fixture(scope="module")
def volume(head):
    """The head drifts a little from slice to slice."""
    return np.array([ndimage.shift(head[20:140, :120], 0.4 * n, mode="mirror") for n in range(8)])


def one_at_a_time(y, sigmas):
    return np.array([pf.denoise(one, noise=sigma) for one, sigma in zip(y, sigmas, strict=True)])


def test_close_slices_help_each_other_even_in_a_bare_array(volume):
    y = noisy(volume, 40)
    linked, apart = (pf.denoise(y, noise=40, link=link) for link in (True, False))
    assert_allclose(pf.denoise(pf.Image(y, spacing=(1, 0.5, 0.5)), noise=40), linked)
    assert rmse(linked, volume) < 0.95 * rmse(apart, volume)


def test_a_prior_of_three_sides_is_learned_and_used(volume):
    errors = [
        rmse(
            pf.denoise(
                noisy(volume, 40),
                prior=pf.train(volume, patch=patch, components=12, epochs=4),
                noise=40,
                link=False,
            ),
            volume,
        )
        for patch in ((4, 4), (3, 4, 4))
    ]
    assert errors[1] < 0.9 * errors[0]


def test_noise_that_overlapping_slices_share_is_found(volume, rng):
    white = rng.normal(0, 30, (9, *volume.shape[1:]))
    y = pf.Image(volume + (white[1:] + white[:-1]) / np.sqrt(2), spacing=(1, 0.5, 0.5))
    result = pf.solve(y)
    assert_allclose(result.noise.slice_correlation, [0.5], atol=0.07)
    white, apart = (rmse(pf.denoise(y, noise=30, link=link), volume) for link in (True, False))
    assert rmse(result.image, volume) < min(white, 0.9 * apart)
    found, told = (pf.denoise(y, prior="ct-3d", noise=noise) for noise in (None, 30))
    assert rmse(found, volume) < 0.9 * rmse(told, volume)
    assert pf.Noise.estimate(noisy(volume, 30)).slice_correlation == ()


def test_colour_gets_the_colour_prior():
    clean = astronaut()[30:190, 150:310].astype(float)
    y = noisy(clean, 25)
    result = pf.solve(y)
    assert result.prior.name == "photo-rgb"
    apart = np.moveaxis(one_at_a_time(np.moveaxis(y, -1, 0), [25] * 3), 0, -1)
    assert rmse(result.image, clean) < 0.87 * rmse(apart, clean)


@pytest.mark.parametrize("trained", [False, True])
def test_related_channels_help_each_other_under_their_own_noise(photo, rng, trained):
    clean = np.multiply.outer([1, 0.3, 4, 2], photo)
    sigmas = np.array([20, 10, 150, 30])
    y = clean + sigmas[:, None, None] * rng.normal(size=clean.shape)
    prior = pf.train(clean.mT, patch=4, components=16, channel_axis=0) if trained else None
    result = pf.solve(y, prior=prior, channel_axis=0)
    assert_allclose(result.noise.sigma, sigmas, rtol=0.08)
    assert rmse(result.image, clean) < 0.6 * rmse(one_at_a_time(y, sigmas), clean)


def test_unrelated_channels_lose_nothing(photo, head):
    clean = np.array([photo, head / 8 + 130, photo[::-1].T / 3])
    y = noisy(clean, 15)
    joint = pf.denoise(y, noise=[15, 15, 15], channel_axis=0)
    assert rmse(joint, clean) < 1.03 * rmse(one_at_a_time(y, [15] * 3), clean)


def test_an_empty_channel_stays_empty(photo):
    y = np.dstack([noisy(photo, 15), noisy(photo.T, 15, seed=1), 0 * photo])
    restored = pf.denoise(y, channel_axis=-1)
    assert_allclose(restored[..., 2], 0, atol=1e-3)
    assert rmse(restored[..., 0], photo) < 8


def test_the_wrong_number_of_levels_is_refused(photo):
    with pytest.raises(ValueError, match="2 values, one for each channel, but the image has 0"):
        pf.denoise(photo, noise=[1, 2])

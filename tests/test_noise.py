import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import noisy, rmse
from scipy import ndimage
from skimage.data import camera, gravel

import priorfield as pf
from priorfield.noise.spectrum import Correlation, autocorrelation
from priorfield.noise.stabilise import Stabiliser


def ct_spectrum(shape):
    """A ramp under a window, as a filtered back-projection leaves."""
    radii = np.hypot.outer(*map(np.fft.fftfreq, shape))
    power = radii * np.cos(np.pi * radii.clip(max=0.5)) ** 2
    return power / power.mean()


def coloured(spectrum, seed=0):
    white = np.random.default_rng(seed).normal(size=spectrum.shape)
    return np.fft.ifft2(np.fft.fft2(white) * np.sqrt(spectrum)).real


@pytest.fixture(scope="module")
def slice_(head_file):
    """Smoothed, so that it has little noise of its own."""
    return ndimage.gaussian_filter(pf.read(head_file).data.clip(-1000), 1)[64:448, 64:448]


def test_the_patch_covariance_is_that_of_the_noise():
    spectrum = ct_spectrum((600, 500)) * (
        1 + np.fft.fftfreq(600)[:, None] * np.fft.fftfreq(500) * 4
    )
    patches = np.lib.stride_tricks.sliding_window_view(coloured(spectrum), (3, 4)).reshape(-1, 12)
    expected = Correlation((autocorrelation(spectrum, spectrum.shape),)).covariance((3, 4))
    assert_allclose(expected, np.cov(patches.T), atol=0.025)


def test_one_pass_is_the_posterior_mean_under_correlated_noise(rng):
    prior, y, spectrum = (
        reference.random_prior(rng, (3, 3)),
        rng.normal(size=(20, 24)),
        ct_spectrum((20, 24)),
    )
    prior.schedule = pf.Schedule((pf.Pass(taper=1e6, vote=0),), stride=1, cutoff=0)
    covariance = 0.8**2 * Correlation((autocorrelation(spectrum, y.shape),)).covariance((3, 3))
    actual = pf.denoise(y, prior=prior, noise=pf.Noise(0.8, spectrum=7 * spectrum))
    assert_allclose(actual, reference.posterior_mean(prior, y, covariance), atol=0.02)


def test_correlated_noise_is_found_and_removed(slice_):
    spectrum = ct_spectrum(slice_.shape)
    y = slice_ + 30 * coloured(spectrum)
    result = pf.solve(y)
    assert result.noise.sigma == pytest.approx(30, rel=0.08)
    assert np.corrcoef(result.noise.spectrum.ravel(), spectrum.ravel())[0, 1] > 0.9
    told = rmse(pf.denoise(y, noise=pf.Noise(30, spectrum=spectrum)), slice_)
    assert rmse(result.image, slice_) < 1.06 * told
    assert told < 0.8 * rmse(pf.denoise(y, noise=30), slice_)


def test_an_uneven_level_is_found(slice_):
    levels = np.broadcast_to(np.linspace(20, 45, slice_.shape[1]), slice_.shape)
    y = slice_ + levels * coloured(ct_spectrum(slice_.shape))
    found = pf.Noise.estimate(y)
    ratios = (found.sigma / np.sqrt(found.weights) / levels)[slice_ > -400]
    assert 0.85 < np.quantile(ratios, 0.05) < np.quantile(ratios, 0.95) < 1.15
    even = pf.Noise(found.sigma, spectrum=found.spectrum)
    assert rmse(pf.denoise(y, noise=found), slice_) < 0.95 * rmse(pf.denoise(y, noise=even), slice_)


def test_uneven_white_noise_is_found_in_a_photo(rng):
    levels = np.broadcast_to(np.linspace(10, 35, 512), (512, 512))
    found = pf.Noise.estimate(camera() + levels * rng.normal(size=levels.shape))
    assert np.median(np.abs(found.sigma / np.sqrt(found.weights) / levels - 1)) < 0.1


def test_uneven_noise_on_a_flat_scene_has_no_bias(rng):
    levels = np.broadcast_to(np.linspace(10, 35, 512), (512, 512))
    found = pf.Noise.estimate(levels * rng.normal(size=levels.shape))
    assert np.mean(found.sigma / np.sqrt(found.weights) / levels) == pytest.approx(1, abs=0.025)


def test_padding_and_clamped_air_are_not_taken_for_quiet(slice_):
    y = np.maximum(slice_ + 30 * coloured(ct_spectrum(slice_.shape)), -990)
    y[:60] = -3024
    assert pf.Noise.estimate(y).sigma == pytest.approx(30, rel=0.08)


def test_white_noise_is_called_white():
    found = pf.Noise.estimate(noisy(camera().astype(float), 15))
    assert (found.spectrum, found.weights, found.gain) == (None, None, 0)
    assert found.sigma == pytest.approx(15, rel=0.04)


@pytest.mark.parametrize("picture", [camera, gravel])
def test_texture_is_not_taken_for_noise(picture):
    y = noisy(picture().astype(float), 3)
    assert rmse(pf.denoise(y), y) < 3


def test_each_slice_and_channel_has_its_own_level(photo):
    y = np.dstack([noisy(photo, 10), noisy(photo, 20, seed=1)])
    assert_allclose(pf.Noise.estimate(y, channel_axis=-1).sigma, [10, 20], rtol=0.1)
    found = pf.Noise.estimate(np.moveaxis(y, -1, 0))
    assert_allclose(
        np.median(found.sigma / np.sqrt(found.weights), axis=(1, 2)), [10, 20], rtol=0.1
    )


def test_a_given_level_keeps_the_spectrum(slice_):
    found = pf.Noise.estimate(slice_ + 30 * coloured(ct_spectrum(slice_.shape)), sigma=20)
    assert found.sigma == pytest.approx(20)
    assert found.spectrum is not None


def test_photon_noise_is_found_and_removed_without_bias(rng):
    clean = 100 + 2.0 * camera()
    y = 100 + 8 * rng.poisson((clean - 100) / 8) + rng.normal(0, 3, clean.shape)
    result = pf.solve(y)
    assert result.noise.gain == pytest.approx(8, rel=0.1)
    assert result.noise.variance(400) == pytest.approx(9 + 8 * 300, rel=0.1)
    assert rmse(result.image, clean) < 0.95 * rmse(pf.denoise(y, noise=(y - clean).std()), clean)
    for region in (clean < 160, clean > 450):
        assert abs((result.image - y)[ndimage.minimum_filter(region, 5)].mean()) < 1


@given(st.floats(0.3, 100), st.floats(0, 3))
def test_the_stabilised_mean_maps_back_to_the_truth(photons, read_noise):
    rng = np.random.default_rng(0)
    y = 10 + 2 * rng.poisson(photons, 100_000) + rng.normal(0, read_noise, 100_000)
    stabiliser = Stabiliser(pf.Noise(read_noise, gain=2, offset=10), y)
    back = stabiliser.inverse(stabiliser.forward(y).mean())
    assert back == pytest.approx(10 + 2 * photons, abs=0.1 * y.std())


def test_clipping_leaves_no_bias():
    clean = np.repeat([[5.0, 128, 250]], 100, axis=1).repeat(150, axis=0)
    restored = pf.denoise(noisy(clean, 20).clip(0, 255))
    assert_allclose(
        [restored[:, n : n + 80].mean() for n in (10, 110, 210)], [5, 128, 250], atol=1.5
    )


def test_relative_weights_get_their_scale(photo):
    weights = np.broadcast_to(np.geomspace(1e4, 9e4, photo.shape[1]), photo.shape)
    y = photo + np.random.default_rng(0).normal(size=photo.shape) * 3000 / np.sqrt(weights)
    assert pf.solve(y, noise=pf.Noise(weights=weights)).noise.sigma == pytest.approx(3000, rel=0.08)


def test_a_weight_of_zero_drops_a_pixel(photo, rng):
    dead = rng.random(photo.shape) < 0.05
    noise = pf.Noise(10, weights=~dead)
    one, other = (
        pf.denoise(np.where(dead, v, noisy(photo, 10)), noise=noise) for v in (np.nan, 1e9)
    )
    assert_array_equal(one, other)
    assert rmse(one, photo) < 7


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_weights_do_not_overflow(photo, scale):
    y = noisy(photo, 10)
    same = pf.Noise(10 * scale**0.5, weights=np.full(photo.shape, scale))
    assert rmse(pf.denoise(y, noise=same), pf.denoise(y, noise=10)) < 1e-3
    weights = np.ones(photo.shape)
    weights[:20] = scale
    assert rmse(pf.denoise(y, noise=pf.Noise(10, weights=weights))[25:], photo[25:]) < 7


@pytest.mark.parametrize("prior", [pf.QGGMRF(), "photo-implicit"])
def test_the_other_priors_take_any_noise(prior, photo):
    y = photo + 15 * coloured(ct_spectrum(photo.shape))
    assert rmse(pf.denoise(y, prior=prior), photo) < 10.5


def test_strength_lowers_the_residual_noise_smoothly():
    spectrum = ct_spectrum((160, 160))
    y, noise = 40 + 30 * coloured(spectrum), pf.Noise(30, spectrum=spectrum)
    left = [pf.denoise(y, prior="ct", noise=noise, strength=s).std() for s in np.arange(0, 2, 0.1)]
    assert left[0] == pytest.approx(y.std())
    assert -0.25 * left[0] < np.diff(left).min() <= np.diff(left).max() < 0


def test_each_tissue_has_its_strength():
    clean = np.repeat([[-800.0, 40, 700]], 70, axis=1).repeat(100, axis=0)
    y, parts = noisy(clean, 30), [np.s_[:, n + 30 : n + 60] for n in (0, 70, 140)]
    plain = pf.denoise(y, prior="ct", noise=30)
    varied = pf.denoise(y, prior="ct", noise=30, strength={"lung": 0.3, (-200, 200): 2})
    lung, soft, bone = (varied[part].std() / plain[part].std() for part in parts)
    assert lung > 2
    assert soft < 0.9
    assert bone == pytest.approx(1, abs=0.02)


def test_keep_leaves_that_share_of_the_noise(head):
    y = noisy(head, 30)
    assert_allclose(pf.denoise(y, keep=0.3), 0.7 * pf.denoise(y) + 0.3 * y, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            lambda: {"noise": pf.Noise(1, weights=-np.ones((40, 40)))},
            "weights must .* not negative",
        ),
        (
            lambda: {"noise": pf.Noise(1, weights=np.ones((3, 3)))},
            "3x3; pass one for each of the 40x40",
        ),
        (lambda: {"noise": pf.Noise(1, weights=np.eye(3))}, "3x3; pass one for each of the 40x40"),
        (lambda: {"noise": pf.Noise(1, spectrum=np.ones(40))}, "spectrum is 40; pass .* 40x40"),
        (lambda: {"keep": 2}, "keep"),
        (lambda: {"strength": {(0, 5): 1, (4, 9): 2}}, "overlap"),
        (lambda: {"strength": {"liver": 1}}, "lung, fat, soft, bone"),
    ],
)
def test_bad_noise_is_refused_by_name(options, cause):
    with pytest.raises(ValueError, match=cause):
        pf.denoise(np.eye(40), **options())


def test_real_scanner_noise_is_removed_and_anatomy_is_not(data):
    scan = pf.read(sorted((data / "ct/series/hcc-liver").iterdir())[10])
    clean = pf.denoise(scan).data
    smooth = ndimage.gaussian_filter(scan.data, 3)
    liver = ndimage.minimum_filter((smooth > 40) & (smooth < 160), 15)
    assert (clean - smooth)[liver].std() < 0.45 * (scan.data - smooth)[liver].std()
    assert np.abs(ndimage.gaussian_filter(clean - scan.data, 6)).max() < 6


def test_real_microscope_noise_is_removed(data):
    y, x = (pf.read(data / f"microscopy/bpae_r_{kind}.tif") for kind in ("noisy", "avg50"))
    assert rmse(pf.denoise(y), x) < 0.64 * rmse(y, x)


@pytest.mark.parametrize(("window", "gain", "offset"), [("hann", 1, 0), ("ramp", 1e6, 9000)])
def test_ct_noise_is_found_in_any_unit(head_file, rng, window, gain, offset):
    x = 0.02 * (1 + pf.read(head_file).data[::2, ::2].clip(-1000) / 1000)
    beam = pf.ParallelBeam(np.linspace(0, np.pi, 400, endpoint=False), 256)
    integrals = beam.forward(x)
    counts = rng.poisson(5e3 * np.exp(-integrals)).clip(1)
    clean, y = (gain * pf.fbp(p, beam, window) + offset for p in (integrals, np.log(5e3 / counts)))
    assert rmse(pf.denoise(y), clean) < 0.55 * rmse(y, clean)


def test_a_picture_that_is_all_grass_is_not_taken_for_correlated_noise():
    grass = camera()[380:, 300:]
    assert pf.Noise.estimate(grass).spectrum is None
    assert rmse(pf.denoise(grass), grass) < 0.4 * np.diff(grass.astype(float)).std()


def test_a_faint_wide_lesion_survives_ct_noise():
    spectrum, inside = ct_spectrum((128, 128)), np.hypot(*np.indices((128, 128)) - 64) < 12
    y, noise = 40 + 40 * coloured(spectrum), pf.Noise(40, spectrum=spectrum)
    without, with_it = (pf.denoise(y + step * inside, prior="ct", noise=noise) for step in (0, 10))
    assert np.mean((with_it - without)[inside]) > 8


@pytest.mark.parametrize("scale", [1, -0.001])
def test_a_small_lesion_is_kept_in_soft_tissue_and_its_mottle_is_not_left_in_air(scale):
    prior, inside = pf.load_prior("ct").rescaled(scale), np.hypot(*np.indices((96, 96)) - 48) < 5
    noise = np.random.default_rng(0).normal(0, 80, (96, 96))

    def denoised(x):
        return pf.denoise(scale * (x + noise), prior=prior, noise=80 * abs(scale)) / scale

    assert np.mean((denoised(40 + 20 * inside) - denoised(40))[inside]) > 0.65 * 20
    assert denoised(-900).std() < 0.8 * denoised(40).std()

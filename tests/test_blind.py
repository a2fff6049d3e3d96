"""Every kind of noise, with nothing told."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import noisy, rmse
from scipy import ndimage
from skimage.data import astronaut, camera, hubble_deep_field, shepp_logan_phantom

import priorfield as pf
from priorfield.cli import main
from priorfield.kernels.spikes import odd_ones, stand_out
from priorfield.noise import fitting
from priorfield.noise.streaks import restreaked
from priorfield.running import route


@pytest.fixture(scope="module")
def cells():
    """From 0 to about 1, and smooth, as behind a lens."""
    return ndimage.gaussian_filter(1 - camera()[40:296, 140:396] / 255, 1.5) ** 2


def best_blur(y, x):
    widths = np.geomspace(0.4, 10, 15)
    return min(rmse(ndimage.gaussian_filter(1.0 * y, one, axes=(0, 1)), x) for one in widths)


def spots(shape, places, width):
    points = np.zeros(shape)
    points[places] = 2 * np.pi * width**2
    return ndimage.gaussian_filter(points, width)


@pytest.mark.parametrize("photons", [0.1, 1, 10])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (7.5, 100)])
def test_few_photons_keep_their_light(cells, rng, photons, gain, offset):
    x = photons * cells / cells.mean()
    counts = rng.poisson(x)
    result = pf.solve(offset + gain * counts)
    restored = (result.image - offset) / gain
    assert result.noise.gain == pytest.approx(gain, rel=0.25)
    assert restored.mean() == pytest.approx(counts.mean(), rel=0.02)
    # So smooth a scene with so little light leaves nothing to gain over the best blur.
    assert rmse(restored, x) < best_blur(counts, x) * (1.15 if photons < 1 else 1)


def test_speckle_is_found(cells, rng):
    x = 0.05 + cells
    y = x * rng.gamma(10, 0.1, x.shape)
    result = pf.solve(y)
    assert result.noise.variance(0.7) ** 0.5 == pytest.approx(0.7 / 10**0.5, rel=0.15)
    assert result.noise.speckle > 0.2
    assert result.image.mean() == pytest.approx(y.mean(), rel=0.01)
    assert rmse(result.image, x) < best_blur(y, x)


@pytest.mark.parametrize("speckle", [1, 1.3])
def test_fully_developed_speckle_is_removed(cells, rng, speckle):
    x = 0.05 + cells
    y = x * rng.gamma(speckle**-2, speckle**2, x.shape)
    assert rmse(pf.denoise(y, noise=pf.Noise(0, speckle=speckle)), x) < 1.15 * best_blur(y, x)


@pytest.mark.parametrize("widths", [(1, 1), (0, 1.5), (1.7, 1.7)])
def test_smoothed_noise_is_nearly_as_good_as_told(photo, rng, widths):
    noise = ndimage.gaussian_filter(rng.normal(size=photo.shape), widths, mode="wrap")
    y = photo + 15 * noise / noise.std()
    spectrum = np.abs(np.fft.fft2(ndimage.gaussian_filter(np.pad([[1.0]], 32), widths))) ** 2
    told = rmse(pf.denoise(y, noise=pf.Noise(15, spectrum=spectrum)), photo)
    assert rmse(pf.denoise(y), photo) < min(1.15 * told, best_blur(y, photo))


@pytest.mark.parametrize("factor", [2, 3])
def test_an_enlarged_image_is_denoised(photo, factor):
    x, y = (ndimage.zoom(one[:100, :100], factor) for one in (photo, noisy(photo, 20)))
    small = rmse(ndimage.zoom(pf.denoise(noisy(photo, 20)[:100, :100], noise=20), factor), x)
    assert rmse(pf.denoise(y), x) < 1.2 * small


def test_coarse_colour_noise_is_removed(rng):
    x = astronaut()[:256, 100:356].astype(float)
    grey = ndimage.gaussian_filter(rng.normal(0, 20, (256, 256, 1)), 0.7, axes=(0, 1))
    colour = ndimage.gaussian_filter(rng.normal(0, 50, x.shape), 2, axes=(0, 1))
    y = x + grey + colour - colour.mean(axis=2, keepdims=True)
    result = pf.solve(y)
    assert "shared between channels" in str(result.noise)
    assert rmse(result.image, x) < 0.65 * rmse(y, x)
    assert_allclose(pf.denoise(y, noise=result.noise), result.image, atol=0.01)


def test_false_colour_is_one_channel(cells, rng):
    def painted(grey):
        return np.clip(3 * grey[..., None] - [0, 255, 510], 0, 255)

    x = 20 + 200 * cells
    grey = np.rint(noisy(x, 25)).clip(0, 255)
    y = painted(grey)
    y[5:8, 10:60] = 0, 0, 255  # a scale bar
    result = pf.solve(y)
    assert "one channel behind the colours" in str(result.noise)
    assert_array_equal(result.image[5:8, 10:60], y[5:8, 10:60])
    expected = rmse(painted(pf.denoise(grey))[20:], painted(x)[20:])
    assert rmse(result.image[20:], painted(x)[20:]) < 1.05 * expected


@pytest.mark.parametrize("shape", [(256, 1), (1, 256)])
def test_offsets_of_lines_are_removed(cells, rng, shape):
    plain = noisy(100 * cells, 5)
    result = pf.solve(plain + rng.normal(0, 5, shape))
    assert result.noise.lines
    assert result.noise.sigma == pytest.approx(5, rel=0.1)
    assert rmse(result.image, 100 * cells) < 1.9 * rmse(pf.denoise(plain), 100 * cells)


def test_bars_and_a_horizon_are_no_lines():
    x = 100 + 60 * (np.arange(200)[:, None] // 9 % 2) + np.zeros(200)
    assert not pf.Noise.estimate(noisy(x, 10)).lines


def test_hot_and_dead_pixels_are_counted_and_beads_stay(cells, rng):
    beads = tuple(np.indices((3, 3)).reshape(2, -1) * 80 + 40)
    x = 200 + 100 * cells + 800 * spots(cells.shape, beads, 0.9)
    plain = noisy(x, 6)
    faulty = (rng.random(x.shape) < 0.01) & (spots(x.shape, beads, 3) < 0.05)
    result = pf.solve(np.where(faulty, rng.choice([0, 700, 4095], x.shape), plain))
    assert result.noise.outliers == pytest.approx(faulty.sum(), rel=0.05)
    assert f"{result.noise.outliers} hot or dead pixels mended" in str(result.noise)
    assert result.noise.sigma == pytest.approx(6, rel=0.1)
    assert rmse(result.image, x) < 1.2 * rmse(pf.denoise(plain), x)
    assert_allclose(result.image[beads], x[beads], rtol=0.03)


def test_salt_and_pepper_beside_edges_is_mended(rng):
    x = ndimage.gaussian_filter(255 * shepp_logan_phantom()[::2, ::2], 0.6) + 20
    y = np.where(rng.random(x.shape) < 0.03, rng.choice([0, 300], x.shape), noisy(x, 3))
    assert rmse(pf.denoise(y), x) < 0.6 * rmse(ndimage.median_filter(y, 3), x)


def test_a_few_stars_stay_in_a_smooth_sky(rng):
    stars = np.array([50, 130, 200]), np.array([60, 220, 111])
    x = np.linspace(0, 30, 256) + 150 * spots((256, 256), stars, 1)
    assert_allclose(pf.denoise(noisy(x, 10))[stars], x[stars], rtol=0.2)


def test_a_seam_stays_sharp_in_a_smooth_scene():
    x = np.linspace(0, 100, 256)[:, None] + 25 * (np.arange(256) > 130)
    result = pf.plan(noisy(x[:, :128], 10)).solve(noisy(x, 10)).image
    assert np.mean(result[:, 131] - result[:, 130]) > 13


def test_a_dark_photo_is_no_magnitude(photo):
    assert not pf.Noise.estimate(noisy(photo[:64, :64], 3)).rician
    sky = hubble_deep_field()[:512, :512]
    assert_allclose(pf.denoise(sky).mean(axis=(0, 1)), sky.mean(axis=(0, 1)), rtol=0.01)


def test_bright_beads_do_not_spoil_the_dim_parts(cells, rng):
    beads, dim = spots(cells.shape, tuple(rng.integers(9, 247, (2, 12))), 1.5), 3 + 20 * cells
    far = beads == 0
    errors = [rmse(pf.denoise(rng.poisson(dim + peak * beads))[far], dim[far]) for peak in (0, 5e4)]
    assert errors[1] < 1.25 * errors[0]


def test_one_dim_slice_does_not_spoil_a_stack(cells):
    x = np.array([100 * cells] * 3 + [cells])
    y = x + np.array([8, 8, 8, 0.08])[:, None, None] * noisy(0 * x, 1)
    together = pf.denoise(y)
    for n in (0, 3):
        assert rmse(together[n], x[n]) < 1.25 * rmse(pf.denoise(y[n]), x[n])


@pytest.mark.parametrize("air", [1, 0], ids=["noisy air", "masked air"])
def test_the_floor_of_a_magnitude_is_removed(rng, air):
    head = shepp_logan_phantom()[::2, ::2]
    inside = ndimage.binary_fill_holes(head > 0)
    x = ndimage.gaussian_filter(300 * np.minimum(head, 0.5) + 20, 0.6) * inside
    y = np.hypot(noisy(x, 18), noisy(0 * x, 18, seed=1)) * np.where(inside, 1, air)
    result, dark = pf.solve(y), inside & (x < 22)
    assert result.noise.rician
    assert y[dark].mean() > 28
    assert result.image[dark].mean() == pytest.approx(20, abs=4)


def test_real_magnitudes_are_recognised(data):
    phantom = pf.read(data / "mri/phantom_t1.nii.gz")
    result, uniform = pf.solve(phantom), np.s_[6, 90:170, 90:170]
    assert result.noise.rician
    before, after = (np.diff(one.data[uniform]).std() for one in (phantom, result.image))
    assert after < before / 2
    # Neighbouring slices differ by a noise of 107 there.
    level = result.noise.sigma / np.sqrt(pf.Noise.estimate(phantom).weights[uniform])
    assert level.mean() == pytest.approx(107, rel=0.25)
    assert pf.Noise.estimate(pf.read(data / "mri/diffusion")).rician


def test_streaks_are_found_where_they_turn(rng):
    radii = np.hypot.outer(*[np.fft.fftfreq(256)] * 2)
    gains = np.sqrt(radii) * np.cos(np.pi * radii.clip(max=0.5))
    even = np.fft.ifft2(np.fft.fft2(rng.normal(size=radii.shape)) * gains).real
    streaks = 1.3 * np.exp(1j * np.linspace(0, 2 * np.pi, 256)) * np.ones((256, 1))
    y = pf.Image(40 + 30 * restreaked(even, streaks) / even.std(), unit="HU")
    result = pf.solve(y)
    assert result.noise.streaks
    without = pf.Noise(**vars(result.noise) | {"streaks": False})
    assert result.image.data.std() < 0.9 * pf.denoise(y, noise=without).data.std()


def test_clean_images_are_left_alone(capsys, tmp_path):
    x = 255 * shepp_logan_phantom()
    assert rmse(pf.denoise(camera()), camera()) < 3
    np.save(tmp_path / "x.npy", x)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["denoise", str(tmp_path / "x.npy"), str(tmp_path / "y.npy")])
    assert "no noise was found, so nothing was removed" in capsys.readouterr().out
    assert_array_equal(np.load(tmp_path / "y.npy"), np.float32(x))


def test_a_test_chart_is_no_noise(rng):
    x = np.kron(rng.integers(0, 255, (6, 6)), np.ones((40, 40)))
    x[80:160, 80:160] = 255 * (rng.random((80, 80)) < 0.5)
    assert_array_equal(pf.denoise(x), x)


def test_a_known_camera_is_believed(cells, rng, capsys, tmp_path):
    y = noisy(100 + 3.0 * rng.poisson(20 * cells), 4)
    found = pf.solve(y, noise=pf.Noise(gain=3, offset=100)).noise
    assert (found.gain, found.offset, found.sigma) == (3, 100, pytest.approx(4, rel=0.15))
    np.save(tmp_path / "y.npy", y)
    with pytest.raises(SystemExit, match=r"^0$"):
        paths = str(tmp_path / "y.npy"), str(tmp_path / "x.npy")
        main(["denoise", *paths, "--gain", "3", "--offset", "100"])
    assert "dark level of 100, shot noise with a gain of 3" in capsys.readouterr().out


@pytest.mark.parametrize("error", [0.6, 2])
def test_a_wrong_estimate_is_refitted(cells, monkeypatch, error):
    fit, y = fitting._fit_noise, noisy(30 * cells, 10)
    monkeypatch.setattr(fitting, "_fit_noise", lambda *arguments: fit(*arguments).scaled(error))
    monkeypatch.setattr(fitting, "EVEN", np.inf)
    assert pf.solve(y).noise.sigma == pytest.approx(10, rel=0.2)


def test_texture_is_no_reason_for_a_refit(cells, rng, monkeypatch):
    fit, y = fitting._fit_noise, ndimage.gaussian_filter(noisy(0 * cells, 30), 0.7)
    found = pf.Noise.estimate(y).sigma
    monkeypatch.setattr(fitting, "_fit_noise", lambda *arguments: fit(*arguments).scaled(0.6))
    assert pf.solve(y).noise.sigma == pytest.approx(0.6 * found)


def test_coarse_noise_under_fine_noise_is_found(cells, rng):
    coarse = 1.5 * ndimage.gaussian_filter(rng.normal(0, 15, cells.shape), 2)
    y = noisy(100 * cells, 15) + coarse
    assert rmse(pf.denoise(y), 100 * cells) < 0.97 * rmse(pf.denoise(y, noise=15), 100 * cells)


def test_noise_alone_does_not_make_a_picture_ct(cells):
    assert pf.solve(noisy(300 * cells, 2000)).prior.name == "cells"


def test_an_estimate_that_stays_wrong_is_reported(cells, monkeypatch):
    monkeypatch.setattr(fitting.NoiseModel, "scaled", lambda *_: pf.Noise(30))
    with pytest.warns(UserWarning, match="even after a refit"):
        pf.denoise(noisy(30 * cells, 10))


def test_a_blur_gets_the_same_estimate(cells, rng):
    blur = pf.Blur(np.outer(*[np.hanning(7)] * 2) / 9, "reflect")
    y = rng.poisson(blur.forward(2 + 200 * cells)).astype(float)
    y[::40, ::40] = 4000
    assert str(pf.solve(y, blur, effort="fast").noise) == str(pf.Noise.estimate(y))


def test_an_estimate_follows_named_axes(cells):
    y = 50 * cells + np.linspace(2, 9, 256) * noisy(np.zeros((3, 256, 256)), 1)
    plain, moved = (
        pf.Noise.estimate(y),
        pf.Noise.estimate(pf.Image(y.transpose(1, 2, 0), axes="yxt")),
    )
    assert moved.sigma == plain.sigma
    assert_array_equal(moved.weights, plain.weights.transpose(1, 2, 0))


def test_frames_of_one_scene_get_one_estimate(cells):
    frames = [np.random.default_rng(seed).poisson(2 + 10 * cells) for seed in range(5)]
    levels = [pf.Noise.estimate(one).variance(7) ** 0.5 for one in frames]
    assert np.ptp(levels) < 0.05 * 7**0.5


@settings(max_examples=8)
@given(st.floats(1e-6, 1e6), st.floats(0, 10))
def test_the_estimate_follows_any_gain_and_offset(photo, gain, offset):
    y = noisy(photo, 12)
    moved = pf.Noise.estimate(gain * (y + 100 * offset + 100))
    assert moved.sigma == pytest.approx(gain * pf.Noise.estimate(y).sigma, rel=0.01)


def test_blocks_agree_under_every_kind_of_noise(cells, rng, monkeypatch):
    da = pytest.importorskip("dask.array")
    x = np.tile(2 + 6 * cells, (1, 6))
    y = np.float32(rng.poisson(x) + rng.normal(0, 1, (256, 1)) + 90 * (rng.random(x.shape) < 2e-3))
    whole = pf.solve(y, effort="fast")
    assert whole.noise.lines and whole.noise.outliers and whole.noise.gain
    monkeypatch.setattr(route, "_dask_block", lambda _: 256 * 1200)
    blocks = pf.denoise(da.from_array(y, 256), effort="fast")
    assert rmse(blocks.compute(), whole.image) < 0.01 * rmse(y, x)


def test_spikes_are_measured_as_defined(rng):
    padded = rng.normal(size=(12, 13)).astype("f4")
    excess, spread = stand_out(padded)
    for i, j in np.ndindex(excess.shape):
        block = padded[i : i + 5, j : j + 5]
        near = np.sort(np.delete(block[1:4, 1:4], 4))
        every = np.sort(np.r_[near, np.delete(block[::2, ::2], 4)])
        assert excess[i, j] == pytest.approx(block[2, 2] - block[2, 2].clip(near[1], near[-2]))
        expected = every[-2] - near[1] if excess[i, j] < 0 else near[-2] - every[1]
        assert spread[i, j] == pytest.approx(expected)


def test_neighbours_are_ranked_as_defined(rng):
    padded = rng.normal(size=(12, 13)).astype("f4")
    medians, ranges = odd_ones(padded)
    for i, j in np.ndindex(medians.shape):
        own, ring = padded[i + 1, j + 1], np.sort(np.delete(padded[i : i + 3, j : j + 3], 4))
        assert medians[i, j] == pytest.approx(own if ring[2] <= own <= ring[5] else np.median(ring))
        assert ranges[i, j] == pytest.approx(ring[5] - ring[2])


@pytest.mark.parametrize(
    ("photons", "gain", "dark"), [(0.005, 1, 0), (0.02, 0.37, 9), (0.1, 8, 100)]
)
def test_sparse_photons_keep_their_light_and_make_no_spots(photons, gain, dark, rng):
    counts = rng.poisson(photons, (256, 256))
    result = pf.solve(dark + gain * counts)
    light = (result.image - dark) / gain
    assert (result.noise.gain, result.noise.offset) == pytest.approx((gain, dark), rel=1e-4)
    assert light.mean() == pytest.approx(counts.mean(), rel=0.02)
    assert light.std() < 0.06 * counts.std()


def test_thin_drawn_lines_are_not_taken_for_sparse_photons():
    drawing = np.eye(128) + np.eye(128, k=30) + np.eye(128, k=-50)
    assert not pf.Noise.estimate(drawing).gain

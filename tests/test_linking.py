"""Planes of a stack help each other, and keep what is their own."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import noisy, rmse
from scipy import ndimage

import priorfield as pf
from priorfield.cli import main
from priorfield.kernels.groups import find_noise, nearest
from priorfield.noise.spectrum import Correlation, autocorrelation
from priorfield.stacks import motion
from priorfield.stacks.merging import merged


def gain(y, clean, **options):
    """The error with links, over that without."""
    linked, apart = (rmse(pf.denoise(y, link=link, **options), clean) for link in (True, False))
    return linked / apart


@pytest.fixture(scope="module")
def still(photo):
    return np.array([photo[:96, :96]] * 8, np.float32)


def test_groups_are_the_nearest_patches_within_reach(rng):
    counts = np.array([5, 9, 8])
    places, rows = np.indices(counts).reshape(3, -1).T, rng.random((360, 16), np.float32)
    leaders = np.array([[0, 0, 0], [2, 4, 4], [4, 8, 3]])
    for leader, group in zip(leaders, nearest(rows, counts, leaders, 2, 20), strict=True):
        distances = np.square(rows - rows[np.ravel_multi_index(leader, counts)]).sum(axis=1)
        distances[np.abs(places - leader).max(axis=1) > 2] = np.inf
        assert set(group) == set(np.argsort(distances)[:20])


@pytest.mark.parametrize("is_white", [True, False])
def test_a_group_finds_the_noise_that_its_gaussian_expects(rng, is_white):
    pilot, y = rng.normal(size=(2, 40, 32)).astype(np.float32)
    root, spreads = rng.normal(size=(32, 32)), rng.uniform(1, 2, (1, 32)).astype(np.float32)
    noise = np.float32(np.eye(32) + (not is_white) * root @ root.T / 32)
    group = rng.permutation(40)[None, :25].astype(np.uint64)
    sums, counts = find_noise(pilot, y, group, spreads, noise, 1.25, 0.5, 0.0)
    clean, seen, whole = pilot[group[0]], y[group[0]], spreads.T * noise * spreads
    mean = (clean.mean(axis=0) + seen.mean(axis=0)) / 2
    expected = (seen - mean) @ np.linalg.solve(1.25 * np.cov(clean.T, bias=True) + whole, whole)
    assert_allclose(sums[group[0]], expected, atol=1e-3)
    assert_array_equal(np.flatnonzero(counts), np.sort(group[0]))


@given(st.integers(2, 20), st.integers(16, 70), st.sampled_from([(), (0.5,)]))
def test_merging_leaves_the_noise_that_it_reports(planes, side, shared):
    white = np.random.default_rng(planes).standard_normal((planes + 1, side, 256), np.float32)
    y = (white[1:] + white[:-1]) / np.float32(2**0.5) if shared else white[1:]
    x, left = merged(y + 50, np.ones_like(y), Correlation(slices=shared), None, 16)
    assert 0.75 < rmse(x, 50) / rmse(left, 0) < 1.08
    assert left.mean() < 1.25 * ((1 + len(shared)) / min(planes, 16)) ** 0.5


def test_the_noise_after_a_blur_is_known(rng):
    powers = np.exp(-((6 * np.hypot.outer(*[np.fft.fftfreq(512)] * 2)) ** 2))
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=(512, 512))) * powers**0.5).real
    found = Correlation((autocorrelation(powers, noise.shape),)).after_blur(2)
    assert found == pytest.approx(ndimage.gaussian_filter(noise, 2).std() / noise.std(), rel=0.05)


def test_motion_is_found_to_a_fraction_of_a_pixel(photo):
    y = noisy(np.array([photo, ndimage.shift(photo, (5.5, -3), mode="mirror")]), 10)
    assert_allclose(np.median(motion.flows(np.float32(y)), axis=(0, 1, 2)), (5.5, -3), atol=0.3)


@pytest.mark.parametrize(("drift", "most"), [(0, 0.7), (3, 0.8)])
def test_frames_of_one_scene_help_each_other(photo, rng, drift, most):
    clean = np.array([photo[drift * n :, drift * n :][:128, :128] for n in range(8)])
    y = 8.0 * rng.poisson(clean / 8)
    assert [link.follows for link in pf.plan(y).links] == [drift > 0]
    assert gain(y, clean) < most


def test_a_flash_stays_in_its_frame(rng):
    radii = np.hypot.outer(*[np.arange(96) - 41] * 2)
    flash = 25 * np.exp(-((radii / 3) ** 2) / 2)
    y = rng.poisson(20 + np.multiply.outer(np.arange(12) == 5, flash))
    shares = (pf.denoise(y) - 20)[:, radii < 6].sum(axis=1) / flash[radii < 6].sum()
    assert shares[5] > 0.8
    assert np.abs(np.delete(shares, 5)).max() < 0.1


def test_blinking_spots_and_faint_activity_lose_nothing(still, rng):
    spots = ndimage.gaussian_filter(2000.0 * (rng.random(still.shape) < 3e-4), (0, 1.3, 1.3))
    activity = ndimage.gaussian_filter(rng.normal(0, 100, still.shape), (0, 5, 5))
    for change in (spots, activity):
        clean = ndimage.gaussian_filter(still, (0, 3, 3)) + change
        assert gain(noisy(clean, 40), clean, noise=40) < 1.02


def test_bleaching_is_kept(still, rng):
    clean = still / 10 * np.exp(-0.01 * np.arange(8))[:, None, None]
    y = rng.poisson(clean)
    shares = pf.denoise(y).sum(axis=(1, 2)) / y.sum(axis=(1, 2))
    assert np.ptp(shares) < 0.01


def test_unrelated_images_are_not_linked(photo):
    y = noisy(np.array([np.rot90(photo, n) for n in range(4)]), 20)
    assert_array_equal(pf.denoise(y), pf.denoise(y, link=False))


def test_unrelated_images_with_unlike_noise_are_each_as_if_alone(photo, rng):
    y = np.array([4.0 * rng.poisson(photo / 4), noisy(photo[::-1] / 10, 0.5), noisy(photo.T, 30)])
    assert_allclose(pf.denoise(y), [pf.denoise(one) for one in y], atol=1e-3)


def test_every_frame_gains_beside_a_cut_between_scenes(still):
    y = noisy(clean := np.concatenate([still, 255 - still.mT]), 25)
    linked, apart = (pf.denoise(y, noise=25, link=link) for link in (True, False))
    for n in range(16):
        assert rmse(linked[n], clean[n]) < 0.8 * rmse(apart[n], clean[n])


def test_copies_of_a_frame_are_no_new_evidence(still):
    y = noisy(still[:2], 25).repeat(4, axis=0)
    moved = np.array([one[n:, n:][:88, :88] for n, one in enumerate(y)])
    assert [link.has_copies for link in pf.plan(moved, noise=25).links] == [True]
    assert gain(y, still, noise=25) < 1.02


def test_two_axes_are_linked_together(still):
    slices = np.array([ndimage.shift(still[0], 0.3 * n, mode="mirror") for n in range(6)])
    clean = np.multiply.outer([1, 0.8, 0.6, 0.5], slices)
    y = pf.Image(noisy(clean, 25), axes="rzyx")
    assert "along r, along z" in repr(pf.plan(y, noise=25))
    by_echo = np.array([pf.denoise(one, noise=25) for one in y.data])
    assert rmse(pf.denoise(y, noise=25).data, clean) < 0.8 * rmse(by_echo, clean)


def test_channels_and_gaps_are_linked_too(still):
    clean = np.stack([still, 255 - still / 2], axis=-1)
    y = noisy(clean, 25)
    y[3, 10:40, 20:50] = np.nan
    known = np.isfinite(y)
    linked, apart = (pf.denoise(y, channel_axis=-1, link=link) for link in (True, False))
    assert_array_equal(np.isfinite(linked), known)
    assert rmse(linked[known], clean[known]) < 0.75 * rmse(apart[known], clean[known])


def test_a_weaker_strength_leaves_more_noise(still):
    y = noisy(still, 25)
    changes = [rmse(pf.denoise(y, noise=25, strength=one), y) for one in (0.1, 0.5, 1, 2)]
    assert changes == sorted(changes)
    assert changes[0] < 3


def test_a_linked_plan_serves_one_frame_too(still):
    y = noisy(still, 25)
    plan = pickle.loads(pickle.dumps(pf.plan(y, noise=25, prior="photo")))
    assert_array_equal(plan.solve(y).image, pf.denoise(y, noise=25, prior="photo"))
    assert_array_equal(plan.solve(y[0]).image, plan.solve(y[:1]).image[0])


def test_the_command_can_keep_planes_apart(still, tmp_path):
    np.save(source := tmp_path / "in.npy", y := np.float32(noisy(still, 25)))
    output = tmp_path / "out.npy"
    with pytest.raises(SystemExit, match="0"):
        main(["denoise", str(source), str(output), "--no-link"])
    assert_allclose(np.load(output), pf.denoise(y, link=False), atol=1e-3)


def test_the_slices_of_a_scan_help_each_other_if_they_are_alike(body, rng):
    beam = pf.ParallelBeam(np.arange(60) * np.pi / 60, 128)
    truth = np.array([ndimage.shift(body, 0.3 * n, order=1) for n in range(6)])
    counts = rng.poisson(3e3 * np.exp(-beam.forward(truth))).clip(1)
    y, noise = np.log(3e3 / counts), pf.Noise(weights=counts)
    linked, apart = (pf.reconstruct(y, beam, noise=noise, link=link) for link in (True, False))
    assert rmse(linked, truth) < 0.9 * rmse(apart, truth)
    blobs = ndimage.gaussian_filter(rng.normal(size=truth.shape), (0, 3, 3)) * (body > 0.01)
    assert not pf.plan(beam.forward(blobs), beam).links

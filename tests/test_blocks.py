"""Dask arrays, and arrays that are cut into blocks, against the same solved whole."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import noisy, rmse
from scipy import ndimage
from skimage import data as pictures

import priorfield as pf
from priorfield.images.blocks import Cut, Tiling
from priorfield.running import route

da = pytest.importorskip("dask.array")


@pytest.fixture
def in_blocks(monkeypatch):
    def solve(y, most, operator=None, **options):
        monkeypatch.setattr(route, "_dask_block", lambda *_: most)
        result = pf.solve(da.from_array(y, 50), operator, **options)
        assert sum("from-value" in name for name in result.image.dask.layers) > 1
        return result.image.compute()

    return solve


@pytest.fixture(scope="module")
def whole_head(head_file):
    return pf.read(head_file).data


@given(
    st.lists(
        st.tuples(st.integers(1, 60), st.integers(1, 4), st.integers(0, 5)), min_size=1, max_size=3
    )
)
def test_blocks_cover_every_value_once_and_start_on_the_grid(axes):
    shape, cuts = tuple(axis[0] for axis in axes), [Cut(*axis[1:]) for axis in axes]
    most, seen = 20 ** len(shape), np.zeros(shape, int)
    tiling = Tiling.within(most, shape, cuts)
    for number, block in enumerate(tiling.blocks()):
        seen[block.outer][block.inner] += 1
        assert seen[block.outer].size <= most
        assert all(side.start % cut.step == 0 for side, cut in zip(block.outer, cuts, strict=True))
        assert tiling.covers(number + 1, block.core)
        assert not tiling.covers(number, block.core)
    assert (seen == 1).all()


@pytest.mark.parametrize("noise", [40, None])
def test_tiles_of_a_padded_slice_leave_no_seam(whole_head, in_blocks, noise):
    y = np.where(whole_head > -1500, noisy(whole_head, 40), whole_head)
    assert np.abs(in_blocks(y, 340**2, noise=noise) - pf.denoise(y, noise=noise)).max() < 0.4


def test_slabs_of_a_volume_leave_no_seam(head, in_blocks):
    y = noisy(np.stack([head[n : n + 40, 20:60] for n in range(70)]), 40)
    options = {"prior": "ct-3d", "noise": 40}
    assert np.abs(in_blocks(y, 32 * 40**2, **options) - pf.denoise(y, **options)).max() < 0.4


@pytest.mark.parametrize(("shape", "most"), [((72, 40, 40), 40**3), ((4, 48, 800), 120_000)])
def test_linked_planes_leave_no_seam(photo, in_blocks, shape, most):
    scene = np.tile(photo, 6)
    y = noisy(
        np.array([scene[n // 2 :][: shape[1], n : n + shape[2]] for n in range(shape[0])]), 20
    )
    assert pf.plan(y, noise=20).links
    assert np.abs(in_blocks(y, most, noise=20) - pf.denoise(y, noise=20)).max() < 0.4


def test_planes_are_linked_within_blocks_too_small_for_margins(photo, in_blocks):
    clean = np.array([photo[:40, :40]] * 32)
    y = noisy(clean, 20)
    apart = rmse(pf.denoise(y, noise=20, link=False), clean)
    assert rmse(in_blocks(y, 8 * 40**2, noise=20), clean) < 0.75 * apart


@pytest.mark.parametrize("case", ["photons", "uneven", "colour", "components", "adapted", "qggmrf"])
def test_all_blocks_share_the_noise_and_the_prior(photo, rng, in_blocks, case):
    stack, options, sigma = np.stack([photo * gain for gain in (1, 0.2, 0.6, 0.9)]), {}, 10
    y = noisy(stack, sigma)
    if case == "photons":
        y, sigma = 4.0 * rng.poisson(stack / 4), 5
    elif case == "uneven":
        y = stack + np.linspace(8, 30, 160) * ndimage.gaussian_filter(
            noisy(0 * stack, 2), (0, 0.6, 0.6)
        )
    elif case == "colour":
        y = noisy(pictures.astronaut()[:384, 100:196].reshape(4, 96, 96, 3), sigma)
    elif case == "components":
        y, options = noisy(np.stack([stack, 255 - stack / 2]), sigma), {"channel_axis": 0}
    else:
        options["prior"] = pf.train(photo, patch=5, components=6) if case == "adapted" else case
    tolerance = 0.2 if case == "qggmrf" else 0.01  # a minimisation stops at its own tolerance
    options["link"] = False
    difference = in_blocks(y, y.size // 3, **options) - pf.denoise(y, **options)
    assert np.abs(difference).max() < tolerance * sigma


def test_a_large_volume_is_decided_from_a_sample(photo, monkeypatch):
    clean = np.tile(photo, (12, 2, 2))
    y = (clean + np.linspace(8, 25, 12)[:, None, None] * noisy(0 * clean, 1)).astype(np.float32)
    whole = pf.denoise(y, effort="fast")
    for module in ("images.volume", "planning.measured", "running.route"):
        monkeypatch.setattr(f"priorfield.{module}.SAMPLE_VALUES", 10**6)
    sampled = pf.solve(y, effort="fast")
    assert sampled.noise.weights.shape == y.shape
    assert rmse(sampled.image, clean) < 1.02 * rmse(whole, clean)
    lazy = pf.denoise(da.from_array(y, (5, 99, 99)), effort="fast")
    assert lazy.chunksize == (5, 99, 99)
    assert np.abs(lazy.compute() - sampled.image).max() < 0.05


def test_a_huge_dask_array_is_not_read_whole():
    y = da.random.default_rng(0).normal(100, 5, (2000, 1024, 1024), chunks=(8, 512, 512))
    assert pf.plan(y, noise=5).links
    result = pf.solve(y, link=False)
    assert result.noise.sigma == pytest.approx(5, rel=0.05)
    assert result.image[1000, :64, :64].compute().std() < 1
    assert np.trace(pf.train(y[:40], patch=2, components=1).covariances[0]) == pytest.approx(
        100, 0.05
    )


def test_a_scan_is_reconstructed_by_slices(head, in_blocks):
    beam = pf.ParallelBeam(np.arange(40) * np.pi / 40, 64)
    truth = np.stack([np.pad(head[n : n + 40, 20:60] + 1024, 12) for n in range(0, 40, 10)]) / 5e4
    counts = np.random.default_rng(0).poisson(1e4 * np.exp(-beam.forward(truth)))
    y = np.log(1e4 / counts)
    whole = pf.reconstruct(y, beam, noise=pf.Noise(weights=counts))
    cut = in_blocks(y, 30_000, beam, noise=pf.Noise(weights=da.from_array(counts)))
    assert rmse(cut, truth) == pytest.approx(rmse(whole, truth), rel=0.05)
    # The slices of a block share the lengths of their conjugate-gradient steps.
    assert rmse(cut, whole) < 0.3 * rmse(whole, truth)


def test_what_cannot_be_cut_is_refused():
    with pytest.raises(ValueError, match=r"y\.compute"):
        pf.reconstruct(da.ones((64, 64)), pf.Blur(np.ones((3, 3))))

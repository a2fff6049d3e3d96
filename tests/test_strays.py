"""Rays that disagree with the rest lose their weight, and real things keep theirs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import rmse
from scipy import ndimage
from test_projectors import chords, disc, turn
from test_tomography import BEAM, scan

import priorfield as pf
from priorfield.images.fill import fill_lines
from priorfield.images.median import running_median
from priorfield.io.scans import read_scan
from priorfield.tomography.strays import evident_strays

FAN = pf.FanBeam(turn(120, 360), 140, 2.4, source_to_axis=300, source_to_detector=600, shape=128)


def solved(counts, beam=BEAM, **options):
    y = np.log(3e4 / counts)
    return pf.solve(y, beam, noise=pf.Noise(weights=counts), **{"effort": "fast"} | options)


def spoilt(counts, rng):
    counts, hits = counts.astype(float), rng.choice(counts.size, 12, replace=False)
    counts.flat[hits] += 4e4
    counts[20] *= 0.6
    counts[41] = 3e4
    return counts, hits


@given(st.integers(0, 99), st.sampled_from([0, 1, 2]), st.sampled_from([3, 7, 9]))
def test_the_running_median_is_scipys(seed, axis, side):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=rng.integers(5, 30, 3)).astype(np.float32).T
    expected = ndimage.median_filter(values, side, axes=(axis,), mode="mirror")
    assert_array_equal(running_median(values, axis, side), expected)


@pytest.mark.parametrize(
    ("beam", "options"),
    [(BEAM, {}), (FAN, {}), (BEAM, {"prior": "qggmrf", "effort": "balanced"})],
)
def test_zingers_and_bad_views_cost_little(body, rng, beam, options):
    counts = scan(body, beam)[1]
    bad, hits = spoilt(counts, rng)
    sound, result = (solved(one, beam, **options) for one in (counts, bad))
    told = pf.Noise(weights=np.where(bad == counts, counts, 0))
    best = pf.reconstruct(np.log(3e4 / counts), beam, noise=told, **{"effort": "fast"} | options)
    assert rmse(result.image, body) < 1.05 * rmse(best, body)
    assert sound.rays.set_aside < 10
    assert 2 * beam.detectors + 10 <= result.rays.set_aside < 2 * beam.detectors + 40
    assert not result.rays.trust[[20, 41]].any()
    assert np.count_nonzero(result.rays.trust.flat[hits]) <= 1
    assert 0.5 < sound.rays.residual.std() < 2


def test_a_zingers_spill_on_an_edge_goes_with_it():
    beam = pf.ParallelBeam(turn(180, 180), 128)
    counts = scan(disc(beam, 63) + disc(beam, 20), beam)[1].astype(float)
    counts[60, 45:47] *= 20, 1.3
    counts[120, 0] *= 1.5
    trust = solved(counts, beam).rays.trust
    assert not trust[[60, 60, 120], [45, 46, 0]].any()


def test_the_order_of_the_views_makes_no_difference(body, rng):
    counts, order = spoilt(scan(body)[1], rng)[0], rng.permutation(60)
    shuffled = solved(counts[order], pf.ParallelBeam(BEAM.angles[order], 128, 1.2))
    assert rmse(shuffled.image, solved(counts).image) < 0.03 * body.std()


def test_a_plug_in_scanner_resists_them_too(body, rng):
    pytest.importorskip("astra")
    import astra

    from priorfield.interop.astra import AstraOperator

    geometry = astra.create_proj_geom("parallel", 1.0, 128, BEAM.angles)
    beam = AstraOperator(astra.create_projector("linear", geometry, astra.create_vol_geom(128)))
    counts = scan(body, beam)[1]
    errors = [rmse(solved(one, beam).image, body) for one in (counts, spoilt(counts, rng)[0])]
    assert errors[1] < 1.15 * errors[0]


@pytest.mark.parametrize("views", [30, 180])
@pytest.mark.parametrize("thing", ["wires", "foil", "crack", "block"])
def test_thin_and_straight_things_keep_their_rays(views, thing):
    beam = pf.ParallelBeam(turn(views, 180), 128)
    image = 0.5 * disc(beam, 55)
    match thing:
        case "wires":
            image[[64, 30, 90], [64, 50, 100]] = 0.3
        case "foil":
            image[50, 30:100] = 0.04
        case "crack":
            image[:, 70] = 0
        case "block":
            image[30:90, 40:95] = 0.03
    result = solved(scan(image, beam)[1], beam)
    assert result.rays.set_aside < 0.001 * result.rays.total
    changed = image != 0.5 * disc(beam, 55)
    contrasts = [np.mean(one[changed] - 0.01) for one in (result.image, image)]
    assert contrasts[0] / contrasts[1] > 0.75


def test_metal_leaves_no_bands_and_does_not_set_the_scale(rng):
    beam = pf.ParallelBeam(turn(180, 180), 128, 2.0)
    tissue = chords(beam, 110) + 0.1 * chords(beam, 15, 0, 10) + chords(beam, 12, 10, -50)
    steel = (chords(beam, 9, 50, 0) + chords(beam, 11, -50, 5)) / 0.02
    light = np.exp(-tissue) * (np.exp(-1.2 * steel) + np.exp(-0.3 * steel)) / 2 + 2e-4
    counts = rng.poisson(3e4 * light).clip(1)
    truth, result = pf.fbp(tissue, beam, "hann"), solved(counts, beam)
    is_steel = pf.fbp(steel, beam, "hann") > 0.1
    soft = (disc(beam, 100) > 0) & ~ndimage.binary_dilation(is_steel, iterations=3)
    bridged = pf.fbp(fill_lines(np.log(3e4 / counts), steel == 0), beam, "hann")
    assert rmse(result.image[soft], truth[soft]) < 0.7 * rmse(bridged[soft], truth[soft])
    assert np.median(result.image[is_steel]) > 0.1
    assert result.prior.means.max() < 0.06
    assert 0.8 < result.rays.distrusted / np.count_nonzero(steel) < 1.6


def test_a_dense_part_whose_rays_agree_keeps_them(rng):
    beam = pf.ParallelBeam(turn(180, 180), 128, 2.0)
    image = 0.5 * disc(beam, 110)
    image[40:50, 60:70] = 0.07
    result = solved(scan(image, beam)[1], beam)
    assert result.rays.distrusted < 0.2 * np.count_nonzero(beam.forward(1.0 * (image == 0.07)))
    assert_allclose(result.image[42:48, 62:68].mean(), 0.07, rtol=0.03)


def test_keep_leaves_that_share_of_fbps_noise(body):
    counts = scan(body)[1]
    smooth, mixed = (solved(counts, keep=share).image for share in (0, 0.25))
    inside, plain = disc(BEAM, 70) > 0, pf.fbp(np.log(3e4 / counts), BEAM, "shepp-logan")
    assert rmse(mixed[inside], (0.75 * smooth + 0.25 * plain)[inside]) < 0.01 * body.std()
    with pytest.raises(ValueError, match="parallel or a fan"):
        pf.solve(body, pf.Blur(np.ones((3, 3))), noise=0.001, keep=0.2)


def test_an_object_beyond_a_small_frame_does_not_pile_up_in_it():
    beam = pf.ParallelBeam(turn(90, 180), 96, shape=40)
    assert_allclose(pf.reconstruct(chords(beam, 40), beam, effort="fast"), 0.02, rtol=0.05)


def test_few_views_of_the_tooth_keep_its_cracks_and_lose_their_zingers(data):
    raw = read_scan(data / "sinograms/parallel/tooth.h5")
    counts, flat, dark = (one.rows(slice(1)) for one in (raw.counts, raw.flat, raw.dark))
    scan = pf.prepare_scan(counts, raw.angles, flat, dark)
    y, weights = scan.sinogram[::6, 0].copy(), scan.weights[::6, 0]
    assert evident_strays(y, weights).sum() <= 1
    hits = np.s_[[3, 11, 20, 26], [250, 330, 400, 200]]
    y[hits] -= 0.5
    assert evident_strays(y, weights)[hits].all()

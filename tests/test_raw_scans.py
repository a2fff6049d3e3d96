"""The corrections of a raw scan, each with nothing told about its defect."""

import base64
import re
from itertools import pairwise

import h5py
import numpy as np
import PIL.Image
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from reference import rmse
from scipy import ndimage
from test_projectors import chords, disc, turn

import priorfield as pf
from priorfield.cli import main

HALF = pf.ParallelBeam(turn(180, 180), 128, centre=62.3)
DISTANCES = {"source_to_axis": 200, "source_to_detector": 400}


def sample(beam):
    return chords(beam, 45, 3, -2) + chords(beam, 10, 20, 15) - chords(beam, 7, -15, 20) / 2


def counted(y, gains=1.0):
    return np.random.default_rng(0).poisson(1e5 * gains * np.exp(-y)).astype(np.float32)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command on `values`. It gives the image and what was printed."""
    monkeypatch.chdir(tmp_path)

    def run(values, options, source="in.npy", output="out.npy"):
        if values is not None:
            np.save(source, values)
        with pytest.raises(SystemExit) as stop:
            main(["reconstruct", source, output, "--overwrite", *options.split()])
        said = f"{capsys.readouterr().out}{stop.value.code}"
        return None if stop.value.code or ".png" in output else pf.read(output).data, said

    return run


@pytest.mark.parametrize("has_air", [True, False])
@pytest.mark.parametrize("defect", ["drift", "offset", "flicker", "burst"])
def test_the_beams_level_is_followed(defect, has_air):
    y = sample(HALF) + (0 if has_air else chords(HALF, 62.5))
    gains = {
        "drift": np.linspace(1, 0.8, 180),
        "offset": np.full(180, 1.25),
        "flicker": np.where(np.arange(180) % 40 == 7, 0.6, 1),
        "burst": np.where(np.isin(np.arange(180), [50, 51, 52, 53, 55]), 0.6, 1),
    }[defect]
    found = pf.prepare_scan(counted(y, gains[:, None]), HALF.angles, 1e5, centre=62.3)
    assert np.abs((found.sinogram[:, 0] - y).mean(axis=1)).max() < (0.008 if has_air else 0.03)


@pytest.mark.parametrize("case", ["couch", "blanket", "rim"])
def test_what_lies_at_the_detectors_edge_is_no_offset(case):
    beam = pf.ParallelBeam(turn(180, 180), 128, centre={"rim": 64.3}.get(case, 63.5))
    y, swell = sample(beam), np.exp(-(((np.arange(180) - 90) / 10) ** 4))[:, None]
    match case:
        case "couch":  # the near half of the detector is cut off, as in a half acquisition
            y = (y + 0.2 * swell + 0.02 * (np.abs(np.arange(180) - 90) < 40)[:, None])[:, 50:]
            y[:, -3:] *= np.where(np.abs(np.abs(np.arange(180) - 90) - 28) < 12, 0, 1)[:, None]
            y[:, :-20] = sample(beam)[:, 50:-20]
        case "blanket":
            haze = np.where(np.abs(np.arange(128) - 63.5) > 32, 0.08, -0.08)
            y = y + haze * np.sin(np.arange(180) / 30)[:, None] ** 2
        case "rim":
            y = y + 2 * chords(beam, 63.9)
    found = pf.prepare_scan(counted(y), beam.angles, 1e5, centre=40, rings=False)
    assert np.abs(np.mean(found.sinogram[:, 0] - np.log(1e5 / counted(y)), axis=1)).max() < 0.03


def test_an_object_wider_than_the_detector_is_not_taken_for_air():
    y = chords(HALF, 90, 10, 5)
    found = pf.prepare_scan(counted(y), HALF.angles, 1e5, centre=62.3, rings=False)
    assert_allclose(found.sinogram[:, 0], np.log(1e5 / counted(y)), atol=1e-4)


@pytest.mark.parametrize(("views", "detectors"), [(np.s_[:], np.s_[30:42]), (np.s_[40:130], 85)])
def test_wide_and_partial_rings_go(views, detectors):
    y, gains = sample(HALF), np.ones((180, 128))
    gains[views, detectors] = 0.9
    found = pf.prepare_scan(counted(y, gains), HALF.angles, 1e5)
    left = (found.sinogram[:, 0] - np.log(1e5 / counted(y)))[views, detectors]
    assert abs(left.mean()) < 0.015


def test_a_detector_with_the_wrong_dark_level_is_dropped():
    counts = counted(sample(HALF) + 3 * chords(HALF, 15, 25, 0))
    counts[:, 85] += 1000
    weights = pf.prepare_scan(counts, HALF.angles, 1e5).weights[:, 0]
    assert_array_equal(np.flatnonzero(~weights.any(axis=0)), [85])


@pytest.mark.parametrize(
    "beam",
    [
        pf.ParallelBeam(turn(240, 360), 80, centre=9.6),
        pf.ParallelBeam(turn(241, 360), 80, centre=66.2),
        pf.ParallelBeam((turn(180, 180) + 5) % (2 * np.pi), 200, centre=60.4),
        pf.ParallelBeam(np.arange(300) * 2.39996 % (2 * np.pi), 128, centre=66.6),
        pf.FanBeam(turn(200, 360), 128, 2, centre=68.7, **DISTANCES),
        pf.FanBeam(turn(200, 360), 80, 2, centre=14.2, **DISTANCES),
        pf.FanBeam(turn(200, 225), 128, 2, centre=60.1, **DISTANCES),
    ],
)
def test_the_axis_is_found_anywhere_and_the_whole_object_comes_back(beam):
    fan = (200, 400) if isinstance(beam, pf.FanBeam) else None
    found = pf.prepare_scan(counted(sample(beam)), beam.angles, 1e5, spacing=beam.spacing, fan=fan)
    assert found.centre == pytest.approx(beam.centre, abs=0.1)
    image = pf.fbp(found.sinogram[:, 0], found.beam, "hann")
    whole = pf.ParallelBeam(turn(360, 180), 200, shape=image.shape)
    truth, inside = pf.fbp(sample(whole), whole, "hann"), disc(whole, 50) > 0
    assert len(image) >= 100
    assert rmse(image[inside], truth[inside]) < 0.04 * 0.02


@pytest.mark.parametrize(
    ("beam", "told", "cause"),
    [
        (pf.ParallelBeam(turn(200, 360), 60, centre=0.4), 1, "detector's very edge"),
        (pf.ParallelBeam(turn(200, 250), 128), 360 / 250, "angles seem wrong"),
        (pf.ParallelBeam(turn(100, 120), 60), 1, "leaves the detector"),
        (pf.ParallelBeam(turn(100, 60), 128), 1, "under 90 degrees"),
        (pf.FanBeam(turn(200, 360), 128, 2, **DISTANCES), -1, "sign is changed"),
    ],
)
def test_an_axis_that_the_scan_does_not_bear_out_is_refused(beam, told, cause):
    fan = (200, 400) if isinstance(beam, pf.FanBeam) else None
    counts = counted(sample(beam) + 2 * chords(beam, 8, -30, -20))
    with pytest.raises(ValueError, match=cause):
        pf.prepare_scan(counts, told * beam.angles, 1e5, spacing=beam.spacing, fan=fan)


def balls(beam, rows, tilt):
    """Their projections on a detector that is turned in its own plane."""
    across, down = (
        np.arange(beam.detectors) - beam.centre,
        np.arange(rows)[:, None] - rows / 2 + 0.5,
    )
    u, z = across * np.cos(tilt) - down * np.sin(tilt), down * np.cos(tilt) + across * np.sin(tilt)
    cos, sin = np.cos(beam.angles)[:, None, None], np.sin(beam.angles)[:, None, None]
    return 0.04 * sum(
        np.sqrt(np.maximum(r**2 - (u - x * cos - y * sin) ** 2 - (z - height) ** 2, 0))
        for x, y, height, r in [(0, 0, 0, 40), (30, 5, 4, 8), (-10, 28, -6, 9), (-25, -20, 9, 7)]
    )


@pytest.mark.parametrize("degrees", [180, 360])
def test_a_turned_detector_is_turned_back(degrees):
    beam = pf.ParallelBeam(turn(120, degrees), 96, centre=46.2)
    found = pf.prepare_scan(counted(balls(beam, 48, 0.04)), beam.angles, 1e5)
    assert found.tilt == pytest.approx(0.04, abs=0.005)
    assert found.centre == pytest.approx(46.2, abs=0.1)
    upright = balls(beam, 48, 0)[:, 4:-4]
    # A sphere's rim is sharper than the detector resolves.
    errors = [
        ndimage.gaussian_filter(one[:, 4:-4] - upright, (0, 1, 1)).std()
        for one in (found.sinogram, balls(beam, 48, 0.04))
    ]
    assert errors[0] < 0.35 * errors[1]


def test_a_trial_of_some_rows_and_a_run_in_blocks_agree_with_the_whole(run):
    beam = pf.ParallelBeam(turn(60, 360), 96, centre=46.2)
    counts, told = counted(balls(beam, 40, 0.03)), "--angles 0:354deg --flat 1e5 --bin 2"
    whole = run(counts, f"{told} --method fbp")[0]
    assert whole.shape == (20, 48, 48)
    assert rmse(run(counts, f"{told} --method fbp --slices 10:14")[0], whole[5:7]) < 2e-4
    with h5py.File("in.h5", "w") as file:
        file["data"] = counts
    blocks, said = run(None, f"{told} --effort fast --memory 1GB --slices 18:22", "in.h5", "o.h5")
    assert "of 5,760 rays set aside" in said
    assert rmse(blocks, whole[9:11]) < 0.15 * whole[9:11].std()


@pytest.mark.parametrize("radius", [30, 55])
def test_a_hardened_disc_comes_out_flat(radius):
    depth = chords(HALF, radius, 2, 1) / 0.02
    light = sum(np.exp(-mu * depth * 50 / radius) for mu in (0.012, 0.02, 0.045)) / 3
    rings = [disc(HALF, one * radius) > 0 for one in (0.2, 0.5, 0.7, 0.85)]
    spreads = []
    for hardening in (0, "auto"):
        found = pf.prepare_scan(counted(-np.log(light)), HALF.angles, 1e5, hardening=hardening)
        image = pf.fbp(found.sinogram[:, 0], found.beam, "hann")
        means = [image[outer & ~inner].mean() for inner, outer in pairwise(rings)]
        spreads.append(np.ptp(means) / np.mean(means))
    assert spreads[0] > 0.08
    assert spreads[1] < 0.03
    again = pf.prepare_scan(counted(-np.log(light)), HALF.angles, 1e5, hardening=found.hardening)
    assert_array_equal(again.sinogram, found.sinogram)


def test_a_scan_of_one_energy_shows_no_hardening():
    assert (
        pf.prepare_scan(counted(sample(HALF)), HALF.angles, 1e5, hardening="auto").hardening < 0.01
    )


def test_paganins_filter_undoes_propagation():
    beam, pitch, (ratio, energy, distance) = pf.ParallelBeam(turn(8, 360), 96), 2e-3, (300, 25, 40)
    y = ndimage.gaussian_filter(balls(beam, 96, 0), (0, 1.5, 1.5)) / 30
    # Fresnel's integral, for a material whose phase shift is `ratio / 2` times its line integral.
    squares = np.add.outer(*[np.fft.fftfreq(96, pitch) ** 2] * 2)
    spread = np.exp(-1j * np.pi * 1.23984e-6 / energy * distance * squares)
    light = np.abs(np.fft.ifft2(np.fft.fft2(np.exp(-y / 2 * (1 + 1j * ratio))) * spread)) ** 2
    told = {"centre": 47.5, "rings": False, "spacing": pitch}
    found = pf.prepare_scan(light, beam.angles, 1, phase=(ratio, energy, distance), **told)
    assert rmse(-np.log(light), y) > 0.2 * y.std()
    assert rmse(found.sinogram, y) < 0.03 * y.std()


@pytest.mark.parametrize("unit", [1e-4, 1, 3000])
def test_line_integrals_are_believed_in_any_unit(run, unit):
    y, told = (
        np.log(1e5 / counted(sample(HALF))),
        "--angles 0:179deg --line-integrals --effort fast",
    )
    truth = disc(HALF, 45, 3, -2) + disc(HALF, 10, 20, 15) - disc(HALF, 7, -15, 20) / 2
    assert rmse(run(unit * y, told)[0] / unit, truth) < 0.06 * truth.std()


def test_an_emission_sinogram_beats_fbp(run, rng):
    counts, truth = rng.poisson(30 * sample(HALF)), 30 * pf.fbp(sample(HALF), HALF, "hann")
    told = "--angles 0:179deg --line-integrals --centre 62.3"
    images = (run(counts, f"{told} {one}")[0] for one in ("", "--method fbp --filter hann"))
    ours, plain = (rmse(one, truth) for one in images)
    assert ours < 0.6 * plain


def test_the_controls_choose_views_size_and_region(run):
    counts, told = counted(sample(HALF)), "--angles 0:179deg --flat 1e5 --effort fast"
    whole = run(counts, told)[0]
    assert_array_equal(run(counts, f"{told} --region 20:60,70:")[0], whole[20:60, 70:])
    assert rmse(run(counts, f"{told} --size 40")[0], whole[44:84, 44:84]) < 0.05 * whole.std()
    few, said = run(counts, f"{told} --views ::4")
    assert "45 views" in said
    assert "of 5,760 rays" in said
    assert 0 < rmse(few, whole) < 0.1 * whole.std()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--views 500:", "180 views"),
        ("--views ::0", "such as ::4"),
        ("--region 10:20", "rows and columns"),
        ("--region 200:,:", "from 0 to 128"),
        ("--bin 0", "bin"),
        ("--bin 64", "too few"),
        ("--hardening -1", "hardening"),
        ("--phase 100 20 50", "--spacing"),
        ("--phase 100 0 50 --spacing 1", "--phase"),
        ("--centres 60:64", ".png"),
        ("--centres 64:60", "FIRST:LAST"),
        ("--centre 300", "outside"),
    ],
)
def test_bad_controls_are_refused_by_name(run, tmp_path, options, cause):
    image, said = run(counted(sample(HALF)), f"--angles 0:179deg --flat 1e5 {options}")
    assert image is None
    assert cause in said
    assert not (tmp_path / "out.npy").exists()


def test_a_sweep_of_centres_is_one_picture(run):
    run(counted(sample(HALF)), "--angles 0:179deg --flat 1e5 --centres 58:64:2", output="out.png")
    picture = np.asarray(PIL.Image.open("out.png").convert("L"), float)
    assert min(picture.shape) >= 800
    assert rmse(*np.split(picture[:, :800], 2, axis=1)) > 5


def test_fbp_gets_the_cleaned_rays_and_the_report_shows_them(run, tmp_path):
    counts, told = counted(sample(HALF)), "--angles 0:179deg --flat 1e5"
    sound = run(counts, f"{told} --method fbp")[0]
    counts[[10, 77, 150], [40, 64, 90]] += 3e5
    image, said = run(counts, f"{told} --method fbp")
    assert re.search(": [3-5] of 23,040 rays set aside", said)
    assert np.abs(image - sound).max() < 0.02 * sound.max()
    said = run(counts, f"{told} --effort fast --report r.html")[1]
    page = (tmp_path / "r.html").read_text("utf-8")
    assert re.search("; ([3-5] of 23,040 rays set aside)", said)[1] in page
    for title in ("The residual sinogram", "The share of its weight"):
        found = re.search(f'alt="{title}[^"]*" src="data:image/png;base64,([^"]+)', page)
        assert base64.b64decode(found[1]).startswith(b"\x89PNG")


def test_matlab_files_of_both_kinds_are_read(tmp_path):
    values = np.arange(12.0).reshape(3, 4)
    scipy.io.savemat(tmp_path / "old.mat", {"scan": {"y": values, "note": "a"}, "angles": [1, 2]})
    with h5py.File(tmp_path / "new.MAT", "w", userblock_size=512) as file:
        file["scan/y"], file["angles"], file["other"] = values.T, [[1], [2]], np.eye(2)
    assert_array_equal(pf.read(tmp_path / "old.mat").data, values)
    assert_array_equal(pf.read(tmp_path / "new.MAT", "scan.y").data, values)
    with pytest.raises(ValueError, match=r"scan\.y: 3x4"):
        pf.read(tmp_path / "new.MAT")
    with pytest.raises(ValueError, match="only read"):
        pf.write(tmp_path / "out.mat", values)


def test_a_helsinki_disc_needs_no_geometry_and_comes_out_flat(run, data):
    source = str(data / "sinograms/fan/htc2022_ta_full.mat")
    image, said = run(None, "--method fbp --bin 2 --hardening auto", source)
    assert "centre 279.4 (found)" in said
    solid = ndimage.minimum_filter(image, 7) > 0.03
    depth = ndimage.distance_transform_edt(ndimage.binary_fill_holes(image > 0.03))
    means = [np.median(image[solid & (np.abs(depth - one) < 8)]) for one in range(12, 100, 16)]
    assert_allclose(means, np.mean(means), rtol=0.03)


def test_the_neutron_scan_has_no_bad_detector_left(data):
    counts = pf.read(data / "sinograms/parallel/neutron_360.tif").data
    weights = pf.prepare_scan(counts, np.linspace(0, 2 * np.pi, 459)).weights[:, 0]
    assert_array_equal(np.flatnonzero(~weights.any(axis=0)), [139, 314, 346])


def grains(beam, radius, count):
    rng = np.random.default_rng(1)
    places = radius * rng.random(count) ** 0.5 * np.exp(2j * np.pi * rng.random(count))
    return sum(chords(beam, rng.uniform(2, 5), one.real, one.imag) for one in places)


def test_the_axis_of_an_interior_scan_is_found_and_its_level_stays():
    beam = pf.ParallelBeam(turn(180, 180), 128, centre=69.3)
    y = (chords(beam, 240) + grains(beam, 230, 400)) / 12
    found = pf.prepare_scan(counted(y), beam.angles, 1e5)
    assert found.centre == pytest.approx(69.3, abs=1)
    assert found.sinogram.mean() == pytest.approx(y.mean(), abs=0.01)


def test_a_faint_object_has_an_axis_and_air_has_none():
    assert pf.prepare_scan(counted(sample(HALF) / 200), HALF.angles, 1e5).centre == pytest.approx(
        62.3, abs=0.6
    )
    with pytest.raises(ValueError, match="--centre"):
        pf.prepare_scan(counted(0 * sample(HALF)), HALF.angles, 1e5)


def test_a_tubes_wall_stays_where_it_has_no_mirror_image():
    beam = pf.ParallelBeam(turn(240, 360), 100, centre=85.4)
    y = chords(beam, 70) - chords(beam, 68) + chords(beam, 15, 8, 12)
    found = pf.prepare_scan(counted(y), beam.angles, 1e5)
    assert np.abs((found.sinogram[:, 0] - y).mean(axis=0)).max() < 0.01


def test_several_turns_are_accepted_where_the_unit_is_known(run):
    beam = pf.ParallelBeam(np.linspace(0, 6 * np.pi, 301) % (2 * np.pi), 128, centre=62.3)
    said = run(counted(sample(beam)), "--angles 0:1080deg --flat 1e5 --method fbp")[1]
    assert "centre 62.3 (found)" in said


def test_noise_that_the_detector_has_blurred_is_still_found():
    counts = ndimage.gaussian_filter1d(counted(sample(HALF), 0.02), 1.0)
    result = pf.solve(np.log(2e3 / counts), HALF, noise=pf.Noise(weights=counts), effort="fast")
    assert 0.5 < result.noise.sigma < 1.1
    assert result.rays.set_aside < 10


def test_hardening_is_not_taken_for_a_drift():
    y = 2 * np.sqrt(1 + sum(4 * chords(HALF, 15, x) for x in (-47, -16, 16, 47))) - 2
    found = pf.prepare_scan(counted(y), HALF.angles, 1e5, centre=62.3)
    assert np.ptp(y.mean(axis=1)) > 0.3
    assert np.abs((found.sinogram[:, 0] - y).mean(axis=1)).max() < 0.01


@pytest.mark.parametrize("radius", [57.5, 58.7, 59.4, 60.2])
def test_the_rim_of_a_sample_beside_the_detectors_end_is_no_ring(radius):
    # Half of a cylinder, so that nothing mirrors its rim.
    rows, columns = (np.indices((512, 512)) - 255.5) / 4
    fine = pf.ParallelBeam(HALF.angles, 512, 0.25, centre=4 * HALF.centre + 1.5)
    y = fine.forward(0.03 * (np.hypot(rows, columns) < radius) * (rows > -20))
    y = y.reshape(180, 128, 4).mean(axis=2)
    found = pf.prepare_scan(counted(y), HALF.angles, 1e5, centre=HALF.centre)
    assert np.abs((found.sinogram[:, 0] - y).mean(axis=0)).max() < 0.02


def test_a_couch_seen_edge_on_is_no_bad_detector(data):
    hu = pf.read(sorted((data / "ct/test").iterdir())[10]).data
    beam = pf.ParallelBeam(HALF.angles, 528, 0.7, centre=262, shape=512)
    y = beam.forward(0.02 * np.maximum(1 + hu / 1000, 0)).reshape(180, 264, 2).mean(axis=2)
    found = pf.prepare_scan(counted(y), beam.angles, 1e5, centre=130.75)
    assert found.weights.any(axis=0).all()


def test_a_view_taken_with_the_beam_off_has_no_weight():
    counts = counted(sample(HALF))
    counts[[8, 100]] = np.random.default_rng(0).poisson(0.2, (2, 128))
    weights = pf.prepare_scan(counts, HALF.angles, 1e5).weights
    assert_array_equal(np.flatnonzero(~weights.any(axis=(1, 2))), [8, 100])

import re

import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from reference import rmse
from test_projectors import chords, disc, turn

import priorfield as pf
from priorfield.cli import main
from priorfield.tomography import multipliers
from priorfield.tomography.checks import is_truncated

BEAM = pf.ParallelBeam(turn(60, 180), 128, 1.2)


def scan(image, beam=BEAM, photons=3e4):
    counts = np.random.default_rng(0).poisson(photons * np.exp(-beam.forward(image))).clip(1)
    return np.log(photons / counts), counts


@pytest.mark.parametrize("prior", ["ct", None, "qggmrf", "photo-implicit"])
@pytest.mark.parametrize("weighted", [True, False])
def test_every_prior_beats_fbp(body, prior, weighted):
    y, counts = scan(body)
    prior = pf.load_prior("ct").rescaled(0.02 / 1000, 0.02) if prior == "ct" else prior
    result = pf.solve(y, BEAM, prior=prior, noise=pf.Noise(weights=counts) if weighted else None)
    assert result.converged
    assert rmse(result.image, body) < 0.6 * min(
        rmse(pf.fbp(y, BEAM, w), body) for w in ("ramp", "hann")
    )
    assert not weighted or result.noise.sigma == pytest.approx(1, rel=0.25)


@pytest.mark.parametrize(("views", "photons"), [(30, 3e5), (200, 3e3)])
def test_the_default_strength_holds_across_dose_and_views(body, views, photons):
    beam = pf.ParallelBeam(turn(views, 180), 128, 1.2)
    y, counts = scan(body, beam, photons)
    errors = [
        rmse(pf.reconstruct(y, beam, noise=pf.Noise(weights=counts), strength=s), body)
        for s in (1, 0.3, 3)
    ]
    assert errors[0] < 1.1 * min(errors)


def test_units_and_threads_make_no_difference(body):
    y = scan(np.array([body, body.T]))[0]
    image = pf.reconstruct(y, BEAM, threads=1)
    assert_array_equal(pf.reconstruct(y, BEAM, threads=3), image)
    microns = pf.ParallelBeam(BEAM.angles, 128, 1.2e-3)
    assert rmse(pf.reconstruct(y, microns) / 1000, image) < 0.01 * image.std()


def test_a_ray_without_weight_has_no_effect(body):
    y, counts = scan(body)
    counts[:, 40] = counts[7] = 0
    one, *others = (
        pf.reconstruct(np.where(counts, y, v), BEAM, noise=pf.Noise(weights=counts))
        for v in (np.nan, np.inf, 5)
    )
    for other in others:
        assert_array_equal(other, one)
    assert rmse(one, body) < 0.15 * body.std()


@pytest.mark.parametrize("method", [pf.fbp, pf.reconstruct])
def test_an_object_wider_than_the_detector_leaves_no_bright_rim(method):
    beam = pf.ParallelBeam(turn(120, 180), 80)
    image = method(chords(beam, 50), beam)
    assert image.shape == (80, 80)
    assert_allclose(image[disc(beam, 39) > 0], 0.02, rtol=0.25)


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (lambda y: pf.ParallelBeam(np.arange(180), 128), "degrees"),
        (lambda y: pf.ParallelBeam([0], 128, centre=200), "outside the 128 detectors"),
        (lambda y: pf.reconstruct(y.T, BEAM), "transposed"),
        (
            lambda y: pf.fbp(np.tile(y[:32], (4, 1)).T, pf.ParallelBeam(turn(128), 128)),
            "transposed",
        ),
        (lambda y: pf.reconstruct(1e4 * np.exp(-y), BEAM), "raw counts"),
        (lambda y: pf.fbp(np.exp(-y), BEAM), "raw counts"),
        (lambda y: pf.reconstruct(y, BEAM, prior="ct"), "unit is HU"),
        (lambda y: pf.prepare_scan(y, BEAM.angles), "line_integrals"),
        (lambda y: pf.fbp(y, BEAM, "box"), "window"),
    ],
)
def test_mistakes_are_refused_by_name(body, run, cause):
    with pytest.raises(ValueError, match=cause):
        run(scan(body)[0])


@pytest.mark.parametrize("angles", [turn(180, 180), np.linspace(0, 2 * np.pi, 200), turn(100, 150)])
def test_the_centre_is_found(angles):
    beam = pf.ParallelBeam(angles, 200, centre=91.3)
    counts = np.random.default_rng(0).poisson(
        2e4 * np.exp(-chords(beam, 25, 20, 45) - chords(beam, 8, -30, 0))
    )
    assert pf.prepare_scan(counts, angles).centre == pytest.approx(91.3, abs=0.15)


def test_rings_go_and_a_centred_cylinders_layers_stay():
    beam = pf.ParallelBeam(turn(180, 180), 128, centre=62.3)
    layers = chords(beam, 50) + chords(beam, 31) - chords(beam, 30) + chords(beam, 12)
    gains = np.ones(128)
    gains[[40, 83, 100]] = 0.93, 1.06, 0
    clean, faulty = (
        pf.prepare_scan(1e4 * g * np.exp(-layers), beam.angles, 1e4, centre=62.3)
        for g in (1, gains)
    )
    assert_allclose(clean.sinogram[:, 0], layers, atol=0.004)
    assert_allclose(faulty.sinogram[:, 0], layers, atol=0.03)
    assert_array_equal(np.flatnonzero(faulty.weights[0, 0] == 0), [100])


@pytest.mark.parametrize("layout", ["exchange", "nxtomo", "tiff"])
def test_the_command_takes_raw_scans(body, tmp_path, monkeypatch, capsys, layout):
    monkeypatch.chdir(tmp_path)
    beam = pf.ParallelBeam(turn(90, 180), 128, 1.2, centre=60.5)
    flat, dark = np.tile(np.linspace(2e4, 3e4, 128), (3, 1, 1)), np.full((2, 1, 128), 100.0)
    counts = (
        np.random.default_rng(0).poisson((flat[0] - 100) * np.exp(-beam.forward(body[None])))
        + 100.0
    )
    arguments = ["in.h5"] + ["--spacing=1.2"] * (layout != "nxtomo")
    with h5py.File("in.h5", "w") as file:
        if layout == "exchange":
            arrays = {
                "data": counts,
                "data_white": flat,
                "data_dark": dark,
                "theta": np.rad2deg(beam.angles),
            }
            file.create_group("exchange").update(arrays)
        else:
            detector = file.create_group("entry0000/instrument/detector")
            detector.update(data=np.vstack([dark, flat, counts, 0 * dark]), x_pixel_size=0.012)
            detector["image_key"] = np.repeat([2, 1, 0, 3], [2, 3, 90, 2])
            detector["x_pixel_size"].attrs["units"] = "m"
            file["entry0000/sample/x_pixel_size"] = 1200
            file["entry0000/sample/x_pixel_size"].attrs["units"] = "\N{GREEK SMALL LETTER MU}m"
            file["entry0000/sample/rotation_angle"] = np.pad(beam.angles, (5, 2))
            file["entry0000/sample/rotation_angle"].attrs["units"] = "rad"
    if layout == "tiff":
        tifffile.imwrite("in.tif", counts[:, 0])
        tifffile.imwrite("flat.tif", flat[0])
        arguments[:1] = ["in.tif", "--angles=0:178deg", "--flat=flat.tif", "--dark=100"]
    with pytest.raises(SystemExit) as stop:
        main(["reconstruct", arguments[0], "out.tif", *arguments[1:]])
    assert not stop.value.code
    assert "centre 60.5 (found)" in capsys.readouterr().out
    assert pf.read("out.tif").spacing == pytest.approx((1.2, 1.2))
    assert rmse(pf.read("out.tif"), body) < 0.15 * body.std()


def test_real_centres(data):
    with h5py.File(data / "sinograms/parallel/tooth.h5") as file:
        parts = [
            file["exchange"][name][...] for name in ("data", "theta", "data_white", "data_dark")
        ]
    assert pf.prepare_scan(parts[0], np.deg2rad(parts[1]), *parts[2:]).centre == pytest.approx(
        295.8, abs=0.5
    )
    neutron = pf.read(data / "sinograms/parallel/neutron_360.tif").data
    scan = pf.prepare_scan(neutron, np.linspace(0, 2 * np.pi, 459))
    assert scan.centre == pytest.approx(244.9, abs=0.5)
    assert not scan.weights[..., [314, 346]].any()
    with pytest.raises(ValueError, match="angles seem wrong"):
        pf.prepare_scan(neutron, np.linspace(0, np.pi, 459))


def test_multipliers_reach_the_minimum_of_the_definition(rng, monkeypatch):
    for name, value in {"_MISMATCH": 0, "_SETTLED": 1e-14, "_MOST_STEPS": 300}.items():
        monkeypatch.setattr(multipliers, name, value)
    beam = pf.ParallelBeam(turn(7, 180), 12)
    matrix = np.array([beam.forward(pixel.reshape(12, 12)).ravel() for pixel in np.eye(144)]).T
    y, target = rng.normal(size=(7, 12)), rng.normal(size=(12, 12))
    weights = rng.lognormal(size=y.shape) * (rng.random(y.shape) < 0.9)
    fit, weighted = beam.proximal(y, weights), matrix.T * weights.ravel()
    for rho in (3, 0.5):
        expected = np.linalg.solve(
            weighted @ matrix + rho * np.eye(144), weighted @ y.ravel() + rho * target.ravel()
        )
        assert_allclose(fit(target, rho, target).ravel(), expected, atol=1e-4)


@pytest.mark.parametrize(("views", "degrees", "centre"), [(500, 180, 63.5), (200, 360, 15.5)])
def test_redundant_rays_that_pixels_cannot_fit_do_not_diverge(head_file, views, degrees, centre):
    fine = 0.02 * (1 + pf.read(head_file).data[::2, ::2].clip(-1000) / 1000)
    angles = turn(views, degrees)
    exact = pf.ParallelBeam(angles, 256, 0.6, centre=2 * centre + 0.5).forward(fine)
    beam = pf.ParallelBeam(angles, 128, 1.2, centre=centre)
    image = pf.reconstruct(exact.reshape(views, 128, 2).mean(axis=2), beam, noise=0)
    assert rmse(image, fine.reshape(128, 2, 128, 2).mean(axis=(1, 3))) < 0.07 * fine.std()


@pytest.mark.parametrize(("radius", "truncated"), [(38, False), (40, False), (44, True)])
def test_an_object_that_only_touches_the_rim_is_not_truncated(radius, truncated):
    assert is_truncated(chords(pf.ParallelBeam(turn(20, 180), 80), radius)[None]) == truncated


def test_the_printed_noise_can_be_given_back(body, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with h5py.File("in.h5", "w") as file:  # in radians, without saying so
        file.create_group("exchange").update(data=scan(body)[1][:, None], theta=BEAM.angles)

    def run(*options):
        with pytest.raises(SystemExit):
            main(["reconstruct", "in.h5", *options, "--spacing=1.2", "--flat=3e4", "--water=0.02"])
        return pf.read(options[0]).data

    first = run("first.npy")
    level = re.search(r"\(estimated\) (\S+)", capsys.readouterr().out)[1]
    assert float(level) == pytest.approx(3e4**-0.5, rel=0.25)
    assert rmse(first, body) < 0.15 * body.std()
    assert rmse(run("second.npy", f"--noise={level}"), first) < 0.002 * body.std()

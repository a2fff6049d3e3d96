"""Real scans, of which only some views are given."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy.io
from skimage.filters import threshold_otsu
from sklearn.metrics import matthews_corrcoef

import priorfield as pf
from benchmarks.harness import Setup, rmse, table
from benchmarks.tomography import with_svmbir
from priorfield.io.scans import read_scan


def raw(setup: Setup):
    """What `prepare_scan` takes."""
    folder = setup.data / "sinograms/parallel"
    tooth = read_scan(folder / "tooth.h5")
    counts, flat, dark = (one.rows(slice(1)) for one in (tooth.counts, tooth.flat, tooth.dark))
    neutron = pf.read(folder / "neutron_360.tif").data
    return {
        "tooth": (counts, tooth.angles, flat, dark),
        "neutron": (neutron, np.linspace(0, 2 * np.pi, len(neutron))),
    }


def held_out_views(setup: Setup) -> None:
    row = table(
        "Scan", "Centre found", "RMSE of the other views", "svmbir, default", "svmbir, best"
    )
    for name, fields in raw(setup).items():
        scan = pf.prepare_scan(*fields)
        y, weights, detectors = scan.sinogram[:, 0], scan.weights[:, 0], scan.sinogram.shape[-1]
        given = np.arange(len(y)) % 6 == 0
        scored = weights[~given] > 0
        beam, others = (
            pf.ParallelBeam(scan.angles[some], detectors, centre=scan.centre)
            for some in (given, ~given)
        )
        ours = others.forward(
            pf.reconstruct(y[given], beam, noise=pf.Noise(weights=weights[given]))
        )
        predictions = [ours]
        for sharpness in range(4):
            image = with_svmbir(y[given], beam.angles, centre=scan.centre, sharpness=sharpness)
            predictions.append(others.forward(image))
        errors = [rmse(one[scored], y[~given][scored]) for one in predictions]
        row(
            name,
            f"{scan.centre:.2f}",
            *(f"{error:.4f}" for error in (*errors[:2], min(errors[1:]))),
        )


def htc(setup: Setup) -> None:
    folder = setup.data / "sinograms/fan"
    subsets = {"15 views": np.s_[:720:48], "90 degrees": np.s_[:181], "60 degrees": np.s_[:121]}
    row = table("Views", "Matthews correlation, ta", "tb", "Mean")
    for name, views in subsets.items():
        scores = []
        for disc in ("ta", "tb"):
            scan = scipy.io.loadmat(folder / f"htc2022_{disc}_full.mat", simplify_cells=True)[
                "CtDataFull"
            ]
            settings = scan["parameters"]
            beam = pf.FanBeam(
                np.deg2rad(settings["angles"][views]),
                560,
                settings["pixelSizePost"],
                source_to_axis=settings["distanceSourceOrigin"],
                source_to_detector=settings["distanceSourceDetector"],
                shape=512,
            )
            image = pf.reconstruct(scan["sinogram"][views], beam)
            truth = pf.read(next(folder.glob(f"htc2022_{disc}_full*seg.png"))).data
            truth = truth.max(axis=-1) if truth.ndim == 3 else truth
            scores.append(
                matthews_corrcoef(truth.ravel() > 0, image.ravel() > threshold_otsu(image))
            )
        row(name, *(f"{score:.3f}" for score in (*scores, np.mean(scores))))


def zingers(setup: Setup) -> None:
    """How far 50 of them move the result, as a share of its 99th percentile."""
    row = table("Scan", "Rays set aside", "RMS change", "Largest", "Unscreened FBP's largest")
    for name, (counts, *fields) in raw(setup).items():
        rng, hit = np.random.default_rng(0), counts.astype(np.float32)
        hit.flat[rng.choice(hit.size, 50)] += hit.max() * rng.uniform(0.1, 1, 50)
        scans = [pf.prepare_scan(one, *fields) for one in (counts, hit)]
        sound, result = (
            pf.solve(one.sinogram, one.beam, noise=pf.Noise(weights=one.weights)) for one in scans
        )
        streaks = pf.fbp(np.log(hit.clip(1) / counts.clip(1)), scans[0].beam.believing(), "hann")
        change, top = result.image - sound.image, np.quantile(sound.image, 0.99)
        shares = rmse(change, 0), np.abs(change).max(), np.abs(streaks).max()
        extra = result.rays.set_aside - sound.rays.set_aside
        row(name, extra, *(f"{one / top:.2%}" for one in shares))


def own_part(setup: Setup) -> None:
    """A prior from one Helsinki disc, on 15 views of the other, against all of that one's views."""
    folder = setup.data / "sinograms/fan"
    with TemporaryDirectory() as work:

        def reconstructed(disc, views=":", **options):
            paths = folder / f"htc2022_{disc}_full.mat", Path(work, "out.npy")
            told = pf.Scanning(views=views, bin=2, hardening=0.24)
            return pf.solve_file(*paths, told, overwrite=True, **options).image

        row = table("Disc", "RMSE with the shipped prior, 1/mm", "With the other disc's", "Ratio")
        images = {disc: reconstructed(disc) for disc in ("ta", "tb")}
        for disc, other in (("ta", "tb"), ("tb", "ta")):
            shipped, own = (
                rmse(reconstructed(disc, ":720:48", prior=prior).data, images[disc].data)
                for prior in (None, pf.train(images[other]))
            )
            row(disc, f"{shipped:.5f}", f"{own:.5f}", f"{own / shipped:.2f}")

"""Real scans, of which only some views are given."""

import numpy as np
import scipy.io
from skimage.filters import threshold_otsu
from sklearn.metrics import matthews_corrcoef

import priorfield as pf
from benchmarks.harness import Setup, rmse, table
from benchmarks.tomography import with_svmbir
from priorfield.io.scans import read_scan


def prepared(setup: Setup):
    folder = setup.data / "sinograms/parallel"
    tooth = read_scan(folder / "tooth.h5")
    counts, flat, dark = (one.rows(slice(1)) for one in (tooth.counts, tooth.flat, tooth.dark))
    neutron = pf.read(folder / "neutron_360.tif").data
    return {
        "tooth": pf.prepare_scan(counts, tooth.angles, flat, dark),
        "neutron": pf.prepare_scan(neutron, np.linspace(0, 2 * np.pi, len(neutron))),
    }


def held_out_views(setup: Setup) -> None:
    row = table(
        "Scan", "Centre found", "RMSE of the other views", "svmbir, default", "svmbir, best"
    )
    for name, scan in prepared(setup).items():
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

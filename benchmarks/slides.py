"""The experiments of the GM-MRF slides."""

from functools import cache

import numpy as np
from bm3d import bm3d

import priorfield as pf
from benchmarks.harness import CT_REGION, Setup, add_noise, rmse, save_figure, table
from benchmarks.ksvd import ksvd, learn_atoms
from benchmarks.strengths import best_strength

SOFT_TISSUE = (-160, 240)  # HU


@cache
def slides_prior(data):
    return pf.train(data / "ct/train", patch=(5, 5), components=30)


def methods(setup, noise):
    """Each takes an image and a strength."""
    dictionaries = {}

    def with_atoms(y, strength):
        if id(y) not in dictionaries:
            dictionaries[id(y)] = learn_atoms(y, noise)
        return ksvd(y, noise * strength**0.25, dictionaries[id(y)])

    def ours(prior, **options):
        return lambda y, strength: (
            pf.solve(y, prior=prior, noise=noise, strength=strength, **options).image
        )

    return {
        "qGGMRF": ours(pf.QGGMRF(p=2, q=1.2, c=10)),
        "K-SVD": with_atoms,
        "BM3D": lambda y, strength: bm3d(y, noise * strength**0.5),
        "GM-MRF, MAP": ours(slides_prior(setup.data), method="map", tolerance=0.005),
        "GM-MRF, default estimator": ours(slides_prior(setup.data)),
    }


def experiment_1(setup: Setup) -> None:
    slices = [image[CT_REGION] for image in setup.ct("ct/test")[::4]]
    noisy = [add_noise(image, 40, seed) for seed, image in enumerate(slices)]
    row = table("Method", "Strength", "RMSE, HU")
    row("noisy", "", f"{np.mean(list(map(rmse, noisy, slices))):.2f}")
    pictures = {"Original": slices[0], "Noisy": noisy[0]}
    for name, method in methods(setup, 40).items():
        error, strength, outputs = best_strength(
            method, noisy, slices, span=8 if "MAP" in name else 3, precision=0.15
        )
        row(name, f"{strength:.2f}", f"{error:.2f}")
        pictures[name] = outputs[0]
    outputs = [pf.denoise(y, prior="ct", noise=40) for y in noisy]
    row("priorfield's default", "1", f"{np.mean(list(map(rmse, outputs, slices))):.2f}")
    pictures["priorfield's default"] = outputs[0]
    save_figure(pf.plot_images(pictures, SOFT_TISSUE, columns=2), "slides-images")
    save_figure(pf.plot_classes(slides_prior(setup.data), slices[0]), "slides-classes")

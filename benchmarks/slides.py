"""The experiments of the GM-MRF slides."""

from functools import cache

import numpy as np
from bm3d import bm3d
from scipy import ndimage

import priorfield as pf
from benchmarks.harness import CT_REGION, Setup, add_noise, rmse, save_figure, table
from benchmarks.ksvd import ksvd, learn_atoms
from benchmarks.stacks import energy_bins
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
    row("noisy", "", f"{np.mean(list(map(rmse, noisy, slices, strict=True))):.2f}")
    pictures = {"Original": slices[0], "Noisy": noisy[0]}
    for name, method in methods(setup, 40).items():
        error, strength, outputs = best_strength(
            method, noisy, slices, span=8 if "MAP" in name else 3, precision=0.15
        )
        row(name, f"{strength:.2f}", f"{error:.2f}")
        pictures[name] = outputs[0]
    outputs = [pf.denoise(y, prior="ct", noise=40) for y in noisy]
    row(
        "priorfield's default", "1", f"{np.mean(list(map(rmse, outputs, slices, strict=True))):.2f}"
    )
    pictures["priorfield's default"] = outputs[0]
    save_figure(pf.plot_images(pictures, SOFT_TISSUE, columns=2), "slides-images")
    save_figure(pf.plot_classes(slides_prior(setup.data), slices[0]), "slides-classes")


def experiment_2(setup: Setup) -> None:
    """Real noise, with each method set to leave the same noise in a flat region."""
    scan = pf.read(setup.files("ct/low-dose")[3])
    y = scan.data[128:384, 96:416]
    tissue = ndimage.minimum_filter(np.abs(ndimage.gaussian_filter(y, 2) - 50) < 40, 21)
    roughness = ndimage.uniform_filter(ndimage.gaussian_gradient_magnitude(y, 3), 21)
    row, column = np.unravel_index(np.where(tissue, roughness, np.inf).argmin(), y.shape)
    flat = np.s_[row - 10 : row + 11, column - 10 : column + 11]
    target = y[flat].std() / 2

    found = pf.Noise.estimate(pf.Image(y, unit="HU"))
    candidates = methods(setup, y[flat].std())
    candidates["GM-MRF"] = lambda y, strength: pf.denoise(
        y, prior=slides_prior(setup.data), noise=found, strength=strength
    )
    candidates["priorfield's default"] = lambda y, strength: pf.denoise(
        y, prior="ct", noise=found, strength=strength
    )
    line = table("Method", "Strength", "Noise in the flat region, HU", "RMS change near edges, HU")
    line("original", "", f"{y[flat].std():.1f}", "")
    edges = ndimage.gaussian_gradient_magnitude(y, 1) > 40
    images, differences = {"Original": y}, {"Original": 0 * y}
    for name in ("qGGMRF", "K-SVD", "BM3D", "GM-MRF", "priorfield's default"):
        low, high = 1 / 20, 60
        for _ in range(8):
            strength = np.sqrt(low * high)
            images[name] = candidates[name](y, strength)
            low, high = (strength, high) if images[name][flat].std() > target else (low, strength)
        differences[name] = y - images[name]
        line(
            name,
            f"{strength:.2f}",
            f"{images[name][flat].std():.1f}",
            f"{rmse(images[name][edges], y[edges]):.1f}",
        )
    save_figure(pf.plot_images(images, SOFT_TISSUE, columns=2), "slides-low-dose")
    save_figure(pf.plot_images(differences, (-40, 40), columns=2), "slides-differences")


def dual_energy(setup: Setup) -> None:
    """The eight bins as amounts of two spectra: the plastic holder's, for water, and iodine's."""
    bins = energy_bins(setup)

    def spectrum(row, column):
        return bins[:, row - 8 : row + 9, column - 8 : column + 9].mean(axis=(1, 2))

    water = spectrum(652, 330)
    # Iodine's K edge, at 33 keV, lies between the second and third bins.
    vial = max(
        map(spectrum, (318, 454, 520), (136, 174, 297), strict=True),
        key=lambda one: one[2] / one[1],
    )
    basis = np.column_stack([water, vial - water])
    materials = np.moveaxis(np.tensordot(np.linalg.pinv(basis), bins, 1), 0, -1)
    prior = pf.train(materials, patch=2, components=12, channel_axis=-1)
    names = "Water, relative to the holder", "Iodine, relative to its vial"
    save_figure(pf.plot_scatter(prior, materials, names), "slides-dual-energy")

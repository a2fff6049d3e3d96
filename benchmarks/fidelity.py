"""What denoising does to CT numbers and to faint lesions, on ct-real's slices."""

import numpy as np
from scipy import ndimage

import priorfield as pf
from benchmarks.harness import Setup, table
from benchmarks.real import WINDOWS, quiet_slices, scanner_noise, told_bm3d
from benchmarks.scanner import PIXEL, power_spectrum

TISSUES = {"fat": (-140, -60), "muscle": (20, 80), "blood with contrast": (100, 400)}


def flat(hu, low, high, side=9):
    """Pixels whose whole surroundings are one even tissue."""
    smooth = ndimage.gaussian_filter(hu, 1.5)
    least, most = ndimage.minimum_filter(smooth, side), ndimage.maximum_filter(smooth, side)
    return (least > low) & (most < high) & (most - least < 35)


def bias(setup: Setup) -> None:
    row = table("Tissue", "Regions of 2,000 pixels or more", "Mean bias, HU", "Largest")
    shifts = {name: [] for name in TISSUES}
    for window in WINDOWS:
        for x, noise in zip(quiet_slices(setup), scanner_noise(setup, window), strict=True):
            change = pf.denoise(x + noise) - (x + noise)
            for name, limits in TISSUES.items():
                region = flat(x, *limits)
                if region.sum() >= 2000:
                    shifts[name].append(change[region].mean())
    for name, found in shifts.items():
        if found:
            row(name, len(found), f"{np.mean(found):+.2f}", f"{max(found, key=abs):+.2f}")


def place_discs(hu, rng):
    """Discs of 4 to 10 mm in soft tissue, well apart: each one's pixels and contrast."""
    room, discs = flat(hu, -30, 400, side=15), []
    while room.any() and len(discs) < 12:
        centre = rng.choice(np.argwhere(room))
        distance = np.hypot(*(np.indices(hu.shape) - centre[:, None, None]))
        discs.append(
            (distance < rng.uniform(4, 10) / 2 / PIXEL, rng.choice([-1, 1]) * rng.uniform(15, 30))
        )
        room &= distance > 26
    return discs


def lesions(setup: Setup) -> None:
    row = table("Filter", "Method", "Residual noise, HU", "Contrast kept")
    for window in WINDOWS:
        cases = list(zip(quiet_slices(setup), scanner_noise(setup, window), strict=True))[:4]

        def measure(method, cases=cases):
            """Residual noise is what the output has in soft tissue, finer than the anatomy."""
            residuals, kept = [], []
            for seed, (x, noise) in enumerate(cases):
                discs = place_discs(x, np.random.default_rng(seed))
                without = method(x + noise, noise)
                change = method(x + noise + sum(d * c for d, c in discs), noise) - without
                kept += [change[disc].mean() / contrast for disc, contrast in discs]
                residuals.append((without - ndimage.gaussian_filter(x, 1.5))[flat(x, -30, 400)])
            return np.concatenate(residuals).std(), np.mean(kept)

        ours = measure(lambda y, _: pf.denoise(y))
        row(window, "priorfield", f"{ours[0]:.1f}", f"{ours[1]:.3f}")
        for strength in (1, 2):
            theirs = measure(lambda y, noise, s=strength: told_bm3d(y, power_spectrum(noise), s))
            row(window, f"BM3D, {strength} x the spectrum", f"{theirs[0]:.1f}", f"{theirs[1]:.3f}")


def almost_clean(setup: Setup) -> None:
    row = table("Images", "Noise added", "Largest RMS change")
    for folder, sigma in (("photos/set12", 2), ("photos/bsd68", 2)):
        changes = []
        for seed, x in enumerate(setup.images(folder)):
            y = x + np.random.default_rng(seed).normal(0, sigma, x.shape)
            changes.append(np.std(pf.denoise(y) - y))
        row(folder, sigma, f"{max(changes):.2f} (median {np.median(changes):.2f})")

"""Real noise with nothing told, beside BM3D told everything."""

from functools import cache, partial

import numpy as np
from bm3d import bm3d

import priorfield as pf
from benchmarks.harness import CT_REGION, Setup, add_noise, psnr, rmse, run_all, table
from benchmarks.scanner import fbp_noise, own_noise, power_spectrum
from benchmarks.strengths import best_strength

# bm3d calls this for correlated noise, and NumPy has dropped it.
np.trapz = np.trapezoid  # noqa: NPY201

WINDOWS = ("ram-lak", "hann")


@cache
def quiet_slices(setup: Setup):
    return sorted(setup.ct("ct/test"), key=own_noise)[:8]


@cache
def scanner_noise(setup: Setup, window: str):
    return [fbp_noise(image, window, seed) for seed, image in enumerate(quiet_slices(setup))]


def told_bm3d(y, spectrum, strength=1.0):
    return bm3d(y, strength * spectrum * y.size)


def mean_error(outputs, slices):
    return np.mean([rmse(z[CT_REGION], x[CT_REGION]) for z, x in zip(outputs, slices, strict=True)])


def ct_real(setup: Setup) -> None:
    slices = quiet_slices(setup)
    row = table("Filter", "RMSE", "BM3D", "Ratio", "Seconds", "Speed")
    for window in WINDOWS:
        noises = scanner_noise(setup, window)
        cases = [
            (x + noise, power_spectrum(noise)) for x, noise in zip(slices, noises, strict=True)
        ]
        ours, seconds = run_all(lambda case: pf.denoise(case[0]), cases)
        theirs, their_seconds = run_all(lambda case: told_bm3d(*case), cases)
        mine, peer = mean_error(ours, slices), mean_error(theirs, slices)
        times = f"{seconds:.2f} / {their_seconds:.2f}", f"{their_seconds / seconds:.1f}x"
        row(window, f"{mine:.2f}", f"{peer:.2f}", f"{mine / peer:.3f}", *times)


def ct_blind(setup: Setup) -> None:
    crops = [image[CT_REGION] for image in quiet_slices(setup)]
    noisy = [add_noise(crop, 40, seed) for seed, crop in enumerate(crops)]
    blind, told = (
        np.mean([rmse(pf.denoise(y, **options), x) for y, x in zip(noisy, crops, strict=True)])
        for options in ({}, {"prior": "ct", "noise": 40})
    )
    table("Told nothing", "Told the level", "Ratio")(
        f"{blind:.2f}", f"{told:.2f}", f"{blind / told:.3f}"
    )


def anscombe_bm3d(y, strength, gain, offset):
    """BM3D between the generalised Anscombe transform and its closed-form unbiased inverse."""
    z = bm3d(2 * np.sqrt(np.maximum((y - offset) / gain + 3 / 8, 0)), strength**0.5).clip(1.2248)
    root = np.sqrt(3 / 2)
    return offset + gain * (
        z**2 / 4 + root / (4 * z) - 11 / (8 * z**2) + 5 * root / (8 * z**3) - 1 / 8
    )


def microscopy(setup: Setup) -> None:
    row = table("Channel", "PSNR, dB", "BM3D, best sigma", "With the Anscombe transform", "Gain")
    gains = []
    for channel in "bgr":
        y, x = (
            pf.read(setup.data / f"microscopy/bpae_{channel}_{kind}.tif").data
            for kind in ("noisy", "avg50")
        )
        # BM3D gets the photon curve from the reference itself.
        gain, intercept = np.polyfit(x.ravel(), ((y - x) ** 2).ravel(), 1, w=1 / x.ravel())
        peers = (
            lambda y, strength, x=x: bm3d(y, 1.5 * rmse(y, x) * strength**0.5),
            partial(anscombe_bm3d, gain=gain, offset=-intercept / gain),
        )
        ours = psnr(pf.denoise(y), x)
        theirs = [psnr(best_strength(peer, [y], [x], 12, 0.25)[2][0], x) for peer in peers]
        gains.append(ours - max(theirs))
        row(channel, *(f"{score:.2f}" for score in (ours, *theirs)), f"{gains[-1]:+.2f}")
    row("mean", "", "", "", f"{np.mean(gains):+.2f}")


def noisy_training(setup: Setup) -> None:
    clean, slices = setup.ct("ct/train"), setup.ct("ct/test")
    noisy = [add_noise(image, 40, 1000 + seed) for seed, image in enumerate(clean)]
    tests = [add_noise(image, 40, seed) for seed, image in enumerate(slices)]
    row = table("Trained on", "RMSE", "Ratio")
    errors = []
    for name, images, noise in (
        ("clean slices", clean, None),
        ("noisy, level given", noisy, 40),
        ("noisy, auto", noisy, "auto"),
    ):
        prior = pf.train(images, noise=noise)
        errors.append(mean_error([pf.denoise(y, prior=prior, noise=40) for y in tests], slices))
        row(name, f"{errors[-1]:.2f}", f"{errors[-1] / errors[0]:.3f}")

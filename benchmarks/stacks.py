"""Volumes and channels."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from bm3d import bm3d_rgb
from bm4d import bm4d

import priorfield as pf
from benchmarks.harness import Setup, add_noise, process, psnr, rmse, run_all, table, timed


def chest(setup: Setup, count=20):
    """The slices whose file names come last, which no shipped prior has seen."""
    scan = pf.read(setup.data / "ct/series/rider-chest")
    return np.maximum(scan.data[:count], -1024), scan.spacing


def volume(setup: Setup) -> None:
    """It needs `python -m recipes.shipped_priors ct-without-rider` first."""
    clean, spacing = chest(setup)
    y = pf.Image(add_noise(clean, 40, 0), spacing, "HU")
    pf.denoise(y.data[:4, :200, :200], noise=40)  # so that nothing is left to compile
    theirs, their_seconds = timed(bm4d, y.data.transpose(1, 2, 0), 40)
    row, peer = (
        table("Method", "RMSE", "Ratio", "Seconds", "Speed"),
        rmse(theirs.transpose(2, 0, 1), clean),
    )
    row("BM4D", f"{peer:.2f}", 1, f"{their_seconds:.0f}", "1x")
    for name, options in {
        "ct, rebuilt without this patient": {"prior": "build/priors/ct-without-rider.npz"},
        "the default": {},
        "unlinked": {"link": False},
    }.items():
        ours, seconds = timed(pf.denoise, y, noise=40, **options)
        error, speed = rmse(ours, clean), their_seconds / seconds
        row(name, f"{error:.2f}", f"{error / peer:.3f}", f"{seconds:.1f}", f"{speed:.0f}x")


def spacings(setup: Setup) -> None:
    sharp = pf.read(setup.data / "ct/series/cmb-crc-chest")
    smooth, _ = chest(setup, 24)
    cases = [("rider-chest", 0.8 * step, smooth[::step][:8]) for step in (1, 2, 3)]
    cases += [
        ("cmb-crc-chest", 2.5 * step, np.maximum(sharp.data[::step][:8], -1024)) for step in (1,)
    ]
    row = table("Series", "Spacing, mm", "RMSE over unlinked, at 40 HU", "That of ct-3d")
    for name, spacing, clean in cases:
        y = add_noise(clean := clean[:, 128:384, 96:416], 40, 0)
        apart, *others = (
            rmse(pf.denoise(y, noise=40, **options), clean)
            for options in ({"link": False}, {}, {"prior": "ct-3d"})
        )
        row(name, f"{spacing:.1f}", *(f"{error / apart:.3f}" for error in others))


def series(setup: Setup) -> None:
    source = setup.data / "ct/series/rider-chest"
    with tempfile.TemporaryDirectory() as name:
        scan, reading = timed(pf.read, source)
        _, writing = timed(pf.write, Path(name, "copy"), scan)
        pf.denoise(
            pf.Image(scan.data[:5], scan.spacing, "HU")
        )  # so that nothing is left to compile
        seconds, megabytes = process("-m", "priorfield", "denoise", source, Path(name, "out"))
    row = table("Seconds", "Reading and writing", "Peak memory, MB")
    row(f"{seconds:.1f}", f"{(reading + writing) / seconds:.0%}", f"{megabytes:.0f}")


def colour(setup: Setup) -> None:
    photos = [pf.read(path).data for path in sorted(setup.data.glob("photos/free/kodim0[1-6]*"))]
    noisy = [add_noise(photo, 25, seed) for seed, photo in enumerate(photos)]
    ours, seconds = run_all(partial(pf.denoise, noise=25, channel_axis=-1), noisy)
    theirs, their_seconds = run_all(lambda y: 255 * bm3d_rgb(y / 255, 25 / 255), noisy)
    scores = (
        f"{np.mean(list(map(psnr, outputs, photos, strict=True))):.2f}"
        for outputs in (ours, theirs)
    )
    row = table("PSNR, dB", "bm3d_rgb", "Seconds", "Speed")
    row(*scores, f"{seconds:.2f} / {their_seconds:.1f}", f"{their_seconds / seconds:.1f}x")


def energy_bins(setup: Setup):
    return np.array([pf.read(path).data for path in sorted(setup.data.glob("ct/spectral/*.tif*"))])


def spectral(setup: Setup) -> None:
    left, right = np.array_split(energy_bins(setup), 2, axis=-1)
    own = left[:, 439:469, 159:189].std(axis=(1, 2))  # inside a vial
    settings = {"components": 32, "samples": 100_000, "epochs": 8}
    singles = [pf.train(one, patch=8, **settings) for one in left]
    joint = pf.train(left, patch=5, channel_axis=0, **settings)
    row = table("Noise", "One at a time, RMSE", "Joint, ratio", "Joint with no prior given, ratio")
    for factor in setup.levels or (3, 10):
        sigmas = factor * own
        y = right + sigmas[:, None, None] * np.random.default_rng(0).standard_normal(right.shape)
        cases = zip(y, singles, sigmas, strict=True)
        apart = rmse(
            [pf.denoise(one, prior=prior, noise=sigma) for one, prior, sigma in cases], right
        )
        together = (
            pf.denoise(y, prior=prior, noise=sigmas, channel_axis=0) for prior in (joint, None)
        )
        row(
            f"{factor:g} x its own",
            f"{apart:.3g}",
            *(f"{rmse(z, right) / apart:.3f}" for z in together),
        )

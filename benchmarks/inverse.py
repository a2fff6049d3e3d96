"""Deblurring and inpainting, beside scikit-image."""

import numpy as np
from bm3d import bm3d
from skimage.restoration import inpaint_biharmonic, wiener

import priorfield as pf
from benchmarks.harness import Setup, add_noise, psnr, table, timed

NOISE = 2.55


def best_wiener(y, kernel, truth):
    estimates = (wiener(y, kernel, balance, clip=False) for balance in np.geomspace(1e-3, 0.1, 13))
    return max(psnr(estimate, truth) for estimate in estimates)


def deblur(setup: Setup) -> None:
    kernels = [np.load(path) for path in sorted((setup.data / "kernels").iterdir())]
    rows = []
    for seed, photo in enumerate(setup.images("photos/set12")):
        _, bm3d_time = timed(bm3d, add_noise(photo, NOISE, seed), NOISE)
        for kernel in kernels:
            wrapped = pf.Blur(kernel, boundary="wrap")
            y = add_noise(wrapped.forward(photo), NOISE, seed)
            whole, seconds = timed(pf.reconstruct, y, wrapped, noise=NOISE)
            # No pixel of this crop has met the wrapping.
            crop = (slice(len(kernel) // 2, -(len(kernel) // 2)),) * 2
            part, part_seconds = timed(pf.reconstruct, y[crop], pf.Blur(kernel), noise=NOISE)
            scores = psnr(whole, photo), best_wiener(y, kernel, photo)
            cropped = psnr(part, photo[crop]), psnr(whole[crop], photo[crop])
            rows.append((*scores, *cropped, seconds / bm3d_time, part_seconds / bm3d_time))
    ours, peer, part, same_pixels = np.mean(rows, axis=0)[:4]
    share, part_share = np.median(rows, axis=0)[4:]
    row = table("Boundary", "PSNR, dB", "Beside", "Difference", "Share of BM3D's time")
    row("wrap", f"{ours:.2f}", f"best Wiener {peer:.2f}", f"{ours - peer:+.2f}", f"{share:.2f}")
    beside = f"wrap, same pixels {same_pixels:.2f}"
    row(
        "unknown, cropped", f"{part:.2f}", beside, f"{part - same_pixels:+.2f}", f"{part_share:.2f}"
    )


def inpaint(setup: Setup) -> None:
    photos = setup.images("photos/set12")
    masks = [np.random.default_rng(seed).random(x.shape) < 0.2 for seed, x in enumerate(photos)]
    methods = {
        "priorfield": lambda y, known: pf.reconstruct(y, pf.Mask(known), noise=0),
        "biharmonic": lambda y, known: inpaint_biharmonic(y, ~known),
    }
    row = table("Method", "PSNR, dB", "Seconds, 256x256", "Seconds, 512x512")
    for name, method in methods.items():
        runs = [timed(method, x * known, known) for x, known in zip(photos, masks, strict=True)]
        score = np.mean([psnr(run[0], x) for run, x in zip(runs, photos, strict=True)])
        times = ([run[1] for run in runs if len(run[0]) == side] for side in (256, 512))
        row(name, f"{score:.2f}", *(f"{np.median(one):.2f}" if one else "" for one in times))

"""White noise of a known level, beside BM3D."""

from functools import partial

import numpy as np
from bm3d import bm3d

import priorfield as pf
from benchmarks.harness import CT_REGION, Setup, add_noise, psnr, rmse, run_all, table


def beside_bm3d(images, sigma, prior):
    noisy = [add_noise(image, sigma, seed) for seed, image in enumerate(images)]
    ours, our_time = run_all(partial(pf.denoise, prior=prior, noise=sigma), noisy)
    theirs, their_time = run_all(partial(bm3d, sigma_psd=sigma), noisy)
    return ours, theirs, f"{our_time:.3f} / {their_time:.2f}", f"{their_time / our_time:.1f}x"


def ct_white(setup: Setup) -> None:
    slices = setup.ct("ct/test")

    def error(outputs, region=np.s_[:]):
        return np.mean([rmse(z[region], x[region]) for z, x in zip(outputs, slices, strict=True)])

    row = table(
        "Noise, HU", "RMSE", "BM3D", "Ratio", "Whole slice, ours / BM3D", "Seconds", "Speed"
    )
    for sigma in setup.levels or (10, 20, 40, 80):
        ours, theirs, *speed = beside_bm3d(slices, sigma, "ct")
        mine, peer = error(ours, CT_REGION), error(theirs, CT_REGION)
        whole = f"{error(ours):.2f} / {error(theirs):.2f}"
        row(f"{sigma:g}", f"{mine:.2f}", f"{peer:.2f}", f"{mine / peer:.3f}", whole, *speed)


def photo_white(setup: Setup) -> None:
    row = table("Images", "Noise", "PSNR, dB", "BM3D", "Seconds", "Speed")
    for name in ("bsd68", "set12"):
        photos = setup.images(f"photos/{name}")
        for sigma in setup.levels or (15, 25, 50):
            ours, theirs, *speed = beside_bm3d(photos, sigma, None)
            scores = (
                np.mean(list(map(psnr, outputs, photos, strict=True))) for outputs in (ours, theirs)
            )
            row(name, f"{sigma:g}", *(f"{score:.2f}" for score in scores), *speed)

"""What tuning gains on a user's images, and whether it learns to keep a scanner's noise."""

import numpy as np
from scipy import ndimage

import priorfield as pf
from benchmarks.harness import CT_REGION, Setup, add_noise, rmse, table


def own_tuning(setup: Setup) -> None:
    """A lung kernel, which `ct` has hardly seen. The scored slices are 20 mm or more further on."""
    slices = setup.ct("ct/series/cmb-crc-chest")
    priors = pf.load_prior("ct"), pf.tune("ct", slices[:32], seconds=600, threads=1)
    row = table("Noise, HU", "RMSE with ct", "After ten minutes on one core", "Ratio")
    for sigma in (20, 40, 80):
        clean = np.array(slices[40:])[:, *CT_REGION]
        y = add_noise(clean, sigma, 0)
        before, after = (rmse(pf.denoise(y, prior=prior, noise=sigma), clean) for prior in priors)
        row(sigma, f"{before:.2f}", f"{after:.2f}", f"{after / before:.3f}")


def scanner_noise_left(setup: Setup) -> None:
    tuned, untuned = pf.load_prior("ct"), pf.load_prior("ct")
    untuned.schedule = pf.Schedule()
    row = table("Scans", "Noise in flat soft tissue, HU", "Left by ct, untuned", "Left by ct")
    for folder in ("ct/low-dose", "ct/series/cmb-crc-chest"):
        found = []
        for scan in map(pf.read, setup.files(folder)[-7:]):
            smooth = ndimage.gaussian_filter(scan.data, 3)
            least, most = ndimage.minimum_filter(smooth, 11), ndimage.maximum_filter(smooth, 11)
            flat = (least > -150) & (most < 200) & (most - least < 25)
            images = [scan.data, *(pf.denoise(scan, prior=one).data for one in (untuned, tuned))]
            found.append([np.std((image - smooth)[flat]) for image in images])
        row(folder, *(f"{one:.1f}" for one in np.mean(found, axis=0)))

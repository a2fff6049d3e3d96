"""Rebuild the shipped priors from freely licensed images.

python recipes/shipped_priors.py --data ../shared/data [NAME ...]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import PIL.Image
from scipy import ndimage

import priorfield as pf
from priorfield.fill import fill_gaps
from priorfield.learning.em import fit_mixture
from priorfield.learning.sampling import flip_and_turn, sample_patches
from priorfield.priors.loading import SHIPPED
from priorfield.threads import using_threads

CT_CREDITS = (
    "The Cancer Imaging Archive (Clark et al., J. Digit. Imaging 26, 1045, 2013): "
    "TCGA-LUAD (doi:10.7937/K9/TCIA.2016.JGNIHEP5) and TCGA-LUSC "
    "(doi:10.7937/K9/TCIA.2016.TYGKKFMQ), selected by K. Mader, and C4KC-KiTS "
    "(doi:10.7937/tcia.2019.ix49e8nx), all CC BY 3.0; COVID-19-NY-SBU "
    "(doi:10.7937/TCIA.BBAG-2923), RIDER Pilot (doi:10.7937/m87f-mz83) and HCC-TACE-Seg "
    "(doi:10.7937/tcia.5fna-0924), all CC BY 4.0"
)
PHOTO_CREDITS = "Kodak24 (Eastman Kodak, released for unrestricted use); GB82 (G. Rosato, CC0)"

# Fitted by least squares on validation images, over a range of noise levels.
PHOTO_SCHEDULE = pf.Schedule(
    (
        pf.Pass(1.0, 1.06, temperature=0.12, taper=0.43, vote=0.0, result_share=-0.15),
        pf.Pass(0.31, 0.42, temperature=0.73, taper=0.27, vote=1.0, result_share=1.15),
    ),
    rank=40,
)


def ct_files(data: Path) -> list[Path]:
    """Chest, abdomen and pelvis. No benchmark scores any of these slices."""
    files = sorted((data / "ct/train").iterdir()) + sorted((data / "ct/extra").iterdir())
    for series in ("kits-abdomen", "kits-pelvis", "hcc-liver", "rider-chest"):
        files += sorted((data / "ct/series" / series).iterdir())[1:32:4]
    return files


def ct_slices(data: Path) -> Iterator[pf.Image]:
    """Each slice, and a sharper, coarser copy: few of them come from lung or bone kernels."""
    rng = np.random.default_rng(0)
    for scan in map(pf.read, ct_files(data)):
        yield scan
        zoom = rng.uniform(0.7, 1)
        small = ndimage.zoom(fill_gaps(scan.data, scan.valid), zoom)
        sharp = small + rng.uniform(0, 2) * (small - ndimage.gaussian_filter(small, 1))
        valid = ndimage.zoom(scan.valid.astype(np.float32), zoom, order=1) > 0.99
        yield pf.Image(np.maximum(sharp, -1024), unit="HU", valid=valid)


def halved(plane: np.ndarray) -> np.ndarray:
    size = plane.shape[1] // 2, plane.shape[0] // 2
    return np.asarray(PIL.Image.fromarray(plane).resize(size, PIL.Image.Resampling.BICUBIC))


def grey_and_half(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A photo at full size, and at half size, which is sharper."""
    grey = pf.read(path).data @ np.float32([0.299, 0.587, 0.114])
    return grey, halved(grey)


def grey_photos(data: Path) -> list[np.ndarray]:
    return [one for path in sorted((data / "photos/free").iterdir()) for one in grey_and_half(path)]


def compact(prior: pf.GMMRF) -> pf.GMMRF:
    """Round each covariance to a power of two far below its least variance, so it compresses."""
    least = np.linalg.eigvalsh(prior.covariances)[:, :1, None]
    steps = 2 ** np.floor(np.log2(least / 128))
    rounded = np.rint(prior.covariances / steps) * steps
    other = pf.GMMRF(prior.weights, prior.means, rounded, prior.patch, schedule=prior.schedule)
    other.unit, other.spacing = prior.unit, prior.spacing
    return other


def ct(data: Path) -> pf.Prior:
    settings = {"patch": 9, "components": 256, "samples": 2_000_000, "floor": 0.5}
    prior = compact(pf.train(ct_slices(data), epochs=12, augment=True, **settings))
    prior.credits = CT_CREDITS
    return prior


def photo_prior(photos: list[np.ndarray], side: int, classes: int, samples: int) -> pf.GMMRF:
    """From photos with a last axis for their channels."""
    rng = np.random.default_rng(0)
    patch, channels = (side, side), photos[0].shape[-1]
    images = ((photo, np.ones(photo.shape, bool), 0.0) for photo in photos)

    def favour_detail(patches: np.ndarray) -> np.ndarray:
        detail = patches.reshape(len(patches), -1, channels).mean(axis=2).std(axis=1)
        return np.clip(detail / 15, 0.15, 1)

    patches, _ = sample_patches(images, (*patch, channels), samples, rng, favour_detail)
    flip_and_turn(patches, patch, rng)
    # A photo's brightness and hue say nothing of its content, and its negative is as likely.
    pixels = patches.reshape(len(patches), -1, channels)
    pixels -= pixels.mean(axis=1, keepdims=True)
    patches[::2] *= -1
    with using_threads():
        mixture = fit_mixture(patches, classes, floor=0.1, epochs=12, rng=rng)
    any_level = np.kron(np.full((side**2, side**2), 100**2), np.eye(channels))
    arrays = mixture.weights, mixture.means + 100, mixture.covariances + any_level
    prior = compact(pf.GMMRF(*arrays, patch, schedule=PHOTO_SCHEDULE))
    prior.span, prior.credits = 200.0, PHOTO_CREDITS
    return prior


def photo(data: Path) -> pf.Prior:
    return photo_prior([one[..., None] for one in grey_photos(data)], 9, 256, 2_000_000)


def photo_rgb(data: Path) -> pf.Prior:
    """Without the first six Kodak photos, which a benchmark scores."""
    paths = [
        path for path in sorted((data / "photos/free").iterdir()) if not path.match("kodim0[1-6]*")
    ]
    wholes = [pf.read(path).data for path in paths]
    halves = [np.dstack([halved(whole[..., c]) for c in range(3)]) for whole in wholes]
    prior = photo_prior(wholes + halves, 7, 112, 600_000)
    prior.schedule = pf.Schedule(stride=2, rank=40)
    return prior


def ct_3d(data: Path) -> pf.Prior:
    """Mostly thin slices, without the part of rider-chest that a benchmark scores."""
    chest = pf.read(data / "ct/series/rider-chest")
    slices = chest.data[-36:]  # positions run against the file names
    scans = [pf.Image(slices[::n], (0.8 * n, *chest.spacing[1:]), "HU") for n in (1, 1, 1, 2)]
    for name in ("kits-abdomen", "kits-pelvis", "hcc-liver"):
        scan = pf.read(data / "ct/series" / name)
        scans.append(pf.Image(scan.data[8:24], scan.spacing, "HU"))
    settings = {"patch": (5, 5, 5), "components": 96, "samples": 500_000, "floor": 0.5}
    prior = compact(pf.train(scans, epochs=10, augment=True, **settings))
    prior.credits = CT_CREDITS
    return prior


def photo_implicit(data: Path) -> pf.Prior:
    halves = grey_photos(data)[1::2]
    settings = {"patch": 3, "components": 96, "epochs": 8, "samples": 2_000_000}
    prior = pf.train(halves + [-photo for photo in halves], "implicit", augment=True, **settings)
    prior.span, prior.credits = 220.0, PHOTO_CREDITS
    return prior


RECIPES = {
    "ct": ct,
    "ct-3d": ct_3d,
    "photo": photo,
    "photo-implicit": photo_implicit,
    "photo-rgb": photo_rgb,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RECIPES), metavar="NAME")
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    for name in arguments.names:
        RECIPES[name](arguments.data).save(SHIPPED / f"{name}.npz", overwrite=True)
        print(f"Wrote {name}", flush=True)

"""Rebuild the shipped priors from freely licensed images.

python -m recipes.shipped_priors --data ../shared/data [NAME ...]

Each step keeps its result in the `--work` folder, so the same command resumes. Delete that folder
after a change to a recipe.
"""

import argparse
import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from scipy import ndimage

import priorfield as pf
from priorfield.estimator.tensors.host import tuning_engine
from priorfield.images.fill import fill_gaps
from priorfield.learning.em import fit_orbits
from priorfield.learning.examples import Batches
from priorfield.learning.sampling import sample_patches, thin_air
from priorfield.learning.symmetry import pixel_orders
from priorfield.learning.training_images import TrainingImages
from priorfield.learning.tuning import Budget, Run
from priorfield.learning.tuning_examples import read_examples
from priorfield.learning.unrolled import usual_scales
from priorfield.planning.devices import checked_device
from priorfield.planning.scaling import fitted_scale
from priorfield.priors.loading import SHIPPED
from priorfield.support.outputs import whole_file
from priorfield.support.threads import using_threads
from recipes import cell_scenes, implicit_tuning
from recipes.zoo_pairs import any_case, cell_case, pairs

CT_CREDITS = (
    "The Cancer Imaging Archive (Clark et al., J. Digit. Imaging 26, 1045, 2013): "
    "TCGA-LUAD (doi:10.7937/K9/TCIA.2016.JGNIHEP5) and TCGA-LUSC "
    "(doi:10.7937/K9/TCIA.2016.TYGKKFMQ), selected by K. Mader, and C4KC-KiTS "
    "(doi:10.7937/tcia.2019.ix49e8nx), all CC BY 3.0; COVID-19-NY-SBU "
    "(doi:10.7937/TCIA.BBAG-2923), RIDER Pilot (doi:10.7937/m87f-mz83) and HCC-TACE-Seg "
    "(doi:10.7937/tcia.5fna-0924), all CC BY 4.0"
)
PHOTO_CREDITS = "Kodak24 (Eastman Kodak, released for unrestricted use); GB82 (G. Rosato, CC0)"
CELL_CREDITS = (
    "CellProfiler's example images (Broad Institute, BSD-3-Clause); BBBC022 (Gustafsdottir et al. "
    "2013, CC0); maize stem (D. Legland, CC BY 4.0)"
)
LUMA = np.float32([[0.299], [0.587], [0.114]])
KEPT_WIDTH = 3.1  # pixels; a trade between the least error and the contrast of faint lesions
SOFT_TISSUE = -300.0, 500.0  # HU; in lung and bone, lesions are not faint
THICK_SERIES = "kits-abdomen", "kits-pelvis", "hcc-liver"
SPAN = 200.0
SAMPLES, EPOCHS = 600_000, 12
ZOOMS = 1, 0.75, 0.65, 0.6, 0.55, 0.5, 0.45, 0.42, 0.38, 0.33, 0.3


def ct_files(data: Path, series: Sequence[str]) -> list[Path]:
    """Chest, abdomen and pelvis. No benchmark scores any of these slices."""
    files = sorted((data / "ct/train").iterdir()) + sorted((data / "ct/extra").iterdir())
    for name in series:
        files += sorted((data / "ct/series" / name).iterdir())[1:32:3]
    return files


def varied(scan: pf.Image, rng: np.random.Generator) -> pf.Image:
    """Turned, coarser and sharper: few of the scans come from lung or bone kernels."""
    zoom, angle = rng.uniform(0.65, 1.05), rng.uniform(0, np.pi / 2)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / zoom
    side = round(420 * zoom)
    offset = np.array(scan.shape[-2:]) / 2 - turn @ (side / 2, side / 2)

    def moved(values: np.ndarray, order: int) -> np.ndarray:
        planes = values.reshape(-1, *scan.shape[-2:]).astype(np.float32)
        found = [
            ndimage.affine_transform(one, turn, offset, (side, side), order=order) for one in planes
        ]
        return np.reshape(found, (*scan.shape[:-2], side, side))

    small = moved(fill_gaps(scan.data, scan.valid), 3)
    sharp = small + rng.uniform(0, 2) * (small - ndimage.gaussian_filter(small, 1, axes=(-2, -1)))
    valid = ndimage.minimum_filter(moved(scan.valid, 1) > 0.99, 5, axes=(-2, -1))
    return pf.Image(np.maximum(sharp, -1024), unit="HU", valid=valid)


def with_copies(scans: list[pf.Image], copies: int) -> list[pf.Image]:
    rng = np.random.default_rng(0)
    return [one for scan in scans for one in (scan, *(varied(scan, rng) for _ in range(copies)))]


def shrunk(photo: np.ndarray, zoom: float) -> np.ndarray:
    """With a last axis for channels. A smaller photo is sharper."""
    size = round(zoom * photo.shape[1]), round(zoom * photo.shape[0])
    planes = map(PIL.Image.fromarray, np.moveaxis(photo, -1, 0))
    return np.dstack([plane.resize(size, PIL.Image.Resampling.BICUBIC) for plane in planes])


def photos(data: Path, skipped: str = "-") -> list[np.ndarray]:
    paths = sorted((data / "photos/free").iterdir())
    return [pf.read(path).data for path in paths if not path.match(skipped)]


def rounded(table: np.ndarray) -> np.ndarray:
    """To 12 significant bits, so that it compresses."""
    mantissas, exponents = np.frexp(table)
    return np.ldexp(np.rint(mantissas * 4096) / 4096, exponents)


def compact(prior: pf.GMMRF) -> pf.GMMRF:
    """Each covariance is rounded to a power of two far below its least variance."""
    least = np.linalg.eigvalsh(prior.covariances)[:, :1, None]
    steps = 2 ** np.floor(np.log2(least / 128))
    covariances = np.rint(prior.covariances / steps) * steps
    prior.mixture = replace(prior.mixture, covariances=covariances)
    tuning = prior.schedule.tuning
    tuning = tuning._make(map(rounded, tuning))._replace(means=tuning.means, basis=tuning.basis)
    prior.schedule = replace(prior.schedule, tuning=tuning)
    return prior


def ct_prior(scans: list[pf.Image], patch, classes: int) -> tuple[pf.GMMRF, list[pf.Image]]:
    rng, source = np.random.default_rng(0), TrainingImages(scans, patch, None, True)
    patches, _ = sample_patches(source.prepared(None), patch, SAMPLES, rng, thin_air)
    mixture = fit_orbits(patches, pixel_orders(patch), classes, 0.5, EPOCHS, rng)
    prior = pf.GMMRF(mixture.weights, mixture.means, mixture.covariances, patch, unit="HU")
    prior.spacing, prior.credits = source.spacing, CT_CREDITS
    return prior, scans


def ct(data: Path, series=(*THICK_SERIES, "rider-chest")) -> tuple[pf.GMMRF, list[pf.Image]]:
    scans = [pf.read(path) for path in ct_files(data, series)]
    return ct_prior(with_copies(scans, 3), (8, 8), 192)


def ct_3d(data: Path) -> tuple[pf.GMMRF, list[pf.Image]]:
    """Mostly thin slices, without the part of rider-chest that a benchmark scores."""
    chest = pf.read(data / "ct/series/rider-chest")
    slices = chest.data[-36:]  # positions run against the file names
    scans = [pf.Image(slices[::n], (0.8 * n, *chest.spacing[1:]), "HU") for n in (1, 1, 1, 2, 2, 3)]
    for name in THICK_SERIES:
        scan = pf.read(data / "ct/series" / name)
        scans.append(pf.Image(scan.data[8:24], scan.spacing, "HU"))
    return ct_prior(with_copies(scans, 1), (3, 5, 5), 120)


def photo_prior(
    images: list[np.ndarray], side: int, classes: int, is_signed: bool = False
) -> tuple[pf.GMMRF, list[pf.Image]]:
    """From images with a last axis for their channels. If `is_signed`, bright things differ from
    dark ones."""
    rng = np.random.default_rng(0)
    patch, channels = (side, side), images[0].shape[-1]
    sources = ((photo, np.ones(photo.shape, bool), 0.0) for photo in images)

    def favour_detail(patches: np.ndarray) -> np.ndarray:
        detail = patches.reshape(len(patches), -1, channels).mean(axis=2).std(axis=1)
        return np.clip(detail / 15, 0.15, 1)

    patches, _ = sample_patches(sources, (*patch, channels), SAMPLES, rng, favour_detail)
    # A photo's brightness and hue say nothing of its content.
    pixels = patches.reshape(len(patches), -1, channels)
    pixels -= pixels.mean(axis=1, keepdims=True)
    patches[::2] *= 1 if is_signed else -1
    mixture = fit_orbits(patches, pixel_orders(patch, channels), classes, 0.1, EPOCHS, rng)
    any_level = np.kron(np.full((side**2, side**2), 100**2), np.eye(channels))
    prior = pf.GMMRF(mixture.weights, mixture.means + 100, mixture.covariances + any_level, patch)
    prior.span, prior.credits = SPAN, PHOTO_CREDITS
    return prior, [pf.Image(image, channel_axis=-1) for image in images]


def photo(data: Path) -> tuple[pf.GMMRF, list[pf.Image]]:
    """There are few photos, so each is seen at many zooms, angles and tones."""
    rng, greys = np.random.default_rng(0), []

    def grey(one: np.ndarray) -> np.ndarray:
        toned = 255 * (one / 255) ** rng.lognormal(0, 0.2)
        return np.float32(toned @ rng.dirichlet((3, 6, 1.5), 1).T)

    for one in photos(data):
        greys += [shrunk(grey(one), zoom) for zoom in ZOOMS]
        for zoom in ZOOMS[2::2]:
            turned = ndimage.rotate(grey(one), rng.uniform(0, 90), reshape=False, mode="mirror")
            greys.append(shrunk(turned, zoom))
        for zoom in rng.uniform(1.5, 5, 2):
            half, side = shrunk(grey(one), 0.5), round(260 / zoom)
            top, left = rng.integers(np.subtract(half.shape[:2], side))
            greys.append(shrunk(half[top : top + side, left : left + side], zoom))
    return photo_prior(greys, 7, 288)


def photo_rgb(data: Path) -> tuple[pf.GMMRF, list[pf.Image]]:
    """Without the first six Kodak photos, which a benchmark scores."""
    colours = [shrunk(one, zoom) for one in photos(data, "kodim0[1-6]*") for zoom in (1, 0.7, 0.5)]
    return photo_prior(colours, 5, 120)


def cells(data: Path) -> tuple[pf.GMMRF, list[pf.Image]]:
    """Most scenes are seen through a root, as they are once their photon noise is made even."""
    rng, images = np.random.default_rng(0), []
    for _ in range(900):
        x = np.sqrt(cell_scenes.scene(rng, data, (256, 256)) + 10 ** rng.uniform(-2.5, 0.5))
        gain, black = fitted_scale(SPAN, x, np.ones(x.shape, bool))
        if np.ptp(x) < 8 * gain * SPAN:  # in an emptier scene, only noise would set the scale
            images.append(np.float32((x - black) / gain)[..., None])
    prior, examples = photo_prior(images, 7, 160, is_signed=True)
    prior.credits = f"{CELL_CREDITS}; {PHOTO_CREDITS}"
    return prior, examples


def photo_implicit(data: Path) -> pf.Prior:
    greys = [shrunk(one @ LUMA, zoom)[..., 0] for one in photos(data) for zoom in (0.5, 0.35, 0.25)]
    settings = {"patch": 5, "components": 48, "epochs": 6, "samples": 600_000}
    prior = pf.train(greys + [-grey for grey in greys], "implicit", augment=True, **settings)
    prior.span, prior.credits = 220.0, PHOTO_CREDITS
    return implicit_tuning.tuned(prior, greys, steps=1500)


class Recipe(NamedTuple):
    learn: Callable[[Path], tuple[pf.GMMRF, list[pf.Image]]]
    noise: tuple[float, float]
    scales: tuple[int, ...]
    rounds: tuple[int, ...]
    """The steps of each. One goes on from the saved result of the last."""
    case: Callable = any_case
    cases: int = 0
    share: float = 0.0
    """Of the batches, for those cases."""


TUNED = {
    "ct": Recipe(ct, (4, 250), usual_scales(8), (6000, 7000)),
    "ct-3d": Recipe(ct_3d, (4, 250), usual_scales(5), (6000, 8000)),
    "photo": Recipe(photo, (3, 120), usual_scales(8), (6000, 9000), any_case, 1300, 0.2),
    "photo-rgb": Recipe(photo_rgb, (3, 120), usual_scales(6), (4000,)),
    "cells": Recipe(cells, (3, 200), (1, 2, 4, 8, 4, 2, 1, 1), (4000, 8000), cell_case, 1600, 0.5),
}
# They stay in the work folder. This one is for the benchmark that scores that patient.
UNSHIPPED = {
    "ct-without-rider": TUNED["ct"]._replace(learn=partial(ct, series=THICK_SERIES), rounds=(6000,))
}


def kept[Made](path: Path, make: Callable[[], Made]) -> Made:
    if not path.exists():
        with whole_file(path, overwrite=True) as draft:
            draft.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def build(name: str, data: Path, work: Path, device: str) -> pf.Prior:
    if name == "photo-implicit":
        return photo_implicit(data)
    recipe = (TUNED | UNSHIPPED)[name]
    prior, images = kept(work / f"{name}.start", lambda: recipe.learn(data))
    clean = read_examples(prior, images, None, [])
    cases = (recipe.case(np.random.default_rng([17, n]), data) for n in range(recipe.cases))
    noisy = kept(
        work / f"{name}.pairs",
        lambda: [one for case in cases for one in pairs(case.noisy, prior.patch, prior.span)],
    )
    sizes = np.array([one.valid.size for one in clean])
    shares = [
        *(1 - recipe.share) * sizes / sizes.sum(),
        *(recipe.share / len(noisy) for _ in noisy),
    ]
    batches = Batches(clean + noisy, prior.patch, recipe.noise, True, prior.span, shares)
    for number, steps in enumerate(recipe.rounds):
        if not (path := work / f"{name}-{number}.npz").exists():
            with tuning_engine(checked_device(device)) as engine:
                run = Run(
                    prior, batches, engine, recipe.scales, number, sum(recipe.rounds[:number])
                )
                run.finish(Budget(math.inf, steps), path.with_suffix(".checkpoint"))
            compact(run.model.prior().with_channel_axis(prior.channel_axis)).save(path)
        prior = pf.load_prior(path)
    if prior.unit == "HU":
        prior.schedule = replace(prior.schedule, kept_width=KEPT_WIDTH, kept_range=SOFT_TISSUE)
    return prior


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*TUNED, "photo-implicit"], metavar="NAME")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, default=Path("build/priors"))
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    for name in given.names:
        with using_threads(1):  # the result depends on their number
            prior = build(name, given.data, given.work, given.device)
        folder = given.work if name in UNSHIPPED else SHIPPED
        prior.save(path := folder / f"{name}.npz", overwrite=True)
        print(f"Wrote {path}", flush=True)

"""Movies and MR series, with their planes linked and apart."""

from ast import literal_eval

import numpy as np
import pydicom
from skimage.filters import threshold_otsu

import priorfield as pf
from benchmarks.harness import Setup, psnr, rmse, table, timed

DRIFT = 2  # pixels a frame, each way
NUCLEI_PHOTONS = 10, 30  # at the brightest pixel


def drifting(frames):
    side = frames.shape[-1] - DRIFT * (len(frames) - 1)
    return np.array([one[DRIFT * n :, DRIFT * n :][:side, :side] for n, one in enumerate(frames)])


def one_at_a_time(frames):
    return np.array([pf.denoise(frame) for frame in frames])


def frames(setup: Setup) -> None:
    row, gains = table("Scene", "Over single frames, dB", "Drifting"), []
    for path in sorted((setup.data / "microscopy/fmd").glob("*_avg50.png"))[: setup.limit]:
        name = path.stem.removesuffix("_avg50")
        y = np.array([pf.read(path.with_stem(f"{name}_{n}")).data for n in (1, 2, 3, 4)])
        x, single = np.array([pf.read(path).data] * 4), one_at_a_time(y)
        gains.append(
            [
                np.mean(list(map(psnr, pf.denoise(cut(y)), cut(x), strict=True)))
                - np.mean(list(map(psnr, cut(single), cut(x), strict=True)))
                for cut in (np.asarray, drifting)
            ]
        )
        row(name, *(f"{gain:+.2f}" for gain in gains[-1]))
    row("mean", *(f"{gain:+.2f}" for gain in np.mean(gains, axis=0)))


def nuclei(setup: Setup) -> None:
    movie = pf.read(setup.data / "microscopy/stacks/nuclei_movie.tif").data
    row = table("Photons at the peak", "RMSE over that of unlinked frames")
    for peak in setup.levels or NUCLEI_PHOTONS:
        x = movie * (peak / movie.max())
        y = np.random.default_rng(0).poisson(x)
        row(f"{peak:g}", f"{rmse(pf.denoise(y), x) / rmse(pf.denoise(y, link=False), x):.3f}")


def flash(setup: Setup) -> None:
    radii = np.hypot.outer(*[np.arange(128) - 64] * 2)
    light, shares = 25 * np.exp(-((radii / 3) ** 2) / 2), []
    for seed in range(8):
        x = 20 + np.multiply.outer(np.arange(12) == 5, np.roll(light, 2 * seed, (0, 1)))
        found = pf.denoise(np.random.default_rng(seed).poisson(x)) - 20
        shares.append(np.roll(found, -2 * seed, (1, 2))[5:7, radii < 6].sum(axis=1))
    shares = np.array(shares) / light[radii < 6].sum()
    table("Kept: mean, least", "In the next frame: mean, largest")(
        f"{shares[:, 0].mean():.0%}, {shares[:, 0].min():.0%}",
        f"{shares[:, 1].mean():.1%}, {np.abs(shares[:, 1]).max():.1%}",
    )


def mr_volume(setup: Setup) -> None:
    from bm4d import bm4d

    x = pf.read(setup.data / "mri/brain_t1.nii.gz").data[95:111, 60:220, :128]
    sigma = 0.09 * np.quantile(x[x > 10], 0.9)
    real, imaginary = np.random.default_rng(0).normal(0, sigma, (2, *x.shape))
    y = np.hypot(x + real, imaginary)
    pf.denoise(y)  # to warm it up
    row = table("Method", "RMSE", "Bias in dark tissue", "Seconds")
    for name, method in {
        "priorfield": pf.denoise,
        "unlinked": lambda y: pf.denoise(y, link=False),
        "BM4D, given the level": lambda y: bm4d(y.transpose(1, 2, 0), sigma).transpose(2, 0, 1),
    }.items():
        z, seconds = timed(method, y)
        bias = np.mean((z - x)[(x > 2) & (x < 1.5 * sigma)])
        row(name, f"{rmse(z[x > 10], x[x > 10]):.2f}", f"{bias:+.1f}", f"{seconds:.1f}")


def diffusion(setup: Setup) -> None:
    from dipy.core.gradients import gradient_table
    from dipy.denoise.localpca import mppca
    from dipy.reconst.dti import TensorModel

    scan = pf.read(folder := setup.data / "mri/diffusion")
    headers = [pydicom.dcmread(path) for path in sorted(folder.iterdir())[:: scan.shape[1]]]
    # The scanner gives each volume's direction in a comment, such as b=1500(0.895,0.000,0.445).
    comments = (one.get("ImageComments", "(0,0,0)") for one in headers)
    directions = np.array([literal_eval(text[text.index("(") :]) for text in comments])
    model = TensorModel(gradient_table([one.DiffusionBValue for one in headers], bvecs=directions))
    y = scan.data.T
    brain = y[..., 0] > threshold_otsu(y[..., 0])
    row = table("Method", "RMS residual of the tensor fit", "Mean FA")
    for name, x in {
        "input": y,
        "priorfield": pf.denoise(scan).data.T,
        "unlinked": pf.denoise(scan, link=False).data.T,
        "MP-PCA": mppca(y),
    }.items():
        fit = model.fit(voxels := x[brain])
        residual = rmse(fit.predict(model.gtab, S0=voxels[:, 0]), voxels)
        row(name, f"{residual:.2f}", f"{fit.fa.mean():.4f}")

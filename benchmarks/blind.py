"""Any noise with nothing told, beside simple filters at their best."""

from collections import defaultdict
from dataclasses import replace
from itertools import count, islice

import numpy as np
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle

import priorfield as pf
from benchmarks import zoo
from benchmarks.harness import Setup, psnr, rmse, table

WIDTHS = np.geomspace(0.3, 16, 24)


def blurs(y, axes=(0, 1)):
    return (ndimage.gaussian_filter(y, width, axes=axes) for width in WIDTHS)


def fitted_psnr(estimate, truth) -> float:
    """After the best gain and offset, with the truth's range as the peak."""
    line = np.polyfit(np.ravel(estimate).astype(float), truth.ravel(), 1)
    return 20 * np.log10(np.ptp(truth) / rmse(np.polyval(line, estimate), truth))


def pairs(setup: Setup, folder: str, noisy: str, clean: str):
    """Each frame's name, the frame and its reference."""
    for path in sorted((setup.data / folder).glob(f"*_{noisy}.*"))[: setup.limit]:
        name = path.stem.rsplit("_", 1)[0]
        yield name, pf.read(path).data, pf.read(path.with_stem(f"{name}_{clean}")).data


def fmd(setup: Setup) -> None:
    row, scores = table("Scene", "PSNR, dB", "From frame to frame", "Best blur"), defaultdict(list)
    for name, y, x in pairs(setup, "microscopy/fmd", "[1-4]", "avg50"):
        scores[name].append([psnr(pf.denoise(y), x), max(psnr(z, x) for z in blurs(y))])
    for name, own in [*scores.items(), ("mean", np.concatenate([*scores.values()]))]:
        ours, theirs = np.transpose(own)
        spread = "" if name == "mean" else f"{np.ptp(ours - theirs):.2f}"
        row(name, f"{ours.mean():.2f}", spread, f"{theirs.mean():.2f}")


def w2s(setup: Setup) -> None:
    scores = [
        (fitted_psnr(pf.denoise(y), x), max(fitted_psnr(z, x) for z in blurs(y)))
        for _, y, x in pairs(setup, "microscopy/w2s", "noisy", "avg400")
    ]
    table("Fitted PSNR, dB", "Best blur")(*(f"{one:.2f}" for one in np.mean(scores, axis=0)))


def exports(setup: Setup) -> None:
    row, gains = table("Export", "Fitted PSNR over the best blur's, dB"), []
    for name, y, x in pairs(setup, "microscopy/exports", "noisy", "reference"):
        middle = tuple(
            slice(max(side - 512, 0) // 2, max(side - 512, 0) // 2 + 512) for side in y.shape[:2]
        )
        y, x = y[middle], x[middle]
        gains.append(fitted_psnr(pf.denoise(y), x) - max(fitted_psnr(z, x) for z in blurs(y)))
        row(name, f"{gains[-1]:+.2f}")
    row("mean", f"{np.mean(gains):+.2f}")


def camera(setup: Setup) -> None:
    scores = [
        (psnr(y, x), psnr(pf.denoise(y), x))
        for _, y, x in pairs(setup, "photos/camera", "noisy", "mean")
    ]
    table("Input, dB", "Denoised")(*(f"{one:.2f}" for one in np.mean(scores, axis=0)))


def clean(setup: Setup) -> None:
    row = table("Images", "Median RMS change", "Largest")
    for folder in ("photos/set12", "photos/bsd68"):
        changes = [rmse(pf.denoise(x), x) for x in setup.images(folder)]
        row(folder, f"{np.median(changes):.2f}", f"{max(changes):.2f}")


def zoo_case(data, part: str, seed: int):
    """With any size, gain and offset. Channels come first."""
    rng = np.random.default_rng([2, part == "test", seed])
    case = zoo.case(rng, data, part, tuple(rng.integers(96, 360, 2).tolist()), colour=True)
    gain = 10 ** rng.uniform(-2, 4)
    offset = gain * rng.choice([0, rng.uniform(0, 2)]) * ("rician" not in case.names)
    told = case.noisy.told
    if told:
        told = replace(told.scaled(gain), gain=gain * told.gain, offset=offset)
        told = replace(told, clipped=tuple(gain * end + offset for end in told.clipped))
    return (
        case.names,
        np.float32(gain * case.noisy.draw() + offset),
        gain * case.noisy.truth + offset,
        told,
    )


def simple_error(y, x) -> float:
    """The least of a blur, a 3x3 median and total variation."""
    errors = [rmse(z, x) for z in (*blurs(y, (-2, -1)), ndimage.median_filter(y, 3, axes=(-2, -1)))]
    scale, last = rmse(y, x) + 1e-12, np.inf
    for weight in np.geomspace(0.1, 12, 15):
        z = denoise_tv_chambolle(y / scale, weight, channel_axis=0 if y.ndim == 3 else None)
        if (error := rmse(scale * z, x)) > last:
            break
        last = error
    return min(*errors, last)


def zoo_(setup: Setup) -> None:
    gains, gaps, means = defaultdict(list), [], []
    cases = (zoo_case(setup.data, "test", seed) for seed in count())
    for names, y, x, told in islice(
        (one for one in cases if one[0][1:] != ("none",)), setup.limit or 300
    ):
        axis = 0 if y.ndim == 3 else None
        z = pf.denoise(y, channel_axis=axis)
        # A damage that does nothing to a clean scene leaves no error to compare.
        floor = np.ptp(x) / 1000
        for name in (*names[1:], "all"):
            gains[name].append(
                20 * np.log10(max(simple_error(y, x), floor) / max(rmse(z, x), floor))
                if name == names[1]
                else gains[names[1]][-1]
            )
        if told and names[1] != "none":
            gaps.append(
                20 * np.log10(rmse(z, x) / rmse(pf.denoise(y, noise=told, channel_axis=axis), x))
            )
        if names[1:] == ("photon",):
            means.append((z.mean() - told.offset) / (y.mean() - told.offset) - 1)
    row = table("Noise", "Cases", "dB over the best simple filter", "Least", "Cases below it")
    for name, own in sorted(gains.items(), key=lambda item: item[0] == "all"):
        row(name, len(own), f"{np.mean(own):+.2f}", f"{min(own):+.2f}", np.sum(np.less(own, 0)))
    table(
        "Cases that `Noise` describes",
        "dB lost to being told",
        "Largest change of the photons' mean",
    )(len(gaps), f"{np.mean(gaps):.2f}", f"{max(means, key=abs):+.1%}")

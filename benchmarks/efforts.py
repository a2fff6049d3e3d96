"""Error against time for the three efforts, beside BM3D and a network of DnCNN's shape."""

from functools import partial

import numpy as np
import torch
from bm3d import bm3d
from matplotlib.figure import Figure

import priorfield as pf
from benchmarks.harness import CT_REGION, Setup, add_noise, psnr, rmse, run_all, save_figure, table

EFFORTS = "fast", "balanced", "best"
PUBLISHED = {"BM3D": 28.57, "DnCNN": 29.23}  # BSD68 at 25 (Zhang et al., 2017)


def dncnn_shape():
    """Seventeen layers of 64 channels. Random weights take as long as trained ones."""
    widths = [1, *[64] * 16, 1]
    layers = [torch.nn.Conv2d(*widths[n : n + 2], 3, padding=1) for n in range(17)]
    network = torch.nn.Sequential(*(part for one in layers for part in (one, torch.nn.ReLU(True))))
    network = network[:-1].to(memory_format=torch.channels_last)
    return torch.inference_mode()(lambda y: network(torch.from_numpy(y)[None, None]))


def measure(images, sigma, prior, score, peers, published):
    """A peer with a published error is only timed."""
    noisy = [add_noise(image, sigma, seed) for seed, image in enumerate(images)]
    ours = {one: partial(pf.denoise, prior=prior, noise=sigma, effort=one) for one in EFFORTS}
    points = {}
    for name, method in (ours | peers).items():
        outputs, seconds = run_all(method, noisy[: 4 if name in published else None])
        points[name] = (
            seconds,
            published.get(name) or np.mean(list(map(score, outputs, images, strict=True))),
        )
    row = table("Method", "Score", "Seconds", "Speed against BM3D")
    for name, (seconds, value) in points.items():
        row(name, f"{value:.2f}", f"{seconds:.3f}", f"{points['BM3D'][0] / seconds:.1f}x")
    return points


def efforts(setup: Setup) -> None:
    def in_region(estimate, truth):
        return rmse(estimate[CT_REGION], truth[CT_REGION])

    ct = measure(
        setup.ct("ct/test"), 40, "ct", in_region, {"BM3D": partial(bm3d, sigma_psd=40)}, {}
    )
    peers = {"BM3D": partial(bm3d, sigma_psd=25), "DnCNN": dncnn_shape()}
    photos = measure(setup.images("photos/bsd68"), 25, None, psnr, peers, PUBLISHED)
    figure = Figure((9, 3.6), layout="constrained")
    panels = ("CT, noise 40 HU", "RMSE, HU", ct), ("BSD68, noise 25", "PSNR, dB", photos)
    for axes, (title, label, points) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.set(title=title, xlabel="Seconds an image", ylabel=label, xscale="log")
        axes.plot(*np.transpose([points[one] for one in EFFORTS]), "o-")
        axes.plot(*np.transpose([points[one] for one in points if one not in EFFORTS]), "s")
        axes.margins(0.15)
        for name, point in points.items():
            axes.annotate(name, point, (5, 5), textcoords="offset points")
    save_figure(figure, "efforts")

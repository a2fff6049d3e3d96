"""DeepInverse's EPLL with the same mixture. It runs in `make test-deepinv`'s environment."""

import deepinv
import numpy as np
import torch

import priorfield as pf
from benchmarks.harness import Setup, add_noise, psnr, run_all, table


def epll(setup: Setup) -> None:
    """EPLL's own size, 200 classes of 6x6. It ignores means, so they go into the covariances."""
    photos = [image.mean(axis=-1)[::2, ::2] for image in setup.images("photos/free")]
    trained = pf.train(photos, patch=6, components=200, augment=True)
    moments = trained.covariances + trained.means[:, :, None] * trained.means[:, None]
    prior = pf.GMMRF(trained.weights, 0 * trained.means, moments)
    theirs = deepinv.models.EPLLDenoiser(n_components=200, pretrained=None, patch_size=6)
    theirs.PatchGMM.GMM.set_weights(torch.tensor(prior.weights))
    theirs.PatchGMM.GMM.set_cov(torch.tensor(moments / 255**2))

    @torch.no_grad()
    def with_epll(y):
        return (
            255 * theirs(torch.tensor(y / 255)[None, None], 25 / 255, batch_size=4096)[0, 0].numpy()
        )

    clean = setup.images("photos/set12")[:4]
    noisy = [add_noise(image, 25, seed) for seed, image in enumerate(clean)]
    methods = {"EPLL": with_epll, "priorfield": lambda y: pf.denoise(y, prior=prior, noise=25)}
    row, times = table("Method", "PSNR, dB", "Seconds", "Speed"), []
    for name, method in methods.items():
        outputs, seconds = run_all(method, noisy)
        times.append(seconds)
        score = np.mean(list(map(psnr, outputs, clean, strict=True)))
        row(name, f"{score:.2f}", f"{seconds:.2f}", f"{times[0] / seconds:.0f}x")

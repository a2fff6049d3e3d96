"""EM on 200,000 patches of CT, beside scikit-learn."""

import numpy as np
from sklearn.mixture import GaussianMixture

import priorfield as pf
from benchmarks.harness import CT_REGION, Setup, run_all, table, timed
from priorfield.learning.sampling import sample_patches


def patches(slices, count):
    pairs = ((image, np.ones(image.shape, bool), 0.0) for image in slices)
    return sample_patches(pairs, (5, 5), count, np.random.default_rng(0))[0].astype(np.float64)


def training(setup: Setup) -> None:
    train, test = ([x[CT_REGION] for x in setup.ct(f"ct/{part}")] for part in ("train", "test"))
    held_out = patches(test, 100_000)
    held_out = held_out[held_out.min(axis=1) > -1024]

    def fit(images):
        return pf.train(images, patch=(5, 5), components=30, samples=200_000, floor=1)

    [prior], seconds = run_all(fit, [train])
    ours = -25 * prior.energy(held_out.reshape(-1, 5, 5)) / len(held_out)
    peer = GaussianMixture(30, reg_covar=1, random_state=0)
    _, peer_seconds = timed(peer.fit, patches(train, 200_000))
    row = table("Method", "Held-out log-likelihood", "Seconds", "Speed")
    row("priorfield", f"{ours:.2f}", f"{seconds:.2f}", f"{peer_seconds / seconds:.0f}x")
    row("scikit-learn", f"{peer.score(held_out):.2f}", f"{peer_seconds:.1f}", "1x")

"""Train the network that mends hot and dead pixels, on the zoo's scenes.

python -m recipes.outlier_network --data ../shared/data
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from benchmarks.zoo import noises, scenes
from priorfield.noise import outliers

CASES, SHAPE, KEPT = 9000, (128, 128), 250  # at most so many suspects of a case count
STEPS, BATCH, HIDDEN = 40_000, 1024, (96, 64, 32)
SOURCES = noises.white, noises.white, noises.photon, noises.photon, noises.smoothed, noises.none


def with_stars(rng, x):
    """As sharp as a lens makes them, and anywhere within their pixels."""
    points = np.zeros((3 * x.shape[0], 3 * x.shape[1]), np.float32)
    count, width = int(scenes.log_uniform(rng, 2, 200)), scenes.log_uniform(rng, 0.65, 1.3)
    peaks = scenes.log_uniform(rng, 0.1, 30) * rng.exponential(size=count)
    points.flat[rng.integers(points.size, size=count)] = peaks * 2 * np.pi * (3 * width) ** 2
    return x + ndimage.gaussian_filter(points, 3 * width)[::3, ::3]


def examples(data, seed):
    """A row for each suspect: whether it is faulty, its true step, its weight and its features."""
    rng = np.random.default_rng([3, seed])
    x = scenes.scene(rng, data, "train", rng.choice([*scenes.KINDS, "photo", "cells"]), SHAPE)
    source = rng.choice(SOURCES)(rng, with_stars(rng, x) if rng.random() < 0.35 else x)
    sound = np.float32(source.draw())
    y = np.float32(noises.hot(rng, source._replace(draw=lambda: sound)).draw())
    noise = source.told.scaled(np.exp(rng.normal(0, 0.15)))
    places, medians, units, features = outliers.Suspects.of(y, noise)
    is_faulty = (y != sound)[places]
    # A wrong verdict costs the more, the larger the departure; and a real thing must stay.
    stakes = np.log1p((y[places] - medians) ** 2 / (noise.variance(medians) + 1e-4) / 9)
    chances = np.minimum(KEPT * (1 + 5 * is_faulty) / (np.sum(1 + 5 * is_faulty) + 1), 1)
    weights = stakes * np.where(is_faulty, 1, 2) / chances
    steps = ((source.truth[places] - medians) / units).clip(-3, 3)
    return np.float32(np.c_[is_faulty, steps, weights, features][rng.random(len(steps)) < chances])


def train(rows):
    torch.manual_seed(0)
    weights = {}
    for layer, (inputs, size) in enumerate(pairwise([rows.shape[1] - 3, *HIDDEN, 2])):
        weights[f"{layer}.own"] = (torch.randn(inputs, size) / inputs**0.5).requires_grad_()
        weights[f"{layer}.bias"] = torch.zeros(size, requires_grad=True)
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, STEPS, pct_start=0.03)
    for _ in range(STEPS):
        batch = rows[torch.randint(len(rows), (BATCH,))]
        (is_faulty, steps, stakes), (odds, found) = (
            batch[:, :3].T,
            outliers.judge(weights, batch[:, 3:]),
        )
        verdicts = functional.binary_cross_entropy_with_logits(odds, is_faulty, stakes)
        optimiser.zero_grad()
        (verdicts + torch.mean(is_faulty * (found - steps).abs())).backward()
        optimiser.step()
        schedule.step()
    return {name: one.detach().numpy() for name, one in weights.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    folder = parser.parse_args().data
    made = np.concatenate([examples(folder, seed) for seed in range(CASES)])
    torch.set_flush_denormal(True)
    np.savez(outliers.WEIGHTS, **train(torch.from_numpy(made)))

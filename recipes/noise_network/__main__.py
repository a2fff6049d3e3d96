"""Train the network that finds the noise, on cases from the zoo.

python -m recipes.noise_network --data ../shared/data

The cases and a checkpoint are kept in `--work`, so the same command resumes after an interruption.
"""

import argparse
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import torch

from priorfield.learning.optimiser import orthogonal
from priorfield.noise import bands, network
from recipes.noise_network.examples import batch_file
from recipes.noise_network.loss import BAND_SIZES, losses

LOCAL, WHOLE = 48, 96  # features of a block, and of a plane
HELD = 60  # batches that only validate


class Weights(dict):
    """Each layer is made when the network first asks for it."""

    SIZES = {  # noqa: RUF012
        **dict.fromkeys(["see", "think", "hear"], LOCAL),
        **dict.fromkeys(["gather", "judge", "conclude"], WHOLE),
        "weigh": 5 + network.MESSAGES,
        "shape": len(BAND_SIZES),
        "level": 6,
        "streaks": 2,
        "outcome": len(bands.RING_OF) + len(network.Verdicts._fields),
    }

    def __missing__(self, key):
        layer, part = key.split(".")[-2:]
        size, weights = self.SIZES[layer], self
        if part == "bias":
            return self.setdefault(key, torch.zeros(size, requires_grad=True))

        class Unsized:
            def __rmatmul__(self, values):
                inputs, gain = values.shape[-1], 0.8 if size in (LOCAL, WHOLE) else 0.05
                first = gain * torch.randn(inputs, size) / max(inputs, 32) ** 0.5
                return values @ weights.setdefault(key, first.requires_grad_())

        return Unsized()


class Muon:
    """Momentum, made orthogonal for a matrix and of unit length for a vector."""

    RATE, DECAY = 0.005, 0.02

    def __init__(self, weights):
        self.weights, self.moments = weights, [torch.zeros_like(one) for one in weights]

    @torch.no_grad()
    def step(self, gradients, pace):
        size = torch.nn.utils.get_total_norm(gradients)
        if not size.isfinite():
            return
        for weight, moment, gradient in zip(self.weights, self.moments, gradients, strict=True):
            gradient = gradient / size.clamp(min=1)
            ahead = gradient.lerp(moment.lerp_(gradient, 0.07), 0.93)
            if ahead.norm() < 1e-10:  # a layer that never fires, whose momentum would underflow
                continue
            direction = orthogonal(ahead[None])[0] if weight.ndim == 2 else ahead / ahead.norm()
            rate = pace * self.RATE * (1 if weight.shape[-1] in (LOCAL, WHOLE) else 0.3)
            weight.mul_(1 - pace * self.RATE * self.DECAY).sub_(direction, alpha=rate)


def load(path):
    with np.load(path) as file:
        return {name: torch.from_numpy(file[name]).float() for name in file}


def train(paths, steps, checkpoint, start):
    torch.manual_seed(0)
    weights = Weights({name: one.requires_grad_() for name, one in start.items()})
    held, paths = [load(path) for path in paths[:HELD]], paths[HELD:]
    losses(weights, held[0])
    optimiser, first = Muon(list(weights.values())), 0
    state = [*(one.detach() for one in weights.values()), *optimiser.moments]
    if checkpoint.exists():
        first, saved = torch.load(checkpoint)
        for own, values in zip(state, saved, strict=True):
            own.copy_(values)
    for step in range(first, steps):
        batch = load(paths[np.random.default_rng(step).integers(len(paths))])
        gradients = torch.autograd.grad(losses(weights, batch).sum(), optimiser.weights)
        optimiser.step(gradients, min((step + 1) / 100, 1, 1.1 * (1 - step / steps)))
        if (step + 1) % 1000 == 0 or step + 1 == steps:
            with torch.no_grad():
                scores = torch.stack([losses(weights, one) for one in held]).mean(0)
            print(step + 1, scores.numpy().round(4), flush=True)
            torch.save((step + 1, state), draft := checkpoint.with_suffix(".draft"))
            draft.rename(checkpoint)
    return {name: one.detach().half().numpy() for name, one in weights.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--work", type=Path, default=Path("build/noise-network"))
    parser.add_argument("--batches", type=int, default=7000)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--start", type=Path, help="weights to go on from")
    parser.add_argument("--output", type=Path, default=network.WEIGHTS)
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    with Pool() as pool:
        files = pool.map(partial(batch_file, given.data, given.work), range(given.batches), 8)
    torch.set_flush_denormal(True)
    start = load(given.start) if given.start else {}
    np.savez(given.output, **train(files, given.steps, given.work / "checkpoint.pt", start))

"""Train the network that finds the noise, on cases from the zoo.

python -m recipes.noise_network --data ../shared/data

The cases and a checkpoint are kept in `--work`, so the same command resumes after an interruption.
"""

import argparse
import math
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import scipy.fft
import torch
from threadpoolctl import threadpool_limits

from benchmarks import zoo
from priorfield.learning.optimiser import orthogonal
from priorfield.noise import bands, network
from priorfield.noise.lines import line_offsets
from priorfield.noise.spikes import Spikes
from priorfield.noise.survey import block_powers, survey

BATCH = 16
GRIDS = {1: 0.01, 3: 0.03, 7: 0.06, 13: 0.2, 22: 0.6, 32: 0.1}  # blocks a side, and their chances
LOCAL, WHOLE = 48, 96  # features of a block, and of a plane
UNNOTICED = 0.7 / 255  # an RMS change, as a share of the range, that does a clean image no harm
# Each band's share of all frequencies. The coarse bands count too, a little.
BAND_SIZES = bands.memberships(bands.SIDE)[1:].mean(axis=1)
BAND_SIZES = torch.tensor(np.r_[BAND_SIZES, BAND_SIZES[: bands.COARSE] / 8]).float()


def true_powers(noise):
    """By band, from blocks so large that their taper hardly blurs the spectrum."""
    side = min(len(noise), 96)
    taper = np.sin(np.pi * (np.arange(side) + 0.5) / side)
    views = np.lib.stride_tricks.sliding_window_view(noise, (side, side))[
        :: side // 2, :: side // 2
    ]
    transforms = scipy.fft.fft2(np.float32(views * np.outer(taper, taper) / (taper @ taper)))
    shares = bands.memberships(side)
    return shares @ np.mean(np.abs(transforms) ** 2, axis=(0, 1)).ravel() / shares.sum(axis=1)


def example(rng, data, grid):
    stride = 4 if grid < 13 else int(rng.choice([4, 6, 8, 12, 16, 16]))
    side = bands.SIDE + stride * (grid - 1)
    case = zoo.case(rng, data, "train", (side, side), colour=True)
    truth, y, noises = case.noisy.truth, case.noisy.draw(), [case.noisy.noise() for _ in range(2)]
    is_difference = y.ndim == 3 and "hot" not in case.names and rng.random() < 0.55
    if y.ndim == 3:  # channels are read by themselves, and in sums and differences
        mix = np.eye(3)[rng.integers(3)] + ("hot" not in case.names and rng.random() < 0.4)
        if is_difference:
            mix = rng.normal(size=3)
            mix = (mix - mix.mean() + rng.normal(0, 0.07) * mix.std()) / mix.std()
        truth, y, *noises = (np.tensordot(mix, one, 1) for one in (truth, y, *noises))
    spread = max(np.std(noises[0]), 1e-9)
    if rng.random() < 0.4 and not is_difference and (spread > 0.004 or case.names[1:] == ("none",)):
        y = np.rint(255 * y) / 255
    is_cut = "clipped" in case.names and np.mean(y == y.min()) > 1e-3 and case.names[1] != "none"
    y, valid = np.float32(y), np.ones(y.shape, bool)
    if grid > 7 and rng.random() < 0.15:
        valid = np.hypot(*(np.indices(y.shape) - side / 2)) < side * rng.uniform(0.4, 0.6)
        valid &= np.arange(side) < side * rng.uniform(0.4, 1.5)
    rows, columns = line_offsets(y)
    y = y - rows[:, None] - columns
    found = survey(y, valid, Spikes.of(y), stride)
    noise = (
        sum(block_powers(np.float32(one), stride) for one in noises) / 2 / found.scale**2 + 1e-14
    )
    scene = block_powers(np.float32(truth), stride) / found.scale**2 + 1e-14
    blurred = noise.mean(axis=(0, 1))[: -bands.COARSE] * found.scale**2
    true = sum(map(true_powers, noises)) / 2 + 1e-3 * blurred.mean()
    blurred += 1e-3 * blurred.mean()
    is_noisy = spread > 1e-4
    is_rician = case.names[1] == "rician" and np.mean((truth < 3 * spread) & (y != y.min())) > 0.005
    return {
        "logs": found.logs,
        "brightness": found.brightness,
        "shapes": found.shapes,
        "usable": found.usable,
        "facts": (stride, is_difference),
        "varies": found.varies & found.usable,
        "noise": np.log(noise),
        "scene": np.log(scene),
        "sharpening": np.log(true / np.r_[blurred[:4].mean(), blurred]),
        "verdicts": network.Verdicts(is_noisy, "hot" in case.names, is_rician, is_cut and is_noisy),
    }


def make_batch(data, work, seed):
    path = work / f"{seed}.npz"
    if not path.exists():
        rng = np.random.default_rng([1, seed])
        grid = rng.choice(list(GRIDS), p=list(GRIDS.values()))
        with threadpool_limits(1):
            made = [example(rng, data, grid) for _ in range(BATCH)]
        arrays = {name: np.float16([one[name] for one in made]) for name in made[0]}
        np.savez(draft := work / f"draft-{seed}.npz", **arrays)
        draft.rename(path)
    return path


class Weights(dict):
    """Each layer is made when the network first asks for it."""

    SIZES = {  # noqa: RUF012
        **dict.fromkeys(["see", "think", "hear"], LOCAL),
        **dict.fromkeys(["gather", "judge", "conclude"], WHOLE),
        "weigh": 5 + network.MESSAGES,
        "shape": len(BAND_SIZES),
        "level": 6,
        "outcome": len(bands.RING_OF) + len(network.Verdicts._fields),
    }

    def __missing__(self, key):
        layer, part = key.split(".")[-2:]
        size = self.SIZES[layer]
        if part == "bias":
            return self.setdefault(key, torch.zeros(size, requires_grad=True))
        weights = self

        class Unsized:
            def __rmatmul__(self, values):
                gain = 0.8 if size in (LOCAL, WHOLE) else 0.05
                first = (
                    gain * torch.randn(values.shape[-1], size) / max(values.shape[-1], 32) ** 0.5
                )
                return values @ weights.setdefault(key, first.requires_grad_())

        return Unsized()


def losses(weights, batch):
    """The first is about the error that the estimate costs a Wiener filter, as a log."""
    inputs = (batch[name] for name in ("logs", "brightness", "shapes", "usable", "facts"))
    reading = network.read(weights, *inputs, xp=torch)
    is_noisy, counted = batch["verdicts"][:, 0], batch["varies"][..., None]
    noise, scene = batch["noise"].exp(), batch["scene"].exp()

    def total(values):
        return (counted * values).sum((1, 2)) @ BAND_SIZES / (counted.sum((1, 2, 3)) + 1e-3)

    variances = (noise @ BAND_SIZES)[..., None]
    shape = (counted * noise / variances).sum((1, 2), keepdim=True) + 1e-9
    shape = shape / (shape @ BAND_SIZES)[..., None]
    expected = variances * shape
    found = reading.levels[..., None] + reading.shape[:, None, None]
    found = found.clamp(-40, 3).exp()

    def error(assumed):
        # A filter takes an excess over the noise for signal more readily than Wiener's does.
        assumed = assumed * (assumed / expected).clamp(1e-6, 1) ** 0.7
        gains = torch.nn.functional.softplus(1 - assumed / (scene + expected), 25)
        return (
            total((1 - gains) ** 2 * scene + gains**2 * expected + expected / 20) + UNNOTICED**2 / 4
        )

    regret = (error(found) / error(expected)).log()
    floor = 1e-3 * variances + 0.01 * total(expected)[:, None, None, None] * shape * 0.1 + 1e-14
    gaps = ((noise + floor) / (found + floor)).log()
    # The Gaussian likelihood, which has no bias even for a few photons, with a straight tail.
    misfits = gaps.clamp(max=2).exp() * (1 + (gaps - 2).clamp(min=0)) - gaps - 1
    misfit = (total(misfits * shape.sqrt()) / (total(shape.sqrt()) + 1e-6) + 0.05).log() * is_noisy
    # Where the noise can be measured closely, it should be: in each band, and in each region.
    ratios, emphasis = counted * gaps.clamp(max=2).exp(), shape.sqrt() * BAND_SIZES
    emphasis = emphasis / emphasis.sum(3, keepdim=True)
    by_band = ((ratios.sum((1, 2)) + 0.1) / (counted.sum((1, 2)) + 0.1)).log() ** 2
    pools = [(ratios * emphasis).sum(3), counted[..., 0]]
    pools = [
        torch.nn.functional.avg_pool2d(one, min(3, one.shape[-1]), ceil_mode=True) + 0.01
        for one in pools
    ]
    by_region = ((pools[0] / pools[1]).log() ** 2 * pools[1]).sum((1, 2)) / pools[1].sum((1, 2))
    closeness = torch.log1p((by_band * emphasis[:, 0, 0]).sum(1) / 0.05**2) + torch.log1p(
        by_region / 0.07**2
    )
    sharpening = torch.nn.functional.smooth_l1_loss(
        reading.sharpening, batch["sharpening"], beta=0.05, reduction="none"
    )
    sharpening = (sharpening.mean(1) + sharpening[:, :9].mean(1) / 3) * is_noisy
    verdicts = torch.nn.functional.binary_cross_entropy_with_logits(
        reading.verdicts, batch["verdicts"], reduction="none"
    )
    # A wrong verdict on outliers costs the more, the more energy the spikes have.
    spikes = (counted[..., 0] * torch.expm1(2 * batch["shapes"][..., 9].clamp(max=4))).mean((1, 2))
    stakes = torch.stack(
        [
            0.3 + 0 * spikes,
            0.05 + 0.4 * torch.log1p(30 * spikes).clamp(max=4),
            *[0.3 + 0 * spikes] * 2,
        ]
    )
    parts = (
        regret,
        0.5 * misfit,
        0.07 * closeness * is_noisy,
        0.8 * sharpening,
        *(stakes * verdicts.T),
    )
    return torch.stack([part.mean() for part in parts])


def load(path):
    with np.load(path) as file:
        return {name: torch.from_numpy(file[name]).float() for name in file}


def train(paths, steps, checkpoint, start):
    torch.manual_seed(0)
    weights, held, paths = Weights(), paths[:40], paths[40:]
    if start:
        weights.update({name: one.requires_grad_() for name, one in load(start).items()})
    losses(weights, load(paths[0]))
    optimiser = Muon(list(weights.values()))
    first = 0
    if checkpoint.exists():
        first, saved, optimiser.moments = torch.load(checkpoint)
        for name, one in saved.items():
            weights[name].data = one
    for step in range(first, steps):
        path = paths[
            np.random.default_rng(step // len(paths)).permutation(len(paths))[step % len(paths)]
        ]
        loss = losses(weights, load(path)).sum()
        optimiser.step(
            torch.autograd.grad(loss, optimiser.weights),
            min((step + 1) / 100, 1, 1.15 * (1 - step / steps)),
        )
        if (step + 1) % 1000 == 0 or step + 1 == steps:
            with torch.no_grad():
                scores = torch.stack([losses(weights, load(one)) for one in held]).mean(0)
            print(step + 1, scores.numpy().round(4), flush=True)
            plain = {name: one.detach() for name, one in weights.items()}
            torch.save(
                (step + 1, plain, optimiser.moments), draft := checkpoint.with_suffix(".draft")
            )
            draft.rename(checkpoint)
    return {name: one.detach().numpy().astype(np.float16) for name, one in weights.items()}


class Muon:
    """Momentum, made orthogonal for a matrix and of unit length for a vector."""

    RATE = 0.008

    def __init__(self, weights):
        self.weights, self.moments = weights, [torch.zeros_like(one) for one in weights]

    @torch.no_grad()
    def step(self, gradients, pace):
        size = math.sqrt(sum(float(one.square().sum()) for one in gradients))
        if not math.isfinite(size):
            return
        for weight, moment, gradient in zip(self.weights, self.moments, gradients, strict=True):
            gradient = gradient / max(size, 1)
            ahead = gradient.lerp(moment.lerp_(gradient, 0.07), 0.93)
            if ahead.norm() < 1e-10:  # a layer that never fires, whose momentum would underflow
                continue
            direction = (
                orthogonal(ahead[None])[0] if weight.ndim == 2 else ahead / (ahead.norm() + 1e-12)
            )
            weight.mul_(1 - pace * self.RATE * 0.02).sub_(
                direction,
                alpha=pace * self.RATE * (1 if weight.shape[-1] in (LOCAL, WHOLE) else 0.3),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--work", type=Path, default=Path("build/noise-network"))
    parser.add_argument("--batches", type=int, default=2500)
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--start", type=Path, help="weights to go on from")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    with Pool() as pool:
        files = pool.map(
            partial(make_batch, arguments.data, arguments.work), range(arguments.batches), 8
        )
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("medium")
    np.savez_compressed(
        network.WEIGHTS,
        **train(files, arguments.steps, arguments.work / "checkpoint.pt", arguments.start),
    )

"""Surveys of cases from the zoo, each with the truth about its noise."""

import numpy as np
import scipy.fft
from threadpoolctl import threadpool_limits

from benchmarks import zoo
from priorfield.noise import bands, network
from priorfield.noise.lines import line_offsets
from priorfield.noise.spikes import Spikes
from priorfield.noise.survey import block_powers, survey

BATCH = 16
GRIDS = {1: 0.01, 3: 0.02, 7: 0.04, 13: 0.25, 22: 0.56, 32: 0.12}  # blocks a side, and chances
FOLLOWING = {"photon", "scanned", "intensified", "speckle", "demosaiced", "enlarged", "toned"}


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


def channel_mix(rng, case):
    """Channels are read by themselves, and in sums and differences. Outliers are found first."""
    own = np.eye(3)[rng.integers(3)]
    if "hot" in case.names or rng.random() < 0.3:
        return own
    if rng.random() < 0.25:
        return own + 1
    mix = rng.normal(size=3)
    return (mix - mix.mean() + rng.normal(0, 0.07) * mix.std()) / mix.std()


def valid_part(rng, side):
    """Most planes are whole. Some are valid only in a circle, which may be cut off."""
    if side < 50 or rng.random() < 0.85:
        return np.ones((side, side), bool)
    radii = np.hypot(*(np.indices((side, side)) - side / 2))
    return (radii < side * rng.uniform(0.4, 0.6)) & (np.arange(side) < side * rng.uniform(0.4, 1.5))


def true_spectra(truth, noises, stride, scale):
    """In logs: by block and band, and the step from what blocks show to the true spectrum."""
    noise = sum(block_powers(np.float32(one / scale), stride) for one in noises) / len(noises)
    blurred = noise.mean(axis=(0, 1))[: -bands.COARSE] + 1e-14
    true = sum(true_powers(one / scale) for one in noises) / len(noises) + 1e-3 * blurred.mean()
    blurred += 1e-3 * blurred.mean()
    return {
        "noise": np.log(noise + 1e-14),
        "scene": np.log(block_powers(np.float32(truth / scale), stride) + 1e-14),
        "sharpening": np.log(true / np.r_[blurred[:4].mean(), blurred]),
    }


def example(rng, data, grid):
    stride = 4 if grid < 13 else int(rng.choice([4, 6, 8, 8, 12, 16, 16]))
    side = bands.SIDE + stride * (grid - 1)
    case = zoo.case(rng, data, "train", (side, side), colour=True)
    truth, y, noises = case.noisy.truth, case.noisy.draw(), [case.noisy.noise() for _ in range(2)]
    is_difference = False
    if y.ndim == 3:
        mix = channel_mix(rng, case)
        truth, y, *noises = (np.tensordot(mix, one, 1) for one in (truth, y, *noises))
        is_difference = mix.min() < 0
    spread = np.std(noises[0])
    if rng.random() < 0.4 and not is_difference and (spread > 0.004 or case.names[1:] == ("none",)):
        y = np.rint(255 * y) / 255
    is_noisy = spread > 1e-4
    verdicts = network.Verdicts(
        is_noisy,
        "hot" in case.names,
        case.names[1] == "rician" and np.mean((truth < 3 * spread) & (y != y.min())) > 0.005,
        "clipped" in case.names and is_noisy and np.mean(y == y.min()) > 1e-3,
        is_noisy and not is_difference and bool(FOLLOWING & set(case.names)),
        case.names[1] == "speckle" and not is_difference,
    )
    rows, columns = line_offsets(y := np.float32(y))
    y = y - rows[:, None] - columns
    found = survey(y, valid_part(rng, side), Spikes.of(y), stride)
    return {
        "logs": found.logs,
        "brightness": found.brightness,
        "shapes": found.shapes,
        "usable": found.usable,
        "facts": (stride, is_difference),
        "counted": found.varies & found.usable,
        "verdicts": verdicts,
        **true_spectra(truth, noises, stride, found.scale),
    }


def batch_file(data, work, seed):
    """It is made unless it is there."""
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

"""What the cases share: data, scores, timing and tables."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import priorfield as pf

CT_REGION = np.s_[128:384, 96:416]
FIGURES = Path(__file__).parents[1] / "docs" / "figures"


@dataclass(frozen=True)
class Setup:
    data: Path
    levels: tuple[float, ...] = ()
    limit: int | None = None

    def files(self, folder: str) -> list[Path]:
        return sorted((self.data / folder).iterdir())[: self.limit]

    def images(self, folder: str) -> list[np.ndarray]:
        return [pf.read(path).data for path in self.files(folder)]

    def ct(self, folder: str) -> list[np.ndarray]:
        return [np.maximum(image, -1024) for image in self.images(folder)]


def add_noise(x, sigma, seed):
    return (x + np.random.default_rng(seed).normal(0, sigma, x.shape)).astype(np.float32)


def rmse(estimate, truth) -> float:
    return float(np.sqrt(np.mean((np.asarray(estimate, np.float64) - truth) ** 2)))


def psnr(estimate, truth) -> float:
    return 20 * np.log10(255 / rmse(estimate, truth))


def timed(function: Callable, *arguments, **options):
    started = time.perf_counter()
    outcome = function(*arguments, **options)
    return outcome, time.perf_counter() - started


def run_all(method: Callable, inputs: Sequence) -> tuple[list, float]:
    """Every output, and the median time of a call. Three or more calls are warm."""
    runs = [timed(method, one) for one in [*inputs, *[inputs[0]] * max(4 - len(inputs), 0)]]
    return [run[0] for run in runs[: len(inputs)]], statistics.median(run[1] for run in runs[1:])


def process(*arguments, **environment) -> tuple[float, float]:
    """The seconds and the peak memory in MB of a new Python process."""
    # Linux starts a child's ru_maxrss at its parent's, so a small process in between asks.
    measure = (
        "import resource, subprocess, sys, time; started = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "usage = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(time.perf_counter() - started, usage.ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, sys.executable, *map(str, arguments)]
    seconds, kilobytes = subprocess.check_output(command, env=os.environ | environment).split()
    return float(seconds), int(kilobytes) / 1024


def table(*headings: str) -> Callable[..., None]:
    """Print the head of a Markdown table, and return the function that prints a row."""

    def row(*cells) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    print()
    row(*headings)
    row(*["---"] * len(headings))
    return row


def save_figure(figure, name: str) -> None:
    FIGURES.mkdir(exist_ok=True)
    figure.savefig(FIGURES / f"{name}.webp", dpi=90, pil_kwargs={"quality": 92})

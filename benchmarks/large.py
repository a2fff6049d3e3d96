"""A store larger than the memory allowed, and a cluster."""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from distributed import LocalCluster

import priorfield as pf
from benchmarks.harness import Setup, add_noise, process, table, timed


def write_store(setup: Setup, path: Path, slices: int) -> np.ndarray:
    """Noisy chest slices over and over, as float64. It returns one round of them."""
    noisy = add_noise(np.resize(setup.ct("ct/series/rider-chest"), (64, 512, 512)), 40, 0)
    layout = {"chunks": (8, 256, 256), "dtype": "float64", "attributes": {"units": "HU"}}
    array = zarr.create_array(path, shape=(slices, 512, 512), **layout)
    for first in range(0, slices, len(noisy)):
        array[first : first + len(noisy)] = noisy[: slices - first]
    return noisy


def store(setup: Setup) -> None:
    """At the fast effort, beside which reading and writing weigh the most."""
    slices = setup.limit or 2048
    with tempfile.TemporaryDirectory() as name:
        source, output = Path(name, "in.zarr"), Path(name, "out.zarr")
        noisy = write_store(Setup(setup.data), source, slices)
        pf.denoise(noisy[0], prior="ct")
        _, in_memory = timed(pf.denoise, pf.Image(noisy, unit="HU"), effort="fast")
        options = "--memory=1GB", "--effort=fast"
        seconds, megabytes = process("-m", "priorfield", "denoise", source, output, *options)
    row = table("GB", "Seconds", "Peak memory, MiB", "Share of the in-memory speed")
    share = in_memory / len(noisy) * slices / seconds
    row(f"{slices * 512**2 * 8 / 1e9:.1f}", f"{seconds:.0f}", f"{megabytes:.0f}", f"{share:.0%}")


def workers(setup: Setup) -> None:
    row, times = table("Single-threaded workers", "Seconds", "Speed"), []
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "in.zarr")
        write_store(Setup(setup.data), source, setup.limit or 192)
        for count in (1, 2):
            with LocalCluster(
                n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster:
                options = Path(name, f"{count}.zarr"), "--scheduler", cluster.scheduler_address
                times.append(process("-m", "priorfield", "denoise", source, *options)[0])
            row(count, f"{times[-1]:.1f}", f"{times[0] / times[-1]:.2f}x")

"""Every function, command and prior, on inputs of many sizes and kinds."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import priorfield as pf
from benchmarks.harness import Setup, add_noise, process, table, timed


def calls(picture):
    """For each job: from a side, to the call."""
    blur, small = pf.Blur(np.ones((5, 5)) / 25), pf.train(picture(256), patch=5, components=30)

    def denoising(make=picture, **options):
        return lambda n: partial(pf.denoise, make(n), **options)

    def scan(n, solver):
        beam = pf.ParallelBeam(np.arange(n // 2) * np.pi / (n // 2), n)
        disc = np.pad(picture(n // 2), n // 4) / (100 * n)
        return partial(solver, add_noise(beam.forward(disc), 0.01, 0), beam)

    return {
        "`denoise`, nothing told": denoising(),
        "`ct`": denoising(prior="ct", noise=20),
        "`photo`": denoising(prior="photo", noise=20),
        "`photo`, uint8": denoising(lambda n: picture(n).clip(0, 255).astype("u1"), noise=20),
        "`photo`, float64, strided": denoising(
            lambda n: picture(2 * n).astype(float)[::2, ::2].T, noise=20
        ),
        "`photo`, 16 times as wide as high": denoising(
            lambda n: picture(4 * n)[: n // 4], noise=20
        ),
        "`photo-rgb`": denoising(
            lambda n: np.dstack([picture(n)] * 3), prior="photo-rgb", noise=20
        ),
        "`ct-3d`, 4 slices": denoising(
            lambda n: picture(n).reshape(4, n // 2, -1), prior="ct-3d", noise=20
        ),
        "`ct-3d`, slices of 16x16": denoising(
            lambda n: picture(n).reshape(-1, 16, 16), prior="ct-3d", noise=20
        ),
        "`photo-implicit`": denoising(prior="photo-implicit", noise=20),
        "`qggmrf`": denoising(prior="qggmrf", noise=20),
        "a trained prior of 30 classes": denoising(prior=small, noise=20),
        "`reconstruct`, `Blur`": lambda n: partial(pf.reconstruct, picture(n), blur, noise=20),
        "`reconstruct`, `Mask`": lambda n: partial(
            pf.reconstruct, picture(n), pf.Mask(picture(n) % 2 < 1), noise=0
        ),
        "`reconstruct`, `ParallelBeam`, n/2 views": partial(scan, solver=pf.reconstruct),
        "`fbp`, n/2 views": partial(scan, solver=pf.fbp),
        "`prox`, `qggmrf`": lambda n: partial(pf.prox, pf.QGGMRF(c=5, sigma=10), picture(n), 400),
        "`Noise.estimate`": lambda n: partial(pf.Noise.estimate, picture(n)),
        "`train`": lambda n: partial(pf.train, picture(n)),
    }


def sweep(setup: Setup) -> None:
    photo = setup.images("photos/bsd400")[:256]
    mosaic = np.block([photo[row : row + 16] for row in range(0, 256, 16)])

    def picture(side):
        return add_noise(np.tile(mosaic, (side // len(mosaic) + 1,) * 2)[:side, :side], 20, 0)

    sides = [int(side) for side in setup.levels or (64, 304, 992)]
    row = table("Seconds for n x n pixels", *sides, "One thread over two")
    for name, make in calls(picture).items():
        make(64)()
        times = [timed(make(side))[1] for side in sides]
        threaded = "estimate" not in name and timed(make(sides[-1]), threads=1)[1]
        row(
            name,
            *(f"{one:.3f}" for one in times),
            f"{threaded / times[-1]:.2f}" if threaded else "",
        )
    with tempfile.TemporaryDirectory() as name:
        commands(Path(name), picture)


def commands(folder: Path, picture) -> None:
    row = table("Command", "Seconds", "Peak memory, MiB")

    def run(what, *arguments):
        seconds, megabytes = process("-m", "priorfield", *arguments)
        row(what, f"{seconds:.1f}", f"{megabytes:.0f}")

    small = [folder / f"small{n}.png" for n in range(1000)]
    for path, tile in zip(
        small,
        picture(2048).reshape(32, 64, 32, 64).swapaxes(1, 2).reshape(-1, 64, 64),
        strict=False,
    ):
        pf.write(path, tile.clip(0, 255).round())
    run("`--help`", "--help")
    run("`inspect`, 64x64", "inspect", small[0])
    run("`denoise`, 1,000 files of 64x64", "denoise", *small, folder / "many")
    for side in (2592, 8192):
        np.save(folder / "large.npy", picture(side))
        run(f"`denoise`, {side}x{side}", "denoise", folder / "large.npy", folder / f"{side}.npy")

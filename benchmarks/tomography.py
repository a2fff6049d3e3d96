"""Simulated scans, beside svmbir and ASTRA."""

from functools import partial

import numpy as np
import svmbir

import priorfield as pf
from benchmarks.harness import Setup, process, run_all, table, timed
from benchmarks.scanner import PIXEL, WATER, error_in_hu, projector, scan
from benchmarks.stacks import chest

LOW_DOSE, SPARSE = (360, 2e4), (90, 2e5)


def with_svmbir(sinogram, angles, weights=None, centre=None, **options):
    stack = sinogram.reshape(len(angles), -1, sinogram.shape[-1])
    offset = 0.0 if centre is None else centre - (stack.shape[-1] - 1) / 2
    if weights is not None:
        options["weights"] = weights.reshape(stack.shape)
    image = svmbir.recon(
        stack,
        -angles - np.pi / 2,
        weight_type="transmission",
        center_offset=offset,
        verbose=0,
        **options,
    )
    return image.squeeze()


def ours(case, prior):
    sinogram, counts, angles = case
    beam = pf.ParallelBeam(angles, sinogram.shape[-1], PIXEL)
    scaled = prior and pf.load_prior(prior).rescaled(WATER / 1000, WATER)
    return pf.reconstruct(sinogram, beam, prior=scaled, noise=pf.Noise(weights=counts))


def theirs(case, sharpness=0):
    return with_svmbir(case[0], case[2], sharpness=sharpness) / PIXEL


def best_sharpness(case, hu):
    """The least error at a sharpness from 0 to 4, which is found by walking downhill from 2."""
    errors = {2: error_in_hu(theirs(case, 2), hu)}
    while True:
        best = min(errors, key=errors.get)
        untried = [s for s in (best - 1, best + 1) if 0 <= s <= 4 and s not in errors]
        if not untried:
            return errors[best], best
        errors[untried[0]] = error_in_hu(theirs(case, untried[0]), hu)


def compare(cases, truths, priors) -> None:
    peer, sharpness = zip(*map(best_sharpness, cases, truths, strict=True), strict=True)
    their_seconds = np.median([timed(theirs, case)[1] for case in cases[:3]])
    row = table("Method", "RMSE, HU", "Ratio", "Seconds", "Speed")
    row(f"svmbir, sharpness {sharpness}", f"{np.mean(peer):.1f}", "1", f"{their_seconds:.1f}", "1x")
    for prior in priors:
        ours((cases[0][0][::8], cases[0][1][::8], cases[0][2][::8]), prior)  # to warm it up
        images, seconds = zip(*(timed(ours, case, prior) for case in cases), strict=True)
        error, seconds = (
            np.mean(list(map(error_in_hu, images, truths, strict=True))),
            np.median(seconds),
        )
        ratios = f"{error / np.mean(peer):.3f}", f"{seconds:.2f}", f"{their_seconds / seconds:.1f}x"
        row(f"priorfield, prior {prior}", f"{error:.1f}", *ratios)


def single_slices(setup: Setup, protocol) -> None:
    slices = setup.ct("ct/test")
    compare([scan(hu, *protocol, seed) for seed, hu in enumerate(slices)], slices, ("ct", None))


low_dose = partial(single_slices, protocol=LOW_DOSE)
sparse = partial(single_slices, protocol=SPARSE)


def stack(setup: Setup) -> None:
    volume, _ = chest(setup, setup.limit or 16)
    for protocol in (LOW_DOSE, SPARSE):
        sinograms, counts, angles = zip(
            *(scan(hu, *protocol, n) for n, hu in enumerate(volume)), strict=True
        )
        compare(
            [(np.stack(sinograms, 1), np.stack(counts, 1), angles[0])],
            [volume],
            ("ct", "ct-3d"),
        )


def projection(setup: Setup) -> None:
    image = setup.ct("ct/test")[0]
    angles = np.linspace(0, np.pi, 360, endpoint=False)
    peer, parallel = projector(512, angles), pf.ParallelBeam(angles, 512)
    fan = pf.FanBeam(2 * angles, 512, 2, source_to_axis=1000, source_to_detector=2000)
    pairs = {
        "ASTRA, linear": lambda x: peer.BP(peer.FP(x)),
        "ParallelBeam": lambda x: parallel.adjoint(parallel.forward(x)),
        "FanBeam": lambda x: fan.adjoint(fan.forward(x)),
    }
    seconds = {name: run_all(pair, [image])[1] for name, pair in pairs.items()}
    row = table("Projector", "Milliseconds", "Speed")
    for name, time in seconds.items():
        row(name, f"{1000 * time:.1f}", f"{seconds['ASTRA, linear'] / time:.0f}x")


def large(setup: Setup) -> None:
    row = table("Detectors", "Views", "Seconds", "Peak memory, MB")
    for detectors, views in ((1024, 750), (2048, 1500)):
        program = (
            "import numpy as np, priorfield as pf; from benchmarks.scanner import attenuation;"
            f"x = attenuation(pf.read({str(setup.files('ct/test')[0])!r}).data);"
            f"x = x.repeat({detectors // 512}, 0).repeat({detectors // 512}, 1);"
            f"angles = np.arange({views}) * np.pi / {views};"
            f"beam = pf.ParallelBeam(angles, {detectors}, 358 / {detectors});"
            "counts = np.random.default_rng(0).poisson(2e4 * np.exp(-beam.forward(x))).clip(1);"
            "pf.reconstruct(np.log(2e4 / counts), beam, noise=pf.Noise(weights=counts))"
        )
        seconds, megabytes = process("-c", program)
        row(detectors, views, f"{seconds:.1f}", f"{megabytes:.0f}")

"""The default denoiser and the projector, beside what the machine can do at all."""

from functools import partial

import numpy as np

import priorfield as pf
from benchmarks.harness import Setup, add_noise, run_all, table
from priorfield.estimator.schedule import REACHES
from priorfield.support.threads import parallel_map, thread_count


def seconds(function, *arguments):
    return run_all(lambda _: function(*arguments), range(8))[1]


def on_every_core(work):
    return seconds(lambda: list(parallel_map(work, range(thread_count())))) / thread_count()


def limits(setup: Setup) -> None:
    square, long = (
        np.ones((1024, 1024), np.float32),
        np.ones((thread_count(), 2, 2**26), np.float32),
    )
    flops = 2 * 1024**3 / on_every_core(lambda _: square @ square)
    bandwidth = long[0].nbytes / on_every_core(lambda n: np.copyto(*long[n]))
    row = table(
        "Work", "Seconds", "GFLOP/s", "Share of the matrix product's", "GB/s", "Share of the copy's"
    )

    def report(name, time, operations, traffic):
        rates = operations / time, traffic / time
        shares = rates[0] / flops, rates[1] / bandwidth
        row(
            name,
            f"{time:.3f}",
            f"{rates[0] / 1e9:.0f}",
            f"{shares[0]:.0%}",
            f"{rates[1] / 1e9:.1f}",
            f"{shares[1]:.0%}",
        )

    report("a large matrix product, and a large copy", 1, flops, bandwidth)
    prior, y = pf.load_prior("ct"), add_noise(setup.ct("ct/test")[0], 40, 0)
    schedule, (classes, size) = prior.schedule, prior.means.shape
    features, rank = schedule.tuning.logit_weights.shape[-1], schedule.rank
    terms = rank * (rank + 1) // 2 + 2 * size - rank + features
    # The basis, the logits, the context, and the filters of about five classes.
    products = size**2 + classes * terms + len(REACHES) * 9 * features**2 + 5 * size**2
    visits = sum(y.size / one.scale**2 for one in schedule.passes)
    time = seconds(partial(pf.denoise, y, prior=prior, noise=40))
    # A pass reads or writes about twenty arrays of the image's size.
    report("`denoise`, 512x512", time, 2 * products * visits / schedule.stride**2, 80 * visits)
    beam = pf.ParallelBeam(np.arange(360) * np.pi / 360, 512)
    time = seconds(lambda: beam.adjoint(beam.forward(y)))
    # One addition for each pixel and view each way, with two loads and a store, all in the cache.
    report("project and back-project, 360 views", time, 2 * 360 * y.size, 2 * 360 * 3 * y.nbytes)

"""Haneda and Bouman's experiment: the implicit prior beside pairwise priors, at noise 20."""

from functools import cache, partial

import numpy as np
from bm3d import bm3d

import priorfield as pf
from benchmarks.harness import Setup, add_noise, rmse, run_all, save_figure, table
from benchmarks.strengths import best_strength
from recipes.shipped_priors import LUMA, shrunk

NOISE = 20
POWERS = (1.0, 1.1, 1.2, 1.5, 2.0)
THRESHOLDS = (0, 0.5, 1.5, 5, 15)


def halved(path):
    return shrunk(pf.read(path).data @ LUMA, 0.5)[..., 0]


@cache
def report_prior(data):
    """The report's settings, learned from 24 photos of about the size of its own 25."""
    photos = [halved(path) for path in sorted(data.glob("photos/free/kodim*"))]
    settings = {"patch": 3, "components": 32, "power": 0.5}
    return pf.train(photos, "implicit", samples=1_000_000, augment=True, **settings)


def at_its_best(prior, noisy, photos):
    def method(y, strength):
        return pf.denoise(y, prior=prior, noise=NOISE, strength=strength, bounds=(0, None))

    return best_strength(method, noisy, photos, span=8)


def implicit(setup: Setup, folder: str = "photos/set12") -> None:
    photos = setup.images(folder)
    noisy = [add_noise(photo, NOISE, seed) for seed, photo in enumerate(photos)]
    _, bm3d_time = run_all(partial(bm3d, sigma_psd=NOISE), noisy)
    row = table("Prior", "Strength", "RMSE", "Most iterations", "Speed against BM3D")
    for name, prior in [("the report's", report_prior(setup.data)), ("photo-implicit",) * 2]:

        def method(y, prior=prior):
            estimates = []
            pf.denoise(y, prior=prior, noise=NOISE, callback=estimates.append)
            return estimates[-1], len(estimates)

        runs, seconds = run_all(method, noisy)
        outputs, iterations = zip(*runs, strict=True)
        error = np.mean(list(map(rmse, outputs, photos, strict=True)))
        row(name, "default", f"{error:.2f}", max(iterations), f"{bm3d_time / seconds:.1f}x")
    pairwise = [pf.QGGMRF(p, p, c=0) for p in (1.0, 1.1, 1.2)]
    pairwise += [pf.QGGMRF(2, 1, c) for c in (0.5, 1.5, 5)] + [pf.QGGMRF(2, 1.2, 0.5)]
    for prior in pairwise:
        row(prior, "best", f"{at_its_best(prior, noisy, photos)[0]:.2f}", "", "")


implicit_textured = partial(implicit, folder="photos/bsd68")


def figures(setup: Setup) -> None:
    """Figures 4 to 7, on a photo that the prior has not seen."""
    photo = halved(setup.data / "photos/free/gb82_city.png")
    y = add_noise(photo, NOISE, 0)
    prior = report_prior(setup.data)
    error, strength, [restored] = at_its_best(prior, [y], [photo])
    estimates = []
    pf.solve(
        y,
        prior=prior,
        noise=NOISE,
        strength=strength,
        bounds=(0, None),
        iterations=40,
        tolerance=1e-9,
        callback=estimates.append,
    )
    save_figure(pf.plot_convergence(estimates, photo), "report-convergence")
    save_figure(pf.plot_weights(prior, estimates[19]), "report-weights")

    ggmrf = [at_its_best(pf.QGGMRF(p, p, c=0), [y], [photo]) for p in POWERS]
    qggmrf = {
        q: [at_its_best(pf.QGGMRF(2, q, c), [y], [photo]) for c in THRESHOLDS] for q in (1.0, 1.2)
    }
    against_p = {"GGMRF": (POWERS, [run[0] for run in ggmrf])}
    against_c = {
        f"qGGMRF, Q = {q}": (THRESHOLDS, [run[0] for run in runs]) for q, runs in qggmrf.items()
    }
    panels = {"P": against_p, "C": against_c}
    for curves, settings in ((against_p, POWERS), (against_c, THRESHOLDS)):
        curves["implicit"] = (settings, [error] * len(settings))
    save_figure(pf.plot_errors(panels), "report-errors")

    row = table("Prior, at its best", "RMSE")
    row("implicit", f"{error:.2f}")
    row("GGMRF", f"{min(run[0] for run in ggmrf):.2f}")
    pictures = {"Noisy": y, f"Implicit: {error:.2f}": restored}
    for q, runs in qggmrf.items():
        least, _, [picture] = min(runs, key=lambda run: run[0])
        row(f"qGGMRF, Q = {q}", f"{least:.2f}")
        pictures[f"qGGMRF, Q = {q}: {least:.2f}"] = picture
    save_figure(pf.plot_images(pictures, (0, 255), columns=2), "report-images")

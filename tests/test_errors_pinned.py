"""The error that each shipped prior leaves on a fixed case, so that no change goes unnoticed.

Without its tuning, each mixture leaves 4 to 15% more.
"""

import numpy as np
import pytest
from reference import noisy, rmse
from skimage import data as pictures

import priorfield as pf

ERRORS = {
    "ct": {"fast": 9.952, "balanced": 9.406, "best": 9.368},
    "ct-3d": {"fast": 8.854, "balanced": 7.944, "best": 7.894},
    "photo": {"fast": 8.132, "balanced": 8.026, "best": 7.985},
    "cells": {"fast": 8.913, "balanced": 8.541, "best": 8.488},
    "photo-rgb": {"fast": 7.089, "balanced": 6.903, "best": 6.867},
    "photo-implicit": {"balanced": 9.162},
    "qggmrf": {"balanced": 11.006},
}


def pinned(error):
    return pytest.approx(error, rel=0.01)


@pytest.mark.parametrize(("prior", "effort"), [(one, key) for one in ERRORS for key in ERRORS[one]])
def test_denoising(head, photo, prior, effort):
    clean, sigma = {
        "ct": (head, 40),
        "ct-3d": (np.stack([head[n : n + 96, :96] for n in range(8)]), 40),
        "photo-rgb": (pictures.astronaut()[60:188, 160:288].astype(np.float32), 25),
    }.get(prior, (photo, 25))
    restored = pf.denoise(noisy(clean, sigma), prior=prior, noise=sigma, effort=effort)
    assert rmse(restored, clean) == pinned(ERRORS[prior][effort])


def test_denoising_with_nothing_told(head, photo, rng):
    assert rmse(pf.denoise(noisy(head, 40)), head) == pinned(9.453)
    assert rmse(pf.denoise(4.0 * rng.poisson(photo / 4)), photo) == pinned(6.895)


def test_deblurring(photo):
    kernel = np.outer(np.hanning(7), np.hanning(7))
    blur = pf.Blur(kernel / kernel.sum(), "wrap")
    assert rmse(pf.reconstruct(noisy(blur.forward(photo), 2), blur), photo) == pinned(6.714)


def test_inpainting(photo, rng):
    known = rng.random(photo.shape) < 0.5
    assert rmse(pf.reconstruct(photo * known, pf.Mask(known), noise=0), photo) == pinned(5.839)


def test_reconstruction(head):
    beam = pf.ParallelBeam(np.arange(60) * np.pi / 60, 128)
    truth = np.pad(head[30:110, 30:110] + 1024, 24)
    image = 5e4 * pf.reconstruct(noisy(beam.forward(truth / 5e4), 0.02), beam)
    assert rmse(image, truth) == pinned(11.780)

"""A small, clean head CT that comes with pydicom, for the other examples."""

import numpy as np
from pydicom.data import get_testdata_file

import priorfield as pf


def head(side: int = 128) -> np.ndarray:
    """In HU."""
    scan = pf.read(get_testdata_file("J2K_pixelrep_mismatch.dcm", download=False))
    return np.maximum(scan.data, -1000).reshape(side, 512 // side, side, -1).mean(axis=(1, 3))


def attenuation(hu: np.ndarray) -> np.ndarray:
    """Per pixel, inside the inscribed circle."""
    radii = np.hypot(*(np.indices(hu.shape[-2:]) - (hu.shape[-1] - 1) / 2))
    return (0.04 * (1 + hu / 1000) * (radii < hu.shape[-1] / 2 - 2)).astype(np.float32)


def scanned(line_integrals: np.ndarray, photons: float) -> tuple[np.ndarray, np.ndarray]:
    """Noisy line integrals, and the counts behind them."""
    counts = np.random.default_rng(0).poisson(photons * np.exp(-line_integrals)).clip(1)
    return np.log(photons / counts).astype(np.float32), counts


def rmse(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((estimate - truth) ** 2)))


CT_PRIOR = pf.load_prior("ct").rescaled(0.04 / 1000, 0.04)

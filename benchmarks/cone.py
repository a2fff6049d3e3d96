"""A simulated cone-beam scan of real slices, beside mbirtorch's own qGGMRF."""

import mbirtorch
import numpy as np
from scipy import ndimage

import priorfield as pf
from benchmarks.harness import Setup, rmse, table, timed
from benchmarks.scanner import PIXEL, WATER, circle
from priorfield.interop.mbirtorch import MbirtorchOperator

VIEWS, SLICES, SIDE, PHOTONS = 90, 8, 192, 1e4


def model(fineness):
    """Lengths are in pixels of the coarser grid, and the magnification is 2."""
    angles = np.linspace(0, 2 * np.pi, VIEWS, endpoint=False)
    shape = VIEWS, fineness * (SLICES + 4), fineness * (SIDE + 16)
    quick = {"compile_mode": "off", "view_batch_size": 4}  # as fast as compiled, on a CPU
    cone = mbirtorch.ConeBeamModel(shape, angles, 8 * SIDE, 4 * SIDE, **quick)
    pitch = 2 / fineness
    cone.set_params(delta_det_channel=pitch, delta_det_row=pitch, verbose=0)
    cone.auto_set_recon_geometry()
    cone.set_params(recon_shape=(fineness * SIDE, fineness * SIDE, fineness * SLICES))
    return cone


def cone(setup: Setup) -> None:
    """Slices that no shipped prior has seen, projected from a grid twice as fine."""
    hu = pf.read(setup.data / "ct/series/rider-chest").data[:SLICES, 160:352, 160:352]
    water = WATER * PIXEL
    inside = np.pad(circle(SIDE - 4), 2)
    truth = (water * np.maximum(1 + hu / 1000, 0) * inside).astype(np.float32)
    fine = ndimage.zoom(truth, 2, order=3, mode="nearest", grid_mode=True)
    integrals = MbirtorchOperator(model(2)).forward(fine)
    integrals = integrals.reshape(VIEWS, SLICES + 4, 2, -1, 2).mean(axis=(2, 4))
    counts = np.random.default_rng(0).poisson(PHOTONS * np.exp(-integrals)).clip(1)
    sinogram, coarse = np.log(PHOTONS / counts).astype(np.float32), model(1)
    row, errors = table("Method", "RMSE, HU", "Ratio", "Seconds"), []

    def score(name, volume, seconds, is_peer=False):
        error = 1000 / water * rmse(volume[:, inside], truth[:, inside])
        errors.extend([error] * is_peer)
        row(name, f"{error:.1f}", "" if is_peer else f"{error / min(errors):.3f}", f"{seconds:.0f}")

    quiet = {"logfile_path": None, "print_logs": False, "rng": np.random.default_rng(0)}
    for sharpness in setup.levels or (-0.5, 0, 0.5):
        coarse.set_params(sharpness=sharpness)
        (volume, _), seconds = timed(coarse.recon, sinogram, np.exp(-sinogram), **quiet)
        score(f"qGGMRF, sharpness {sharpness:g}", np.moveaxis(volume, -1, 0), seconds, True)
    for name in ("ct", "ct-3d"):
        options = {"prior": pf.load_prior(name).rescaled(water / 1000, water)}
        noise = pf.Noise(weights=counts)
        score(
            name,
            *timed(pf.reconstruct, sinogram, MbirtorchOperator(coarse), noise=noise, **options),
        )

"""A helical cone-beam scan, through mbirtorch's projectors."""

import mbirtorch
import numpy as np
from head import CT_PRIOR, attenuation, head, rmse, scanned

import priorfield as pf
from priorfield.interop.mbirtorch import MbirtorchOperator

model = mbirtorch.ConeBeamModel(
    (64, 6, 64),
    angles=np.linspace(0, 4 * np.pi, 64, endpoint=False) * 1.02,
    source_detector_dist=400,
    source_iso_dist=400,
    helical_z_shifts=np.linspace(-1, 1, 64),
    compile_mode="off",
    view_batch_size=4,
)
cone = MbirtorchOperator(model)
truth = np.broadcast_to(attenuation(head(64)), cone.shape)
sinogram, counts = scanned(cone.forward(truth), 5e3)

volume = pf.reconstruct(sinogram, cone, prior=CT_PRIOR, noise=pf.Noise(1, weights=counts))

middle = len(truth) // 2
before = rmse(model.recon_direct(sinogram)[..., middle], truth[middle])
after = rmse(volume[middle], truth[middle])
print(f"RMSE: {before:.4f} by FDK, {after:.4f} with the prior")

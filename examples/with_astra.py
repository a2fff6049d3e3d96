"""A fan beam, through ASTRA's projector."""

import astra
import numpy as np
from head import CT_PRIOR, attenuation, head, rmse, scanned

import priorfield as pf
from priorfield.interop.astra import AstraOperator

angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
geometry = astra.create_proj_geom("fanflat", 1.5, 144, angles, 300, 150)
projector = astra.create_projector("line_fanflat", geometry, astra.create_vol_geom(128, 128))
fan, truth = AstraOperator(projector), attenuation(head())
sinogram, counts = scanned(fan.forward(truth), 2e4)

image = pf.reconstruct(sinogram, fan, prior=CT_PRIOR, noise=pf.Noise(1, weights=counts))

before = rmse(astra.OpTomo(projector).reconstruct("SIRT", sinogram, 100), truth)
after = rmse(image, truth)
print(f"RMSE: {before:.4f} by SIRT, {after:.4f} with the prior")

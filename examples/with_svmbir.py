"""svmbir's projector and proximal mode, with our prior in place of its own."""

import numpy as np
import svmbir
from head import CT_PRIOR, attenuation, head, rmse, scanned

import priorfield as pf
from priorfield.interop.svmbir import SvmbirOperator

truth, angles = attenuation(head())[None], np.linspace(0, np.pi, 60, endpoint=False)
sinogram, counts = scanned(svmbir.project(truth, angles, 128, verbose=0), 2e4)

operator = SvmbirOperator(angles, sinogram.shape)
volume = pf.reconstruct(sinogram, operator, prior=CT_PRIOR, noise=pf.Noise(1, weights=counts))

own = svmbir.recon(sinogram, angles, weight_type="transmission", sharpness=1, verbose=0)
before, after = rmse(own, truth), rmse(volume, truth)
print(f"RMSE: {before:.4f} with svmbir's prior, {after:.4f} with ours")

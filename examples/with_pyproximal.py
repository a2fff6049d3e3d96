"""Inpainting by PyProximal's ADMM, with a learned prior as one of its terms."""

import numpy as np
import pylops
import pyproximal
from head import head, rmse

import priorfield as pf
from priorfield.interop.pyproximal import PriorOperator

truth = head(64).astype(float)
known = np.random.default_rng(0).random(truth.shape) < 0.7
start = np.where(known, truth, truth.mean())
misfit = pyproximal.L2(pylops.Restriction(truth.size, np.flatnonzero(known)), truth[known])

prior = pf.train(head(128), patch=3, components=8, floor=400)
energy = PriorOperator(prior, truth.shape, strength=1.0, tolerance=0.01)
image, _ = pyproximal.optimization.primal.ADMM(misfit, energy, start.ravel(), tau=2e4, niter=20)

before, after = rmse(start, truth), rmse(image.reshape(truth.shape), truth)
print(f"RMSE: {before:.1f} HU with gaps, {after:.1f} filled")

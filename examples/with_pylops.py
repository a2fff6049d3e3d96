"""Deblurring, with the blur as a PyLops operator."""

import numpy as np
import pylops
from head import head, rmse

import priorfield as pf
from priorfield.interop.pylops import pylops_operator

truth = head()
blur = pylops.Smoothing2D((3, 5), truth.shape)
blurred = blur @ truth + np.random.default_rng(0).normal(0, 10, truth.shape)

sharp = pf.reconstruct(blurred, pylops_operator(blur), prior="ct", noise=10)

before, after = rmse(blurred, truth), rmse(sharp, truth)
print(f"RMSE: {before:.1f} HU blurred, {after:.1f} restored")

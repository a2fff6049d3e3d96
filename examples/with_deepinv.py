"""Plug-and-play deblurring in DeepInverse, with our denoiser."""

import deepinv
import torch
from head import head, rmse

from priorfield.interop.deepinv import Denoiser

torch.manual_seed(0)
truth = torch.from_numpy((head() + 1000) / 2500)[None, None]
noise = deepinv.physics.GaussianNoise(0.005)
physics = deepinv.physics.BlurFFT(truth.shape[1:], torch.ones(1, 1, 5, 5) / 25, noise_model=noise)
blurred = physics(truth)

model = deepinv.optim.optim_builder(
    "HQS",
    prior=deepinv.optim.PnP(Denoiser("photo", effort="fast")),
    data_fidelity=deepinv.optim.L2(),
    params_algo={"stepsize": 50.0, "g_param": 0.02},
    max_iter=8,
)
sharp = model(blurred, physics)

before, after = rmse(blurred.numpy(), truth.numpy()), rmse(sharp.numpy(), truth.numpy())
print(f"RMSE: {before:.4f} blurred, {after:.4f} restored")

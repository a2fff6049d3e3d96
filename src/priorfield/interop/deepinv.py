"""Our priors in DeepInverse, on batches (images, channels, rows, columns) or of volumes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from priorfield.api.prox import prox
from priorfield.api.solve import denoise
from priorfield.planning.choose_prior import given_prior
from priorfield.planning.devices import device_of, from_tensor, like, on_device
from priorfield.priors import protocol
from priorfield.support.arrays import Array
from priorfield.support.extras import require
from priorfield.support.outputs import PathLike

deepinv: Any = require("deepinv", "deepinv", "this plug-in")


def _each(work: Callable[[Array, float], Any], x: Any, setting: Any = 0.0) -> Any:
    """`work` on each image with its own `setting`, as a tensor like `x`."""
    settings = np.broadcast_to(np.ravel(from_tensor(setting)), len(x)).tolist()
    outcomes = np.array(list(map(work, from_tensor(x), settings, strict=True)))
    return like(outcomes, x).to(x.dtype)


class Denoiser(deepinv.models.Denoiser):  # type: ignore[misc]
    """`denoise` with these `options`. No gradient flows through it."""

    def __init__(self, prior: protocol.Prior | PathLike | None = None, **options: Any) -> None:
        super().__init__()
        self._options: dict[str, Any] = {"prior": prior} | options

    def forward(self, x: Any, sigma: Any, **_: Any) -> Any:
        options: Any = {"device": device_of(x), "channel_axis": 0 if x.shape[1] > 1 else None}

        def one(image: Array, noise: float) -> Array:
            planes = image if len(image) > 1 else image[0]
            return np.reshape(denoise(planes, noise=noise, **options | self._options), image.shape)

        return _each(one, x, sigma)


class Prior(deepinv.optim.Prior):  # type: ignore[misc]
    """The energy `u`, its gradient and its proximal map, with the `options` of `prox`.

    A prior in any unit is scaled to DeepInverse's range of 0 to 1.
    """

    def __init__(self, prior: protocol.Prior | PathLike = "photo", **options: Any) -> None:
        super().__init__()
        given = given_prior(prior, None, has_channels=True).with_channel_axis(0)
        self._prior: Any = given if given.span is None else given.rescaled(1 / given.span)
        self._options, self.explicit_prior = options, hasattr(given, "energy")

    def fn(self, x: Any, *_: Any, **__: Any) -> Any:
        with on_device(device_of(x)):
            return _each(lambda image, _: self._prior.energy(image), x)

    def grad(self, x: Any, *_: Any, **__: Any) -> Any:
        with on_device(device_of(x)):
            return _each(lambda image, _: self._prior.gradient(image), x)

    def prox(self, x: Any, *_: Any, gamma: Any = 1.0, **__: Any) -> Any:
        options = {"device": device_of(x)} | self._options
        return _each(lambda image, tau: prox(self._prior, image, tau, **options), x, gamma)

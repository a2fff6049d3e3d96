"""The measurements' side of an inverse problem, which every solver shares."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from priorfield.noise.spectrum import Correlation, PatchCovariance
from priorfield.operators.conjugate_gradients import conjugate_gradients
from priorfield.operators.protocol import Linear, Operator, Proximal
from priorfield.solvers.result import Estimate
from priorfield.stacks.link import Link
from priorfield.support.arrays import Array, Shape, rms

Callback = Callable[[Array], None]


class Scales(NamedTuple):
    """Of an operator and its weights."""

    gain: float = 1.0
    """About the largest singular value."""
    diagonal: float = 1.0
    """The mean of the diagonal of `A' diag(weights) A`."""
    channels: Array = np.ones(1)
    """For denoising, the typical noise along the first axis, as a multiple of `sigma`."""


@dataclass(frozen=True)
class Problem:
    """The misfit `sum weights (A x - y)^2 / (2 sigma^2)`, for `x` within `bounds`.

    It is the data term for Gaussian noise. Any other overrides `misfit` and `surrogate`.
    """

    y: Array
    operator: Operator
    weights: Array
    sigma: float
    bounds: tuple[float, float] | None
    correlation: Correlation = field(default_factory=Correlation)
    """Only a mixture's filter uses it."""
    real: Array | bool = True
    """Which of the image's pixels are not mere filling."""
    is_direct: bool = False
    """Whether the measurements are the pixels, so that a denoiser solves it by itself."""
    scales: Scales = Scales()  # noqa: RUF009  (a tuple)
    streaks: Array | None = None
    """For denoising, the noise's direction at each pixel, as `restreaked` takes it."""
    links: tuple[Link, ...] = ()
    """Between the image's planes. Only a mixture's filter uses them."""

    @property
    def reweightings(self) -> int:
        """How often it is worth asking for `reweighted` in one solve."""
        return 0

    def measure_scales(self) -> Scales:
        if self.operator.is_diagonal:
            weights = self.weights.reshape(len(self.weights), -1)
            some = weights[:, :: weights.shape[1] // 9973 + 1]
            has_levels = self.is_direct and self.weights.ndim > 2
            channels = np.median(some, axis=1) ** -0.5 if has_levels else Scales().channels
            return Scales(1.0, float(self.weights.mean()), channels)
        flat = np.ones_like(self.operator.adjoint(self.y))
        probe = np.random.default_rng(0).choice(np.array([-1, 1], flat.dtype), flat.shape)
        diagonal = float(np.mean(probe * self.normal(probe), dtype=np.float64))
        direction = flat + probe / 4  # most operators pass a flat image best
        for _ in range(3):
            direction = self.normal(direction / rms(direction))
        return Scales(rms(direction) ** 0.5, diagonal)

    @property
    def image_noise(self) -> float:
        """The noise in the best measured parts of the image."""
        return self.sigma / self.scales.gain

    @property
    def pixel_noise(self) -> float:
        """The noise of one pixel, were all the others known."""
        return self.sigma / self.scales.diagonal**0.5

    @property
    def spreads(self) -> Array:
        """For denoising, each value's standard deviation."""
        return np.float32(self.sigma) / np.sqrt(self.weights, dtype=np.float32)

    def patch_noise(
        self, patch: Shape, channels: int
    ) -> tuple[PatchCovariance, float, Array | None]:
        """For denoising: the noise's covariance over a patch, its scale, and its relative levels.

        The last is `None` for even noise.
        """
        if channels == 1:
            uneven = self.weights**-0.5 if (self.weights != 1).any() else None
            return partial(self.correlation.covariance, patch, None), self.sigma, uneven
        scales = self.scales.channels
        levels = np.sqrt(np.mean(1 / (self.weights.T * scales**2), axis=-1)).T
        uneven = np.broadcast_to(levels, self.y.shape) if np.abs(levels - 1).max() > 1e-3 else None
        covariance = partial(self.correlation.covariance, patch, scales / rms(scales))
        return covariance, self.sigma * rms(scales), uneven

    @cached_property
    def _wide_weights(self) -> Array:
        """One array for all iterations, so that an operator can keep what it derives from it."""
        return self.weights.astype(np.float64)

    def misfit(self, x: Array) -> float:
        residual = (self.operator.forward(x) - self.y) / self.sigma
        return float(np.sum(self.weights * residual**2, dtype=np.float64)) / 2

    def surrogate(self, x: Array) -> Problem:
        """A Gaussian term that, but for a constant, touches this one at `x` and lies above it."""
        return self

    def reweighted(self, x: Array) -> Problem:
        """With the trust in each measurement that an estimate `x` warrants; itself if unchanged."""
        return self

    def whole(self, x: Array) -> Array:
        """With any part of the image that is fitted apart from the prior."""
        return x

    def concluded(self, estimate: Estimate) -> Estimate:
        return estimate

    def normal(self, v: Array) -> Array:
        return self.operator.adjoint(self.weights * self.operator.forward(v))

    def clip(self, x: Array) -> Array:
        return x if self.bounds is None else np.clip(x, *self.bounds)

    def descend(
        self,
        x: Array,
        gradient: Array | float,
        hessian: Linear,
        curvature: Array | float,
        steps: int,
        reduction: float,
    ) -> Array:
        """From `x`, lower `sigma^2` times the misfit plus a quadratic, within the bounds.

        The quadratic has `gradient` at `x`, and `curvature` is its `hessian`'s diagonal.
        """
        weights = self.weights if x.dtype == self.weights.dtype else self._wide_weights
        downhill = self.operator.adjoint(weights * (self.y - self.operator.forward(x))) - gradient
        precondition = self.operator.preconditioner(weights, curvature)
        if precondition is None:
            precondition, steps = (
                partial(np.multiply, 1 / (self.scales.diagonal + curvature)),
                4 * steps,
            )

        def multiply(v: Array) -> Array:
            return self.normal(v) + hessian(v)

        if self.bounds is None:
            return x + conjugate_gradients(multiply, downhill, precondition, steps, reduction)

        # Projected Newton: pixels that press against a bound stay there for this step.
        low, high = self.bounds
        free = ~((x <= low) & (downhill < 0) | (x >= high) & (downhill > 0))
        step = conjugate_gradients(
            lambda v: free * multiply(v),
            free * downhill,
            lambda v: free * precondition(v),
            steps,
            reduction,
        )
        for _ in range(20):
            moved = self.clip(x + step)
            if np.vdot(moved - x, multiply(moved - x) / 2 - downhill) <= 0:
                return moved
            step /= 2
        return x

    @cached_property
    def proximal(self) -> Proximal:
        """It ignores the bounds."""
        own = self.operator.proximal(self.y, self.weights)
        return own or replace(self, bounds=None)._proximal_step

    def _proximal_step(self, target: Array, rho: float, x: Array, steps: int = 4) -> Array:
        """From `x`, lower `sigma^2` times the misfit plus `rho |x - target|^2 / 2`."""
        return self.descend(x, rho * (x - target), lambda v: rho * v, rho, steps, 0.05)

    def first_guess(self) -> Array:
        guess = self.operator.first_guess(self.y, self.weights > 0)
        if guess is None:
            # The best flat image, then a few steps of least squares.
            flat = np.ones_like(self.operator.adjoint(self.y))
            seen = self.operator.forward(flat) / self.scales.gain
            energy = np.vdot(seen, self.weights * seen) + 1e-6 * flat.size
            flat *= np.vdot(seen, self.weights * self.y) / (self.scales.gain * energy)
            guess = self._proximal_step(flat, 0.02 * self.scales.gain**2, self.clip(flat), 10)
        return self.clip(guess)

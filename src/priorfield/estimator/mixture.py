"""A Gaussian mixture over patches, and the one E-step that everything else uses."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorfield.estimator.classifier import Classifier, principal_basis
from priorfield.estimator.engine import NUMBA, current_engine
from priorfield.support.arrays import Array, finite_array
from priorfield.support.threads import using_threads


@dataclass(frozen=True)
class Mixture:
    """Weights (K), means (K, d) and covariances (K, d, d), in float64."""

    weights: Array
    means: Array
    covariances: Array

    @property
    def size(self) -> int:
        return self.means.shape[1]

    @property
    def centre(self) -> Array:
        """The overall mean, rounded so that float32 holds it exactly."""
        return (self.weights @ self.means).astype(np.float32).astype(np.float64)

    @property
    def covariance(self) -> Array:
        """The overall covariance."""
        gaps = self.means - self.centre
        return np.tensordot(self.weights, self.covariances, 1) + (gaps.T * self.weights) @ gaps

    def rescaled(self, scale: float, offset: float) -> Mixture:
        return Mixture(self.weights, scale * self.means + offset, scale**2 * self.covariances)

    def marginal(self, pixels: Array) -> Mixture:
        covariances = self.covariances[:, pixels[:, None], pixels]
        return Mixture(self.weights, self.means[:, pixels], covariances)

    def widened(self, noise: Array) -> Mixture:
        return Mixture(self.weights, self.means, self.covariances + noise)

    def classifier(self, dtype: str, rank: int | None = None) -> Classifier:
        """The E-step, which is exact unless a `rank` is given."""
        overall = self.covariance
        rank = min(rank or self.size, self.size)
        basis = principal_basis(overall) / np.sqrt(np.trace(overall) / self.size)
        covariances = basis @ self.covariances @ basis.T
        precisions, log_determinants = NUMBA.invert(covariances[:, :rank, :rank].copy())
        others = np.einsum("kii->ki", covariances)[:, rank:]
        log_peaks = np.log(self.weights) + np.linalg.slogdet(basis)[1]
        log_peaks -= (log_determinants + np.log(others).sum(1) + self.size * np.log(2 * np.pi)) / 2
        means = (self.means - self.centre) @ basis.T
        exact = Classifier.build(self.centre, basis, log_peaks, means, precisions, 1 / others)
        return NUMBA.tables(exact, dtype)


def m_step(mixture: Mixture, moments: Array, inertia: float) -> Mixture:
    """The mixture that fits `sum_moments` together with `inertia` patches from each old class."""
    counts = moments[:, -1, -1] + inertia
    shifts = moments[:, -1, :-1] / counts[:, None]
    scatter = moments[:, :-1, :-1] + inertia * mixture.covariances
    covariances = scatter / counts[:, None, None] - shifts[:, :, None] * shifts[:, None, :]
    return Mixture(counts / counts.sum(), mixture.means.astype(np.float32) + shifts, covariances)


def sum_moments(
    classifier: Classifier,
    patches: Array,
    means: Array,
    cutoff: float,
    targets: Array | None = None,
) -> Array:
    """Each class's weighted moments of `[z - mu_k, 1]`, over `patches` or their `targets`."""
    engine = current_engine()
    classifier = engine.tables(classifier, "float32")
    count = 2 * max(math.ceil(len(patches) / (4 * engine.tile_patches[1])), 1)
    pieces = np.array_split(patches, count)
    summed = pieces if targets is None else np.array_split(targets, count)

    def classify(piece: Array) -> Any:
        return engine.stored(engine.classify(classifier, engine.array(piece, "float32"), cutoff))

    found = list(zip(engine.map(classify, pieces), summed, strict=True))
    return engine.moments(found, engine.array(means, "float32"))


def checked_mixture(weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> Mixture:
    """A mixture from a user's arrays, which must describe a density."""
    weights = finite_array(weights, "weights")
    means = finite_array(means, "means")
    covariances = finite_array(covariances, "covariances")
    if means.ndim != 2 or (weights.shape, covariances.shape[:2], covariances.shape[2:]) != (
        means.shape[:1],
        means.shape,
        means.shape[1:],
    ):
        raise ValueError(
            "weights, means and covariances need the shapes (K), (K, d) and (K, d, d), but have "
            f"{weights.shape}, {means.shape} and {covariances.shape}"
        )
    if weights.min() <= 0 or abs(weights.sum() - 1) > 1e-3:
        raise ValueError("weights must be positive and sum to 1")
    lopsided = np.abs(covariances - covariances.mT).max(axis=(1, 2))
    if (lopsided > 1e-4 * covariances.max(axis=(1, 2))).any():
        raise ValueError("covariances must be symmetric and positive definite")
    if lopsided.any():
        covariances = (covariances + covariances.mT) / 2
    try:
        with using_threads():
            np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        raise ValueError("covariances must be symmetric and positive definite") from None
    return Mixture(weights, means, covariances)

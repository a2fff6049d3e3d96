"""A Gaussian mixture over patches, and the one E-step that everything else uses."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from priorfield.arrays import Array, finite_array
from priorfield.kernels import mixture as kernels
from priorfield.threads import parallel_map, thread_count, using_threads

CHUNK = 4608  # patches for one thread at a time


class Memberships(NamedTuple):
    """Soft class weights of some patches: sparse, and sorted by class."""

    starts: Array
    members: Array
    weights: Array

    @property
    def classes(self) -> Array:
        """The class of each entry."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def blend(self, patches: Array, means: Array, matrices: Array) -> Array:
        """For each patch `z`, the sum over classes of `w_k (z - mu_k) M_k`."""
        return kernels.blend(patches, *self, means, matrices)

    def average(self, patches: int, values: Array) -> Array:
        """For each patch, the sum over classes of `w_k values[k]`."""
        return kernels.average(patches, *self, values)


@dataclass(frozen=True)
class Classifier:
    """Every class's log-density, written as one matrix that multiplies a patch's features.

    In the coordinates `basis @ (z - centre)`, the first `rank` are jointly Gaussian and the rest
    independent. At full rank that is the mixture itself.
    """

    centre: Array
    basis: Array
    rank: int
    coefficients: Array
    levels: Array
    level_coefficients: Array

    @classmethod
    def build(
        cls,
        centre: Array,
        basis: Array,
        log_peaks: Array,
        means: Array,
        joint_precisions: Array,
        other_precisions: Array,
        dtype: DTypeLike,
    ) -> "Classifier":
        """From each class's log-density at its mean, and its mean and precision in `basis`."""
        rank = joint_precisions.shape[1]
        rows, columns = np.triu_indices(rank)
        products = joint_precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1.0)
        level_coefficients = products[:, 0].copy()
        products[:, 0] = 0
        joint = np.einsum("kij,kj->ki", joint_precisions, means[:, :rank])
        joint[:, 0] += 2 * level_coefficients * means[:, 0]
        linear = np.hstack([joint, other_precisions * means[:, rank:]])
        constant = log_peaks - np.sum(linear * means, axis=1) / 2
        coefficients = np.hstack([products, -other_precisions / 2, linear, constant[:, None]])
        parts = (centre, basis, coefficients, means[:, 0], level_coefficients)
        centre, basis, *tables = (np.array(part, dtype, order="C") for part in parts)
        return cls(centre, basis, rank, *tables)

    def __call__(self, patches: Array, cutoff: float) -> tuple[Memberships, Array]:
        """The weights above `cutoff` times each patch's largest, and each patch's log-density."""
        dense, log_densities = kernels.class_weights(
            patches,
            self.centre,
            self.basis,
            self.rank,
            self.coefficients,
            self.levels,
            self.level_coefficients,
            cutoff,
        )
        count = len(patches)
        return Memberships(*kernels.compress(dense, count)), log_densities.ravel()[:count]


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

    def rescaled(self, scale: float, offset: float) -> "Mixture":
        return Mixture(self.weights, scale * self.means + offset, scale**2 * self.covariances)

    def marginal(self, pixels: Array) -> "Mixture":
        covariances = self.covariances[:, pixels[:, None], pixels]
        return Mixture(self.weights, self.means[:, pixels], covariances)

    def widened(self, noise: Array) -> "Mixture":
        return Mixture(self.weights, self.means, self.covariances + noise)

    def classifier(self, dtype: DTypeLike) -> Classifier:
        """The exact E-step."""
        basis = principal_basis(self.covariance)
        basis /= np.sqrt(np.trace(self.covariance) / self.size)
        precisions, log_determinants = invert(basis @ self.covariances @ basis.T)
        log_peaks = np.log(self.weights) + np.linalg.slogdet(basis)[1]
        log_peaks -= (log_determinants + self.size * np.log(2 * np.pi)) / 2
        means = (self.means - self.centre) @ basis.T
        return Classifier.build(
            self.centre, basis, log_peaks, means, precisions, means[:, :0], dtype
        )


def sum_moments(
    classify: Classifier, patches: Array, means: Array, cutoff: float, targets: Array | None = None
) -> Array:
    """Each class's weighted moments of `[z - mu_k, 1]`, over `patches` or their `targets`."""
    count = 2 * max(math.ceil(len(patches) / (2 * CHUNK)), 1)
    found = list(
        parallel_map(lambda piece: classify(piece, cutoff)[0], np.array_split(patches, count))
    )
    pieces = np.array_split(patches if targets is None else targets, count)
    rounded = means.astype(np.float32)
    sums = np.zeros((len(means), means.shape[1] + 1, means.shape[1] + 1))

    # Threads share out the classes, since a copy of the sums for each would be large.
    def add_classes(some: Array) -> None:
        for piece, memberships in zip(pieces, found, strict=True):
            kernels.add_moments(piece, *memberships, rounded, some, sums)

    shares = min(thread_count(), len(means))
    list(parallel_map(add_classes, [np.arange(n, len(means), shares) for n in range(shares)]))
    return sums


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


def invert(covariances: Array) -> tuple[Array, Array]:
    """The inverse and the log-determinant of each positive definite matrix."""
    from scipy.linalg.lapack import dtrtri

    factors = np.linalg.cholesky(covariances)
    inverses = np.array([dtrtri(factor, lower=True)[0] for factor in factors])
    log_determinants = 2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
    return inverses.mT @ inverses, log_determinants


def principal_basis(covariance: Array, first: Array | None = None) -> Array:
    """Orthonormal rows: along `first` (by default a flat patch), then by falling variance."""
    size = len(covariance)
    along = np.ones(size) if first is None else first
    frame = np.linalg.qr(along[:, None], mode="complete")[0].T
    axes = np.linalg.eigh(frame[1:] @ covariance @ frame[1:].T)[1]
    return np.vstack([frame[:1], axes.T[::-1] @ frame[1:]])

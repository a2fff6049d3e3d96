"""A mixture widened by noise: every class's covariance becomes `S_k + width^2 C`."""

import copy

import numpy as np

from priorfield.arrays import Array
from priorfield.priors.mixture import Classifier, Mixture, principal_basis
from priorfield.threads import parallel_map


def _eigh(matrices: Array) -> tuple[Array, Array]:
    parts = list(parallel_map(np.linalg.eigh, np.array_split(matrices, min(len(matrices), 8))))
    values, vectors = (np.concatenate(part) for part in zip(*parts, strict=True))
    return np.maximum(values, 0), vectors


class Widening:
    """Diagonalises each class together with the noise's covariance `C`, so any width is cheap.

    Classes are told apart by the joint density of the `rank` coordinates that stand out most from
    the noise, and by the mere sizes of the others. That costs a fraction of the exact E-step.
    """

    def __init__(self, mixture: Mixture, noise: Array, rank: int) -> None:
        powers, axes = np.linalg.eigh(noise)
        whiten = (axes / np.sqrt(powers)) @ axes.T
        frame = principal_basis(whiten @ mixture.covariance @ whiten, whiten.sum(axis=1))
        self._basis = frame @ whiten
        self._log_weights = np.log(mixture.weights)
        self._means = mixture.means
        self._centre = mixture.centre
        self._variance_scale = 1.0

        covariances = self._basis @ mixture.covariances @ self._basis.T
        self._joint_variances, self._joint_axes = _eigh(covariances[:, :rank, :rank])
        self._other_variances = np.diagonal(covariances, axis1=1, axis2=2)[:, rank:].copy()
        self._variances, axes = _eigh(covariances)
        self._analysis = (self._basis.T @ axes).astype(np.float32)
        self._synthesis = (axes.mT @ np.linalg.inv(self._basis).T).astype(np.float32)

    def rescaled(self, scale: float, offset: float) -> "Widening":
        """The same factors, for the mixture of `scale * z + offset`."""
        other = copy.copy(self)
        other._means = scale * self._means + offset
        other._centre = (scale * self._centre + offset).astype(np.float32).astype(np.float64)
        other._variance_scale = scale**2 * self._variance_scale
        return other

    def _widened(self, variances: Array, width: float) -> Array:
        return 1 + variances * (self._variance_scale / width**2)

    def classifier(self, width: float, temperature: float = 1.0) -> Classifier:
        """The widened E-step, with its logits divided by `temperature`."""
        joint = self._widened(self._joint_variances, width)
        others = self._widened(self._other_variances, width)
        log_determinants = np.log(joint).sum(axis=1) + np.log(others).sum(axis=1)
        basis = self._basis / width
        return Classifier.build(
            self._centre,
            basis,
            (self._log_weights - log_determinants / 2) / temperature,
            (self._means - self._centre) @ basis.T,
            (self._joint_axes / (temperature * joint[:, None, :])) @ self._joint_axes.mT,
            1 / (temperature * others),
            np.float32,
        )

    def noise_shares(self, width: float) -> Array:
        """For each class and each of its axes, the share of the variance that is noise."""
        return (1 / self._widened(self._variances, width)).astype(np.float32)

    def noise_filters(self, width: float) -> Array:
        """`M_k = (S_k + N)^-1 N`, so that `(z - mu_k) M_k` is the noise expected in patch `z`."""
        return (self._analysis * self.noise_shares(width)[:, None, :]) @ self._synthesis

"""A mixture widened by noise: every class's covariance becomes `S_k + width^2 C`."""

import copy
from collections.abc import Callable

import numpy as np

from priorfield.arrays import Array
from priorfield.priors.mixture import Classifier, Mixture, principal_basis
from priorfield.threads import parallel_map


def _factor(covariances: Array) -> tuple[Array, Array]:
    """Eigenvalues, raised to 0 where taking noise out left them below it, and eigenvectors."""
    values, vectors = np.linalg.eigh(covariances)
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
        self._basis, self._rank = frame @ whiten, rank
        self._unmix = np.linalg.inv(self._basis).T
        self._centre, self._variance_scale = mixture.centre, 1.0
        self.weights, self.means = mixture.weights, mixture.means
        self._set_classes(lambda some: self._basis @ mixture.covariances[some] @ self._basis.T)

    def _set_classes(self, covariances_of: Callable[[Array], Array]) -> None:
        """From a function that gives some classes' covariances in the basis."""
        rank = self._rank

        def factor(some: Array) -> tuple[Array, ...]:
            variances, axes = _factor(covariances_of(some))
            leading = (axes[:, :rank] * variances[:, None]) @ axes[:, :rank].mT
            others = np.einsum("kij,kij,kj->ki", axes[:, rank:], axes[:, rank:], variances)
            analysis = (self._basis.T @ axes).astype(np.float32)
            synthesis = (axes.mT @ self._unmix).astype(np.float32)
            return variances, axes, *_factor(leading), others, analysis, synthesis

        classes = len(self.weights)
        parts = parallel_map(factor, np.array_split(np.arange(classes), min(classes, 16)))
        (
            self._variances,
            self._axes,
            self._joint_variances,
            self._joint_axes,
            self._other_variances,
            self._analysis,
            self._synthesis,
        ) = (np.concatenate(part) for part in zip(*parts, strict=True))

    def rescaled(self, scale: float, offset: float) -> "Widening":
        """The same factors, for the mixture of `scale * z + offset`."""
        other = copy.copy(self)
        other.means = scale * self.means + offset
        other._centre = (scale * self._centre + offset).astype(np.float32).astype(np.float64)
        other._variance_scale = scale**2 * self._variance_scale
        return other

    def mixture(self, floor: float) -> Mixture:
        """Without the noise, and with `floor` added to every variance."""
        roots = np.sqrt(self._variances * self._variance_scale)[..., None] * (
            self._axes.mT @ self._unmix
        )
        return Mixture(
            self.weights, self.means, roots.mT @ roots + floor * np.eye(len(self._basis))
        )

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
            (np.log(self.weights) - log_determinants / 2) / temperature,
            (self.means - self._centre) @ basis.T,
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

    def refitted(self, moments: Array, width: float, inertia: float, caution: float) -> "Widening":
        """The M-step for noisy patches, with `inertia` patches from each old class.

        What the patches show beyond `S_k + N` is credited to `S_k`, along each axis in proportion
        to the signal's share there to the power `caution`. At 1 that is the textbook step, the
        posterior moments; it barely moves an axis that is mostly noise, so less is quicker.
        """
        counts = moments[:, -1, -1]
        totals = counts + inertia
        shares = (1 - self.noise_shares(width).astype(np.float64)) ** caution
        shifts = moments[:, -1, :-1] / totals[:, None]
        variances = self._variances * self._variance_scale

        def covariances_of(some: Array) -> Array:
            analysis = self._basis.T @ self._axes[some]
            spread = moments[some, :-1, :-1] / totals[some, None, None]
            spread -= shifts[some, :, None] * shifts[some, None]
            change = analysis.mT @ spread @ analysis
            diagonal = np.einsum("kii->ki", change)
            diagonal -= (counts / totals)[some, None] * (variances[some] + width**2)
            change *= shares[some, :, None] * shares[some, None]
            diagonal += variances[some]
            return self._axes[some] @ change @ self._axes[some].mT

        other = copy.copy(self)
        credited = (shifts[:, None] @ self._analysis) * shares[:, None]
        other.means = self.means.astype(np.float32) + (credited @ self._synthesis)[:, 0]
        weights = counts + inertia * len(counts) * self.weights
        other.weights, other._variance_scale = weights / weights.sum(), 1.0
        other._set_classes(covariances_of)
        return other

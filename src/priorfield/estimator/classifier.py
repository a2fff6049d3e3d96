"""Every class's log-density, written as one matrix that multiplies a patch's features."""

from typing import Any, NamedTuple

import numpy as np

from priorfield.support.arrays import Array


class Classifier(NamedTuple):
    """In the coordinates `basis @ (z - centre)`, the first `rank` are jointly Gaussian and the rest
    independent. At full rank that is the mixture itself.

    The features are the joint coordinates' products, the others' squares, the coordinates, 1, and
    the activations that a tuned prior's network gives for the patch's neighbourhood.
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
        xp: Any = np,
    ) -> Classifier:
        """From each class's log-density at its mean, and its mean and precision in `basis`."""
        rank = joint_precisions.shape[1]
        rows, columns = np.triu_indices(rank)
        pairs = joint_precisions.reshape(len(means), -1)[:, rows * rank + columns]
        factors = np.where(rows == columns, -0.5, -1.0) * (columns > 0)
        products = pairs * xp.asarray(factors, dtype=pairs.dtype, device=pairs.device)
        # The first coordinate's own square is left to `levels`.
        joint = xp.concat(
            [
                (joint_precisions[:, :1, 1:] * means[:, None, 1:rank]).sum(axis=2),
                (joint_precisions[:, 1:] * means[:, None, :rank]).sum(axis=2),
            ],
            axis=1,
        )
        linear = xp.concat([joint, other_precisions * means[:, rank:]], axis=1)
        constant = log_peaks - (linear * means).sum(axis=1) / 2
        table = xp.concat([products, -other_precisions / 2, linear, constant[:, None]], axis=1)
        return cls(centre, basis, rank, table, means[:, 0], -pairs[:, 0] / 2)


def principal_basis(covariance: Array) -> Array:
    """Orthonormal rows: a flat patch, then the others by falling variance."""
    frame = np.linalg.qr(np.ones((len(covariance), 1)), mode="complete")[0].T
    axes = np.linalg.eigh(frame[1:] @ covariance @ frame[1:].T)[1]
    return np.vstack([frame[:1], axes.T[::-1] @ frame[1:]])

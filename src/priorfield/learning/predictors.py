"""Training the implicit prior: first the gate, then each predictor under the gate's weights.

Further rounds of joint EM raise the likelihood, but restore images less well.
"""

import numpy as np

from priorfield.estimator.classifier import Classifier
from priorfield.estimator.mixture import sum_moments
from priorfield.learning.em import k_means
from priorfield.priors.conditional import GatedPredictors, gate_features
from priorfield.support.arrays import Array
from priorfield.support.progress import track

_CUTOFF = 1e-3


def fit_predictors(
    patches: Array,
    components: int,
    power: float,
    floor: float,
    epochs: float,
    rng: np.random.Generator,
) -> GatedPredictors:
    """Learn to predict the middle of each square patch. `floor` is added to every variance."""
    middle = patches.shape[1] // 2
    neighbours = np.delete(patches, middle, axis=1)
    level = neighbours.mean(axis=1, keepdims=True)
    features = gate_features(neighbours, power).astype(np.float32)
    weights, centres, sigma = _fit_gate(features, components, round(epochs), rng)

    # The last column is the pixel to predict.
    samples = np.hstack([neighbours, patches[:, middle, None]]) - level
    origins = np.zeros((components, samples.shape[1]))
    moments = sum_moments(_gate(weights, centres, sigma), features, origins, _CUTOFF, samples)
    return GatedPredictors(weights, centres, sigma, *_regress(moments, floor), power)


def _gate(weights: Array, centres: Array, sigma: float) -> Classifier:
    """Equation 13, through the mixture's E-step."""
    classes, size = centres.shape
    units = np.ones((classes, size))
    return Classifier.build(
        np.zeros(size),
        np.eye(size) / sigma,
        np.log(weights),
        centres / sigma,
        units[:, :1, None],
        units[:, 1:],
    )


def _fit_gate(
    features: Array, components: int, epochs: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """EM for a mixture whose classes share one spherical covariance."""
    centres, labels = k_means(features[:20_000].astype(np.float64), components, rng)
    weights = np.full(components, 1 / components)
    sigma = float(np.std(features[:20_000] - centres[labels])) + 1e-6 * float(features.std())
    for _ in track(range(epochs), "Learning", epochs):
        moments = sum_moments(_gate(weights, centres, sigma), features, centres, _CUTOFF)
        counts = moments[:, -1, -1] + 1
        shifts = moments[:, -1, :-1] / counts[:, None]
        scatter = np.einsum("kii->", moments[:, :-1, :-1]) - counts @ (shifts**2).sum(axis=1)
        weights, centres = counts / counts.sum(), centres + shifts
        # The features sum to 0, so they have one dimension fewer than they have numbers.
        variance = scatter / (len(features) * (features.shape[1] - 1))
        sigma = max(float(np.sqrt(max(variance, 0))), 1e-2 * sigma)
    return weights, centres, sigma


def _regress(moments: Array, floor: float) -> tuple[Array, Array, Array]:
    """Each class's `A`, `beta` and `sigma`, from its moments of `[neighbours, pixel, 1]`."""
    # One average patch for each class keeps a nearly empty class defined.
    moments = moments + moments.sum(axis=0) / moments[:, -1, -1].sum()
    counts = moments[:, -1, -1]
    means = moments[:, -1, :-1] / counts[:, None]
    covariances = moments[:, :-1, :-1] / counts[:, None, None] - means[:, :, None] * means[:, None]
    size = means.shape[1] - 1
    ridged = covariances[:, :-1, :-1] + floor * np.eye(size)
    slopes = np.linalg.solve(ridged, covariances[:, :-1, -1:])[..., 0]
    variances = covariances[:, -1, -1] - np.sum(slopes * covariances[:, :-1, -1], axis=1)
    intercepts = means[:, -1] - np.sum(slopes * means[:, :-1], axis=1)
    predictors = slopes + (1 - slopes.sum(axis=1, keepdims=True)) / size
    return predictors, intercepts, np.sqrt(np.maximum(variances, 0) + floor)

"""Mini-batch expectation maximisation for a Gaussian mixture."""

import math
import warnings

import numpy as np

from priorfield.estimator.adaptation import refitted, without_noise
from priorfield.estimator.classifier import principal_basis
from priorfield.estimator.engine import NUMBA
from priorfield.estimator.mixture import Mixture, m_step, sum_moments
from priorfield.learning import symmetry
from priorfield.learning.symmetry import tied, ties
from priorfield.support.arrays import Array
from priorfield.support.progress import track

_CUTOFF = 1e-3  # smaller class weights move no estimate
_SMALLEST_BATCH = 4608
_SHEDDING = 0.15, 0.55  # the shares of the steps between which spare classes go
_ORBITS = (
    *(symmetry.LOPSIDED, symmetry.ROUND, symmetry.SIDE, symmetry.LOPSIDED, symmetry.SLANT),
    *(symmetry.ROUND, symmetry.CORNER, symmetry.LOPSIDED, symmetry.LEVEL, symmetry.ROUND),
    *(symmetry.SIDE, symmetry.LOPSIDED, symmetry.DIAGONAL),
)


def fit_mixture(
    patches: Array,
    components: int,
    floor: float,
    epochs: float,
    rng: np.random.Generator,
    noise: Array | None = None,
) -> Mixture:
    """Fit float32 `patches`, which are in random order. `floor` is added to every variance.

    It starts with spare classes and sheds the least useful, which avoids poor local optima.
    `noise` is the covariance of noise in the patches, which the last steps take out.
    """
    spare = components // 2
    mixture = _first_guess(patches, components + spare, floor, rng)
    batches = _batches(patches, components * mixture.size, epochs)
    plain = len(batches) if noise is None else math.ceil(0.7 * len(batches))
    for step, batch in enumerate(track(batches[:plain], "Learning", plain), start=1):
        classes = components + int(np.interp(step / len(batches), _SHEDDING, [spare, 0]))
        if len(mixture.weights) > classes:
            mixture = _only(mixture, np.sort(np.argsort(-_usefulness(mixture, batch))[:classes]))
        moments = sum_moments(mixture.classifier("float32"), batch, mixture.means, _CUTOFF)
        mixture = _floored_m_step(mixture, moments, floor, inertia=mixture.size / 2)
    if noise is None:
        return mixture
    return adapt_mixture(
        without_noise(mixture, noise), batches[plain - 1 :], noise, floor, mixture.size / 2
    )


def fit_orbits(
    patches: Array,
    pixels: Array,
    components: int,
    floor: float,
    epochs: float,
    rng: np.random.Generator,
) -> Mixture:
    """As `fit_mixture`, but at most so many classes in whole orbits of the orders `pixels`."""
    # Twice as many as are needed, so that the images choose among the kinds.
    orbits = _ORBITS * math.ceil(2 * components / symmetry.orbit_orders(_ORBITS).shape[1])
    orders = symmetry.orbit_orders(orbits)
    firsts, owners, sizes = np.unique(orders.min(axis=0), return_inverse=True, return_counts=True)
    guess, spare = _first_guess(patches, len(orbits), floor, rng), len(owners) - components
    # The mean over an orbit then gives each member its own image of the guess.
    factors = np.bincount(firsts, sizes, len(owners))
    mixture = Mixture(
        (guess.weights / sizes)[owners],
        tied(factors[:, None] * guess.means[owners], ties(orders, pixels)),
        tied(factors[:, None, None] * guess.covariances[owners], ties(orders, pixels, pixels)),
    )
    with_one = np.column_stack([pixels, np.full(len(pixels), mixture.size)])
    batches = _batches(patches, components * mixture.size // 2, epochs)
    for step, batch in enumerate(track(batches, "Learning", len(batches)), start=1):
        classes = components + int(np.interp(step / len(batches), _SHEDDING, [spare, 0]))
        if len(mixture.weights) > classes:
            usefulness = tied(_usefulness(mixture, batch), ties(orders))
            kept = usefulness > np.sort(usefulness)[-classes - 1]
            mixture, orders = _only(mixture, kept), (kept.cumsum() - 1)[orders[:, kept]]
        moments = sum_moments(mixture.classifier("float32"), batch, mixture.means, _CUTOFF)
        moments = tied(moments, ties(orders, with_one, with_one))
        mixture = _floored_m_step(mixture, moments, floor, inertia=mixture.size / 8)
    return mixture


def _floored_m_step(mixture: Mixture, moments: Array, floor: float, inertia: float) -> Mixture:
    """The `inertia` keeps a class that gets few patches from collapsing."""
    ridge = floor * np.eye(mixture.size)
    return m_step(mixture.widened(-ridge), moments, inertia).widened(ridge)


def adapt_mixture(
    start: Mixture, batches: list[Array], noise: Array, floor: float, inertia: float
) -> Mixture:
    """One step of EM for each batch of patches that carry noise of the covariance `noise`."""
    mixture = start
    for batch in track(batches, "Taking out the noise", len(batches)):
        classifier = mixture.widened(noise).classifier("float32")
        moments = sum_moments(classifier, batch, mixture.means, _CUTOFF)
        mixture = refitted(mixture, moments, noise, inertia, caution=0.3)
    return mixture.widened(floor * np.eye(mixture.size))


def _batches(patches: Array, parameters: int, epochs: float) -> list[Array]:
    """Small batches move quickly at first, and large ones settle accurately at the end."""
    smallest = min(max(2 * parameters, _SMALLEST_BATCH), len(patches))
    steps = math.ceil(epochs * len(patches) / np.geomspace(smallest, len(patches), 1000).mean())
    batches, position = [], 0
    for size in np.geomspace(len(patches), smallest, steps)[::-1].round().astype(int):
        if position + size > len(patches):
            position = 0
        batches.append(patches[position : position + size])
        position += size
    return batches


def _usefulness(mixture: Mixture, patches: Array) -> Array:
    """The log-likelihood that the loss of each class would cost."""
    some = patches[: 64 * len(mixture.weights) + _SMALLEST_BATCH]
    found = NUMBA.classify(mixture.classifier("float32"), some, _CUTOFF)
    losses = -np.log1p(-np.minimum(found.weights, 1 - _CUTOFF))
    return np.bincount(found.classes, losses, len(mixture.weights))


def _only(mixture: Mixture, kept: Array) -> Mixture:
    weights = mixture.weights[kept]
    return Mixture(weights / weights.sum(), mixture.means[kept], mixture.covariances[kept])


def _first_guess(
    patches: Array, components: int, floor: float, rng: np.random.Generator
) -> Mixture:
    """Classes from k-means on a few principal coordinates and the amount of fine detail."""
    sample = patches[: max(4096, 3 * components * patches.shape[1])].astype(np.float64)
    centred = sample - sample.mean(axis=0)
    overall = centred.T @ centred / len(sample)
    coordinates = centred @ principal_basis(overall).T
    detail = np.log(floor + np.square(coordinates[:, len(overall) // 2 :]).mean(axis=1))
    # A root shrinks strong edges, which would otherwise take nearly every class.
    features = np.sign(coordinates[:, :12]) * np.abs(coordinates[:, :12]) ** 0.4
    features = np.column_stack([features, features.std() * detail])
    labels = k_means(features, components, rng)[1]
    groups = [sample[labels == k] for k in range(components)]
    groups = [group if len(group) else sample for group in groups]
    covariances = np.array([np.atleast_2d(np.cov(group.T, bias=True)) for group in groups])
    counts = np.bincount(labels, minlength=components) + 1.0
    weights = counts / counts.sum()
    covariances += np.tensordot(weights, covariances, 1) / counts[:, None, None]
    means = np.array([group.mean(axis=0) for group in groups])
    return Mixture(weights, means, covariances + floor * np.eye(len(overall)))


def k_means(features: Array, classes: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rough centres, and each row's label."""
    from scipy.cluster.vq import kmeans2, vq

    # Seeding fails if there are fewer distinct rows than classes.
    features = features + 1e-6 * (features.std() or 1) * rng.standard_normal(features.shape)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        centres = kmeans2(features[:4096], classes, iter=5, minit="++", rng=rng)[0]
    return centres, vq(features, centres)[0]

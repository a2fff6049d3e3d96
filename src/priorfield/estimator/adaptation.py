"""EM for patches that carry noise of a known covariance `N`."""

import numpy as np

from priorfield.estimator.engine import NUMBA
from priorfield.estimator.mixture import Mixture, m_step, sum_moments
from priorfield.images.patches import centres_at, patches_at, spread
from priorfield.support.arrays import Array, Shape
from priorfield.support.threads import parallel_map

_ADAPTING_PATCHES = 2000, 200_000  # the fewest that repay the time, and the most that are needed


def _whitening(noise: Array) -> tuple[Array, Array]:
    """The symmetric matrix that makes the noise white, and its inverse."""
    powers, axes = np.linalg.eigh(noise)
    return (axes / np.sqrt(powers)) @ axes.T, (axes * np.sqrt(powers)) @ axes.T


def _factor(covariances: Array) -> tuple[Array, Array]:
    """Eigenvalues, raised to 0 where taking noise out left them below it, and eigenvectors."""
    parts = parallel_map(np.linalg.eigh, np.array_split(covariances, min(len(covariances), 16)))
    values, vectors = map(np.concatenate, zip(*parts, strict=True))
    return np.maximum(values, 0), vectors


def without_noise(mixture: Mixture, noise: Array) -> Mixture:
    """With the covariances `S_k - N`, or the nearest to them that are not negative."""
    whiten, colour = _whitening(noise)
    variances, axes = _factor(whiten @ (mixture.covariances - noise) @ whiten)
    roots = colour @ (axes * np.sqrt(variances)[:, None])
    return Mixture(mixture.weights, mixture.means, roots @ roots.mT)


def refitted(
    mixture: Mixture, moments: Array, noise: Array, inertia: float, caution: float
) -> Mixture:
    """The M-step, with `inertia` patches from each old class.

    What the patches show beyond `S_k + N` is credited to `S_k`, along each axis in proportion to
    the signal's share there to the power `caution`. At 1 that is the textbook step, the posterior
    moments; it barely moves an axis that is mostly noise, so less is quicker.
    """
    whiten, colour = _whitening(noise)
    variances, axes = _factor(whiten @ mixture.covariances @ whiten)
    shares = (variances / (1 + variances)) ** caution
    credit = colour @ (axes * shares[:, None]) @ axes.mT @ whiten
    widened = mixture.widened(noise)
    fitted, old_means = m_step(widened, moments, inertia), mixture.means.astype(np.float32)
    means = old_means + (credit @ (fitted.means - old_means)[..., None])[..., 0]
    excess = credit @ (fitted.covariances - widened.covariances) @ credit.mT
    # A class that the image does not use keeps a share of its old weight.
    weights = moments[:, -1, -1] + inertia * len(moments) * mixture.weights
    noisy = Mixture(weights / weights.sum(), means, widened.covariances + excess)
    return without_noise(noisy, noise)


def adapted(
    mixture: Mixture,
    y: Array,
    valid: Array,
    levels: Array | None,
    window: Shape,
    noise: Array,
    rank: int,
) -> Mixture:
    """After one step of EM on the noisy image's own patches, if it has enough to repay that."""
    fewest, most = _ADAPTING_PATCHES
    chosen = spread(valid, window, min(most, y.size // 9))
    if len(chosen) < fewest:
        return mixture
    patches = patches_at(y, window, chosen).astype(np.float32, copy=False)
    if levels is not None:
        patches = NUMBA.shrink_detail(patches, centres_at(levels, window, chosen))
    # One wild pixel would ruin a whole class.
    patches = patches[np.ptp(patches, axis=1) <= 1e4 * np.sqrt(noise.max())]
    classifier = mixture.widened(noise).classifier("float32", rank)
    moments = sum_moments(classifier, patches, mixture.means, cutoff=0.05)
    return refitted(mixture, moments, noise, inertia=70, caution=0.2)

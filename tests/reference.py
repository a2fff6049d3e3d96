"""Slow float64 versions, written from the definitions."""

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import priorfield as pf


def rmse(a, b):
    return float(np.sqrt(np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2)))


def noisy(x, sigma, seed=0):
    return (x + np.random.default_rng(seed).normal(0, sigma, x.shape)).astype(np.float32)


def random_prior(rng, patch, classes=3, channels=1):
    size = int(np.prod(patch)) * channels
    factors = rng.normal(size=(classes, size, size)) / np.sqrt(size)
    covariances = factors @ factors.mT + 0.3 * np.eye(size)
    weights = rng.dirichlet(np.full(classes, 5.0))
    return pf.GMMRF(weights, rng.normal(size=(classes, size)) / 2, covariances, patch)


def patch_indices(prior, shape):
    """One row of flat indices for each patch."""
    window = prior.patch + (prior.channels,) * (prior.channels > 1)
    window = (1,) * (len(shape) - len(window)) + window
    pixels = np.arange(np.prod(shape)).reshape(shape)
    return np.lib.stride_tricks.sliding_window_view(pixels, window).reshape(-1, np.prod(window))


def class_logits(prior, patches, widening=0.0):
    classes = zip(prior.weights, prior.means, prior.covariances + widening, strict=True)
    return np.column_stack(
        [np.log(w) + multivariate_normal(m, s).logpdf(patches) for w, m, s in classes]
    )


def class_weights(prior, x):
    return softmax(class_logits(prior, x.ravel()[patch_indices(prior, x.shape)]), axis=1)


def energy(prior, x):
    logits = class_logits(prior, x.ravel()[patch_indices(prior, x.shape)])
    return -logsumexp(logits, axis=1).sum() / np.prod(prior.patch)


def surrogate(prior, x):
    """The gradient and the dense Hessian."""
    gradient, hessian = np.zeros(x.size), np.zeros((x.size, x.size))
    precisions = np.linalg.inv(prior.covariances) / np.prod(prior.patch)
    for pixels, weights in zip(patch_indices(prior, x.shape), class_weights(prior, x), strict=True):
        for weight, mean, precision in zip(weights, prior.means, precisions, strict=True):
            gradient[pixels] += weight * precision @ (x.ravel()[pixels] - mean)
            hessian[np.ix_(pixels, pixels)] += weight * precision
    return gradient.reshape(x.shape), hessian


def posterior_mean(prior, y, noise_covariance):
    """The average over all patches of each one's posterior mean."""
    indices = patch_indices(prior, y.shape)
    patches = y.ravel()[indices]
    weights = softmax(class_logits(prior, patches, noise_covariance), axis=1)
    means = patches.copy()
    for k, (mean, covariance) in enumerate(zip(prior.means, prior.covariances, strict=True)):
        gain = np.linalg.solve(covariance + noise_covariance, noise_covariance)
        means -= weights[:, k, None] * (patches - mean) @ gain
    total = np.bincount(indices.ravel(), means.ravel())
    return (total / np.bincount(indices.ravel())).reshape(y.shape)

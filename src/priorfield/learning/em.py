"""Mini-batch expectation maximisation for a Gaussian mixture."""

import math
import warnings

import numpy as np

from priorfield.arrays import Array
from priorfield.priors.mixture import Mixture, principal_basis
from priorfield.progress import track
from priorfield.threads import parallel_map

_CHUNK = 4608  # patches for one thread at a time
_CUTOFF = 1e-3  # smaller class weights move no estimate


def fit_mixture(
    patches: Array, components: int, floor: float, epochs: float, rng: np.random.Generator
) -> Mixture:
    """Fit float32 `patches`, which are in random order. `floor` is added to every variance."""
    mixture = _first_guess(patches, components, floor, rng)
    sizes = _batch_sizes(len(patches), components * mixture.size, epochs)
    position = 0
    for size in track(sizes, "Learning", len(sizes)):
        if position + size > len(patches):
            position = 0
        moments = expectation(mixture, patches[position : position + size])
        position += size
        # The inertia keeps a class that gets few patches from collapsing.
        mixture = maximisation(mixture, moments, floor, inertia=mixture.size / 2)
    return mixture


def _batch_sizes(patches: int, parameters: int, epochs: float) -> list[int]:
    """Small batches move quickly at first, and large ones settle accurately at the end."""
    smallest = min(max(2 * parameters, _CHUNK), patches)
    steps = math.ceil(epochs * patches / np.geomspace(smallest, patches, 1000).mean())
    return [round(size) for size in np.geomspace(patches, smallest, steps)[::-1]]


def expectation(mixture: Mixture, patches: Array) -> Array:
    """Each class's weighted moments of `[z - mu_k, 1]`."""
    classify = mixture.classifier(np.float32)
    means = mixture.means.astype(np.float32)

    def chunk_moments(chunk: Array) -> Array:
        return classify(chunk, _CUTOFF)[0].moments(chunk, means)

    chunks = np.array_split(patches, 2 * math.ceil(len(patches) / (2 * _CHUNK)))
    return sum(parallel_map(chunk_moments, chunks), start=np.zeros(()))


def maximisation(mixture: Mixture, moments: Array, floor: float, inertia: float) -> Mixture:
    """The mixture that fits `moments` together with `inertia` patches from each old class."""
    ridge = floor * np.eye(mixture.size)
    counts = moments[:, -1, -1] + inertia
    shifts = moments[:, -1, :-1] / counts[:, None]
    scatter = moments[:, :-1, :-1] + inertia * (mixture.covariances - ridge)
    covariances = scatter / counts[:, None, None] - shifts[:, :, None] * shifts[:, None, :]
    means = mixture.means.astype(np.float32) + shifts
    return Mixture(counts / counts.sum(), means, covariances + ridge)


def _first_guess(
    patches: Array, components: int, floor: float, rng: np.random.Generator
) -> Mixture:
    """Classes from k-means on a few principal coordinates and the amount of fine detail."""
    from scipy.cluster.vq import kmeans2, vq

    sample = patches[: max(4096, 3 * components * patches.shape[1])].astype(np.float64)
    centred = sample - sample.mean(axis=0)
    overall = centred.T @ centred / len(sample)
    coordinates = centred @ principal_basis(overall).T
    detail = np.log(floor + np.square(coordinates[:, len(overall) // 2 :]).mean(axis=1))
    # A root shrinks strong edges, which would otherwise take nearly every class.
    features = np.sign(coordinates[:, :12]) * np.abs(coordinates[:, :12]) ** 0.4
    features = np.column_stack([features, features.std() * detail])
    features += 1e-6 * (features.std() or 1) * rng.standard_normal(features.shape)  # parts repeats
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        centres = kmeans2(features[:4096], components, iter=5, minit="++", rng=rng)[0]
    labels = vq(features, centres)[0]
    groups = [sample[labels == k] for k in range(components)]
    groups = [group if len(group) else sample for group in groups]
    covariances = np.array([np.atleast_2d(np.cov(group.T, bias=True)) for group in groups])
    counts = np.bincount(labels, minlength=components) + 1.0
    weights = counts / counts.sum()
    covariances += np.tensordot(weights, covariances, 1) / counts[:, None, None]
    means = np.array([group.mean(axis=0) for group in groups])
    return Mixture(weights, means, covariances + floor * np.eye(len(overall)))

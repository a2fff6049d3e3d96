"""The K-SVD denoiser of Elad and Aharon (2006), as a baseline."""

import warnings

import numpy as np
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d
from sklearn.linear_model import orthogonal_mp_gram

SIDE, ATOMS = 7, 512


def sparse_codes(atoms, patches, sigma):
    """For each patch, the fewest atoms that leave no more than the noise."""
    bound = patches.shape[1] * (1.15 * sigma) ** 2
    energies = (patches**2).sum(axis=1)
    busy = energies > bound
    codes = np.zeros((len(patches), len(atoms)), np.float32)
    if busy.any():
        with warnings.catch_warnings(action="ignore"):  # of atoms that are linearly dependent
            codes[busy] = orthogonal_mp_gram(
                atoms @ atoms.T, atoms @ patches[busy].T, tol=bound, norms_squared=energies[busy]
            ).T
    return codes


def centred_patches(image):
    patches = extract_patches_2d(image.astype(np.float64), (SIDE, SIDE)).reshape(-1, SIDE**2)
    means = patches.mean(axis=1, keepdims=True)
    return patches - means, means


def learn_atoms(noisy, sigma, rounds=8, samples=15_000):
    """A dictionary from the noisy image itself, starting from overcomplete cosines."""
    waves = np.cos(np.pi * np.outer(np.arange(23), np.arange(SIDE)) / 23)
    waves[1:] -= waves[1:].mean(axis=1, keepdims=True)
    atoms = np.kron(waves, waves)[1 : ATOMS + 1]
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    patches = np.random.default_rng(0).permutation(centred_patches(noisy)[0])[:samples]
    for _ in range(rounds):
        codes = sparse_codes(atoms, patches, sigma)
        residuals = patches - codes @ atoms
        for k in range(ATOMS):
            users = np.flatnonzero(codes[:, k])
            if len(users) > 1:
                without = residuals[users] + np.outer(codes[users, k], atoms[k])
                atoms[k] = np.linalg.svd(without, full_matrices=False)[2][0]
                residuals[users] = without - np.outer(without @ atoms[k], atoms[k])
    return atoms


def ksvd(noisy, sigma, atoms):
    patches, means = centred_patches(noisy)
    cleaned = sparse_codes(atoms, patches, sigma) @ atoms + means
    return reconstruct_from_patches_2d(cleaned.reshape(-1, SIDE, SIDE), noisy.shape)

"""The K-SVD denoiser of Elad and Aharon (2006), as a baseline."""

import numpy as np
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

SIDE, ATOMS = 7, 512


def sparse_codes(atoms, patches, sigma):
    """For each patch, the fewest atoms that leave no more than the noise."""
    bound = patches.shape[1] * (1.15 * sigma) ** 2
    codes = np.zeros((len(patches), len(atoms)), np.float32)
    busy, residuals, chosen = np.arange(len(patches)), patches, np.empty((len(patches), 0), int)
    for _ in range(patches.shape[1] // 2):  # orthogonal matching pursuit, on all patches at once
        unfinished = (residuals**2).sum(axis=1) > bound
        busy, residuals, chosen = busy[unfinished], residuals[unfinished], chosen[unfinished]
        chosen = np.column_stack([chosen, np.abs(residuals @ atoms.T).argmax(axis=1)])
        used = atoms[chosen]
        amounts = np.linalg.solve(used @ used.mT, used @ patches[busy, :, None])
        codes[busy[:, None], chosen] = amounts[..., 0]
        residuals = patches[busy] - (amounts * used).sum(axis=1)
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

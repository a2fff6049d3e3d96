"""Mixtures of whole orbits, and tuning that keeps them so."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import noisy, rmse

import priorfield as pf
from priorfield.images.patches import spread_patches
from priorfield.learning import symmetry
from priorfield.learning.em import fit_orbits


def of_orbits(image, side=4, classes=24):
    patches = spread_patches(image, np.ones(image.shape, bool), (side, side), 9000)
    rng, pixels = np.random.default_rng(0), symmetry.pixel_orders((side, side))
    mixture = fit_orbits(rng.permutation(patches), pixels, classes, 0.1, 12, rng)
    return pf.GMMRF(mixture.weights, mixture.means, mixture.covariances)


@pytest.mark.parametrize(("patch", "channels"), [((4, 4), 1), ((3, 3), 2), ((2, 3, 3), 1)])
def test_the_orders_are_the_eight_images_of_a_patch(rng, patch, channels):
    x = rng.random((*patch, channels))
    flipped = [np.flip(x, axes) for axes in ((), -2, -3, (-2, -3))]
    expected = {image.tobytes() for one in flipped for image in (one, one.swapaxes(-2, -3))}
    assert {x.ravel()[one].tobytes() for one in symmetry.pixel_orders(patch, channels)} == expected


def test_tying_is_the_mean_over_the_eight_images(rng):
    orbits = symmetry.orbit_orders([symmetry.SIDE, symmetry.ROUND, symmetry.LOPSIDED])
    table, pixels = rng.random((2, 13, 9)), symmetry.pixel_orders((3, 3))
    expected = np.mean([table[:, a][..., b] for a, b in zip(orbits, pixels, strict=True)], axis=0)
    assert_allclose(symmetry.tied(table, symmetry.ties(2, orbits, pixels)), expected)


def test_a_mixture_of_orbits_finds_every_turn_of_an_image_as_likely(photo):
    prior, plain = of_orbits(photo), pf.train(photo, patch=4, components=24)
    assert 17 <= len(prior.weights) <= 24
    assert symmetry.class_orders(plain.mixture, plain.patch) is None
    energies = [prior.energy(one) for one in (photo, photo.T, photo[::-1], np.rot90(photo))]
    assert_allclose(energies, energies[0], rtol=1e-9)
    assert energies[0] < pf.train(photo, patch=4, components=6, augment=True).energy(photo)


def test_a_tied_estimator_treats_a_transposed_image_alike(photo):
    pytest.importorskip("torch")
    start, y = of_orbits(photo), noisy(photo[:61, :61], 20)
    start.schedule = pf.Schedule((pf.Pass(width=0.3),), stride=2)
    tuned = pf.tune(start, photo, steps=25, passes=2, noise=20, augment=True, threads=1)
    assert tuned.schedule.tuning.logit_weights.any()
    # With a patch at every pixel, no grid tells rows from columns.
    tuned.schedule = replace(tuned.schedule, stride=1)
    x, turned = (pf.denoise(one, prior=tuned, noise=20) for one in (y, y.T))
    assert rmse(x, turned.T) < 1e-3 * rmse(x, y)

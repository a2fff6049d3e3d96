import numpy as np
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import noisy, rmse
from scipy import ndimage
from skimage.restoration import inpaint_biharmonic, wiener

import priorfield as pf

SHAKE = np.eye(7) / 10 + np.eye(7)[::-1] * [0, 0, 0, 0, 0.1, 0.1, 0.1]
KNOWN = np.random.default_rng(1).random((64, 64)) < 0.4
ROWS = scipy.sparse.random_array((2500, 4096), density=0.002, rng=0)

OPERATORS = {
    "blur": pf.Blur(SHAKE),
    "wrapped blur": pf.Blur(SHAKE, "wrap"),
    "reflected blur": pf.Blur(SHAKE, "reflect"),
    "mask": pf.Mask(KNOWN),
    "subsample": pf.Subsample(2),
    "binning": pf.Subsample(2, average=True),
    "matrix": pf.as_operator(ROWS, shape=(64, 64)),
    "functions": pf.as_operator(*[lambda x: 50 * ndimage.gaussian_filter(x, 1, mode="wrap")] * 2),
}
PRIORS = {
    "gm-mrf": "photo",
    "implicit": "photo-implicit",
    "qggmrf": pf.QGGMRF(),
    "tv": pf.QGGMRF(1, 1, 0),
}


@pytest.fixture
def scene(photo):
    return photo[30:94, 30:94]


@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_every_prior_works_with_every_operator(scene, prior, operator):
    clean = operator.forward(scene)
    sigma = 0.03 * clean.std()
    result = pf.solve(noisy(clean, sigma), operator, prior=prior, noise=sigma, bounds=(0, None))
    assert result.converged
    assert result.image.min() >= 0
    assert rmse(result.image, operator.framed(scene)) < 0.25 * scene.std()


def test_deblurring_beats_wiener_and_does_not_ring_at_the_border(photo):
    y = noisy(ndimage.convolve(photo, SHAKE, mode="wrap"), 2)
    wrapped = pf.reconstruct(y, pf.Blur(SHAKE, "wrap"), noise=2)
    best = min(rmse(wiener(y, SHAKE, b, clip=False), photo) for b in np.geomspace(1e-3, 0.1, 9))
    assert rmse(wrapped, photo) < 0.7 * best
    crop = np.s_[10:-10, 10:-10]
    cropped = pf.reconstruct(y[crop], pf.Blur(SHAKE))
    assert rmse(cropped, photo[crop]) < 1.15 * rmse(wrapped[crop], photo[crop])


def test_inpainting_beats_biharmonic_and_keeps_exact_pixels(scene):
    y = np.where(KNOWN, scene, np.nan)
    restored = pf.reconstruct(y, pf.Mask(KNOWN), noise=0)
    assert_array_equal(restored[KNOWN], scene[KNOWN])
    assert_array_equal(
        restored, pf.reconstruct(np.where(KNOWN, scene, -9999), pf.Mask(KNOWN), noise=0)
    )
    assert rmse(restored, scene) < 0.93 * rmse(inpaint_biharmonic(scene * KNOWN, ~KNOWN), scene)


@pytest.mark.parametrize("name", ["blur", "mask", "subsample"])
def test_channels_may_be_on_any_axis(scene, name):
    operator = OPERATORS[name]
    y = operator.forward(np.stack([scene, scene.T, scene[::-1]]))
    first = pf.reconstruct(y, operator, noise=1, channel_axis=0)
    last = pf.reconstruct(np.moveaxis(y, 0, -1), operator, noise=1, channel_axis=-1)
    assert_allclose(np.moveaxis(last, -1, 0), first, atol=0.01)


def test_a_mask_may_differ_between_channels(scene):
    colour, known = np.dstack([scene, scene.T]), np.dstack([KNOWN, ~KNOWN])
    restored = pf.reconstruct(colour * known, pf.Mask(known), noise=0, channel_axis=-1)
    assert_array_equal(restored[known], colour[known])
    assert rmse(restored, colour) < 12


def test_an_image_keeps_its_geometry(head):
    scan = pf.Image(head[::2, ::2], spacing=(1, 1), unit="HU")
    finer = pf.reconstruct(scan, pf.Subsample(2), noise=0)
    assert (finer.shape, finer.spacing, finer.unit) == (head.shape, (0.5, 0.5), "HU")


def test_map_with_one_gaussian_gives_the_closed_form_for_any_matrix(rng):
    prior, matrix = reference.random_prior(rng, (2, 2), classes=1), rng.normal(size=(40, 64))
    y = rng.normal(size=40)
    gradient, hessian = reference.surrogate(prior, np.zeros((8, 8)))
    expected = np.linalg.solve(matrix.T @ matrix / 4 + hessian, matrix.T @ y / 4 - gradient.ravel())
    actual = pf.reconstruct(
        y, pf.as_operator(matrix, shape=(8, 8)), prior=prior, noise=2, method="map"
    )
    assert_allclose(actual.ravel(), expected, atol=2e-3)


def test_bounds_act_inside_the_optimisation(rng):
    stars = 200.0 * (rng.random((48, 48)) < 0.02)
    blur = pf.Blur(np.ones((3, 3)) / 9, "wrap")
    y, options = noisy(blur.forward(stars), 1), {"prior": pf.QGGMRF(2, 2, 0, sigma=20), "noise": 1}
    clipped = pf.reconstruct(y, blur, **options).clip(0)
    assert rmse(pf.reconstruct(y, blur, bounds=(0, None), **options), stars) < 0.5 * rmse(
        clipped, stars
    )


@pytest.mark.parametrize("kind", ["gm-mrf", "implicit", "qggmrf"])
def test_prox_is_a_stationary_point(scene, kind):
    prior = (
        pf.QGGMRF(c=3, sigma=2)
        if kind == "qggmrf"
        else pf.train(scene, kind, patch=3, components=4)
    )
    v = noisy(scene[:32, :32], 5).astype(float)
    x = pf.prox(prior, v, 10)
    assert rmse(10 * prior.gradient(x), v - x) < 0.02 * rmse(v, x)
    assert_array_equal(pf.prox(prior, v, 0), v)


def test_stopping_early_is_said(scene):
    with pytest.warns(RuntimeWarning, match="converged"):
        pf.reconstruct(scene, OPERATORS["mask"], prior=pf.QGGMRF(), noise=0, iterations=1)


def test_plots_show_what_they_are_given(scene):
    classes = pf.plot_classes(pf.train(scene, patch=3, components=4), scene)
    assert len(np.unique(classes.axes[1].images[0].get_array().reshape(-1, 3), axis=0)) == 4
    stripes = np.tile(np.arange(20)[:, None] % 2 * 100.0, 20)
    red, green, _ = pf.plot_weights(pf.QGGMRF(), stripes).axes[1].images[0].get_array()[10, 10]
    assert green > 5 * red
    curve = pf.plot_convergence([scene + 2, scene + 1], scene).axes[0].lines[1]
    assert_allclose(curve.get_ydata(), [2, 1])

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage, signal
from scipy.sparse.linalg import aslinearoperator
from skimage.transform import downscale_local_mean

import priorfield as pf

sides = st.tuples(st.integers(1, 6), st.integers(1, 6))


@given(sides, sides, st.sampled_from(["unknown", "wrap", "reflect"]))
def test_blur_is_scipys_convolution_and_has_an_exact_adjoint(size, extra, boundary):
    rng = np.random.default_rng(0)
    kernel, x = rng.random(size), rng.random(2 * np.array(size) + extra)
    blur = pf.Blur(kernel, boundary)
    if boundary == "unknown":
        assert_allclose(blur.forward(x), signal.convolve2d(x, kernel, "valid"))
        assert_allclose(blur.forward(x), blur.framed(ndimage.convolve(x, kernel)))
    else:
        assert_allclose(blur.forward(x), ndimage.convolve(x, kernel, mode=boundary))
    assert pf.adjoint_test(blur, (2, *x.shape)) < 1e-10


def test_a_kernel_of_three_axes_blurs_across_slices(rng):
    kernel, x = rng.random((3, 2, 3)), rng.random((5, 6, 7))
    assert_allclose(pf.Blur(kernel, "reflect").forward(x), ndimage.convolve(x, kernel))
    assert pf.adjoint_test(pf.Blur(kernel, "reflect"), x.shape) < 1e-10


def test_subsample_picks_or_averages(rng):
    x = rng.random((6, 8))
    assert_allclose(pf.Subsample((3, 2)).forward(x), x[::3, ::2])
    assert_allclose(pf.Subsample((3, 2), average=True).forward(x), downscale_local_mean(x, (3, 2)))


@pytest.mark.parametrize(
    "operator",
    [
        pf.Subsample(2),
        pf.Subsample((3, 2), average=True),
        pf.Mask(np.eye(6, 8)),
        pf.Blur(np.tri(3), "wrap"),
    ],
)
def test_adjoints_and_exact_preconditioners(rng, operator):
    v = rng.random((6, 8))
    assert pf.adjoint_test(operator, v.shape) < 1e-10
    weights = np.full(operator.forward(v).shape, 2.0)
    product = operator.adjoint(weights * operator.forward(v)) + 0.3 * v
    assert_allclose(operator.preconditioner(weights, 0.3)(product), v)


@pytest.mark.parametrize(
    "wrap",
    [np.array, scipy.sparse.csr_array, aslinearoperator, lambda a: aslinearoperator(a).T.T],
)
def test_matrices_act_on_the_flat_image(rng, wrap):
    matrix, x = rng.random((5, 12)), rng.random((3, 4))
    operator = pf.as_operator(wrap(matrix), shape=(3, 4))
    assert_allclose(operator.forward(x), matrix @ x.ravel())
    assert pf.adjoint_test(operator, x.shape) < 1e-10


@pytest.mark.parametrize(
    "adjoint", [lambda y: np.roll(y, 1, 0), lambda y: 1.01 * np.roll(y, -1, 0)]
)
def test_a_wrong_adjoint_is_refused_even_on_a_large_image(adjoint):
    operator = pf.as_operator(lambda x: np.roll(x, 1, 0), adjoint)
    with pytest.raises(ValueError, match="adjoint is wrong"):
        pf.reconstruct(np.eye(1500), operator, noise=1)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: pf.Blur(np.zeros((3, 3))), "all zero"),
        (lambda: pf.Blur([[1, np.nan]]), "NaN"),
        (lambda: pf.Blur([[1]], "zero"), "boundary"),
        (lambda: pf.Blur(np.ones((30, 3))), "larger than the image"),
        (lambda: pf.Mask(np.zeros((20, 20), bool)), "no pixel known"),
        (lambda: pf.Mask(np.full((20, 20), 0.5)), "booleans"),
        (lambda: pf.Mask(np.ones((20, 21), bool)), "mask is 20x21, but the image is 20x20"),
        (lambda: pf.Subsample(0), "factor"),
        (lambda: np.eye(399), "does not fit"),
        (lambda: np.ones((400, 500)), "shape"),
        (lambda: pf.as_operator(np.negative), "adjoint"),
        (lambda: pf.as_operator(lambda x: x[1:], np.copy), "measurements of 19x20, but y is 20x20"),
    ],
)
def test_bad_operators_are_refused_by_name(build, cause):
    with pytest.raises(ValueError, match=cause):
        pf.reconstruct(np.eye(20), build(), noise=1)

"""Points where a textbook formula gives NaN. Warnings are errors, so these also check that none is raised."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xparray as xp
import xparray.testing
from xparray import linalg

INF = xp.inf


def quietly(function):
    """`function` without the warnings of its forward pass, which eager code would give too."""

    def call(*arguments):
        with np.errstate(all="ignore"):
            return function(*arguments)

    return call


sqrt, log, divide, exp = map(quietly, (xp.sqrt, xp.log, xp.divide, xp.exp))


def unit_rows(x):
    length = sqrt(xp.sum(x * x, axis=1, keepdims=True))
    return xp.where(length > 0, divide(x, length), 0.0)


def with_one_first(x):
    x[0] = 1.0
    return x


POINTS = {
    "norm": (linalg.vector_norm, [0.0, 0.0], [0, 0]),
    "complex norm": (linalg.vector_norm, [0j, 0j], [0, 0]),
    "squared norm": (lambda x: linalg.vector_norm(x) ** 2, [0.0, 0.0], [0, 0]),
    "other norms": (lambda x: sum(linalg.vector_norm(x, ord=p) for p in (0.5, 1, 3, INF)), [0.0, 0.0], [0, 0]),
    "Frobenius norm": (linalg.matrix_norm, [[0.0, 0.0]], [[0, 0]]),
    "std": (xp.std, [2.0, 2.0], [0, 0]),
    "hypot and atan2": (lambda x: xp.hypot(x[0], x[1]) + xp.atan2(x[0], x[1]), [0.0, 0.0], [0, 0]),
    "abs": (xp.abs, [0.0, -0.0, -2.0], [0, 0, -1]),
    "complex abs and sign": (lambda z: xp.abs(z) + xp.real(xp.sign(z)), [0j], [0]),
    "prod, one zero": (xp.prod, [2.0, 0.0, 3.0], [0, 6, 0]),
    "prod, two zeros": (xp.prod, [0.0, 0.0, 3.0], [0, 0, 0]),
    "cumulative_prod": (xp.cumulative_prod, [2.0, 0.0, 3.0, 0.0, 5.0], [1, 8, 0, 0, 0]),
    "x ** 0": (lambda x: x**0, [0.0, -2.0], [0, 0]),
    "x ** 1": (lambda x: x**1, [0.0, -2.0], [1, 1]),
    "x ** 2": (lambda x: x**2, [0.0, -2.0], [0, -4]),
    "x ** array": (lambda x: x ** xp.asarray([0.0, 0.0, 2.0, 2.0], device=x.device), [0.0, -2, 0, -2], [0, 0, 0, -4]),
    "0 ** y": (lambda y: 0.0**y + xp.zeros_like(y) ** y, [2.0], [0]),
    "max": (xp.max, [1.0, 3.0, 3.0], [0, 0.5, 0.5]),
    "min": (lambda x: xp.min(x, axis=1), [[1.0, 1.0], [1.0, 2.0]], [[0.5, 0.5], [1, 0]]),
    "maximum": (lambda x: xp.maximum(x, 0.0), [-1.0, 0.0, 1.0], [0, 0.5, 1]),
    "clip": (lambda x: xp.clip(x, 0.0, 1.0), [-1.0, 0.0, 0.5, 1.0, 2.0], [0, 0.5, 1, 0.5, 0]),
    "root of maximum": (lambda x: xp.sqrt(xp.maximum(x, 0.0)), [-1.0, 4.0], [0, 0.25]),
    "logaddexp": (quietly(lambda x: xp.sum(xp.logaddexp(x, -INF))), [-INF, 0.0, INF], [0.5, 1, 1]),
    "softplus": (lambda x: xp.logaddexp(x, 0.0), [-1000.0, 0.0, 1000.0], [0, 0.5, 1]),
    "where sqrt": (lambda x: xp.where(x > 0, sqrt(x), 0), [-1.0, 0.0, 4.0], [0, 0, 0.25]),
    "where x log x": (quietly(lambda x: xp.where(x <= 0, 0, x * log(x) * x)), [-1.0, 0.0, 1.0], [0, 0, 1]),
    "where overflow": (lambda x: xp.where(x > 0, x, exp(x) - 1), [0.0, 1000.0], [1, 1]),
    "where twice": (lambda x: xp.where(x > 1, y := sqrt(x), 0) + xp.where(x > 0, y, 0), [0.0, 1.0, 4.0], [0, 0.5, 0.5]),
    "where of views": (lambda x: xp.where(x[:, None] > 0, sqrt(x)[:, None], xp.zeros_like(x)), [0.0, 4.0], [0, 0.5]),
    "where of a sum": (
        lambda x: xp.where(x[:, 0] > 0, xp.sum(log(x), axis=1), 0),
        [[0.0, 1], [1, 2]],
        [[0, 0], [1, 0.5]],
    ),
    "where of a quotient": (lambda x: xp.where(x != 0, divide(1.0, x), 0), [0.0, 2.0], [0, -0.25]),
    "where of a broadcast": (unit_rows, [[0.0, 0.0], [2.0, 0.0]], [[0, 0], [0, 0.5]]),
    "where of slices": (lambda x: xp.where(x[1:] > 0, (y := sqrt(x))[1:], y[:-1]), [-1.0, 4, 0, 1], [0, 0.5, 0, 0.5]),
    "where of a roll": (lambda x: xp.where(xp.roll(x, 1) > 0, xp.roll(log(x), 1), 0), [0.0, 2.0], [0, 0.5]),
    "where of a gather": (
        lambda x: xp.where(x[at := xp.asarray([0, 1, 1], device=x.device)] > 0, log(x)[at], 0),
        [0.0, 2.0, -1.0],
        [0, 1, 0],
    ),
    "where after a write": (lambda x: xp.where(x > 0, with_one_first(sqrt(x)), 0), [1.0, -1.0, 4.0], [0, 0, 0.25]),
    "where of qr": (
        lambda x: xp.where(x[:, 0, 0] > 0, linalg.qr(x).R[:, 0, 0] ** 2, 0),
        [[[0.0], [0]], [[3], [4]]],
        [[[0], [0]], [[6], [8]]],
    ),
    "singular det": (linalg.det, [[1.0, 2.0], [2.0, 4.0]], [[4, -2], [-2, 1]]),
    "large singular det": (linalg.det, np.diag([1.0, 2, 0, -3]).tolist(), np.diag([0, 0, -6, 0])),
    "repeated eigenvalues": (lambda x: linalg.eigvalsh(x) ** 2, np.eye(2).tolist(), 2 * np.eye(2)),
    "repeated singular values": (lambda x: linalg.svd(x).S ** 2, np.eye(2).tolist(), 2 * np.eye(2)),
    "pinv of the identity": (linalg.pinv, np.eye(2).tolist(), -np.ones((2, 2))),
}


@pytest.mark.parametrize("mode", ["cpu", "sim:lazy", "sim:float32", "jit"])
@pytest.mark.parametrize("name", POINTS)
def test_gradient_at_a_special_point(name, mode):
    function, point, expected = POINTS[name]
    gradient = xp.grad(lambda x: xp.sum(function(x)))
    found = xp.jit(gradient)(xp.asarray(point)) if mode == "jit" else gradient(xp.asarray(point, device=mode))
    assert_allclose(xp.to_numpy(found), expected, atol=1e-6)


@pytest.mark.parametrize("name", POINTS)
def test_second_derivatives_are_finite_there(name):
    function, point, _ = POINTS[name]
    curvature = xp.grad(lambda y: xp.sum(xp.real(xp.grad(lambda x: xp.sum(function(x)))(y))))(xp.asarray(point))
    assert name.startswith("repeated") or np.all(np.isfinite(np.asarray(curvature)))


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (xp.prod, [0.0, 0.0, 3.0], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
        (xp.cumulative_prod, [0.0, 0.0, 3.0], [[0, 4, 0], [4, 0, 0], [0, 0, 0]]),
        (lambda x: x**2, [0.0, -1.0], [[2, 0], [0, 2]]),
        (lambda x: x[0] ** x[1], [2.0, 0.0], [[0, 0.5], [0.5, np.log(2) ** 2]]),
        (lambda x: xp.where(x > 0, sqrt(x), 0), [0.0, 1.0], [[0, 0], [0, -0.25]]),
        (lambda x: xp.where(x > 0, (xp.sqrt(x) - 1) ** 2, 0), [1.0], [[0.5]]),
        (lambda x: xp.logaddexp(x, 0.0), [0.0], [[0.25]]),
    ],
)
def test_hessian_at_a_special_point(function, point, expected):
    assert_allclose(xp.jacobian(xp.grad(lambda x: xp.sum(function(x))))(xp.asarray(point)), expected)


def test_a_large_masked_cotangent_is_exactly_zero():
    x = xp.linspace(-1.0, 1.0, 5001)
    expected = np.where(np.asarray(x) > 0, 0.5 / np.sqrt(np.maximum(x.__array__(), 1e-9)), 0)
    assert_allclose(xp.grad(lambda a: xp.sum(xp.where(a > 0, sqrt(a), 0)))(x), expected)


@pytest.mark.parametrize(("low", "slope"), [(-2.0, [1, 1, 1]), (-1.0, [0.5, 1, 1]), (0.0, [0, 0.5, 1])])
def test_clip_of_a_large_array(low, slope):
    x = xp.tile(xp.asarray([-1.0, 0.0, 1.0]), (1000,))
    assert_array_equal(xp.grad(lambda a: xp.sum(xp.clip(a, low, 2.0)))(x), np.tile(slope, 1000))


def test_a_selected_nan_is_not_hidden():
    assert_array_equal(xp.grad(lambda x: xp.sum(xp.where(x < 1, sqrt(x), 0)))(xp.asarray([-1.0, 0.0])), [np.nan, INF])


def test_prod_that_underflows():
    assert_allclose(xp.grad(xp.prod)(xp.asarray([1e-200, 1e-200])), [1e-200, 1e-200])


def test_det_of_a_stack_with_a_singular_complex_matrix():
    rng = np.random.default_rng(0)
    stack = rng.normal(size=(2, 4, 4)) + 1j * rng.normal(size=(2, 4, 4))
    stack[0, :, 1] = 0

    def gradient(x):
        return xp.grad(lambda a: xp.sum(xp.real(linalg.det(a))))(xp.asarray(x))

    assert_allclose(gradient(stack), gradient(stack + 1e-9 * np.eye(4)), atol=1e-6)


def through_eigenvalues(function):
    def of_matrix(x):
        values, vectors = linalg.eigh(x)
        return (vectors * function(values)) @ vectors.T

    return of_matrix


def rebuilt_from_svd(x):
    u, values, vh = linalg.svd(x, full_matrices=False)
    return (u * values) @ vh


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (through_eigenvalues(xp.log), np.eye(2)),
        (rebuilt_from_svd, np.zeros((2, 2))),
        (rebuilt_from_svd, np.eye(3, 2) * [1, 0]),
        (lambda x: linalg.qr(x).R, np.zeros((2, 2))),
        (lambda x: linalg.slogdet(x).logabsdet, np.zeros((2, 2))),
    ],
)
def test_a_gradient_that_cannot_be_known_is_nan_rather_than_wrong(function, point):
    assert np.isnan(np.asarray(xp.grad(lambda x: xp.sum(quietly(function)(x)))(xp.asarray(point)))).any()


def test_repeated_eigenvalues_that_are_clipped_away_do_no_harm():
    positive_part = through_eigenvalues(lambda values: xp.maximum(values, 0.0))
    xp.testing.check_grads(positive_part, xp.asarray(np.diag([-1.0, -1.0, 2.0])))


def test_an_unused_repeated_eigenvector_does_no_harm():
    x = xp.asarray(np.diag([0.0, 0.0, 2.0]))
    gradient = xp.grad(lambda a: xp.sum(linalg.eigh(a).eigenvectors[:, 2]) ** 2)(x)
    assert_allclose(gradient, [[0, 0, 0], [0, 0, 0], [1, 1, 0]], atol=1e-12)


@pytest.mark.parametrize("extreme", [xp.extra.index_max, xp.extra.index_min])
def test_a_nan_that_wins_a_scatter_has_a_nan_gradient(extreme):
    gradient = xp.grad(lambda v: xp.sum(extreme(xp.ones(2), xp.asarray([0, 1]), v)))(xp.asarray([xp.nan, 1.0]))
    assert xp.isnan(gradient[0]) and gradient[1] == 0.5

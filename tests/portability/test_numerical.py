"""The numerical routines of `extra`, against NumPy and SciPy."""

import math
import os

import numpy as np
import pytest
import scipy.linalg

import xparray as xp
from tests.sci.support import call, close, normal, on_host
from xparray import extra
from xparray._portable.compiling import Kernel
from xparray.extra._order import _POSITIONS

nan, inf = math.nan, math.inf
LIBRARIES = os.environ.get("XPARRAY_TEST_DEVICES", "torch:cpu dask").split()  # JAX takes seconds to compile


def traced(function):
    """`function` as transforms see it, with no native function standing in for its decomposition."""
    return lambda *args, **kwargs: xp.jit(lambda args: function(*args, **kwargs))(args)


@pytest.mark.parametrize("mode", ["largest", "smallest"])
@pytest.mark.parametrize("spoiled", [0, 0.02, 0.97])
@pytest.mark.parametrize("levels", [3, 10**6])
def test_top_k_is_the_start_of_a_stable_sort(mode, spoiled, levels):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((30, 4, 60)) < spoiled, nan, rng.integers(levels, size=(30, 4, 60)))
    for data in (x, np.nan_to_num(x).astype(np.uint64)):
        for axis, k in [(0, 1), (0, 7), (1, 4), (2, 5), (-1, 0)]:
            order = call(xp.argsort, data, axis=axis, descending=mode == "largest").take(range(k), axis)
            values, indices = call(extra.top_k, data, k, axis=axis, mode=mode)
            close(indices, order)
            close(values, np.take_along_axis(data, order, axis))


@pytest.mark.parametrize("method", _POSITIONS)
def test_quantile(method):
    q = np.array([[0, 0.1, 0.25, 0.375], [0.5, 0.75, 0.99, 1]])
    spoiled = normal(3, 10)
    spoiled[1, 2] = nan
    for x, axis in [(normal(1), 0), (spoiled, 1), (normal(2, 3, 2), (2, 0)), (np.int8(50 * normal(300) % 9), None)]:
        close(call(extra.quantile, x, q, axis, method=method), np.quantile(x, q, axis, method=method))
    x = normal(2, 700)
    close(call(extra.quantile, x, 0.3, 1, method=method, keepdims=True), np.quantile(x, 0.3, 1, method=method)[:, None])


@pytest.mark.parametrize(
    ("values", "middle"),
    [
        ([1, 2, inf], 2),
        ([1, inf], inf),
        ([-inf, 1], -inf),
        ([inf, inf], inf),
        ([-inf, inf], nan),
        ([-inf, -inf, inf], -inf),
        ([-1.5e308, 1.5e308], 0),
        ([1.5e308, 1.5e308], 1.5e308),
        ([1, 2, nan], nan),
        ([], nan),
    ],
)
def test_median_at_the_extremes(values, middle):
    close(call(extra.median, np.array(values, float)), middle)


def test_the_slope_of_a_quantile_at_either_end_is_from_the_inside():
    slopes = xp.grad(lambda q: xp.sum(extra.quantile(xp.asarray([1.0, 2, 4]), q)))(xp.asarray([0.0, 1]))
    close(on_host(slopes), np.array([2.0, 4]))
    close(call(extra.quantile, np.array([-inf, 1]), [0, 1]), np.array([-inf, 1]))


def test_median_keeps_precision_and_does_not_wrap():
    assert extra.median(xp.ones(4, dtype=xp.float32)).dtype == xp.float32
    assert call(extra.median, np.int8([-120, 121])) == 0.5
    assert extra.median(xp.ones((0, 3)), 1).shape == (0,)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
@pytest.mark.parametrize(
    ("bins", "limits"),
    [(7, None), (30, (-1.5, 1.5)), (1, (2, 2)), ([-2, -0.5, 0, 0, 0.3, 1], None), ([0, 1, 2], None), ([-inf, 0], None)],
)
def test_histogram(dtype, bins, limits):
    x = np.round(2 * normal(20, 30), 1).astype(dtype)
    for options in ({}, {"weights": normal(20, 30, seed=1)}, {"density": bins in (7, 30, [0, 1, 2])}):
        for ours, theirs in zip(
            call(extra.histogram, x, bins, limits, **options), np.histogram(x, bins, limits, **options)
        ):
            close(ours, theirs.astype(ours.dtype if options.get("density") else theirs.dtype), 1e-6, 1e-9)


def test_histogram_of_odd_data():
    for x, options in [([], {}), ([3.0], {}), ([nan, inf, 1.0], {"range": (0, 1)}), ([nan, 0.5], {"bins": [0, 1]})]:
        for ours, theirs in zip(call(extra.histogram, np.array(x), **options), np.histogram(x, **options)):
            close(ours, theirs)


@pytest.mark.parametrize("interp", [extra.interp, traced(extra.interp)])
def test_interp(interp):
    x = np.array([-inf, -1, 0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 7, inf, nan])
    knots = np.array([0, 1, 1, 2, 3, 4.0])
    for values in (normal(6), normal(6) + 1j * normal(6, seed=1), np.array([1, inf, -inf, inf, inf, nan])):
        close(call(interp, x, knots, values), np.interp(x, knots, values))
    for options in ({"left": -5, "right": nan}, {"period": -2.7}):
        close(call(interp, x[1:-2], knots**2 / 7, knots, **options), np.interp(x[1:-2], knots**2 / 7, knots, **options))
    close(call(interp, x, [2], [3], left=0), np.interp(x, [2], [3], left=0))
    close(call(interp, x[:0], knots, knots), x[:0])
    close(call(interp, np.float32([1.5]), [1, 2], [0, 1]), np.float32([0.5]))
    close(call(interp, np.array([2**31 + 1]), [2**31, 2**31 + 2], np.float32([0, 1])), np.float32([0.5]))


@pytest.mark.parametrize(("ours", "ufunc"), [(extra.index_max, np.maximum), (extra.index_min, np.minimum)])
def test_index_extremes(ours, ufunc):
    def in_a_loop(x, at, values):
        return xp.fori_loop(0, 2, lambda _, x: ours(x, at, values), x)

    x, at, values = normal(4, 2), np.array([0, -1, 0, 3, 1]), normal(5, 2, seed=1)
    x[1, 0] = values[0, 1] = nan
    expected = x.copy()
    with np.errstate(invalid="ignore"):
        ufunc.at(expected, at, values)
    for function in (ours, xp.jit(in_a_loop)):
        close(call(function, x, at, values), expected)
    close(call(ours, x, at[:0], values[:0]), x)


def test_values_that_tie_share_the_gradient():
    at = xp.asarray([0, 0, 1])
    gradients = xp.grad(lambda x, v: xp.sum(extra.index_max(x, at, v)), (0, 1))(xp.ones(2), xp.asarray([1.0, 1.0, 2.0]))
    close(np.concatenate(on_host(gradients)), np.array([1 / 3, 0, 1 / 3, 1 / 3, 1]))


@pytest.mark.parametrize("trans", [0, "T", 2])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_solve_triangular_reads_one_triangle(trans, lower, unit):
    a = (normal(110, 110) + 1j * normal(110, 110, seed=1)) / 20 + 2 * np.eye(110)
    unread = np.tri(110, k=unit - 1, dtype=bool)
    for b in (normal(110), normal(2, 110, 3), normal(110, 256)):
        expected = scipy.linalg.solve_triangular(a, b, trans, lower, unit)
        close(
            call(extra.solve_triangular, np.where(unread.T if lower else unread, nan, a), b, trans, lower, unit),
            expected,
        )


@pytest.mark.parametrize(("lower", "unit"), [(False, False), (True, True)])
def test_a_compiled_solve_loops_over_rows(lower, unit, monkeypatch):
    monkeypatch.setattr(Kernel, "compile_from", 0)
    a, b = normal(70, 70) / 20 + 2 * np.eye(70), normal(70, 2)
    a[(7, 1) if not lower else (1, 7)] = nan
    expected = scipy.linalg.solve_triangular(a, b, 0, lower, unit, check_finite=False)
    close(call(extra.solve_triangular, a, b, 0, lower, unit), expected)


@pytest.mark.parametrize("shape", [(6, 3), (3, 6), (4, 4), (0, 2), (2, 0)])
@pytest.mark.parametrize("columns", [(), (2,), (0,)])
def test_lstsq(shape, columns):
    a, b = normal(*shape), normal(shape[0], *columns, seed=1)
    for ours, theirs in zip(call(extra.lstsq, a, b), np.linalg.lstsq(a, b)):
        np.testing.assert_allclose(ours, theirs, 1e-10)


def test_lstsq_of_a_deficient_stack():
    a, b = normal(2, 6, 2) @ normal(2, 4, seed=1) + 1e-9 * normal(6, 4), normal(6)
    x, residuals, rank, _ = call(extra.lstsq, a, b, 1e-6)
    close(x, np.linalg.pinv(a, 1e-6) @ b, 1e-9)
    close(residuals, np.sum((a @ x[..., None] - b[:, None]) ** 2, axis=1))
    assert rank.tolist() == [2, 2]


def everything(a, x):
    at = xp.astype(x > 0, xp.int64)
    whole = xp.astype(xp.abs(9 * a), xp.uint64)
    return (
        [extra.top_k(each, 2, axis=0) for each in (a, whole)],
        [extra.median(each, 1) for each in (a, whole)],
        [f(each, at, each) for f in (extra.index_max, extra.index_min) for each in (a, whole)],
        extra.quantile(a, xp.sin(x) ** 2),
        extra.histogram(a, 3, density=True),
        extra.histogram(x, [-1.0, 0.0, 2.0], weights=x),
        extra.interp(a, xp.sort(x), x),
        extra.solve_triangular(a, x, lower=True),
        extra.lstsq(a[:, :2], x),
    )


def assert_alike(actual, expected, tolerance):
    for ours, theirs in zip(*map(xp.tree.leaves, on_host((actual, expected))), strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


@pytest.mark.parametrize("device", ["sim:gpu", "sim:float32", "sim:lazy", "sim:immutable", *LIBRARIES])
def test_devices(device):
    if not device.startswith("sim"):
        pytest.importorskip(device.partition(":")[0])
    arrays = [np.float32(each) for each in (normal(4, 4), normal(4, seed=1))]
    result = everything(*[xp.asarray(each, device=device) for each in arrays])
    assert {str(leaf.device) for leaf in xp.tree.leaves(result)} == {device}
    assert_alike(xp.tree.map(lambda leaf: leaf.to_device("cpu"), result), call(everything, *arrays), 1e-4)


def test_jit_of_vmap():
    a, x = xp.asarray(normal(3, 4, 4)), xp.asarray(normal(3, 4, seed=1))
    one_by_one = xp.tree.map(lambda *leaves: xp.stack(leaves), *map(everything, xp.unstack(a), xp.unstack(x)))
    assert_alike(xp.jit(xp.vmap(everything))(a, x), one_by_one, 1e-10)


X, SQUARE = xp.arange(3.0), xp.eye(3)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: extra.top_k(X, 4), "top_k: k must be at most 3"),
        (lambda: extra.top_k(X, -1), "top_k: k must not be negative"),
        (lambda: extra.top_k(X, 1, mode="max"), "top_k: mode"),
        (lambda: extra.quantile(X, 50), "quantile: q must be from 0 to 1"),
        (lambda: extra.quantile(X, nan), "quantile: q must be from 0 to 1"),
        (lambda: extra.quantile(X, "half"), "quantile: q must be"),
        (lambda: extra.quantile(X, 0.5, method="cubic"), "quantile: method"),
        (lambda: extra.median(X, 1), "median: axis 1"),
        (lambda: extra.median([1.0]), "median: a must be an xparray array"),
        (lambda: extra.histogram(X, 0), "histogram: bins must be at least 1"),
        (lambda: extra.histogram(X, 2.5), "histogram: bins must be an int"),
        (lambda: extra.histogram(X, "auto"), "histogram: bins"),
        (lambda: extra.histogram(X, [1, 0]), "histogram: bins must not decrease"),
        (lambda: extra.histogram(X, 3, (1, 0)), "histogram: range"),
        (lambda: extra.histogram(X, 3, 1), "histogram: range"),
        (lambda: extra.histogram(X * nan), "histogram: a must be finite"),
        (lambda: extra.histogram(X, weights=X[1:]), "histogram: weights"),
        (lambda: extra.interp(X, [], []), "interp: xp"),
        (lambda: extra.interp(X, X, X[1:]), "interp: fp"),
        (lambda: extra.interp(X, X.to_device("sim:gpu"), X), "interp: xp is on"),
        (lambda: extra.interp(X, X, X, left=X), "interp: left"),
        (lambda: extra.interp(X, X, X, period=0), "interp: period"),
        (lambda: extra.index_max(X, xp.asarray([3]), 1.0), "index_max: an index is out of bounds"),
        (lambda: extra.solve_triangular(0 * SQUARE, X), "solve_triangular: a is singular"),
        (lambda: extra.solve_triangular(SQUARE[:, 1:], X), "solve_triangular: a must be a square"),
        (lambda: extra.solve_triangular(SQUARE, X, "H"), "solve_triangular: trans"),
        (lambda: extra.solve_triangular(SQUARE, X * nan, check_finite=True), "solve_triangular: b must be finite"),
        (lambda: extra.lstsq(SQUARE, X[1:]), "lstsq: for a of shape"),
        (lambda: extra.lstsq(SQUARE * nan, X), "lstsq: a must be finite"),
        (lambda: extra.lstsq(SQUARE, X, "small"), "lstsq: rcond"),
    ],
)
def test_a_bad_argument_is_named(bad, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        bad()

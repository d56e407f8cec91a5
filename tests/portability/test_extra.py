import itertools
import math
from functools import partial

import numpy as np
import pytest

import xparray as xp
from xparray import extra
from xparray.extra import _BLOCK as BLOCK

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


def same(actual, expected):
    np.testing.assert_array_equal(xp.to_numpy(actual), expected, strict=True)


def lazy(data):
    return xp.asarray(data, device="sim:lazy")


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", [1, [0, -1, 0, 2], [[0, 1], [1, 1]], np.zeros(0, np.uint8)], ids=str)
def test_index_add_and_set_along_an_axis(axis, indices):
    x, indices = np.arange(60.0).reshape(3, 4, 5), np.asarray(indices)
    key = (slice(None),) * (axis % 3) + (indices,)
    values = np.random.default_rng(0).normal(size=x[key].shape)
    added, stored, given = x.copy(), x.copy(), lazy(x.copy())
    np.add.at(added, key, values)
    stored[key] = values
    same(extra.index_add(given, lazy(indices), lazy(values), axis=axis), added)
    same(extra.index_set(given, lazy(indices), lazy(values), axis=axis), stored)
    same(given, x)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("run", [lambda f: f, xp.jit], ids=["eager", "jit"])
def test_index_add_with_a_tuple_of_indices(axis, run):
    x, rows, columns = np.zeros((3, 3, 3), np.int16), np.array([[0], [2], [0]]), np.array([1, -1])
    result = run(extra.index_add)(lazy(x), (lazy(rows), lazy(columns)), 3, axis=axis)
    np.add.at(x, (slice(None),) * axis + (rows, columns), 3)
    same(result, x)


@pytest.mark.parametrize("function", [extra.index_add, extra.index_set])
def test_bad_updates(function):
    x, at = xp.zeros(3), xp.asarray([0, 1])
    for error, message, arguments in [
        (IndexError, "out of bounds", (x, xp.asarray([0, 3]), 1.0)),
        (IndexError, "out of bounds", (xp.zeros((3, 2)), xp.asarray([0, -4]), 1.0)),
        (IndexError, "2 index arrays do not fit", (x, (at, at), 1.0)),
        (IndexError, "do not broadcast", (xp.zeros((3, 3)), (at, xp.arange(3)), 1.0)),
        (TypeError, "expected an integer dtype", (x, xp.asarray([0.0]), 1.0)),
        (TypeError, "indices must be an xparray array", (x, [0], 1.0)),
        (TypeError, "does not promote", (at, at, 0.5)),
        (ValueError, "does not broadcast", (x, at, xp.ones(3))),
        (ValueError, "different devices", (x, lazy([0]), 1.0)),
    ]:
        with pytest.raises(error, match=f"{function.__name__}: .*{message}"):
            function(*arguments)
    assert not xp.any(x)


def test_bincount():
    x = np.array([3, 1, 1, 0, 3, 3], np.uint8)
    weights = np.linspace(0, 1, 6)
    same(extra.bincount(xp.asarray(x)), np.bincount(x))
    same(extra.bincount(xp.asarray(x), xp.asarray(weights), 7), np.bincount(x, weights, 7))
    same(extra.bincount(lazy(x), length=5), np.bincount(x, minlength=5))
    same(xp.jit(extra.bincount)(xp.asarray(x), length=5), np.bincount(x, minlength=5))
    same(extra.bincount(xp.arange(0), minlength=2), np.zeros(2, np.int64))
    same(extra.bincount(xp.asarray([0, 0]), xp.asarray([100, 100], dtype=xp.int8)), np.array([200]))


def test_bincount_does_not_lose_small_single_precision_weights():
    weights = xp.asarray([2.0**24, 1.0, 1.0], dtype=xp.float32)
    same(extra.bincount(xp.zeros(3, dtype=xp.int64), weights), np.float32([2**24 + 2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: extra.bincount(xp.asarray([1, -1])), "must not be negative"),
        (lambda: extra.bincount(xp.asarray([-3])), "must not be negative"),
        (lambda: extra.bincount(xp.asarray([2]), length=2), "less than length=2"),
        (lambda: xp.jit(extra.bincount)(xp.asarray([2]), length=2), "less than length=2"),
        (lambda: xp.jit(extra.bincount)(xp.asarray([2])), r"length=n"),
        (lambda: extra.bincount(lazy([2])), r"length=n"),
        (lambda: extra.bincount(xp.asarray([[2]])), "must be 1-D"),
        (lambda: extra.bincount(xp.asarray([2]), xp.ones(2)), "weights must have the shape"),
        (lambda: extra.bincount(xp.asarray([0]), minlength=3, length=2), "less than minlength"),
    ],
)
def test_bad_bincount(call, message):
    with pytest.raises(ValueError, match=f"(?s)bincount: .*{message}"):
        call()


@pytest.mark.parametrize("mode", MODES)
def test_pad_by_any_width(mode):
    for size, before, after in itertools.product([1, 2, 4], [0, 1, 3, 4, 13], [0, 2, 5, 9]):
        x = np.arange(1, size + 1, dtype=np.int8)
        same(extra.pad(lazy(x), (before, after), mode), np.pad(x, (before, after), mode))
        traced, _ = xp.vjp(partial(extra.pad, pad_width=(before, after), mode=mode), lazy(x / 1))
        same(traced, np.pad(x / 1, (before, after), mode))


@pytest.mark.parametrize("mode", MODES)
def test_pad_several_axes(mode):
    x = np.arange(6.0).reshape(2, 3)
    for width in (2, (1,), (0, 4), ((1, 2),), [[1, 0], [7, 2]], ((1,), (2,)), np.array([1, 2])):
        same(extra.pad(lazy(x), width, mode), np.pad(x, width, mode))
    same(extra.pad(lazy(x), {-1: (1, 2)}, mode), np.pad(x, ((0, 0), (1, 2)), mode))
    same(xp.jit(extra.pad)(lazy(x), (1, 4), mode), np.pad(x, (1, 4), mode))


def test_pad_constants():
    x = np.ones((2, 0))
    for values in (7, (1.5, 2.5), ((1, 2), (3, 4))):
        same(extra.pad(xp.asarray(x), 1, constant_values=values), np.pad(x, 1, constant_values=values))
    same(extra.pad(xp.ones(1), 1, constant_values=xp.asarray(2.0)), np.array([2.0, 1.0, 2.0]))
    same(extra.pad(xp.asarray([True]), (1, 0)), np.array([False, True]))
    same(extra.pad(xp.asarray(1.0), 2), np.array(1.0))


@pytest.mark.parametrize("width", [0, (0, 2)])
def test_pad_gives_new_memory(width):
    x = xp.zeros(2)
    extra.pad(x, width, "edge")[...] = 1.0
    assert not xp.any(x)


def test_bad_pad():
    x = xp.ones((2, 0), dtype=xp.uint8)
    for error, message, call in [
        (ValueError, "mode must be one of", lambda: extra.pad(x, 1, "mean")),
        (ValueError, "must not be negative", lambda: extra.pad(x, -1)),
        (TypeError, "must be an int", lambda: extra.pad(x, 1.0)),
        (ValueError, "a pair for each of 2 axes", lambda: extra.pad(x, (1, 2, 3))),
        (ValueError, "a pair for each of 2 axes", lambda: extra.pad(x, ((1, 2), 3))),
        (ValueError, "axis 1 is empty", lambda: extra.pad(x, 1, "wrap")),
        (ValueError, "no meaning for mode", lambda: extra.pad(x, 1, "edge", constant_values=1)),
        (OverflowError, "does not fit uint8", lambda: extra.pad(x, 0, constant_values=300)),
    ]:
        with pytest.raises(error, match=f"pad: .*{message}"):
            call()


def test_check():
    extra.check(True, "unseen")
    extra.check(lazy([True, True]), "unseen")
    for cond in (False, lazy([True, False])):
        with pytest.raises(ValueError, match=r"^seen$"):
            extra.check(cond, "seen")
    with pytest.raises(TypeError, match="check: expected a boolean dtype"):
        extra.check(xp.ones(1), "unseen")


def test_check_under_jit_runs_on_every_call_and_before_writes():
    @xp.jit
    def spend(balance, amount):
        balance -= amount
        extra.check(balance >= 0, "overdrawn")

    balance = xp.asarray([3.0])
    spend(balance, xp.asarray(2.0))
    with pytest.raises(ValueError, match="overdrawn"):
        spend(balance, xp.asarray(2.0))
    same(balance, np.array([1.0]))


@pytest.mark.parametrize("name", ["erf", "erfc"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [3, BLOCK // 4, BLOCK + 5])
def test_error_functions(name, dtype, rows):
    x = np.linspace(-6, 9, 2 * rows, dtype=dtype).reshape(2, rows).T
    x[:3, 0] = np.inf, -np.inf, np.nan
    expected = np.vectorize(getattr(math, name))(x.astype(float)).astype(dtype)
    result = xp.to_numpy(getattr(extra, name)(lazy(x)))
    np.testing.assert_allclose(result, expected, rtol=5 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("device", ["cpu", "sim:gpu", "sim:lazy"])
def test_large_error_functions_never_go_element_by_element(device, monkeypatch):
    values = np.linspace(-3, 3, BLOCK + 7)
    expected = np.vectorize(math.erf)(values)
    x = xp.asarray(values, device=device)
    monkeypatch.setattr(math, "erf", None)
    result, pull_back = xp.vjp(extra.erf, x)
    for each in (result, extra.erf(x)):
        assert each.device == x.device
        np.testing.assert_allclose(xp.to_numpy(each), expected, rtol=1e-14)
    slope = 2 / math.sqrt(math.pi) * np.exp(-values * values)
    np.testing.assert_allclose(xp.to_numpy(pull_back(xp.ones_like(x))[0]), slope)
    second = xp.grad(lambda x: xp.sum(xp.grad(lambda x: xp.sum(extra.erf(x)))(x)))(x)
    np.testing.assert_allclose(xp.to_numpy(second), -2 * values * slope)


def test_where_keeps_nan_out_of_the_gradient_of_a_large_error_function():
    x = xp.concat([xp.asarray([xp.nan]), xp.zeros(BLOCK)])
    gradient = xp.grad(lambda x: xp.sum(xp.where(xp.isnan(x), 0.0, extra.erfc(x))))(x)
    assert gradient[0] == 0 and xp.all(gradient[1:] < -1)

"""Calling conventions, trees, nesting and refusals."""

import dataclasses
import pickle
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xparray as xp


def squares(x):
    return xp.sum(x * x)


@xp.grad
def decorated(x):
    return squares(x)


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass
class Model:
    weight: object
    steps: object
    rate: float = 0.5


def test_argnums_aux_and_keywords():
    def f(a, b, *, scale):
        return scale * xp.sum(a * b), {"sum": a + b, "note": "kept"}

    a, b = xp.asarray([1.0, 2.0]), xp.asarray([3.0, 4.0])
    (value, aux), (to_b, to_a) = xp.value_and_grad(f, (-1, 0), has_aux=True)(a, b, scale=2.0)
    assert (float(value), aux["note"]) == (22.0, "kept")
    assert_array_equal([aux["sum"], to_a, to_b], [[4, 6], [6, 8], [2, 4]])
    gradient, aux = xp.grad(f, 1, True)(a, b, scale=1.0)
    assert_array_equal([gradient, aux["sum"]], [[1, 2], [4, 6]])
    assert type(xp.grad(f, (0,), True)(a, b, scale=1.0)[0]) is tuple


@pytest.mark.parametrize("wrap", [lambda f: f, xp.jit])
def test_gradient_has_the_structure_of_its_argument(wrap):
    model = Model(xp.asarray([1.0, 2.0], dtype=xp.float32), xp.asarray(3))
    tree = {"model": model, "pair": Pair(xp.ones((2, 1), dtype=xp.complex64), xp.asarray(True)), "rest": [None, "a"]}
    gradient = wrap(xp.grad(lambda t: t["model"].rate * squares(xp.astype(t["model"].weight, xp.float64))))(tree)
    assert_array_equal(gradient["model"].weight, np.array([1, 2], np.float32), strict=True)
    assert_array_equal(gradient["pair"].first, np.zeros((2, 1), np.complex64), strict=True)
    assert [gradient["model"].steps, gradient["model"].rate, gradient["pair"].second, *gradient["rest"]] == [None] * 5


@pytest.mark.parametrize("device", ["sim:gpu", "sim:float32", "sim:lazy"])
def test_every_transform_stays_on_its_device(device):
    x = xp.asarray([1.0, 2.0], device=device)
    y, pullback = xp.vjp(xp.square, x)
    results = [xp.grad(squares)(x), xp.jit(xp.grad(squares))(x), xp.jacobian(squares)(x), *pullback(xp.ones_like(y))]
    for result in results:
        assert (result.device, result.dtype) == (x.device, x.dtype)
        assert_array_equal(xp.to_numpy(result), [2, 4])


def test_an_array_reached_twice_gets_the_sum():
    w = xp.asarray([1.0, 2.0])
    gradient = xp.grad(lambda p: xp.sum(2 * p["a"] + 3 * p["b"]))({"a": w, "b": w})
    assert_array_equal([gradient["a"], gradient["b"]], [[5, 5], [5, 5]])
    assert not np.shares_memory(gradient["a"], gradient["b"])


def test_the_same_array_by_closure_or_as_another_argument_is_a_constant():
    x = xp.asarray(3.0)
    assert float(xp.grad(lambda a: a * x)(x)) == float(xp.grad(xp.multiply)(x, x)) == 3


def test_frozen_children_get_none():
    class Layer:
        def __init__(self, **arrays):
            self.arrays = arrays

        @staticmethod
        def __frozen_children__(static):
            return ["fixed"]

    xp.tree.register(Layer, lambda layer: (layer.arrays, None), lambda _, arrays: Layer(**arrays))
    tied = xp.asarray(2.0)
    layer = Layer(fixed=[tied], free=xp.asarray(3.0), tied=tied)
    gradient = xp.grad(lambda m: m.arrays["free"] * m.arrays["tied"])(layer).arrays
    assert (gradient["fixed"], float(gradient["free"]), gradient["tied"]) == ([None], 2.0, None)


def test_python_floats_go_in_and_come_out():
    assert float(xp.grad(lambda x: x**2)(3.0)) == 6
    assert_array_equal(xp.grad(xp.square)(np.float32(3)), np.float32(6), strict=True)
    assert_array_equal(xp.vjp(xp.square, np.float32(3))[1](2.0)[0], np.float32(12), strict=True)
    assert [float(each) for each in xp.value_and_grad(lambda x: 1.5)(xp.asarray(3.0))] == [1.5, 0]


def test_complex_gradient_points_uphill():
    assert complex(xp.grad(lambda z: xp.abs(z) ** 2)(xp.asarray(3 + 4j))) == pytest.approx(6 + 8j)


def test_if_and_while_on_values():
    def f(x):
        while x < 10:
            x = x * 2 if x > 0 else -x
        return x * int(xp.sum(xp.ones(1)[xp.reshape(x, (1,)) > 0]))

    assert float(xp.grad(f)(xp.asarray(-3.0))) == -4


def test_nested_levels_are_not_confused():
    one = xp.asarray(1.0)
    assert float(xp.grad(lambda x: x * xp.grad(lambda y: x + y)(one))(one)) == 1
    assert float(xp.grad(lambda x: x * xp.grad(lambda y: x + y)(x))(one)) == 1
    assert float(xp.grad(lambda x: x * xp.grad(lambda y: x * y)(x))(one)) == 2
    assert float(xp.grad(lambda x: xp.grad(lambda y: x)(x))(one)) == 0
    assert float(xp.grad(lambda x: xp.grad(lambda y: (y, x * y), has_aux=True)(x)[1])(one)) == 2
    assert float(xp.grad(xp.grad(xp.grad(lambda x: x**4)))(xp.asarray(2.0))) == 48


def test_grad_of_a_jitted_function():
    assert_array_equal(xp.grad(xp.jit(squares))(xp.asarray([1.0, 2.0])), [2, 4])


def test_stop_gradient_cuts_every_level_of_a_tree():
    def f(x):
        held = xp.stop_gradient({"square": x * x, "count": 2})
        return x**3 + x * held["square"] * held["count"] + float(held["square"])

    x = xp.asarray(2.0)
    assert (float(xp.grad(f)(x)), float(xp.grad(xp.grad(f))(x))) == (20, 12)
    assert not np.shares_memory(xp.stop_gradient(x), x)


def test_stop_gradient_passes_other_leaves_through():
    leaves = [None, "a", 1.5, xp.float32, X.device, squares, xp.jit(squares), np, SimpleNamespace(n=1)]
    assert all(after is before for after, before in zip(xp.stop_gradient(leaves), leaves))


def test_vjp_of_a_tree_can_be_used_many_times():
    x = xp.asarray([1.0, 2.0])
    out, pullback, aux = xp.vjp(lambda a, b: ({"p": a * b, "q": a, "n": xp.argmax(a)}, 7), x, 3.0, has_aux=True)
    assert (int(out["n"]), aux) == (1, 7)
    to_x, to_b = pullback({"q": xp.ones(2), "n": None, "p": xp.asarray([1.0, 10.0])})
    assert_array_equal([*to_x, to_b], [4, 31, 21])
    assert_array_equal(pullback({"p": None, "q": x, "n": None})[0], [1, 2])


def test_pullback_inside_and_outside_traces():
    x = xp.asarray([1.0, 2.0])
    pullback = xp.vjp(xp.square, x)[1]
    assert_array_equal(xp.grad(lambda g: squares(pullback(g)[0]))(x), [8, 64])
    assert_array_equal(xp.jit(pullback)(x)[0], [2, 8])
    assert_array_equal(xp.jit(lambda a: xp.vjp(xp.square, a)[1](a)[0])(x), [2, 8])
    leaked = xp.grad(lambda a: (xp.sum(a), xp.vjp(xp.square, x)[1]), has_aux=True)(x)[1]
    with pytest.raises(RuntimeError, match="after that call ended"):
        leaked(x)


@pytest.mark.parametrize("wrap", [lambda f: f, xp.jit])
def test_jacobian_and_hessian(wrap):
    matrix, x = xp.reshape(xp.arange(6.0), (2, 3)), xp.asarray([1.0, 2.0, 3.0])
    by_matrix, by_vector = wrap(xp.jacobian(xp.matmul, (0, 1)))(matrix, x)
    assert_array_equal(by_vector, matrix)
    assert_array_equal(by_matrix, np.eye(2)[:, :, None] * np.asarray(x))
    assert_allclose(wrap(xp.jacobian(xp.grad(xp.prod)))(x), [[0, 3, 2], [3, 0, 1], [2, 1, 0]])


def test_jacobian_of_trees():
    def f(p):
        return {"y": p["x"] * 2, "constant": xp.ones(3), "none": p["x"][:0], "index": xp.argmax(p["x"])}, p["n"]

    blocks, aux = xp.jacobian(f, has_aux=True)({"x": xp.ones(2), "n": 4})
    assert (aux, blocks["index"], blocks["y"]["n"], blocks["none"]["x"].shape) == (4, None, None, (0, 2))
    assert_array_equal(blocks["y"]["x"], 2 * np.eye(2))
    assert_array_equal(blocks["constant"]["x"], np.zeros((3, 2)))


def test_transformed_functions_pickle_and_bind():
    class Holder:
        slope = xp.grad(lambda self, x: squares(x), 1)

    x = xp.asarray([1.0, 2.0])
    for f in (pickle.loads(pickle.dumps(decorated)), pickle.loads(pickle.dumps(xp.grad(squares))), Holder().slope):
        assert_array_equal(f(x), [2, 4])
    assert b"_autodiff" not in pickle.dumps(xp.jacobian(squares))


X = xp.asarray([1.0, 2.0])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: xp.grad(3), TypeError, "grad: expected a function"),
        (lambda: xp.grad(squares, "x"), TypeError, "argnums must be an int"),
        (lambda: xp.grad(squares, True), TypeError, "argnums must be an int"),
        (lambda: xp.grad(squares, 1)(X), TypeError, "names argument 1"),
        (lambda: xp.grad(squares)(x=X), TypeError, "by position"),
        (lambda: xp.grad(squares, (0, -1))(X), ValueError, "twice"),
        (lambda: xp.grad(squares)(xp.arange(2)), TypeError, "xp.astype"),
        (lambda: xp.grad(squares)(2), TypeError, "floating-point array"),
        (lambda: xp.grad(squares)(object()), TypeError, "tree.register"),
        (lambda: xp.grad(squares)({"w": np.ma.ones(2)}), TypeError, "xp.asarray"),
        (lambda: xp.grad(xp.sin)(X), TypeError, "xp.sum, or use xp.jacobian"),
        (lambda: xp.grad(lambda x: x[:1])(X), TypeError, r"shape \(1,\)"),
        (lambda: xp.grad(xp.argmax)(X), TypeError, "int64"),
        (lambda: xp.grad(lambda x: xp.sum(x) * 1j)(X), TypeError, "xp.real"),
        (lambda: xp.grad(lambda x: (xp.sum(x), 1))(X), TypeError, "has_aux=True"),
        (lambda: xp.grad(lambda x: None)(X), TypeError, "got None"),
        (lambda: xp.grad(squares, has_aux=True)(X), TypeError, "must return a pair"),
        (lambda: xp.jacobian(lambda x: x * 1j)(X), TypeError, "complex"),
        (lambda: xp.jacobian(xp.argmax)(X), TypeError, "floating-point"),
        (lambda: xp.vjp(xp.sin, X)[1](xp.ones(3)), ValueError, r"shape \(2,\)"),
        (lambda: xp.vjp(xp.sin, X)[1](xp.ones(2, device="sim:gpu")), ValueError, "sim:gpu"),
        (lambda: xp.vjp(xp.sin, X)[1](xp.ones(2, dtype=xp.float32)), TypeError, "dtype float64"),
        (lambda: xp.vjp(xp.sin, X)[1](1.0), TypeError, "must be an array"),
        (lambda: xp.vjp(xp.sum, X)[1](1j), TypeError, "dtype float64"),
        (lambda: xp.vjp(lambda x: SimpleNamespace(y=x), X), TypeError, "tree.register"),
        (lambda: xp.stop_gradient([SimpleNamespace(ys=[X])]), TypeError, "tree.register"),
        (lambda: xp.vjp(lambda x: (x, x), X)[1](X), ValueError, "structure"),
    ],
)
def test_refusals_name_the_remedy(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(
    "leave",
    [float, complex, np.asarray, xp.to_numpy, xp.to_native, np.from_dlpack, pickle.dumps, lambda x: np.array([x])],
)
def test_nothing_cuts_a_gradient_silently(leave):
    with pytest.raises((TypeError, ValueError), match="stop_gradient"):
        xp.grad(leave)(xp.asarray(1.0))

"""`jvp`: every row of `cases` against reverse mode, and its arguments, writes and nesting."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xparray as xp
from tests.autodiff.cases import CASES
from tests.autodiff.test_table import ROWS, assert_close, flat, inner, loss_of, point_and_direction
from xparray import nn
from xparray._core.ops import OPS, Family
from xparray._tracing import control
from xparray._transforms.autodiff.forward import TANGENTS, ForwardMode
from xparray._transforms.autodiff.rules import RULES

plain_and_jitted = pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["plain", "jit"])
X, T = xp.asarray([0.5, 2.0]), xp.asarray([1.0, -3.0])


def along(f, direction):
    return lambda x: xp.jvp(f, (x,), (direction,))[1]


@pytest.mark.parametrize(("name", "kind"), ROWS)
def test_tangents_match_gradients(name, kind):
    loss = loss_of(CASES[name])
    point, direction = point_and_direction(name, kind)
    gradient, curvature = xp.jvp(xp.grad(loss), (point,), (direction,))
    slope, same_curvature = xp.value_and_grad(along(loss, direction))(point)
    assert_close(flat(slope), flat(inner(gradient, direction)), 1e-11)
    assert_close(flat(same_curvature), flat(curvature), 1e-10)
    if len(point) > 1:
        only_last = [None] * (len(point) - 1) + direction[-1:]
        assert_close(flat(along(loss, only_last)(point)), flat(inner(gradient[-1:], direction[-1:])), 1e-11)


@pytest.mark.parametrize(
    "name", ["linalg.solve", "pow", "max", "prod", "linalg.svd", "linalg.cholesky", "fft.rfft", "sort"]
)
def test_jit_and_other_devices_give_the_same_tangents(name):
    def slope(point, direction):
        return along(loss_of(CASES[name]), direction)(point)

    expected = flat(slope(*point_and_direction(name, "real")))
    assert_close(flat(xp.jit(slope)(*point_and_direction(name, "real"))), expected, 1e-10)
    for device in ("sim:lazy", "sim:immutable"):
        assert_close(flat(slope(*point_and_direction(name, "real", device=device))), expected, 1e-10)


def test_every_primitive_op_on_floating_point_has_a_rule():
    ForwardMode()
    regions = {control.SCAN, control.WHILE, control.COND, control.REMAT}
    takes_floating = {op for op in OPS.values() if {xp.float64, xp.complex128} & op.results.keys()}
    primitive = {op for op in takes_floating if op.family not in (Family.CREATION, Family.COMPOSITE)}
    assert primitive >= RULES.keys()
    assert not [op for op in primitive if op not in TANGENTS and op.family not in TANGENTS]
    assert regions <= TANGENTS.keys()


@plain_and_jitted
def test_trees_numbers_and_aux(wrap):
    def f(p, scale):
        return {"y": p["w"] * p["b"] * scale, "n": p["n"] + 1, "one": xp.ones(1)}, xp.sum(p["w"])

    primals, tangents = ({"w": X, "b": 2.0, "n": xp.asarray(1)}, 3.0), ({"w": T, "b": 1.0, "n": None}, None)
    result, tangent, aux = wrap(lambda *given: xp.jvp(f, *given, has_aux=True))(primals, tangents)
    assert_allclose(result["y"], 6 * X)
    assert_allclose(tangent["y"], 6 * T + 3 * X)
    assert (tangent["n"], float(tangent["one"][0]), float(aux)) == (None, 0.0, 2.5)


def test_an_array_that_occurs_twice_has_two_tangents():
    pair = [X]
    assert_allclose(xp.jvp(lambda a, b: a * b * X, (X, X), (T, None))[1], T * X * X)
    assert_allclose(xp.jvp(lambda p: p[0][0] * p[1][0], ([pair, pair],), ([[T], [2 * T]],))[1], 3 * T * X)


def test_a_module_is_a_primal():
    layer = nn.Linear(2, 1, rng=0, dtype=xp.float64)
    tangent = xp.tree.map(xp.ones_like, layer)
    assert_allclose(xp.jvp(lambda m: m(X), (layer,), (tangent,))[1], [3.5])


@plain_and_jitted
def test_writes_have_tangents_and_reach_the_caller(wrap):
    def f(x):
        x[0] *= x[1]
        state[...] = x
        return x * state

    x, state, direction = xp.asarray([2.0, 3.0]), xp.zeros(2), xp.asarray([1.0, 1.0])
    assert_allclose(wrap(along(f, direction))(x), [60.0, 6.0])
    assert_array_equal([x, state, direction], [[6, 3], [6, 3], [1, 1]])


def test_results_share_memory_with_nothing():
    arrays = [X, T, *xp.tree.leaves(xp.jvp(lambda x: (x, x[::-1]), (X,), (T,)))]
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])


def test_a_failed_call_changes_nothing_and_cut_derivatives_raise():
    def f(x):
        x += 1.0
        return math.sin(x[0])

    x = xp.zeros(2)
    with pytest.raises(ValueError, match="cut the gradient"):
        xp.jvp(f, (x,), (T,))
    assert not xp.any(x)
    assert_allclose(along(lambda x: x * xp.stop_gradient(x) if x[0] > 0 else x, T)(X), T * X)


def test_nested_tangents_are_not_confused():
    assert xp.jvp(lambda x: x * xp.jvp(lambda y: x + y, (1.0,), (1.0,))[1], (1.0,), (1.0,))[1] == 1.0
    assert_allclose(along(along(along(xp.sin, T), T), T)(X), -xp.cos(X) * T**3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_special_points():
    zero = xp.zeros(2)
    assert_array_equal(along(lambda x: xp.where(x > 0, xp.sqrt(x), 0.0), T)(zero), [0, 0])
    assert_array_equal([along(f, T)(zero) for f in (xp.max, xp.linalg.vector_norm, xp.prod)], [-1, 0, 0])
    assert_array_equal(along(xp.linalg.eigvalsh, xp.eye(2))(xp.eye(2)), [1, 1])
    assert xp.isnan(along(lambda a: xp.linalg.slogdet(a)[1], xp.eye(2))(xp.zeros((2, 2))))


@pytest.mark.parametrize(
    ("primals", "tangents", "error", "message"),
    [
        (X, T, TypeError, "tuple or a list"),
        ((X,), (T, T), ValueError, "1 primals and 2 tangents"),
        ((X,), (T[:1],), ValueError, r"tangent 0 must have shape \(2,\)"),
        ((X,), (xp.astype(T, xp.float32),), TypeError, "dtype float64"),
        (([X],), ([T, T],), ValueError, "structure"),
        ((xp.arange(2),), (T,), TypeError, "tangent None"),
        (([xp.arange(2)],), ([T],), TypeError, "has no derivative"),
        ((np.ma.ones(2),), (T,), TypeError, "xp.asarray"),
    ],
)
def test_bad_arguments(primals, tangents, error, message):
    with pytest.raises(error, match=message):
        xp.jvp(lambda x: x, primals, tangents)

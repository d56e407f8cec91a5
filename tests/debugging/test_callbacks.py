"""`extra.callback` and `extra.debug_print`, under every transform."""

import numpy as np
import pytest

import xparray as xp
from tests.batching.support import looped
from tests.control.support import Plain, assert_close, recorded
from xparray import extra

plain_and_jitted = pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["plain", "jit"])
X = xp.asarray([0.5, 1.0, 2.0])


@plain_and_jitted
def test_trees_go_in_and_out_as_copies(wrap):
    kept = []

    def f(p, name):
        kept.append(p["x"])
        p["x"] *= 2
        return [{"sum": p["x"].sum(), "name": len(name)}, p["x"]]

    def g(x):
        like = {"sum": xp.empty((), dtype=xp.float32), "name": np.int8(0)}, x
        result = extra.callback(f, like, {"x": x}, "abc")
        result[1][...] += 1
        return result

    g, x = wrap(g), xp.asarray(X, copy=True)
    assert_close([g(x), g(x)], [({"sum": np.float32(7), "name": np.int8(3)}, 2 * X + 1)] * 2)
    assert_close((x, *map(xp.asarray, kept)), (X, 2 * X, 2 * X))


def test_a_callback_without_arguments_runs_on_each_call_and_step():
    counter = iter(range(100))

    def tick():
        return extra.callback(counter.__next__, xp.asarray(0))

    f = xp.jit(lambda: (tick(), tick(), xp.scan(lambda c, _: (c, tick()), None, length=2)[1]))
    f()
    assert_close(f(), (4, 5, np.array([6, 7])))


@plain_and_jitted
@pytest.mark.parametrize(
    ("f", "like", "error", "words"),
    [
        (np.sum, X, ValueError, r"sum returned shape \(\), where like has shape \(3,\)"),
        (np.sin, xp.arange(3), TypeError, "dtype float64, where like has dtype int64"),
        (lambda x: 300, xp.zeros((), dtype=xp.int8), OverflowError, "does not fit"),
        (lambda x: None, X, TypeError, "returned None"),
        (np.sin, (X, X), ValueError, "structure"),
        (np.sin, 1.0, TypeError, "like must be a tree of arrays"),
        (lambda x: 1 / 0, None, ZeroDivisionError, "division"),
    ],
)
def test_failures_change_nothing(wrap, f, like, error, words):
    x = xp.asarray(X, copy=True)

    def g(x):
        result = extra.callback(f, like, x)
        x += 1
        return result

    with pytest.raises(error, match=words):
        wrap(g)(x)
    assert_close(x, X)


@xp.custom_vjp
def sine(x):
    return extra.callback(np.sin, x, x)


sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * extra.callback(np.cos, x, x),))


def iterated(f):
    def loss(x):
        y = xp.scan(lambda c, _: (f(c) * x, None), x, length=3)[0]
        return xp.sum(xp.while_loop(lambda y: xp.sum(y) < 5, lambda y: y + 2 + f(y), xp.remat(f)(y)))

    return loss


@plain_and_jitted
def test_a_custom_derivative_makes_it_differentiable(wrap):
    rows = xp.stack([X, 3 * X])
    assert_close(wrap(xp.vmap(xp.grad(iterated(sine))))(rows), looped(xp.grad(iterated(xp.sin)))(rows))
    assert_close(wrap(xp.jacobian(sine))(X), xp.jacobian(xp.sin)(X))
    assert_close(xp.jvp(sine, (X,), (X,))[1], xp.cos(X) * X)


def test_without_one_it_says_so():
    def f(x):
        return xp.sum(extra.callback(np.sin, x, x))

    for derivative in (xp.grad(f), lambda x: xp.jvp(f, (x,), (x,))):
        with pytest.raises(TypeError, match="custom_vjp"):
            derivative(X)
    assert_close(xp.grad(lambda x: x[extra.callback(np.argmax, xp.asarray(0), x)])(X), np.array([0.0, 0.0, 1.0]))


def chatty(flow):
    def inner(i, y):
        extra.debug_print("inner {} {y:.3f}", i, y=y)
        return flow.cond(i == 1, lambda: (extra.debug_print("branch"), xp.sin(y))[1], lambda: y * y)

    def step(carry, x):
        extra.debug_print("step {:.3f}", carry)
        return flow.remat(lambda: flow.fori_loop(0, 2, inner, carry * x))(), None

    def f(x):
        y = xp.exp(x)
        extra.debug_print("start {}", y * 2)
        z = extra.callback(lambda: print("between") or np.ones(3), x) * y
        extra.debug_print("then {}", z)
        return flow.while_loop(lambda c: c < 2, lambda c: flow.scan(step, c, x / 2)[0] + c + 1, x[0])

    return f


@pytest.mark.parametrize(
    "transform",
    [xp.jit, recorded, xp.grad, lambda f: xp.jit(xp.grad(f)), lambda f: recorded(lambda x: xp.jvp(f, (x,), (x,)))],
)
def test_prints_come_once_and_in_program_order(transform, capsys):
    chatty(Plain)(X)
    expected = capsys.readouterr().out
    f = transform(chatty(xp))
    f(X), f(X)
    assert capsys.readouterr().out == 2 * expected and expected.count("branch") == 6


def test_a_long_loop_under_remat_prints_each_step_once(capsys):
    body = xp.remat(lambda i, x: (extra.debug_print("{}", i), xp.sin(x))[1])
    recorded(xp.grad(lambda x: xp.fori_loop(0, 18, body, x)))(X[0])
    assert capsys.readouterr().out.split() == [*map(str, range(18))]


@plain_and_jitted
def test_only_running_lanes_print(wrap, capsys):
    def f(n):
        return xp.fori_loop(0, n, lambda i, _: extra.debug_print("{}/{}", i, n), None)

    wrap(xp.vmap(xp.vmap(f)))(xp.asarray([[0, 2], [0, 0], [1, 3]]))
    assert capsys.readouterr().out.split() == ["0/2", "0/1", "0/3", "1/2", "1/3", "2/3"]


def test_what_comes_before_an_error_is_printed_and_nothing_after(capsys):
    @xp.jit
    def f(x, i):
        extra.debug_print("before {}", i + 1)
        y = x[i]
        extra.debug_print("after")
        return y

    with pytest.raises(IndexError):
        f(X, xp.asarray(5))
    assert capsys.readouterr().out == "before 6\n"


@pytest.mark.parametrize("device", ["sim:gpu", "sim:lazy", "sim:float32", "sim:immutable"])
def test_other_devices(device):
    x = xp.astype(X, xp.float32).to_device(device)
    result = xp.jit(xp.grad(lambda x: xp.sum(sine(x))))(x)
    assert result.device == x.device
    assert_close(result, xp.cos(x), 1e-6)


def test_bad_templates():
    with pytest.raises(TypeError, match="template must be a str"):
        extra.debug_print(X)
    with pytest.raises(ValueError, match="field without a value"):
        extra.debug_print("{} {}", X)

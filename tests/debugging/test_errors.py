"""An error that comes after its op was asked for names that op and its line."""

import traceback

import numpy as np
import pytest

import xparray as xp
from tests.control.support import recorded
from xparray import extra

X, BAD = xp.asarray([1.0, 2.0, 3.0]), xp.asarray(7)


def notes_of(error, f, *args):
    with pytest.raises(error) as caught:
        f(*args)
    return "\n".join(caught.value.__notes__)


def look_up(x, i):
    good = x[i - 7]
    return good * xp.take(x, i[None])[0]


def in_loops(x, i):
    def body(_, total):
        return xp.cond(total > 2, lambda: look_up(x, i), lambda: total + x[1])

    return xp.fori_loop(0, 4, body, x[0])


@pytest.mark.parametrize(
    "transformed",
    [
        xp.jit(look_up),
        xp.jit(in_loops),
        lambda x, i: xp.jit(in_loops)(x.to_device("sim:lazy"), i.to_device("sim:lazy")),
        recorded(xp.grad(in_loops)),
        lambda x, i: xp.vmap(in_loops, (0, None))(xp.stack([x, x]), i),
    ],
)
def test_an_index_out_of_range(transformed):
    notes = notes_of(IndexError, transformed, X, BAD)
    line = look_up.__code__.co_firstlineno + 2
    assert notes.splitlines() == [
        "Raised by gather, in take, at",
        f'  File "{__file__}", line {line}, in look_up',
        "    return good * xp.take(x, i[None])[0]",
    ]


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize(
    ("error", "op", "f"),
    [
        (ValueError, "check", lambda x: extra.check(x < 0, "too large") or x),
        (IndexError, "dynamic_slice", lambda x: extra.dynamic_slice(x, (xp.argmax(x),), (3,))),
        (Exception, "cholesky", lambda x: xp.linalg.cholesky(-x * xp.eye(3))[0, :]),
        (ZeroDivisionError, "callback", lambda x: extra.callback(lambda x: 1 / 0, x, x)),
    ],
)
def test_each_kind_of_error(error, op, f, in_loop):
    program = (lambda x: xp.scan(lambda c, _: (f(c), None), x, length=2)) if in_loop else f
    notes = notes_of(error, xp.jit(program), X)
    assert notes.startswith(f"Raised by {op}") and f"line {f.__code__.co_firstlineno}," in notes


@xp.custom_vjp
def guarded(x):
    return x


guarded.defvjp(lambda x: (x, None), lambda _, g: (extra.check(g < 0, "the gradient must be negative") or g,))


def loss(x):
    y = guarded(x)
    return xp.sum(y)


@pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("f", [loss, lambda x: xp.scan(lambda c, row: (c + loss(row), None), 0.0, x)[0]])
def test_an_error_in_a_backward_pass(wrap, f):
    notes = notes_of(ValueError, wrap(xp.grad(f)), X)
    assert "the backward pass of custom_vjp" in notes and "y = guarded(x)" in notes


@pytest.mark.parametrize("transform", [xp.jit, xp.grad, xp.vmap])
def test_a_library_that_leaves_for_numpy_is_named(transform):
    with pytest.raises(TypeError, match=r"library's code, in numpy\..*left the array API.*callback") as caught:
        transform(lambda x: np.polyval([1.0, 2.0], x))(X)
    assert "xp.where" not in "".join(traceback.format_exception_only(caught.value))
    with pytest.raises(TypeError, match="Call NumPy code through xparray.extra.callback"):
        transform(lambda x: np.asarray(x))(X)


@pytest.mark.parametrize("transform", [xp.jit, xp.vmap, xp.grad])
def test_a_ufunc_on_a_traced_array_points_to_callback(transform):
    with pytest.raises(TypeError, match=r"(?s)ufunc sin: .*extra.callback"):
        transform(np.sin)(xp.ones(2))
    with pytest.raises(TypeError, match=r"library's code, in numpy\..* at line"):
        transform(np.sum)(xp.ones(2))

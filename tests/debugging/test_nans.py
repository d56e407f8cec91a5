"""`debug_nans`."""

import contextvars
import threading

import numpy as np
import pytest

import xparray as xp
from tests.autodiff.cases import CASES
from tests.autodiff.test_table import loss_of, point_and_direction
from tests.control.support import assert_close, recorded
from xparray import extra, special

X, ZERO = xp.asarray([1.0, -1.0]), xp.zeros(2)


def forward(x):
    y = x * 2
    z = xp.log(y)
    return xp.sum(z + 1)


def backward(x):
    y = xp.sqrt(x)
    return xp.sum(y * x)


def looping(f):
    return lambda x: xp.fori_loop(0, 3, lambda i, total: total + xp.cond(i == 2, f, xp.sum, x), x[0])


def report(f, *args):
    with xp.debug_nans(), pytest.raises(FloatingPointError) as caught:
        f(*args)
    return str(caught.value)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        xp.jit,
        xp.grad,
        lambda f: xp.jit(looping(f)),
        lambda f: recorded(xp.grad(xp.remat(looping(f)))),
        lambda f: lambda x: xp.vmap(f)(xp.stack([x * x, x])),
        lambda f: lambda x: xp.jvp(f, (x,), (x,)),
        lambda f: lambda x: f(x.to_device("sim:gpu")),
    ],
)
def test_it_names_the_op_and_its_line(transform):
    assert report(transform(forward), X).splitlines() == [
        "debug_nans: a NaN was made by log at",
        f'  File "{__file__}", line {forward.__code__.co_firstlineno + 2}, in forward',
        "    z = xp.log(y)",
    ]


@pytest.mark.parametrize("f", [xp.grad(backward), xp.jit(xp.grad(backward)), recorded(xp.grad(looping(backward)))])
def test_in_a_backward_pass(f):
    found = report(f, ZERO)
    assert "the backward pass of sqrt" in found and "y = xp.sqrt(x)" in found


def test_in_a_tangent_and_in_a_sum_of_gradients():
    assert "the tangent of sqrt" in report(xp.jvp, backward, (ZERO,), (ZERO,))
    assert "adding the gradients" in report(xp.grad(lambda x: xp.sum(xp.sqrt(x) - xp.sqrt(x))), ZERO)


@pytest.mark.parametrize("wrap", [lambda f: f, recorded], ids=["plain", "traced"])
@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("sum", xp.sum),
        ("mean", xp.mean),
        ("matmul", lambda x: x @ xp.abs(x)),
        ("subtract", lambda x: x - x),
        ("multiply", lambda x: 0 * x),
        ("cumulative_sum", xp.cumulative_sum),
        ("fft", lambda x: xp.fft.rfft(x)),
        ("softmax", special.softmax),
        ("ndtri", special.ndtri),
        ("logit", special.logit),
        ("exp", lambda x: xp.exp(x[:1] + xp.asarray([complex(0, xp.inf)]))),
    ],
)
def test_each_kind_of_op(wrap, name, f):
    assert name in report(wrap(f), X * xp.inf).splitlines()[0]


def test_a_write_that_would_make_a_nan_is_not_made():
    x = X * xp.inf
    assert "subtract" in report(x.__isub__, x)
    assert xp.all(xp.isinf(x))


def test_only_the_block_and_its_context_are_checked():
    f, found = xp.jit(forward), []
    assert xp.isnan(f(X)) and report(f, X) and xp.isnan(f(X))
    with xp.debug_nans():
        thread = threading.Thread(target=contextvars.Context().run, args=[lambda: found.append(f(X))])
        thread.start()
        thread.join()
    assert xp.isnan(found[0])


def test_what_is_passed_on_or_dropped_raises_nothing():
    gaps = xp.asarray([xp.nan, 1.0])
    with xp.debug_nans():
        assert xp.isnan(xp.sum(xp.exp(gaps) + xp.full(2, xp.nan) * xp.where(X > 0, xp.nan, X)))
        assert_close(xp.grad(lambda x: xp.sum(xp.where(x > 0, xp.sqrt(x), 0.0)))(ZERO), ZERO)
        assert_close(xp.grad(xp.linalg.vector_norm)(ZERO), ZERO)
        assert_close(xp.grad(lambda x: xp.sum(special.xlogy(0.0, x)))(ZERO), ZERO)
        assert_close(xp.vmap(lambda x: xp.cond(x > 0, xp.log, xp.abs, x))(X), np.array([0.0, 1.0]))
        with extra.errstate(invalid="ignore"):
            assert xp.isnan(forward(X))
    assert "log" in report(xp.log, xp.asarray([xp.nan, -1.0]))


def test_no_function_raises_a_false_alarm():
    with xp.debug_nans():
        for name, row in CASES.items():
            point = point_and_direction(name, row.kinds[0])[0]
            assert xp.isfinite(xp.value_and_grad(loss_of(row))(point)[0] + loss_of(row)(point)), name


def test_the_slope_of_log_ndtr_is_no_false_alarm():
    with xp.debug_nans():
        assert xp.grad(xp.special.log_ndtr)(xp.asarray(-xp.inf)) == xp.inf

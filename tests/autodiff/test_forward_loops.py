"""Forward mode through recorded loops and branches, against the Python loops that they are outside a recording."""

import pytest
from numpy.testing import assert_allclose

import xparray as xp

X, T = xp.asarray([0.5, 1.5, -0.7]), xp.asarray([1.0, -3.0, 0.5])


def late_tangents(x):
    """A tangent takes two steps to reach the last carry, and never reaches the clock, whose root is steep at 0."""

    def step(carry, each):
        clock, a, b, c = carry
        return (clock + 1.0, a + each * xp.sqrt(clock), a * x[0], xp.sin(b) + c), (clock, c * each)

    return xp.scan(step, (xp.asarray(0.0), *xp.unstack(xp.ones(3))), xp.concat([x, x]), reverse=True)


def until_large(x):
    return xp.while_loop(lambda c: xp.sum(c[1] ** 2) < 50.0, lambda c: (c[0] + 1, c[1] * 1.5 + x), (0, xp.ones(3)))


def branches(x):
    def step(i, y):
        return xp.cond(y[0] > 1.0, lambda: xp.ones(3) * 0.5, lambda: xp.exp(y * x))

    return xp.fori_loop(0, 5, step, x)


def written(x):
    rows = xp.zeros((4, 3))

    def step(i, _):
        rows[i, ...] = xp.sin(rows[i - 1, ...]) + x

    xp.fori_loop(1, 4, step, None)
    return xp.extra.dynamic_update_slice(rows, xp.extra.dynamic_slice(rows, (2, 1), (2, 2)), (0, 0))


PROGRAMS = [late_tangents, until_large, branches, written]


def close(found, expected):
    for a, b in zip(xp.tree.leaves(found), xp.tree.leaves(expected), strict=True):
        assert (a is None and b is None) or assert_allclose(a, b, rtol=1e-11, atol=1e-13) is None


@pytest.mark.parametrize("program", PROGRAMS)
def test_tangents(program):
    expected = xp.jvp(program, (X,), (T,))
    close(xp.jvp(xp.remat(program), (X,), (T,)), expected)
    close(xp.jit(lambda x, t: xp.jvp(xp.remat(program), (x,), (t,)))(X, T), expected)


@pytest.mark.parametrize("program", PROGRAMS)
def test_both_orders_of_the_two_modes(program):
    def loss(x):
        return sum(xp.sum(xp.sin(y)) for y in xp.tree.leaves(program(x)) if y.dtype == xp.float64)

    expected = xp.jvp(xp.grad(loss), (X,), (T,))[1]
    close(xp.jvp(xp.grad(xp.remat(loss)), (X,), (T,))[1], expected)
    close(xp.grad(lambda x: xp.jvp(xp.remat(loss), (x,), (T,))[1])(X), expected)

"""Random nests of loops and branches give the values and derivatives of plain Python loops.

XPARRAY_RANDOM_LOOPS sets how many programs are tried.
"""

import os
import random

import numpy as np
import pytest

import xparray as xp
from tests.batching.support import looped
from tests.control.support import Plain, assert_close, recorded

COUNT = int(os.environ.get("XPARRAY_RANDOM_LOOPS", "12"))
SIZE = 16


@xp.custom_vjp
def squashed(x):
    return xp.tanh(x)


squashed.defvjp(lambda x: (squashed(x), x), lambda x, g: (2 * g * xp.cos(x),))  # not the true derivative


class Program:
    """Each statement adds a vector to those in scope. A body's text depends on its seed alone."""

    def __init__(self, flow, weights, table):
        self.flow, self.weights, self.table = flow, weights, table
        self.state, self.count = xp.zeros(SIZE), xp.zeros((), dtype=xp.int64)

    def block(self, seed, scope, depth):
        rng, scope = random.Random(seed), list(scope)
        for _ in range(rng.randint(2, 3)):
            a, b = rng.choice(scope[-3:]), rng.choice(scope)
            if depth and rng.random() < 0.6:
                nest = rng.choice([self.scan, self.scan, self.while_loop, self.fori_loop, self.cond, self.remat])
                inner = rng.random()
                scope.append(nest(rng, a, b, lambda *own, s=inner: self.block(s, [*scope, *own], depth - 1)))
            else:
                scope.append(self.simple(rng, a, b))
        return 0.6 * scope[-1] + 0.3 * scope[-2]

    def simple(self, rng, a, b):
        row = self.count % 5
        return rng.choice(
            [
                lambda: xp.sin(a) * xp.cos(b),
                lambda: xp.tanh(a @ self.weights + b),
                lambda: xp.tanh(self.weights.T @ a),
                lambda: xp.where(a > 0.1, xp.sqrt(xp.abs(a) + 1), b),
                lambda: a * self.table[row, ...],
                lambda: xp.roll(a, 1) - xp.mean(b),
                lambda: xp.stop_gradient(a) * xp.sin(b),
                lambda: squashed(a) + b,
                lambda: xp.extra.dynamic_update_slice(a, xp.extra.dynamic_slice(b, (row,), (4,)), (row + 2,)),
                lambda: self.write(a),
                lambda: self.write_part(a),
                lambda: xp.sin(self.state) + a,
            ]
        )()

    def write(self, a):
        self.state *= 0.5
        self.state += a
        self.count += 1
        return a

    def write_part(self, a):
        self.state[2:5] = a[:3] * xp.cos(self.state[:3])
        return xp.asarray(self.state, copy=True)

    def scan(self, rng, a, b, body):
        def step(carry, x):
            new = body(carry["a"], x) if swaps else body(x, carry["b"], carry["a"])
            return {"a": carry["b"], "b": new} if swaps else {"a": new, "b": carry["b"]}, (new, carry["a"] * x)

        swaps, uses = rng.random() < 0.5, rng.randrange(4)
        xs = self.table[: rng.choice([1, 3]), ...] * b
        final, ys = self.flow.scan(step, {"a": a, "b": b}, xs, reverse=rng.random() < 0.5)
        return [final["a"], ys[0][0, ...], xp.mean(ys[1], axis=0), final["b"] - ys[0][-1, ...]][uses]

    def while_loop(self, rng, a, b, body):
        limit = rng.randint(0, 2) + xp.astype(b[0] > 0.01, xp.int64)
        return self.flow.while_loop(lambda c: c[0] < limit, lambda c: (c[0] + 1, body(c[1])), (0, a))[1]

    def fori_loop(self, rng, a, b, body):
        upper = rng.choice([3, 2 + self.count % 2])
        return self.flow.fori_loop(1, upper, lambda i, c: body(self.table[i, ...], c), a)

    def cond(self, rng, a, b, body):
        return self.flow.cond(a[1] > b[0] + 0.01, body, lambda x: xp.cos(x) * b, a)

    def remat(self, rng, a, b, body):
        return self.flow.remat(body)(a)


def loss_of(flow, seed, depth):
    def loss(x, weights, table):
        program = Program(flow, weights, table)
        return xp.sum(xp.sin(program.block(seed, [x, xp.cos(x)], depth)) + program.state**2)

    return loss


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [xp.asarray(0.5 * rng.standard_normal(shape)) for shape in [(SIZE,), (SIZE, SIZE), (5, SIZE)]]


def first_order(flow, seed):
    return xp.value_and_grad(loss_of(flow, seed, 2), argnums=[(0, 1, 2), (0,), (1, 2)][seed % 3])


def second_order(flow, seed):
    slope = xp.grad(loss_of(flow, seed, 1), argnums=(0, 1, 2))
    return xp.grad(lambda *given: sum(xp.sum(xp.sin(g)) for g in slope(*given)), argnums=(0, 1, 2))


@pytest.mark.parametrize("seed", range(COUNT))
def test_values_and_gradients(seed):
    given = arguments(seed)
    expected = first_order(Plain, seed)(*given)
    assert_close(loss_of(xp, seed, 2)(*given), expected[0])
    assert_close(first_order(xp, seed)(*given), expected)
    assert_close(recorded(first_order(xp, seed))(*given), expected)


@pytest.mark.parametrize("seed", range(COUNT // 3))
def test_second_derivatives(seed):
    given = arguments(seed)
    expected = second_order(Plain, seed)(*given)
    assert_close(second_order(xp, seed)(*given), expected, 1e-8)
    assert_close(recorded(second_order(xp, seed))(*given), expected, 1e-8)


@pytest.mark.parametrize("seed", range(COUNT // 3))
def test_tangents(seed):
    def along(f):
        return lambda *given: xp.jvp(f, given, [None if at == seed % 4 else xp.cos(x) for at, x in enumerate(given)])

    given = arguments(seed)
    assert_close(recorded(along(loss_of(xp, seed, 2)))(*given), along(loss_of(Plain, seed, 2))(*given))
    slope, plain_slope = (xp.grad(loss_of(flow, seed, 1), argnums=(0, 1, 2)) for flow in (xp, Plain))
    assert_close(recorded(along(slope))(*given), along(plain_slope)(*given), 1e-8)


@pytest.mark.parametrize("seed", range(COUNT // 6))
def test_compiled(seed):
    given = arguments(seed)
    assert_close(xp.jit(first_order(xp, seed))(*given), first_order(Plain, seed)(*given))


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_lanes(seed):
    axes = [(0, None, None), (0, 0, 0), (None, None, 0), (None, 0, None)][seed % 4]
    columns = zip(*[arguments(seed + lane) for lane in range(3)])
    given = [column[0] if axis is None else xp.stack(column) for column, axis in zip(columns, axes)]
    values, slopes = looped(first_order(Plain, seed), axes)(*given)
    assert_close(xp.vmap(first_order(xp, seed), axes)(*given), (values, slopes))

    def outside(over, flow):
        total = xp.grad(lambda *given: xp.sum(xp.sin(over(loss_of(flow, seed, 1), axes)(*given))), argnums=(0, 1, 2))
        return lambda *given: xp.jvp(total, given, [xp.cos(x) for x in given])

    wrap = xp.jit if seed % 6 == 5 else recorded
    assert_close(wrap(outside(xp.vmap, xp))(*given), outside(looped, Plain)(*given), 1e-8)

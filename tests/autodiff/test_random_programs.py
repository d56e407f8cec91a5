"""Seeded programs in which masked, sliced, gathered and broadcast cotangents meet in every order."""

import random

import numpy as np
import pytest

import xparray as xp
import xparray.testing


class Builder:
    """Takes random steps, each from arrays made so far. The choices depend on shapes alone."""

    def __init__(self, seed, arguments):
        self.random, self.arrays = random.Random(seed), list(arguments)

    def partner(self, x):
        """An array that broadcasts to `x`."""
        fitting = [y for y in self.arrays if y.ndim == 0 or y.shape in (x.shape, x.shape[-1:], (x.shape[0], 1))]
        return self.random.choice(fitting)

    def key(self, x):
        starts = [self.random.randrange(size) for size in x.shape]
        return tuple(slice(start, None, self.random.choice([1, 1, 2, -1])) for start in starts)

    def written(self, x):
        y, key = x * 1.0, self.key(x)
        y[key] *= self.partner(y[key])
        return y

    def taken(self, x):
        return xp.take(x, xp.asarray(self.random.choices(range(x.shape[0]), k=3)), axis=0)

    def multiplied(self, x):
        for _ in range(self.random.choice([1, 3])):
            x = 0.3 * xp.sin(0.1 * xp.real(x @ x.T)) @ x
        return x

    def step(self):
        x = self.random.choice([each for each in self.arrays if each.ndim == 2][-4:])
        steps = [
            lambda: xp.sin(0.5 * x),
            lambda: x * self.partner(x) - self.partner(x),
            lambda: self.partner(x) / (3.0 + xp.real(x) ** 2),
            lambda: xp.where(xp.real(self.partner(x)) > 0.1, x, self.partner(x)),
            lambda: xp.where(xp.real(x) > 0.1, 0.0, x),
            lambda: x[self.key(x)],
            lambda: x.T,
            lambda: xp.sum(x, axis=self.random.randrange(2), keepdims=True),
            lambda: xp.concat([x, xp.conj(x)]),
            lambda: self.written(x),
            lambda: self.taken(x),
            lambda: self.multiplied(x),
        ]
        self.arrays.append(self.random.choice(steps)())


@pytest.mark.parametrize("seed", range(100))
def test_two_orders_match_finite_differences(seed):
    def program(*arguments):
        builder = Builder(seed, arguments)
        for _ in range(14):
            builder.step()
        return [xp.where(xp.real(y) < 0.7, xp.sin(0.3 * y), 0.0) for y in builder.arrays[-4:]]

    rng = np.random.default_rng(seed)
    parts = [rng.uniform(-1, 1, (2, *shape)) for shape in [(4, 4), (4,), (4, 1), ()]]
    point = [xp.asarray(np.asarray(real if seed % 4 else real + 1j * imaginary)) for real, imaginary in parts]
    xp.testing.check_grads(program, *point, order=2, rtol=1e-5)

    def loss(arguments):
        return sum(xp.sum(xp.real(y)) for y in program(*arguments))

    gradient, direction = xp.grad(loss), [xp.cos(3.0 * x) for x in point]
    slope = sum(xp.sum(xp.real(xp.conj(g) * d)) for g, d in zip(gradient(point), direction))
    np.testing.assert_allclose(xp.jvp(loss, (point,), (direction,))[1], slope, rtol=1e-9, atol=1e-11)
    if seed % 10 == 0:
        for jitted, plain in zip(xp.jit(gradient)(point), gradient(point)):
            np.testing.assert_allclose(jitted, plain, rtol=1e-9, atol=1e-11)

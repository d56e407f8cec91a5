"""Seeded random programs over closures, modules and conversions, called again and again while their state changes.

`python -m tests.tracing.test_random_state FIRST COUNT` runs more of them.
"""

import functools
import random
import sys
import warnings

import numpy as np
import pytest

import xparray as xp
from xparray import nn


class Layer(nn.Module):
    def __init__(self, scale):
        self.weight, self.total, self.shift = xp.full(3, scale), xp.zeros(3), 1.0
        self.step = self.forward

    def forward(self, x):
        return x * self.weight + self.shift if self.training else x - self.total

    def rebind(self, x):
        self.total = x * 0.5 + self.total
        return x

    def write(self, x):
        self.total += x
        return x + self.total

    def evaluate(self, x):
        return self.eval()(x)


class World:
    """State, and the ways in which a function may use it and its caller may change it."""

    def __init__(self, draw):
        self.draw = draw
        self.layers = [Layer(0.5), Layer(-1.0)]
        self.parent = nn.Module()
        self.parent.first, self.parent.second = draw.choices(self.layers, k=2)
        self.table, self.numbers, self.array = np.arange(3.0), [1.0, 2.0, 3.0], xp.ones(3)
        self.generator = xp.random.default_rng(0)

    def use(self):
        layer, parent, table, numbers, array = (
            self.draw.choice(self.layers),
            self.parent,
            self.table,
            self.numbers,
            self.array,
        )
        return self.draw.choice(
            [
                layer,
                layer.step,
                layer.rebind,
                layer.write,
                layer.evaluate,
                functools.partial(Layer.forward, layer),
                lambda x: parent.second(parent.first.evaluate(x)),
                lambda x: xp.grad(lambda m: xp.sum(m.step(x) * m.weight))(layer).weight,
                lambda x: x + xp.asarray(table),
                lambda x: x * xp.asarray(table[::-1], dtype=xp.float32),
                lambda x: x - xp.asarray([table, table], copy=True)[1, :],
                lambda x: x + xp.asarray(numbers),
                lambda x: x + array.__iadd__(1.0),
                lambda x: x + self.generator.random(3),
                lambda x: x * xp.prod(xp.clip(x, -2.0, 2.0)),
            ]
        )

    def change(self):
        layer, number = self.draw.choice(self.layers), self.draw.randint(-4, 4) / 2
        self.draw.choice(
            [
                layer.train,
                layer.eval,
                lambda: setattr(layer, "shift", number),
                lambda: setattr(layer, "weight", xp.full(3, number)),
                lambda: setattr(layer, "total", self.array),
                lambda: setattr(self.parent, "first", layer),
                lambda: layer.weight.__iadd__(number),
                lambda: self.table.fill(number),
                lambda: self.numbers.__setitem__(0, number),
                lambda: self.array.__imul__(number),
            ]
        )()

    def state(self):
        return [self.array, *[each for m in self.layers for each in (m.weight, m.total, xp.asarray(m.training))]]


def history(seed, wrap):
    draw = random.Random(seed)
    world = World(draw)
    uses = [world.use() for _ in range(draw.randint(1, 4))]
    uses = [wrap(use) if draw.random() < 0.2 else use for use in uses]
    passed = draw.randint(0, len(uses))
    closed_over, given = uses[passed:], [use if type(use) is not Layer else use.forward for use in uses[:passed]]
    function = wrap(lambda x, given: functools.reduce(lambda y, use: use(y), [*given, *closed_over], x))
    for call in range(6):
        result = function(xp.arange(3.0) - call, given)
        yield np.array([xp.to_numpy(xp.broadcast_to(each, (3,))) for each in (result, *world.state())])
        for _ in range(draw.randrange(3)):
            world.change()


def check_program(seed):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit.*has been traced")
        np.testing.assert_allclose(
            list(history(seed, xp.jit)), list(history(seed, lambda f: f)), rtol=1e-12, atol=1e-12
        )


@pytest.mark.parametrize("seed", range(20))
def test_jit_follows_changing_state(seed):
    check_program(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for each in range(first, first + count):
        print(each, end=" ", flush=True)
        check_program(each)

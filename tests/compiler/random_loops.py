"""Seeded random programs with nested loops and branches, run as plain Python loops and under jit.

`python -m tests.compiler.random_loops FIRST COUNT` runs more of them than the test suite does.
"""

import random
import sys

import numpy as np

import xparray as xp
from tests.compiler.random_programs import DTYPES, Writer, assert_identical, kind_of, random_data, run_seeds

SIZES = [0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 9, 17, 40, 67]
PLAIN = "unary binary binary binary extreme math cast where subscript permute reshape join roll reduce gather library"
STEPS = f"{PLAIN} mutate window update update scatter scatter"


def copies(arrays):
    return [xp.asarray(x, copy=True) for x in arrays]


class LoopWriter(Writer):
    def __init__(self, seed, inputs, depth):
        super().__init__(seed, inputs)
        self.depth = depth

    def some(self, least, most):
        return copies([self.pick() for _ in range(self.random.randint(least, most))])

    def position(self, limit):
        """A 0-d index below `limit`, which depends on an array."""
        return xp.count_nonzero(self.pick()) * 7 % limit

    def place(self, x):
        sizes = tuple(self.random.choice([size, min(size, 1), self.random.randint(0, size)]) for size in x.shape)
        return tuple(self.position(whole - size + 1) for whole, size in zip(x.shape, sizes)), sizes

    def window(self, x):
        return xp.extra.dynamic_slice(x, *self.place(x))

    def update(self, x):
        starts, sizes = self.place(x)
        return xp.extra.dynamic_update_slice(x, xp.broadcast_to(self.partner(x, sizes), sizes), starts)

    def scatter(self, x):
        if not x.ndim or not x.size or self.random.random() < 0.6:
            return super().scatter(x)
        shape = self.random.choice([(1,), (3,), (20,)])
        rows = xp.broadcast_to(self.indices(x, shape, x.shape[0]), shape)
        values = xp.broadcast_to(self.partner(x, (*shape, *x.shape[1:])), (*shape, *x.shape[1:]))
        (x,) = copies([x])
        with xp.strictness("allow"):
            x[(rows, *[self.position(size) for size in x.shape[1:]])] = xp.reshape(values, (shape[0], -1))[:, 0]
        return x

    def body(self):
        """A function of the carries and more arrays. It gives the next carries, and some other results."""
        seed, captured = self.random.random(), self.some(0, 2)

        def run(carries, others=()):
            writer = LoopWriter(seed, copies([*others, *captured, *carries]), self.depth - 1)
            results = writer.run()
            return [writer.successor(x) for x in writer.inputs[len(writer.inputs) - len(carries) :]], results

        return run

    def successor(self, x):
        alike = [y for y in self.pool if (y.shape, y.dtype) == (x.shape, x.dtype)]
        way = self.random.random()
        if way < 0.4:
            return self.random.choice(alike)
        if way < 0.6:
            changed = self.random.choice([self.update, self.scatter])(x)
            return x if changed is None else changed
        return xp.bitwise_xor(x, self.partner(x)) if kind_of(x) == "b" else x - self.partner(x)

    def kept(self, results):
        self.pool += results
        self.copies.update(map(id, results))

    def scan(self, x):
        body, length = self.body(), self.random.choice([1, 2, 3, 4, 5])
        xs = [xp.stack([xp.roll(y, shift) for shift in range(length)]) for y in self.some(0, 2) if y.ndim < 4]
        init = [x, *self.some(0, 2)]
        final, ys = xp.scan(body, init + init[: self.random.randint(0, 1)], xs, length, self.random.random() < 0.3)
        self.kept([*[y for y in ys if y.ndim < 5 and y.size < 20_000], *final])

    def while_loop(self, x):
        body, count = self.body(), self.position(4)
        start = xp.asarray(0, device=x.device), [x, *self.some(0, 2)]
        self.kept(xp.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, body(s[1], s[:1])[0]), start)[1])

    def cond(self, x):
        sides = [lambda state, body=body: body(state)[0] for body in (self.body(), self.body())]
        self.kept(xp.cond(self.position(2) == 0, *sides, [x, *self.some(0, 2)]))

    def run(self):
        self.copies = set()
        names = self.random.choices(STEPS.split(), k=self.random.randint(0, 5))
        for _ in range(self.random.choice([[0], [0, 0, 1], [0, 0, 1], [1, 1, 2]][self.depth])):
            names.insert(self.random.randint(0, len(names)), self.random.choice(["scan", "scan", "while_loop", "cond"]))
        for name in names:
            result = getattr(self, name)(self.pick())
            if result is not None:
                self.kept(copies([result]))
        return copies([self.pool[-1], *[self.pick() for _ in range(self.random.randint(0, 3))]])


def check_loops(seed):
    draw = random.Random(seed)
    shape = [draw.choice(SIZES[draw.random() < 0.9 :]) for _ in range(draw.choice([0, 1, 1, 2, 2, 2]))]
    if len(shape) == 2 and draw.random() < 0.1:
        shape = [draw.randint(200, 300), draw.randint(200, 300)]
    dtype = draw.choice(DTYPES)
    specs = [(seed + at, tuple(shape), dtype, draw.randrange(6)) for at in range(draw.randint(1, 3))]

    def program(*inputs):
        return LoopWriter(seed, inputs, 3).run()

    eager, traced = ([xp.asarray(random_data(*spec)) for spec in specs] for _ in range(2))
    with np.errstate(all="ignore"):
        expected = program(*eager)
    for actual, wanted in zip([*xp.jit(program)(*traced), *traced], [*expected, *eager], strict=True):
        assert_identical(actual, wanted)


if __name__ == "__main__":
    sys.exit(run_seeds(check_loops))

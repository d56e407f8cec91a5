"""Seeded random programs ruled by matrix products, run eagerly and under jit.

`python -m tests.compiler.random_products FIRST COUNT` runs more of them than the test suite does.

Factors are small multiples of 1/4, so that sums are exact in any order. Most seeds cut the axes into blocks at random
and join every kernel that may be joined, which takes small arrays down the paths of large ones.
"""

import contextlib
import hashlib
import math
import random
import sys
from unittest import mock

import numpy as np

import xparray as xp
from tests.compiler.random_programs import Writer, assert_identical, run_seeds, tame
from xparray._compiler.cpu import costs
from xparray._compiler.cpu.products import blocked, fusing, sizes

SIZES = [1, 2, 3, 5, 6, 7, 8, 10, 12, 16, 17, 24, 31, 33, 48, 49, 64, 65, 96, 100, 130, 200]
STEPS = "product product product attend weigh convolve convolve residual subscript permute reshape join reduce update"


@contextlib.contextmanager
def any_blocks(seed):
    draw = random.Random(seed)

    def counts(problem):
        most = map(sizes._units_in, problem.extents, problem.units)
        return (0, 0, True), tuple(max(least, draw.randint(1, each)) for least, each in zip(problem.least, most))

    with (
        mock.patch.object(sizes, "_counts", counts),
        mock.patch.object(fusing, "LARGE", 0),
        mock.patch.object(blocked, "_MAX_PACKED", 0 if seed % 3 == 0 else blocked._MAX_PACKED),
        mock.patch.object(costs, "_BANDS_FROM", 0),
        mock.patch.object(costs, "_BANDS", 2),
        mock.patch.object(costs, "_BLOCK_TERMS", 8 if seed % 5 == 0 else 1024),
        mock.patch.object(costs, "_SPLIT_PRODUCT_FROM", 0),
    ):
        yield


class ProductWriter(Writer):
    """`source` is a long vector, of which every new operand is a view."""

    def __init__(self, seed, source, *inputs):
        super().__init__(seed, inputs)
        self.source = source

    def operand(self, *shape):
        """An array of this shape, in any layout, and perhaps computed."""
        draw, count = self.random, len(shape)
        order = draw.sample(range(count), count) if draw.random() < 0.5 else list(range(count))
        step, margin = draw.choice([1, 1, 1, 1, 2, -1]), draw.choice([0, 0, 3])
        outer = [shape[axis] for axis in order]
        outer[-1] = outer[-1] * abs(step) + margin
        start = draw.randrange(17)
        if start + math.prod(outer) > self.source.size:
            return xp.ones(shape, dtype=self.source.dtype)
        x = xp.reshape(self.source[start : start + math.prod(outer)], tuple(outer))[..., margin:][..., ::step]
        x = xp.permute_dims(x, tuple(map(order.index, range(count))))
        return draw.choice([x, x, x, -x, xp.where(x > 0, x, 0.0)])

    def stack_for(self, x):
        stack = [size if self.random.random() < 0.8 else 1 for size in x.shape[:-2]]
        if x.size < 2000 and x.ndim < 4 and self.random.random() < 0.3:
            return [self.random.choice([2, 5]), *stack]
        return stack if self.random.random() < 0.6 else []

    def size(self, x):
        return self.random.choice([size for size in SIZES if size * x.size < 400_000 * min(x.shape[-2:])] or [1])

    def product(self, x):
        draw, stack = self.random.random(), self.stack_for(x)
        if draw < 0.1:
            return tame(x) @ self.operand(x.shape[-1])
        if draw < 0.6 or x.ndim < 2:
            return tame(x) @ self.operand(*stack, x.shape[-1], self.size(x))
        if draw < 0.7:
            return self.operand(x.shape[-2]) @ tame(x)
        return self.operand(*stack, self.size(x), x.shape[-2]) @ tame(x)

    def scores(self, x):
        """A product that is larger than its operands."""
        x = tame(x[..., : min(x.shape[-1], self.random.choice([5, 8, 16, 20]))])
        return x @ self.operand(*self.stack_for(x), self.size(x), x.shape[-1]).mT

    def values_for(self, scores):
        return self.operand(*self.stack_for(scores), scores.shape[-1], self.random.choice(SIZES[:10]))

    def attend(self, x):
        scores = self.scores(x)
        scores = xp.where(self.operand(*scores.shape[self.random.choice([-1, -2]) :]) > -2, scores, -8.0)
        weights = tame(scores - xp.max(scores, axis=self.random.choice([-1, -1, 0]), keepdims=True) + 3)
        result = weights @ self.values_for(weights)
        return result + xp.sum(weights, axis=-1, keepdims=True) if self.random.random() < 0.4 else result

    def weigh(self, x):
        weights = tame(self.scores(x) * 0.25)
        draw = self.random.random()
        if draw < 0.3:
            return self.reduce(weights)
        if draw < 0.5 and weights.ndim > 1:
            return weights.mT @ self.values_for(weights.mT)
        return weights @ self.values_for(weights) + (weights @ self.operand(weights.shape[-1], 1) if draw < 0.7 else 1)

    def convolve(self, x):
        if not 2 <= x.ndim <= 4 or x.size > 30_000:
            return None
        x = tame(xp.reshape(x, (1,) * (4 - x.ndim) + x.shape))
        size, step = self.random.choice([2, 3]), self.random.choice([1, 1, 2])
        for axis in (2, 3):
            edge = xp.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), dtype=x.dtype)
            x = xp.concat([edge, x, edge], axis=axis)
        height, width = (each - size + 1 for each in x.shape[2:])
        views = [x[:, :, i : i + height : step, j : j + width : step] for i in range(size) for j in range(size)]
        batch, _, rows, columns = views[0].shape
        if self.random.random() < 0.3:
            patches = xp.permute_dims(xp.stack(views, axis=self.random.choice([1, 2])), (0, 3, 4, 1, 2))
            patches = xp.reshape(patches, (batch * rows * columns, -1))
            return patches @ self.operand(patches.shape[1], self.random.choice(SIZES[:12]))
        patches = xp.reshape(xp.stack(views, axis=self.random.choice([1, 2])), (batch, -1, rows * columns))
        y = self.operand(self.random.choice(SIZES[:12]), patches.shape[1]) @ patches
        if self.random.random() < 0.3:
            self.pool.append(tame(y) @ patches.mT)
        return xp.reshape(y, (batch, -1, rows, columns))

    def residual(self, x):
        y = x + self.operand(*[size if self.random.random() < 0.7 else 1 for size in x.shape])
        return xp.where(y > 0, y, 0.0)

    def update(self, x):
        target = self.inputs[0]
        other = target if self.random.random() < 0.5 else self.operand(*target.shape)
        product = tame(other) @ self.operand(target.shape[-1], target.shape[-1])
        result = x + 0
        if self.random.random() < 0.5:
            target[...] = product
        else:
            target -= product
        self.pool = [target]  # views of it are stale now
        return result

    def run(self):
        for _ in range(self.random.randint(1, 5)):
            x = self.pick()
            if x.ndim and 0 < x.size < 100_000:
                result = getattr(self, self.random.choice(STEPS.split()))(x)
                self.pool += [] if result is None else [xp.astype(result, x.dtype, copy=False)]
        # Adding 0 hides the sign of a zero, which BLAS leaves open.
        return [each + 0 for each in (self.pool[-1], *[self.pick() for _ in range(self.random.choice([0, 0, 1]))])]


def check_program(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    dtype = draw.choice(["float32", "float32", "float64"])
    shape = [*[draw.choice([1, 2, 3, 7]) for _ in range(draw.choice([0, 0, 1, 2]))], *draw.choices(SIZES, k=2)]
    data = [(rng.integers(-12, 13, each) / 4).astype(dtype) for each in (100_000, shape)]
    order = draw.choice("CCCF")
    eager, traced = ([xp.asarray(np.array(each, order=order)) for each in data] for _ in range(2))

    def program(*inputs):
        return ProductWriter(seed, *inputs).run()

    with np.errstate(all="ignore"):
        expected = program(*eager)
    with any_blocks(seed) if seed % 4 else contextlib.nullcontext():
        results = xp.jit(program)(*traced)
    for actual, wanted in zip([*results, traced[1] + 0], [*expected, eager[1] + 0], strict=True):
        assert_identical(actual, wanted)


def digest():
    """Of the bits of some products that are large enough for threads to share."""
    x = np.random.default_rng(0).standard_normal((6000, 70), np.float32)
    f = xp.jit(lambda x: (x.T @ x, x[:, 0] @ x, x[:9, :] @ x.T, xp.tanh(x[:600, :] @ x.T) @ x))
    return hashlib.sha256(b"".join(each.tobytes() for each in f(x))).hexdigest()


if __name__ == "__main__":
    sys.exit(run_seeds(check_program))

"""Seeded random programs in which many products share a few operands, some of which are updated on the way.

`python -m tests.compiler.random_product_graphs FIRST COUNT` runs more of them than the test suite does.
"""

import contextlib
import random
import sys

import numpy as np

import xparray as xp
from tests.compiler.random_products import any_blocks
from tests.compiler.random_programs import run_seeds
from tests.compiler.support import run_both


def grown(draw, arrays, steps, may_write):
    """`arrays`, all stacks of square matrices, and more that are made from them."""
    pool, weights = list(arrays), arrays[1:]

    def pick():
        return draw.choice(pool[-4:] if draw.random() < 0.6 else pool)

    def weight():
        w = draw.choice(weights)
        return draw.choice([w, w.mT, w.mT, w.mT, xp.broadcast_to(w[..., :1].mT, w.shape), pick().mT])

    def looped(x, seed):
        def step(h, _):
            return xp.broadcast_to(xp.sin(grown(random.Random(seed), [h, *weights], 4, False)[-1]), h.shape), None

        return xp.scan(step, x + 0 * sum(weights), xp.arange(2))[0]

    for _ in range(steps):
        kind, x = draw.randrange(12 if may_write else 10), pick()
        if kind < 5:
            pool.append(x @ weight() if kind else weight() @ x)
        elif kind < 8:
            pool.append(x * pick() if kind < 7 else xp.tanh(x + pick()))
        elif kind < 10:
            pool.append(x - xp.mean(pick(), axis=draw.choice([-1, -2]), keepdims=True))
        elif kind == 10:
            pool.append(looped(x, draw.random()))
        else:
            target = draw.choice(weights)
            pool = [each + 0 if each is target else each for each in pool]
            target -= xp.tanh(x) if x.shape == target.shape else 0.1 * target @ target.mT
    return pool


def check_graph(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    size, stack = draw.choice([9, 20, 33, 70, 100]), draw.choice([(), (), (2,), (2, 3)])
    shapes = [stack, *[draw.choice([(), stack]) for _ in range(draw.choice([1, 2]))]]
    arrays = [xp.asarray(rng.standard_normal((*each, size, size)) / size**0.5) for each in shapes]

    def program(*arrays):
        draw = random.Random(seed)
        pool = grown(draw, arrays, draw.randint(4, 14), True)
        return [each + 0 for each in (sum(pool[-3:]), *draw.sample(pool, 2))]

    with any_blocks(seed) if seed % 4 else contextlib.nullcontext():
        run_both(program, *arrays, rtol=1e-9)


if __name__ == "__main__":
    sys.exit(run_seeds(check_graph))

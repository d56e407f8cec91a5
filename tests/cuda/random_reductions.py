"""Random programs of broadcasts and reductions, nested in each other. Integers make every order of a sum exact."""

import random

import numpy as np

import xparray as xp
from tests.cuda.support import against_eager

SIZES = (1, 2, 3, 5, 9, 9, 17, 17, 40, 70, 300)
MAX_ELEMENTS = 60_000


def _program(seed, inputs):
    """Every array has three axes, each of full length or of 1."""
    draw, pool = random.Random(seed), list(inputs)
    for _ in range(draw.randint(2, 10)):
        x, y, way = pool[-1 if draw.random() < 0.6 else draw.randrange(len(pool))], draw.choice(pool), draw.random()
        axes = tuple(draw.sample(range(3), draw.choice([1, 1, 1, 2, 3])))
        if way < 0.4:
            pool.append(draw.choice([xp.add, xp.multiply, xp.bitwise_xor, xp.maximum])(x, y))
        elif way < 0.8:
            pool.append(draw.choice([xp.sum, xp.sum, xp.max, xp.min])(x, axis=axes, keepdims=True))
        elif way < 0.85:
            pool.append(xp.argmax(x, axis=axes[0], keepdims=True))
        elif way < 0.9:
            pool.append(xp.roll(x, draw.randint(1, 3), axis=axes[0]))
        elif way < 0.95:
            pool.append(xp.take(x, xp.reshape(inputs[0], (-1,))[: x.shape[0]] % x.shape[0], axis=0))
        elif xp.broadcast_shapes(x.shape, inputs[0].shape) == inputs[0].shape:
            inputs[0][...] += x
    return pool[-1], draw.choice(pool)


def check_reductions(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    while np.prod(whole := draw.choices(SIZES, k=3)) > MAX_ELEMENTS:
        pass
    shapes = [whole, *[[size if draw.random() < 0.6 else 1 for size in whole] for _ in range(2)]]
    orders = [draw.sample(range(3), 3) for _ in shapes]
    inputs = [rng.integers(-99, 99, np.take(shape, np.argsort(order))) for shape, order in zip(shapes, orders)]
    against_eager(lambda *arrays: _program(seed, list(map(xp.permute_dims, arrays, map(tuple, orders)))), *inputs)

"""Seeded random programs, run eagerly and under jit.

`python -m tests.compiler.random_programs FIRST COUNT` runs more of them than the test suite does.

Values are small multiples of 1/4, with some NaN, infinities and signed zeros. Ops whose rounding may differ under jit
come last or are rounded back to such values, so that results can be compared exactly.
"""

import contextlib
import math
import random
import sys

import numpy as np

import xparray as xp
from tests.compiler.support import every_pass

DTYPES = ["float32", "float64"] * 4 + ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"]
DTYPES += ["complex64", "complex128"] * 2
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 33, 40, 67]
MATH = "exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split()  # noqa: SIM905
UNARY = {
    "f": "negative abs sign floor ceil trunc round isnan isinf isfinite square sqrt reciprocal",
    "i": "negative abs sign square bitwise_invert round isnan",
    "b": "logical_not bitwise_invert",
    "c": "negative conj real imag round isnan isinf isfinite",
}
COMPARISONS = "equal not_equal less less_equal greater greater_equal"
BINARY = {
    "f": f"add add subtract multiply multiply divide floor_divide remainder nextafter {COMPARISONS}",
    "i": "add subtract multiply floor_divide remainder maximum minimum bitwise_and bitwise_or bitwise_xor "
    f"bitwise_left_shift bitwise_right_shift {COMPARISONS}",
    "b": "logical_and logical_or logical_xor equal not_equal bitwise_and",
    "c": "add subtract equal not_equal",
}
STEPS = (
    "unary binary binary binary extreme power math cast where outer subscript subscript permute reshape join roll "
    "grow reduce reduce centre gather scatter library mutate mutate"
)


def kind_of(x):
    return np.dtype(x.dtype._name).kind.replace("u", "i")


def random_data(seed, shape, dtype, layout):
    """An array in C order, Fortran order, reversed or with gaps."""
    rng = np.random.default_rng(seed)
    if dtype.startswith("float"):
        data = rng.integers(-12, 13, shape) / 4
        special = rng.choice([np.nan, np.inf, -np.inf, -0.0], shape)
        data = np.where(rng.random(shape) < rng.choice([0, 0.01, 0.2]), special, data)
    elif dtype.startswith("complex"):
        data = np.empty(shape, dtype)
        data.real, data.imag = (random_data(2 * seed + part, shape, "float64", 0) for part in range(2))
    elif dtype == "bool":
        data = rng.random(shape) < 0.6
    else:
        limits = np.iinfo(dtype)
        extremes = rng.choice(np.array([limits.min, limits.max], dtype), shape)
        data = np.where(rng.random(shape) < 0.1, extremes, rng.integers(-4, 9, shape).astype(dtype))
    data = np.array(data, dtype, order="F" if layout == 1 else "C")
    if layout == 2 and data.ndim:
        return np.flip(data)
    if layout == 3 and data.ndim:
        step = 2 + seed % 5
        return np.repeat(data, step, axis=-1)[..., ::step]
    return data


def tame(x):
    """Finite multiples of 1/4, whose sums are exact in any order."""
    if kind_of(x) == "c":
        return tame(xp.real(x)) + 1j * tame(xp.imag(x))
    return xp.round(xp.clip(xp.where(xp.isnan(x), 1.0, x), -4.0, 4.0) * 4) / 4


class Writer:
    """Draws each step from the shapes and dtypes so far, so one seed gives one program however it is run."""

    def __init__(self, seed, inputs):
        self.random = random.Random(seed)
        self.inputs, self.pool = list(inputs), list(inputs)

    def pick(self):
        return self.random.choice(self.pool[-3:] if self.random.random() < 0.6 else self.pool)

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def some_axes(self, x):
        return tuple(axis for axis in range(x.ndim) if self.random.random() < 0.5)

    def converted(self, x, dtype):
        if kind_of(x) == "c" and not xp.isdtype(dtype, ("complex floating", "bool")):
            x = xp.imag(x)
        if kind_of(x) == "f" and xp.isdtype(dtype, "integral"):
            x = xp.abs(tame(x))
        return xp.astype(x, dtype)

    def partner(self, x, shape=None):
        """An array of `x`'s dtype that broadcasts to `shape`."""
        shape = x.shape if shape is None else shape
        fits = [
            y
            for y in self.pool
            if y.ndim <= len(shape) and all(a in (1, b) for a, b in zip(y.shape[::-1], shape[::-1]))
        ]
        if fits and self.random.random() < 0.85:
            return self.converted(self.random.choice(fits), x.dtype)
        return xp.astype(xp.reshape(xp.arange(math.prod(shape), device=x.device) % 7, shape), x.dtype)

    def key(self, x):
        key = []
        for size in x.shape:
            a, b = sorted(self.random.randint(0, size) for _ in range(2))
            options = [slice(None), slice(None), slice(a, b), slice(a, None), slice(None, b), slice(None, None, -1)]
            options += [slice(a, None, self.random.randint(2, 5)), slice(None, None, -2)]
            key.append(self.random.choice(options + [self.random.randrange(-size, size)] * 2 if size else options))
        return (*key, ...)

    def indices(self, x, shape, size):
        return xp.astype(self.converted(self.partner(x, shape), xp.uint8), xp.int64) % (2 * size) - size

    def unary(self, x):
        return getattr(xp, self.random.choice(UNARY[kind_of(x)].split()))(x)

    def binary(self, x):
        name = self.random.choice(BINARY[kind_of(x)].split())
        scalar = {"f": [0.5, 2.0, -3.0, 1.0, 0.0, 0.1], "i": [1, 2, 3, 7, 8, 70], "b": [True, False]}
        scalar = scalar.get(kind_of(x), [1, 0.5j, -2 + 1j])
        y = self.random.choice(scalar) if self.random.random() < 0.3 else self.partner(x)
        return getattr(xp, name)(*self.random.choice([(x, y), (y, x)]))

    def extreme(self, x):
        # Adding 0 hides the sign of a zero, which the standard leaves open here.
        if kind_of(x) in "fi":
            return self.random.choice([xp.maximum, xp.minimum])(x, self.partner(x)) + 0

    def product(self, x, y):
        """Whether a complex product has two roundings or three depends on the processor."""
        x, y = (xp.where(xp.isfinite(z), tame(z), xp.nan) if kind_of(z) == "c" else z for z in (x, y))
        return x * y

    def power(self, x):
        if kind_of(x) == "c":
            return self.product(x, self.partner(x))
        if kind_of(x) == "i":
            return x ** self.random.choice([0, 2, 5, self.partner(x) & 7])
        return x ** self.random.choice([0, 1, 2]) if kind_of(x) == "f" else None

    def math(self, x):
        if kind_of(x) == "c":
            function = self.random.choice([xp.exp, xp.sqrt, xp.abs, xp.sin, xp.acos, lambda z: (1 + 2j) / (z + 5)])
            return xp.round(function(tame(x) / 2) * 4 + (0.3183 + 0.3183j)) / 4 + 0
        if kind_of(x) == "f":
            return xp.floor(getattr(xp, self.random.choice(MATH))(tame(x)) * 4 + 0.3183) / 4

    def cast(self, x):
        return self.converted(x, xp.DType(self.random.choice(DTYPES)))

    def where(self, x):
        return xp.where(xp.astype(self.partner(x), xp.bool), x, self.partner(x))

    def outer(self, x):
        y = self.pick()
        if x.size * y.size < 200_000 and x.ndim + y.ndim < 5 and kind_of(x) != "b":
            return x[(..., *[None] * y.ndim)] - self.converted(y, x.dtype)

    def subscript(self, x):
        return x[self.key(x)]

    def permute(self, x):
        return xp.permute_dims(x, tuple(self.random.sample(range(x.ndim), x.ndim)))

    def reshape(self, x):
        shape, left = [], x.size
        while left and len(shape) < 3 and self.random.random() < 0.6:
            shape.append(self.random.choice([size for size in range(1, min(left, 70) + 1) if left % size == 0]))
            left //= shape[-1]
        return xp.reshape(x, tuple(self.random.sample([*shape, left], len(shape) + 1)))

    def join(self, x):
        count = self.random.choice([1, 1, 2, 3, 9])
        if x.size * count > 100_000 or x.ndim > 3:
            return None
        parts = [x, *[xp.broadcast_to(self.partner(x), x.shape) for _ in range(count)]]
        if not x.ndim or self.random.random() < 0.5:
            return xp.stack(parts, axis=self.random.randint(0, x.ndim))
        axis = self.axis(x)
        keep = [(*[slice(None)] * axis, slice(self.random.randint(0, x.shape[axis]), None), ...) for _ in parts]
        return xp.concat([part[key] for part, key in zip(parts, keep)], axis=axis)

    def roll(self, x):
        return xp.roll(x, self.random.randint(-5, 5), axis=self.random.choice([None, self.some_axes(x)]))

    def grow(self, x):
        if x.ndim and x.size < 20_000:
            return self.random.choice([xp.tile(x, (2,)), xp.repeat(x, 3, axis=self.axis(x)), xp.tril(x[None, ...])])

    def reduce(self, x):
        name = self.random.choice(["sum", "sum", "sum", "prod", "max", "min", "any", "all", "argmax", "argmin"])
        options = {"axis": self.random.choice([None, self.some_axes(x)]), "keepdims": self.random.random() < 0.6}
        if name.startswith("arg"):
            options["axis"] = self.axis(x) if x.ndim and self.random.random() < 0.8 else None
        if name in ("any", "all"):
            return getattr(xp, name)(x, **options)
        if kind_of(x) == "b" or (not x.size and name not in ("sum", "prod")):
            return xp.count_nonzero(x, **options)
        if kind_of(x) == "c":
            return xp.sum(tame(x), **options)
        if kind_of(x) == "f" and name == "prod" and x.ndim and self.random.random() < 0.7:
            # Whether these overflow depends on their order. Over several axes that would follow the layout.
            x, options["axis"] = xp.where(x > 0, 2.0**100, xp.full_like(x, 2.0**-100)), self.axis(x)
        elif kind_of(x) == "f" and name in ("sum", "prod"):
            x = xp.where(xp.isfinite(x), tame(x) if name == "sum" else xp.sign(x), x)
        result = getattr(xp, name)(x, **options)
        return result + 0 if name in ("max", "min") else result

    def centre(self, x):
        if kind_of(x) == "f" and x.size:
            axes = self.some_axes(x)
            shifted = tame(x) - xp.max(tame(x), axis=axes, keepdims=True)
            weights = xp.floor(xp.exp(shifted) * 4 + 0.3183)
            return weights / xp.sum(weights, axis=axes, keepdims=True)

    def gather(self, x):
        if x.ndim and x.size:
            axis = self.axis(x)
            if self.random.random() < 0.5:
                return xp.take(
                    x, xp.reshape(self.indices(x, (self.random.choice(SIZES),), x.shape[axis]), (-1,)), axis=axis
                )
            return xp.take_along_axis(x, xp.broadcast_to(self.indices(x, x.shape, x.shape[axis]), x.shape), axis=axis)

    def scatter(self, x):
        """Sums are inexact, so that their order shows."""
        if x.ndim and x.size:
            axis, shape = self.axis(x), self.random.choice([(1,), (3,), (21,), (5, 7), self.pick().shape[:2]])
            whole = (*x.shape[:axis], *shape, *x.shape[axis + 1 :])
            if math.prod(whole) < 400_000:
                at, values = xp.broadcast_to(self.indices(x, shape, x.shape[axis]), shape), self.partner(x, whole)
                if kind_of(x) == "b" or self.random.random() < 0.3:
                    return xp.extra.index_set(x, at, values, axis=axis)
                return xp.extra.index_add(x, at, values * 0.1 if kind_of(x) == "f" else values, axis=axis)

    def library(self, x):
        if x.ndim and kind_of(x) != "b":
            x = tame(x) + 0 if kind_of(x) in "fc" else x
            if x.ndim > 1 and x.size * x.shape[-2] < 200_000 and self.random.random() < 0.5:
                return x @ x.mT + 0
            if kind_of(x) == "c":
                return xp.cumulative_sum(x, axis=self.axis(x))
            if self.random.random() < 0.2:
                return xp.cumulative_prod(xp.sign(x), axis=self.axis(x))
            return self.random.choice([xp.sort, xp.cumulative_sum, xp.cumulative_sum])(x, axis=self.axis(x))

    def mutate(self, x):
        into_input = self.random.random() < 0.6
        target = self.random.choice(self.inputs) if into_input else xp.asarray(x, copy=True)
        for _ in range(self.random.choice([1, 1, 2, 10])):
            key, way = self.key(target), self.random.random()
            value = self.partner(target, target[key].shape)
            if way < 0.3:
                target[key] = value
            elif way < 0.45:
                target[xp.astype(self.partner(target), xp.bool) | xp.zeros_like(target, dtype=xp.bool)] = (
                    value.dtype == xp.bool or 1
                )
            elif way < 0.55 and target.size and target.ndim and kind_of(target) == "i":
                rows = xp.reshape(self.indices(target, (3,), target.shape[0]), (-1,))
                target[...] = xp.extra.index_add(target, rows, 1)
            elif kind_of(target) == "b":
                target[key] ^= value
            elif way < 0.75:
                target[key] += value
            else:
                target[...] = self.product(target, self.partner(target))
            if into_input:
                # Views of it are stale now.
                self.pool = [y for y in self.pool if any(y is each for each in self.inputs) or id(y) in self.copies]
        return xp.asarray(target, copy=True)

    def run(self):
        self.copies = set()
        made = []
        for _ in range(self.random.randint(1, 14)):
            name = self.random.choice(STEPS.split())
            result = getattr(self, name)(self.pick())
            if result is not None:
                made.append(result)
                self.pool.append(result)
                if name not in ("subscript", "permute", "reshape", "unary"):  # `real` and `imag` are views too
                    self.copies.add(id(result))
        return [self.pool[-1], *[self.pick() for _ in range(self.random.randint(0, 3))]]


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    actual, expected = xp.to_numpy(actual), xp.to_numpy(expected)
    if expected.dtype.kind == "c":
        actual, expected = (np.stack([each.real, each.imag]) for each in (actual, expected))
    np.testing.assert_array_equal(actual, expected)
    if expected.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0))


def check_program(seed):
    draw = random.Random(seed)
    shape = [draw.choice(SIZES[draw.random() < 0.9 :]) for _ in range(draw.choice([0, 1, 1, 2, 2, 2, 3, 3]))]
    if shape and draw.random() < 0.15:
        shape[draw.randrange(len(shape))] = 1
        shape[shape.index(1)] = draw.randint(100_000, 300_000) // max(1, math.prod(shape))
    dtype, in_fortran_order = draw.choice(DTYPES), seed % 4 == 3
    specs = [
        (
            seed + at,
            tuple(size if not at or draw.random() < 0.8 else 1 for size in shape),
            dtype if draw.random() < 0.8 else draw.choice(DTYPES),
            1 if in_fortran_order else draw.randrange(6),
        )
        for at in range(draw.randint(1, 3))
    ]

    def program(*inputs):
        return Writer(seed, inputs).run()

    eager_inputs, traced_inputs = ([xp.asarray(random_data(*spec)) for spec in specs] for _ in range(2))
    with np.errstate(all="ignore"):
        expected = program(*eager_inputs)
    with every_pass() if seed % 2 else contextlib.nullcontext():
        results = xp.jit(program)(*traced_inputs)
    for actual, wanted in zip([*results, *traced_inputs], [*expected, *eager_inputs], strict=True):
        assert_identical(actual, wanted)


def run_seeds(check):
    """Check the seeds that the command line names. Gives whether any failed."""
    first, count = map(int, sys.argv[1:])
    failures = []
    for each in range(first, first + count):
        try:
            check(each)
        except Exception as error:
            failures.append(each)
            print(f"seed {each}: {error!r:.300}", flush=True)
    print(f"{count - len(failures)} passed, {len(failures)} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(run_seeds(check_program))

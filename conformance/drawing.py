"""Random but valid calls. Hypothesis draws their structure, and a seed from which NumPy fills the arrays."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import hypothesis
import numpy as np
from hypothesis import strategies as st

import xparray as xp
from conformance.standard import ANY, COMPLEX, FLOATING, INTEGER, PROMOTION, with_scalar
from conformance.support import EXAMPLES, array

SIZES = (3, 2, 1, 5, 0, 4)
LAYOUTS = ("contiguous", "reversed", "transposed", "strided")


@dataclass
class Call:
    """Arguments in NumPy's terms."""

    args: tuple
    kwargs: dict = field(default_factory=dict)
    layout: str = "contiguous"


def call(*args, **kwargs):
    return Call(args, kwargs)


def on_device(value, layout="contiguous"):
    """NumPy arrays and dtypes, also inside lists, as xparray's. Arrays are views with the given layout."""
    if isinstance(value, np.dtype):
        return getattr(xp, value.name)
    if type(value) in (list, tuple):
        return type(value)(on_device(each, layout) for each in value)
    if not isinstance(value, np.ndarray):
        return value
    if layout == "contiguous" or not value.ndim:
        return array(value.copy())
    if layout == "reversed":
        return xp.flip(array(np.flip(value).copy()))
    if layout == "transposed":
        return xp.permute_dims(array(value.T.copy()), tuple(reversed(range(value.ndim))))
    return array(np.repeat(value, 2, axis=-1))[..., ::2]


@cache
def _integers(low, high):
    return st.integers(low, high)


class Draw:
    """The choices of one example, for a function that accepts `dtypes`."""

    def __init__(self, draw: Callable, dtypes):
        self._draw, self.dtypes = draw, dtypes
        self.rng = np.random.default_rng(self.integer(0, 2**32 - 1))

    def integer(self, low, high):
        return self._draw(_integers(low, high))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.choice(False, True)

    def dtype(self, options=None):
        return self.choice(*(options or self.dtypes))

    def dtype_pair(self):
        first = self.dtype()
        return first, self.dtype([other for other in self.dtypes if PROMOTION[first, other]])

    def size(self, least=0):
        return self.choice(*(size for size in SIZES if size >= least))

    def shape(self, least_ndim=0, most_ndim=3, least=0):
        return tuple(self.size(least) for _ in range(self.integer(least_ndim, most_ndim)))

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        if self.flag():
            return shape
        return tuple(self.choice(size, 1) for size in shape[self.integer(0, len(shape)) :])

    def axis(self, ndim):
        return self.integer(-ndim, ndim - 1)

    def distinct_axes(self, ndim, count=None):
        count = self.integer(0, ndim) if count is None else count
        return tuple(int(axis) - ndim * self.flag() for axis in self.rng.permutation(ndim)[:count])

    def axes(self, ndim):
        """None, one axis or a tuple of them."""
        form = self.choice("none", "tuple", *(["one"] if ndim else []))
        return None if form == "none" else self.distinct_axes(ndim) if form == "tuple" else self.axis(ndim)

    def array(self, shape=None, dtype=None, *, extremes=False):
        """Modest values with many ties and zeros. `extremes` adds an integer dtype's limits."""
        shape, dtype = self.shape() if shape is None else shape, dtype or self.dtype()
        if dtype in FLOATING:
            parts = self.rng.integers(-12, 13, (2, *shape)) / 4
            parts = np.where(self.rng.random(parts.shape) < 0.5, parts, self.rng.normal(size=parts.shape))
            return np.array(parts[0] + 1j * parts[1] if dtype in COMPLEX else parts[0], dtype)
        if dtype == "bool":
            return np.array(self.rng.random(shape) < 0.6)
        limits = np.iinfo(dtype)
        pool = [*range(max(limits.min, -4), 6), *((limits.min, limits.max, limits.max - 1) if extremes else ())]
        return np.array(self.rng.choice(np.array(pool, dtype), shape), dtype)

    def integers(self, low, high, shape, dtype="int64"):
        """An array of values from `low` to `high` inclusive, as far as `dtype` holds them."""
        return np.array(self.rng.integers(max(low, np.iinfo(dtype).min), high + 1, shape), dtype)

    def scalar(self, dtype):
        """A Python scalar that takes on `dtype`."""
        value = self.array((), dtype, extremes=True).item()
        simpler = [kind(value.real) for kind in (int, float) if dtype in FLOATING and with_scalar(dtype, kind(0))]
        return self.choice(value, *simpler)

    def operands(self, *, extremes=True, same_dtype=False):
        """Two arrays that broadcast and promote, or an array and a scalar in either order."""
        shape, (first, second) = self.shape(), self.dtype_pair()
        form = self.choice("arrays", "scalar second", "arrays", "scalar first")
        x1 = self.array(self.narrowed(shape), first, extremes=extremes)
        if form == "arrays":
            return x1, self.array(self.narrowed(shape), first if same_dtype else second, extremes=extremes)
        return (x1, self.scalar(first)) if form == "scalar second" else (self.scalar(first), x1)

    def index_dtype(self):
        return self.dtype(("int64", *INTEGER))


def for_examples(name, build, check, dtypes=ANY, examples=EXAMPLES):
    """Run `check` on what `build(Draw)` gives. The examples depend on `name` alone, so every run sees the same."""

    @hypothesis.seed(zlib.crc32(name.encode()))
    @hypothesis.settings(
        max_examples=examples, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(_examples(build, dtypes))
    def run(example):
        check(example)

    run()


@st.composite
def _examples(draw, build, dtypes):
    choices = Draw(draw, dtypes)
    example = build(choices)
    example.layout = choices.choice(*LAYOUTS)
    return example

"""`Generator`: argument checks, and the bookkeeping of the stream."""

from __future__ import annotations

import hashlib
import math
import numbers
import operator
import secrets
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import xparray as xp
from xparray import Array, Device, DType, extra
from xparray._portable import checks
from xparray._portable.compiling import compiled_from, pieces

from . import _threefry

Size: TypeAlias = int | Sequence[int] | None
Shape: TypeAlias = tuple[int, ...]
Sampler: TypeAlias = Callable[..., Array]

# Large draws are filled in pieces of these sizes, so that a new size compiles nothing.
_PIECES = 2**20, 2**16, 2**14
# Where in a stream the keys of its lanes come from. No draw gets this far.
_LANE_BLOCKS = 2**63 + 2**62
_advancing = threading.Lock()
# The generators that were copied or unpickled, and so may repeat another's stream by accident. `nn` looks for them.
COPIES: weakref.WeakSet[Generator] = weakref.WeakSet()


def _integer(function: str, name: str, value: Any) -> int:
    """As in NumPy, anything that can index will do, such as a 0-d array."""
    is_index = not isinstance(value, int) and hasattr(value, "__index__") and getattr(value, "ndim", 0) == 0
    return checks.integer(function, name, operator.index(value) if is_index else value)


def _counts(function: str, name: str, value: Any) -> Shape:
    """Check a non-negative integer, or a sequence of them."""
    counts = tuple(_integer(function, name, each) for each in (value if isinstance(value, tuple | list) else (value,)))
    if any(count < 0 for count in counts):
        raise ValueError(f"{function}: {name} must not be negative, got {value!r}.")
    return counts


def _shape(function: str, size: Size, *parameters: Array) -> Shape:
    shapes = [parameter.shape for parameter in parameters]
    wanted = () if size is None else _counts(function, "size", size)
    try:
        shape = xp.broadcast_shapes(wanted, *shapes)
    except ValueError:
        shape = None
    if shape is None or (size is not None and shape != wanted):
        raise ValueError(f"{function}: parameters of shapes {shapes} do not broadcast to size={size}.")
    return shape


def _require(condition: Array | bool, message: str) -> None:
    extra.check(xp.all(condition) if isinstance(condition, Array) else bool(condition), message)


def _positions(start: Array, shape: Shape) -> Array:
    return start + xp.reshape(xp.arange(math.prod(shape), dtype=xp.uint64, device=start.device), shape)


@compiled_from(_PIECES[-1])
def _fill(out: Array, sampler: Sampler, key: Array, start: Array, *parameters: Array) -> None:
    out[...] = sampler(key, _positions(start, out.shape), out.dtype, *parameters)


def _bits(key: Array, positions: Array, dtype: DType) -> Array:
    return _threefry.bits(key, positions)


@final
class Generator:
    """A stream of random numbers, with the method names of NumPy's `Generator`. Make one with `default_rng`.

    It is a tree of two arrays, `key` and `counter`. Each draw advances `counter` in place by its number of elements,
    under `jit` too, whether the generator is an argument or closed over. Results are on the generator's device, and
    are 0-d where `size` is None. A floating `dtype` defaults to that of the array parameters, else to the device's.
    """

    def __init__(self, key: Array, counter: Array) -> None:
        self.key, self.counter = key, counter

    def __repr__(self) -> str:
        return f"Generator(key={self.key!r}, counter={self.counter!r})"

    def __setstate__(self, state: dict[str, Array]) -> None:
        vars(self).update(state)
        COPIES.add(self)

    @property
    def device(self) -> Device:
        """The device on which numbers are drawn."""
        return self.key.device

    def to_device(self, device: Device | str, /) -> Generator:
        """A generator on `device` that continues this one's stream, or this one if it is already there."""
        if Device(device) == self.device:
            return self
        moved = Generator(self.key.to_device(device), self.counter.to_device(device))
        if self in COPIES:
            COPIES.add(moved)
        return moved

    def _advance(self, count: int) -> Array:
        with _advancing:
            start = xp.asarray(self.counter, copy=True)
            self.counter[...] = start + count
        return start

    def _lane_key(self) -> Array:
        """The key, which under `vmap` is another in each lane."""
        key = self.key
        for lane in extra.lanes_sharing(key, self.counter):
            own = xp.stack(_threefry.words(key, xp.astype(lane, xp.uint64) + _LANE_BLOCKS))
            key = xp.where(lane < 0, key, own)
        return key

    def _draw(self, sampler: Sampler, shape: Shape, dtype: DType, *parameters: Array) -> Array:
        count = math.prod(shape)
        if not _fill.compiles(count):
            return sampler(self._lane_key(), _positions(self._advance(count), shape), dtype, *parameters)
        out = xp.empty(count, dtype=dtype, device=self.device)
        flat = [xp.reshape(xp.broadcast_to(each, shape), (count,)) if each.ndim else each for each in parameters]
        start = self._advance(count)
        for piece in pieces(count, _PIECES):
            parts = [each[piece] if each.ndim else each for each in flat]
            _fill.compiled(out[piece], sampler, self.key, start + piece.start, *parts)
        return xp.reshape(out, shape)

    def _on_device(self, function: str, name: str, value: Array, kind: checks.Kinds) -> Array:
        if checks.array(function, name, value, kind).device != self.device:
            raise ValueError(
                f"{function}: {name} is on '{value.device}' and the generator on '{self.device}'.\n"
                "Make the generator there: default_rng(seed, device=x.device)."
            )
        return value

    def _real_dtype(self, function: str, dtype: DType | None, *parameters: object) -> DType:
        if dtype is None:
            given = [each for each in parameters if isinstance(each, Array) and xp.isdtype(each.dtype, "real floating")]
            return xp.result_type(*given) if given else checks.default_float(self.device)
        if checks.float_dtype(function, dtype) not in xp.__array_namespace_info__().dtypes(device=self.device).values():
            raise ValueError(f"{function}: device '{self.device}' has no {dtype}.\nLeave dtype out.")
        return dtype

    def _real(self, function: str, name: str, value: Array | float, dtype: DType) -> Array:
        if isinstance(value, Array):
            return xp.astype(self._on_device(function, name, value, ("real floating", "integral")), dtype, copy=False)
        number = checks.number(function, name, value, None)
        _require(abs(number) <= xp.finfo(dtype).max, f"{function}: {name} must be finite, got {value}.")
        return xp.asarray(number, dtype=dtype, device=self.device)

    def random(self, size: Size = None, dtype: DType | None = None) -> Array:
        """Uniform numbers in [0, 1), with 24 random bits in float32 and 53 in float64."""
        return self._draw(_threefry.unit, _shape("random", size), self._real_dtype("random", dtype))

    def uniform(
        self, low: Array | float = 0.0, high: Array | float = 1.0, size: Size = None, *, dtype: DType | None = None
    ) -> Array:
        """Uniform numbers in [`low`, `high`). The bounds may be arrays, which broadcast."""
        dtype = self._real_dtype("uniform", dtype, low, high)
        bounds = self._real("uniform", "low", low, dtype), self._real("uniform", "high", high, dtype)
        shape = _shape("uniform", size, *bounds)
        is_array = isinstance(low, Array) or isinstance(high, Array)
        half_width: Any = bounds[1] / 2 - bounds[0] / 2 if is_array else float(high) / 2 - float(low) / 2
        _require(
            (half_width >= 0) & (half_width <= xp.finfo(dtype).max / 2),
            "uniform: high - low must be finite and not negative.",
        )
        return self._draw(_threefry.uniform, shape, dtype, *bounds)

    def standard_normal(self, size: Size = None, dtype: DType | None = None) -> Array:
        """Normal numbers of mean 0 and variance 1. They reach 7.5 standard deviations."""
        shape = _shape("standard_normal", size)
        return self._draw(_threefry.standard_normal, shape, self._real_dtype("standard_normal", dtype))

    def normal(
        self, loc: Array | float = 0.0, scale: Array | float = 1.0, size: Size = None, *, dtype: DType | None = None
    ) -> Array:
        """Normal numbers of mean `loc` and standard deviation `scale`. Arrays broadcast, and `grad` sees both."""
        dtype = self._real_dtype("normal", dtype, loc, scale)
        parameters = self._real("normal", "loc", loc, dtype), self._real("normal", "scale", scale, dtype)
        shape = _shape("normal", size, *parameters)
        _require(scale >= 0, "normal: scale must not be negative or NaN.")
        return self._draw(_threefry.normal, shape, dtype, *parameters)

    def integers(
        self,
        low: Array | int,
        high: Array | int | None = None,
        size: Size = None,
        dtype: DType = xp.int64,
        endpoint: bool = False,
    ) -> Array:
        """Uniform integers from `low` up to `high`, or from 0 up to `low`. `endpoint` includes the upper bound.

        Nothing is rejected and drawn again, so the chances of two values may differ, by at most one part in 2**32.
        """
        if not isinstance(dtype, DType) or not xp.isdtype(dtype, "integral"):
            raise TypeError(f"integers: dtype must be an integer dtype such as xp.int64, got {dtype!r}.")
        endpoint = checks.flag("integers", "endpoint", endpoint)
        if high is None:
            low, high = 0, low
        if isinstance(low, Array) or isinstance(high, Array):
            return self._integers_between_arrays(low, high, size, dtype, endpoint)
        first, last = _integer("integers", "low", low), _integer("integers", "high", high) - (not endpoint)
        self._check_range(first <= last, first, last, dtype)
        span = last - first + 1
        sampler: Sampler
        if span < 2**32:
            sampler, parameter = _threefry.narrow_integers, self._unsigned(span, xp.uint32)
        elif span.bit_count() == 1:
            sampler, parameter = _threefry.binary_integers, self._unsigned(65 - span.bit_length())
        else:
            sampler, parameter = _threefry.wide_integers, self._unsigned(span)
        return self._draw(sampler, _shape("integers", size), dtype, self._unsigned(first % 2**64), parameter)

    def _unsigned(self, value: int, dtype: DType = xp.uint64) -> Array:
        return xp.asarray(value, dtype=dtype, device=self.device)

    @staticmethod
    def _check_range(is_ordered: Array | bool, first: Any, last: Any, dtype: DType) -> None:
        limits = xp.iinfo(dtype)
        _require(is_ordered, "integers: low must be less than high, or equal to it with endpoint=True.")
        largest = min(limits.max, xp.iinfo(xp.int64).max) if isinstance(last, Array) else limits.max
        _require(
            (first >= limits.min) & (last <= largest), f"integers: the bounds do not fit {dtype}.\nUse a wider dtype."
        )

    def _integers_between_arrays(self, low: Any, high: Any, size: Size, dtype: DType, endpoint: bool) -> Array:
        bounds = []
        for name, bound in (("low", low), ("high", high)):
            if not isinstance(bound, Array):
                bound = xp.asarray(_integer("integers", name, bound), dtype=xp.int64, device=self.device)
            elif self._on_device("integers", name, bound, "integral").dtype == xp.uint64:
                _require(bound < 2**63, f"integers: {name} must fit int64 where a bound is an array.")
            bounds.append(xp.astype(bound, xp.int64))
        shape = _shape("integers", size, *bounds)
        first, last = bounds[0], bounds[1] - int(not endpoint)
        # `last` wraps around where `high` is the least int64.
        self._check_range((first <= last) & (last <= bounds[1]), first, last, dtype)
        span = xp.astype(last - first + 1, xp.uint64)
        return self._draw(_threefry.wide_integers, shape, dtype, xp.astype(first, xp.uint64), span)

    def _population(self, function: str, items: Any, axis: int) -> tuple[Array | None, int, int]:
        """Check a number of items or an array of them. Gives the array, if any, their number and the axis."""
        if isinstance(items, list | tuple | range):
            items = xp.asarray(items, device=self.device)
        if not isinstance(items, Array):
            if not isinstance(items, numbers.Integral):
                raise TypeError(f"{function}: expected an integer or an xparray array, got {type(items).__name__}.")
            return None, _counts(function, "the number of items", items)[0], 0
        self._on_device(function, "the array", items, ("bool", "numeric"))
        (axis,) = checks.axes(function, "axis", _integer(function, "axis", axis), items.ndim)
        return items, items.shape[axis], axis

    def permutation(self, x: Array | int, axis: int = 0) -> Array:
        """A shuffled copy of `x` along `axis`, or of ``arange(x)`` for an integer."""
        items, count, axis = self._population("permutation", x, axis)
        order = xp.argsort(self._draw(_bits, (count,), xp.uint64), stable=False)
        return order if items is None else xp.take(items, order, axis=axis)

    def choice(
        self,
        a: Array | int,
        size: Size = None,
        replace: bool = True,
        p: Array | Sequence[float] | None = None,
        axis: int = 0,
    ) -> Array:
        """Items of `a` along `axis`, or of ``arange(a)`` for an integer, with the probabilities `p` or equal ones."""
        items, available, axis = self._population("choice", a, axis)
        shape, replace = _shape("choice", size), checks.flag("choice", "replace", replace)
        count = math.prod(shape)
        if count > available and not (replace and available):
            raise ValueError(
                f"choice: cannot take {count} of {available} items{'' if replace else ' without replace'}."
            )
        if not count:
            picks = xp.zeros(0, dtype=xp.int64, device=self.device)
        elif p is not None:
            picks = self._weighted(self._probabilities(p, available), count, replace)
        else:
            picks = self.integers(available, size=count) if replace else self._distinct(available, count)
        if items is None:
            return xp.reshape(picks, shape)
        return xp.reshape(xp.take(items, picks, axis=axis), items.shape[:axis] + shape + items.shape[axis + 1 :])

    def _probabilities(self, p: Array | Sequence[float], count: int) -> Array:
        if not isinstance(p, Array):
            # A NumPy array keeps its dtype, which sets the tolerance below.
            p = xp.asarray(p if getattr(p, "itemsize", 0) == 4 else [float(each) for each in p], device=self.device)
        checks.has_shape(
            "choice", "p", self._on_device("choice", "p", p, "real floating"), (count,), ", one for each item"
        )
        _require(p >= 0, "choice: p must not be negative or NaN.")
        tolerance = math.sqrt(xp.finfo(p.dtype).eps)
        _require(xp.abs(xp.sum(p) - 1) <= tolerance, "choice: p must sum to 1.\nDivide it by xp.sum(p).")
        return xp.stop_gradient(p)

    def _weighted(self, p: Array, count: int, replace: bool) -> Array:
        if replace:
            # Integer sums are exact, so the picks do not depend on the order in which a device adds.
            ends = xp.cumulative_sum(xp.astype(p * 2.0**62, xp.int64))
            total = xp.astype(ends[-1], xp.uint64)
            points = self._draw(_threefry.wide_integers, (count,), xp.int64, self._unsigned(0), total)
            return xp.searchsorted(ends, points, side="right")
        possible = p > 0
        _require(xp.count_nonzero(possible) >= count, f"choice: p has fewer than {count} entries that are not zero.")
        # Items finish an exponential race in the order in which draws without replacement would take them.
        speeds = p / (xp.finfo(p.dtype).eps - xp.log1p(-self.random(p.shape, p.dtype)))
        return xp.argsort(xp.where(possible, -speeds, 1.0))[:count]

    def _distinct(self, available: int, count: int) -> Array:
        """The first `count` swaps of a Fisher-Yates shuffle, all at once and without the list that they shuffle."""
        turns = xp.arange(count, device=self.device)
        targets = self.integers(turns, available)
        order = xp.argsort(targets)
        ordered = xp.take(targets, order)
        # What position t holds at turn t was swapped there by the last turn aimed at t, and so on backwards.
        last = xp.maximum(xp.searchsorted(ordered, turns, side="right") - 1, 0)
        held = xp.where(xp.take(ordered, last) == turns, xp.take(order, last), turns)
        for _ in range(count.bit_length()):
            held = xp.take(held, held)
        # A turn gets its target, unless an earlier one had the same target and left there what it held.
        repeated = (ordered == xp.roll(ordered, 1)) & (turns > 0)
        return extra.index_set(turns, order, xp.where(repeated, xp.take(held, xp.roll(order, 1)), ordered))

    def spawn(self, n_children: int) -> list[Generator]:
        """Independent generators, keyed by the next `n_children` blocks of this one's stream."""
        count = _counts("spawn", "n_children", _integer("spawn", "n_children", n_children))[0]
        keys = xp.stack(_threefry.words(self._lane_key(), _positions(self._advance(count), (count,))), axis=1)
        return [Generator(xp.asarray(key, copy=True), self._unsigned(0)) for key in xp.unstack(keys)]


xp.tree.register(
    Generator, lambda rng: ({"key": rng.key, "counter": rng.counter}, None), lambda _, arrays: Generator(**arrays)
)


def default_rng(
    seed: int | Sequence[int] | Generator | None = None, *, device: Device | str | None = None
) -> Generator:
    """Make a `Generator`. Its numbers are not those of NumPy's generator with the same seed.

    Parameters
    ----------
    seed
        A non-negative integer of any size, or a sequence of them. None takes a seed from the operating system.
        A generator is returned as it is, or continued on `device`.

    Examples
    --------
    >>> rng = xp.random.default_rng(0)
    >>> rng.normal(size=(2, 3)).shape
    (2, 3)
    >>> xp.sort(rng.permutation(4))
    Array([0, 1, 2, 3], dtype=int64)
    """
    if isinstance(seed, Generator):
        return seed if device is None else seed.to_device(device)
    is_repeatable = seed is not None
    if seed is None:
        if extra.is_tracing() and not xp.__array_namespace_info__().capabilities()["data-dependent shapes"]:
            raise RuntimeError(
                "default_rng: a seed chosen while xp.jit traces would be the same in every call.\n"
                "Make the generator outside the function, and pass it in."
            )
        seed = secrets.randbits(128)
    text = ",".join(map(hex, _counts("default_rng", "seed", seed)))
    digest = hashlib.sha256(text.encode()).digest()
    words = [int.from_bytes(digest[at : at + 4], "little") for at in (0, 4)]
    key, counter = xp.asarray(words, dtype=xp.uint32, device=device), xp.asarray(0, dtype=xp.uint64, device=device)
    # Under `vmap`, each lane has made a generator of its own, which gives that seed's numbers.
    for lane in extra.lanes_sharing(key, counter) if is_repeatable else ():
        key = xp.where(lane < 0, key, key)
    return Generator(key, counter)

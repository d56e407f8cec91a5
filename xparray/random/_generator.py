"""`Generator`: argument checks, and the bookkeeping of the stream."""

from __future__ import annotations

import hashlib
import math
import secrets
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import xparray as xp
from xparray import Array, Device, DType, extra
from xparray._portable import checks
from xparray._portable.compiling import compiled_from, flattened, is_gpu, pieces

from . import _arguments as arguments, _counting, _covariance, _gamma, _picking, _threefry
from ._arguments import Reals, Shape, Size, require, result_shape

Sampler: TypeAlias = Callable[..., Array]

# Large draws are filled in pieces of these sizes, so that a new size compiles nothing.
_PIECES = 2**20, 2**16, 2**14
# Where in a stream the keys of its lanes come from. No draw gets this far.
_LANE_BLOCKS = 2**63 + 2**62
_advancing = threading.Lock()
# The generators that were copied or unpickled, and so may repeat another's stream by accident. `nn` looks for them.
COPIES: weakref.WeakSet[Generator] = weakref.WeakSet()


def _positions(start: Array, shape: Shape) -> Array:
    return start + xp.reshape(xp.arange(math.prod(shape), dtype=xp.uint64, device=start.device), shape)


@xp.jit
def _at_once(sampler: Sampler, key: Array, counter: Array, shape: Shape, dtype: DType, *parameters: Array) -> Array:
    """A whole draw as one kernel, and one more that advances the counter."""
    numbers = sampler(key, _positions(counter, shape), dtype, *parameters)
    counter[...] = counter + math.prod(shape)
    return numbers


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
        is_large = _fill.compiles(count)
        # Pieces are views, which not every device has.
        if (is_gpu(self.device) and not extra.is_tracing()) or (is_large and self.device != Device("cpu")):
            with _advancing:
                return _at_once(sampler, self.key, self.counter, shape, dtype, *parameters)
        if not is_large:
            return sampler(self._lane_key(), _positions(self._advance(count), shape), dtype, *parameters)
        out = xp.empty(count, dtype=dtype, device=self.device)
        flat = [flattened(each, shape) for each in parameters]
        start = self._advance(count)
        for piece in pieces(count, _PIECES):
            parts = [each[piece] if each.ndim else each for each in flat]
            _fill.compiled(out[piece], sampler, self.key, start + piece.start, *parts)
        return xp.reshape(out, shape)

    def random(self, size: Size = None, dtype: DType | None = None) -> Array:
        """Uniform numbers in [0, 1), with 24 random bits in float32 and 53 in float64."""
        return self._draw(
            _threefry.unit, result_shape("random", size), arguments.real_dtype("random", dtype, self.device)
        )

    def uniform(self, low: Reals = 0.0, high: Reals = 1.0, size: Size = None, *, dtype: DType | None = None) -> Array:
        """Uniform numbers in [`low`, `high`). The bounds may be arrays, which broadcast."""
        dtype = arguments.real_dtype("uniform", dtype, self.device, low, high)
        bounds = (
            arguments.real("uniform", "low", low, dtype, self.device),
            arguments.real("uniform", "high", high, dtype, self.device),
        )
        shape = result_shape("uniform", size, *[each.shape for each in bounds])
        # Python's own numbers are compared before they are rounded, and without a look at the device.
        first, last = (low, high) if isinstance(low, int | float) and isinstance(high, int | float) else bounds
        half_width = last / 2 - first / 2
        require(
            (half_width >= 0) & (half_width <= xp.finfo(dtype).max / 2),
            "uniform: high - low must be finite and not negative.",
        )
        return self._draw(_threefry.uniform, shape, dtype, *bounds)

    def standard_normal(self, size: Size = None, dtype: DType | None = None) -> Array:
        """Normal numbers of mean 0 and variance 1. They reach 7.5 standard deviations."""
        shape = result_shape("standard_normal", size)
        return self._draw(_threefry.standard_normal, shape, arguments.real_dtype("standard_normal", dtype, self.device))

    def normal(self, loc: Reals = 0.0, scale: Reals = 1.0, size: Size = None, *, dtype: DType | None = None) -> Array:
        """Normal numbers of mean `loc` and standard deviation `scale`. Arrays broadcast, and `grad` sees both."""
        dtype = arguments.real_dtype("normal", dtype, self.device, loc, scale)
        parameters = (
            arguments.real("normal", "loc", loc, dtype, self.device),
            arguments.real("normal", "scale", scale, dtype, self.device),
        )
        shape = result_shape("normal", size, *[each.shape for each in parameters])
        require(
            (scale if isinstance(scale, int | float) else parameters[1]) >= 0,
            "normal: scale must not be negative or NaN.",
        )
        return self._draw(_threefry.normal, shape, dtype, *parameters)

    def exponential(self, scale: Reals = 1.0, size: Size = None, *, dtype: DType | None = None) -> Array:
        """Exponential numbers of mean `scale`. They reach 43 times that."""
        given = arguments.reals("exponential", size, dtype, self.device, "finite and not negative", scale=scale)
        return self._draw(_threefry.exponential, *given)

    def gamma(self, shape: Reals, scale: Reals = 1.0, size: Size = None, *, dtype: DType | None = None) -> Array:
        """Gamma numbers of mean ``shape * scale``. `grad` sees a draw move with both so as to keep its quantile."""
        given = arguments.reals("gamma", size, dtype, self.device, "finite and not negative", shape=shape, scale=scale)
        return self._draw(_gamma.gamma, *given)

    def beta(self, a: Reals, b: Reals, size: Size = None, *, dtype: DType | None = None) -> Array:
        """Beta numbers of mean ``a / (a + b)``. `grad` sees them as the share of one `gamma` draw in the sum of two."""
        return self._draw(
            _gamma.beta, *arguments.reals("beta", size, dtype, self.device, "finite and positive", a=a, b=b)
        )

    def poisson(self, lam: Reals = 1.0, size: Size = None) -> Array:
        """Poisson counts of mean `lam`, as int64."""
        dtype = checks.widest_float(self.device)
        shape, _, mean = arguments.reals("poisson", size, dtype, self.device, "[0, 9.2e18]", lam=lam)
        return self._draw(_counting.poisson, shape, xp.int64, xp.stop_gradient(mean))

    def binomial(self, n: Reals, p: Reals, size: Size = None) -> Array:
        """The successes in `n` trials that each have the chance `p`, as int64."""
        trials = arguments.trials(n, self.device)
        chance = arguments.real("binomial", "p", p, checks.widest_float(self.device), self.device, "[0, 1]")
        shape = result_shape("binomial", size, trials.shape, chance.shape)
        return self._draw(_counting.binomial, shape, xp.int64, trials, xp.stop_gradient(chance))

    def multivariate_normal(
        self,
        mean: Reals,
        cov: Reals,
        size: Size = None,
        check_valid: str = "raise",
        tol: float = 1e-8,
        *,
        method: str = "svd",
        dtype: DType | None = None,
    ) -> Array:
        """Normal vectors, along a last axis after `size`. `mean` and `cov` may be stacks, and `grad` sees both.

        Parameters
        ----------
        check_valid
            Whether to "raise", "warn" or "ignore" if `cov` is not symmetric and positive semidefinite to within `tol`.
        method
            "cholesky" is the quickest and needs a definite `cov`. "svd" and "eigh" both take the symmetric square root.
        """
        name = "multivariate_normal"
        dtype = arguments.real_dtype(name, dtype, self.device, mean, cov)
        mean = checks.array(name, "mean", arguments.real(name, "mean", mean, dtype, self.device), min_ndim=1)
        cov = arguments.real(name, "cov", cov, dtype, self.device, "finite")
        length = mean.shape[-1]
        checks.has_shape(name, "cov", cov, (*cov.shape[:-2], length, length), f" for a mean of length {length}")
        shape = result_shape(name, size, mean.shape[:-1], cov.shape[:-2])
        factor = _covariance.factor(
            cov,
            checks.choice(name, "method", method, ("svd", "eigh", "cholesky")),
            checks.choice(name, "check_valid", check_valid, ("raise", "warn", "ignore")),
            checks.number(name, "tol", tol, "finite and not negative"),
        )
        z = self.standard_normal((*shape, length), dtype)
        return mean + (z @ factor.mT if cov.ndim == 2 else xp.vecdot(factor, z[..., None, :]))

    def categorical(self, logits: Reals, size: Size = None, axis: int = -1) -> Array:
        """Indices along `axis` with the chances ``softmax(logits, axis)``. The other axes broadcast to `size`.

        Examples
        --------
        >>> xp.random.default_rng(0).categorical(xp.asarray([[0.0, -xp.inf], [-xp.inf, 0.0]]))
        Array([0, 1], dtype=int64)
        """
        dtype = arguments.real_dtype("categorical", None, self.device, logits)
        logits = arguments.real("categorical", "logits", logits, dtype, self.device)
        checks.array("categorical", "logits", logits, min_ndim=1)
        (axis,) = checks.axes("categorical", "axis", arguments.integer("categorical", "axis", axis), logits.ndim)
        if not logits.shape[axis]:
            raise ValueError(f"categorical: logits of shape {logits.shape} has no categories along axis {axis}.")
        ends = _picking.running_weights(xp.moveaxis(xp.stop_gradient(logits), axis, -1))
        shape, totals = result_shape("categorical", size, ends.shape[:-1]), xp.astype(ends[..., -1], xp.uint64)
        return _picking.bisected(ends, self._draw(_threefry.scaled_blocks, shape, xp.int64, totals))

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
        first, last = (
            arguments.integer("integers", "low", low),
            arguments.integer("integers", "high", high) - (not endpoint),
        )
        arguments.integer_range(first <= last, first, last, dtype)
        span = last - first + 1
        sampler: Sampler
        if span < 2**32:
            sampler, parameter = _threefry.narrow_integers, self._unsigned(span, xp.uint32)
        elif span.bit_count() == 1:
            sampler, parameter = _threefry.binary_integers, self._unsigned(65 - span.bit_length())
        else:
            sampler, parameter = _threefry.wide_integers, self._unsigned(span)
        return self._draw(sampler, result_shape("integers", size), dtype, self._unsigned(first % 2**64), parameter)

    def _unsigned(self, value: int, dtype: DType = xp.uint64) -> Array:
        return xp.asarray(value, dtype=dtype, device=self.device)

    def _integers_between_arrays(self, low: Any, high: Any, size: Size, dtype: DType, endpoint: bool) -> Array:
        bounds = []
        for name, bound in (("low", low), ("high", high)):
            if not isinstance(bound, Array):
                bound = xp.asarray(arguments.integer("integers", name, bound), dtype=xp.int64, device=self.device)
            elif arguments.on_device("integers", name, bound, "integral", self.device).dtype == xp.uint64:
                require(bound < 2**63, f"integers: {name} must fit int64 where a bound is an array.")
            bounds.append(xp.astype(bound, xp.int64))
        shape = result_shape("integers", size, *[each.shape for each in bounds])
        first, last = bounds[0], bounds[1] - int(not endpoint)
        # `last` wraps around where `high` is the least int64.
        arguments.integer_range((first <= last) & (last <= bounds[1]), first, last, dtype)
        span = xp.astype(last - first + 1, xp.uint64)
        return self._draw(_threefry.wide_integers, shape, dtype, xp.astype(first, xp.uint64), span)

    def permutation(self, x: Array | int, axis: int = 0) -> Array:
        """A shuffled copy of `x` along `axis`, or of ``arange(x)`` for an integer."""
        items, count, axis = arguments.population("permutation", x, axis, self.device)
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
        items, available, axis = arguments.population("choice", a, axis, self.device)
        shape, replace = result_shape("choice", size), checks.flag("choice", "replace", replace)
        count = math.prod(shape)
        if count > available and not (replace and available):
            raise ValueError(
                f"choice: cannot take {count} of {available} items{'' if replace else ' without replace'}."
            )
        if not count:
            picks = xp.zeros(0, dtype=xp.int64, device=self.device)
        elif p is not None:
            picks = self._weighted(arguments.probabilities(p, available, self.device), count, replace)
        elif replace:
            picks = self.integers(available, size=count)
        else:
            picks = _picking.distinct(self.integers(xp.arange(count, device=self.device), available))
        if items is None:
            return xp.reshape(picks, shape)
        return xp.reshape(xp.take(items, picks, axis=axis), items.shape[:axis] + shape + items.shape[axis + 1 :])

    def _weighted(self, p: Array, count: int, replace: bool) -> Array:
        if replace:
            # Integer sums are exact, so the picks do not depend on the order in which a device adds.
            ends = xp.cumulative_sum(xp.astype(p * 2.0**62, xp.int64))
            total = xp.astype(ends[-1], xp.uint64)
            points = self._draw(_threefry.wide_integers, (count,), xp.int64, self._unsigned(0), total)
            return xp.searchsorted(ends, points, side="right")
        possible = p > 0
        require(xp.count_nonzero(possible) >= count, f"choice: p has fewer than {count} entries that are not zero.")
        # Items finish an exponential race in the order in which draws without replacement would take them.
        speeds = p / (xp.finfo(p.dtype).eps - xp.log1p(-self.random(p.shape, p.dtype)))
        return xp.argsort(xp.where(possible, -speeds, 1.0))[:count]

    def spawn(self, n_children: int) -> list[Generator]:
        """Independent generators, keyed by the next `n_children` blocks of this one's stream."""
        count = arguments.counts("spawn", "n_children", arguments.integer("spawn", "n_children", n_children))[0]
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
    text = ",".join(map(hex, arguments.counts("default_rng", "seed", seed)))
    digest = hashlib.sha256(text.encode()).digest()
    words = [int.from_bytes(digest[at : at + 4], "little") for at in (0, 4)]
    key, counter = xp.asarray(words, dtype=xp.uint32, device=device), xp.asarray(0, dtype=xp.uint64, device=device)
    # Under `vmap`, each lane has made a generator of its own, which gives that seed's numbers.
    for lane in extra.lanes_sharing(key, counter) if is_repeatable else ():
        key = xp.where(lane < 0, key, key)
    return Generator(key, counter)

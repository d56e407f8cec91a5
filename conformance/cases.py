"""For each function of the main namespace: how to draw a valid call, and what gives the right answer.

The answer is NumPy's function of that name, unless NumPy spells it otherwise or departs from the standard.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from conformance.drawing import call
from conformance.standard import (
    ANY,
    BINARY,
    COMPLEX,
    FLOATING,
    INTEGER,
    NUMERIC,
    REAL_FLOATING,
    SIGNED,
    UNARY,
)
from conformance.support import function_named


class Case(NamedTuple):
    build: Callable
    reference: Callable
    ulps: int  # 0 asks for identical values
    scale: float  # errors are measured against this size too, where terms can cancel
    canonical: Callable | None  # maps results that the standard leaves free to what every right answer shares


CASES = {}


def case(names, reference=None, *, ulps=0, scale=0.0, canonical=None):
    def register(build):
        for name in names.split():
            CASES[name] = Case(build, reference or function_named(name, np), ulps, scale, canonical)
        return build

    return register


# Elementwise


def _unary(d):
    return call(d.array(extremes=True))


def _binary(d):
    return call(*d.operands())


def _with_second(operands, change):
    x1, x2 = operands
    changed = np.asarray(change(np.asarray(x2)), np.asarray(x2).dtype)
    return call(x1, changed if isinstance(x2, np.ndarray) else changed.item())


case(" ".join(UNARY))(_unary)
case(" ".join(BINARY))(_binary)
case("abs acos acosh asin asinh atan atanh cos cosh exp log log2 log10 sin sinh sqrt tan tanh", ulps=8)(_unary)
case("reciprocal sign square", ulps=4)(_unary)
case("expm1 log1p", ulps=8, scale=1)(_unary)  # NumPy's complex forms cancel; test_traps.py has the small arguments
case("atan2 hypot multiply divide", ulps=4)(_binary)
case("logaddexp", ulps=8, scale=1)(_binary)
case("maximum minimum", ulps=1)(_binary)  # either zero will do
case("nextafter")(lambda d: call(*d.operands(same_dtype=True)))


def _to_quarters(x):
    if isinstance(x, np.ndarray) and x.dtype.kind == "f":
        return np.asarray(np.round(x * 4) / 4)
    return round(x * 4) / 4 if isinstance(x, float) else x


@case("floor_divide remainder")
def _quotient(d):
    # Quarters divide without the rounding on which floor(x1 / x2) and Python's // differ.
    x1, x2 = map(_to_quarters, d.operands())
    return _with_second((x1, x2), lambda x: np.where((x == 0) | (x == -1), 3, x))


@case("pow", ulps=64)
def _power(d):
    x1, x2 = d.operands(extremes=False)
    if np.result_type(x1, x2).kind in "iu":
        return _with_second((x1, x2), lambda x: x % 5)
    return call(x1, x2)


case("bitwise_left_shift bitwise_right_shift")(lambda d: _with_second(d.operands(), lambda x: x % 8))


def _clip(x, min=None, max=None):
    capped = x if max is None else np.minimum(x, max)
    return capped if min is None else np.maximum(capped, min)


@case("clip", _clip, ulps=1)
def _bounded(d):
    shape, dtype = d.shape(), d.dtype()
    low = d.choice(None, 1, d.integers(0, 2, d.narrowed(shape)).astype(dtype))
    high = d.choice(None, 3, d.integers(2, 4, d.narrowed(shape)).astype(dtype))
    return call(d.array(d.narrowed(shape), dtype, extremes=True), min=low, max=high)


# Creation


def _some_dtype(d, options=ANY):
    return d.choice(None, np.dtype(d.dtype(options)))


def _shape_only(result):
    return np.zeros_like(result)


def _new(d):
    return call(d.choice(d.shape(), d.size()), dtype=_some_dtype(d))


def _new_like(d):
    return call(d.array(), dtype=_some_dtype(d))


case("zeros ones")(_new)
case("zeros_like ones_like")(_new_like)
case("empty", canonical=_shape_only)(_new)
case("empty_like", canonical=_shape_only)(_new_like)
case("eye")(lambda d: call(d.size(), d.choice(None, d.size()), k=d.integer(-6, 6), dtype=_some_dtype(d)))
case("tril triu")(lambda d: call(d.array(d.shape(2, 4)), k=d.integer(-6, 6)))
case("from_dlpack", lambda x, copy: x)(lambda d: call(d.array(), copy=True))


@case("full")
def _filled(d):
    dtype = d.dtype(ANY)
    return call(d.shape(), d.scalar(dtype), dtype=np.dtype(dtype))


@case("full_like")
def _filled_like(d):
    x, dtype = d.array(), _some_dtype(d)
    return call(x, d.scalar((dtype or x.dtype).name), dtype=dtype)


@case("arange", ulps=4, scale=8)
def _range(d):
    dtype = d.dtype(SIGNED + REAL_FLOATING)
    unit = 0.25 if dtype in REAL_FLOATING else 1
    start, stop, step = d.integer(-9, 9) * unit, d.integer(-9, 9) * unit, d.choice(1, -1, 2, -3, 20) * unit
    return call(*d.choice((start,), (start, stop), (start, stop, step)), dtype=d.choice(None, np.dtype(dtype)))


@case("linspace", ulps=4, scale=4)
def _evenly_spaced(d):
    dtype = d.dtype(FLOATING)
    return call(d.scalar(dtype), d.scalar(dtype), d.size(), dtype=d.choice(None, np.dtype(dtype)), endpoint=d.flag())


@case("asarray")
def _converted(d):
    x = d.array(extremes=True)
    return call(d.choice(x, x.tolist()), dtype=x.dtype, copy=True)


@case("astype")
def _cast(d):
    x = d.array()
    target = d.dtype(("bool", *COMPLEX) if x.dtype.name in COMPLEX else ANY)
    # A negative float has no defined value in an unsigned dtype.
    return call(np.asarray(abs(x)) if x.dtype.kind == "f" and target[0] == "u" else x, np.dtype(target))


@case("meshgrid")
def _grid(d):
    dtype = d.dtype()
    return call(*(d.array((size,), dtype) for size in d.shape()), indexing=d.choice("xy", "ij"))


# Manipulation


@case("broadcast_arrays")
def _broadcastable(d):
    shape = d.shape()
    return call(*(d.array(d.narrowed(shape)) for _ in range(d.integer(0, 3))))


@case("broadcast_to")
def _stretched(d):
    shape = d.shape()
    return call(d.array(d.narrowed(shape)), shape)


@case("concat")
def _joined(d):
    shape, dtypes = list(d.shape(1)), d.dtype_pair()
    axis, arrays = d.choice(d.axis(len(shape)), None), []
    for _ in range(d.integer(1, 3)):
        shape[axis or 0] = d.size()
        arrays.append(d.array(d.shape() if axis is None else tuple(shape), d.dtype(dtypes)))
    return call(d.choice(list, tuple)(arrays), axis=axis)


@case("stack")
def _stacked(d):
    shape, dtypes = d.shape(), d.dtype_pair()
    return call([d.array(shape, d.dtype(dtypes)) for _ in range(d.integer(1, 3))], axis=d.axis(len(shape) + 1))


@case("expand_dims")
def _expanded(d):
    x, count = d.array(), d.integer(0, 2)
    return call(x, d.choice(d.axis(x.ndim + 1), d.distinct_axes(x.ndim + count, count)))


@case("squeeze")
def _squeezed(d):
    x, axis = _expanded(d).args
    return call(np.expand_dims(x, axis), axis)


@case("flip")
def _flipped(d):
    x = d.array()
    return call(x, axis=d.axes(x.ndim))


@case("moveaxis")
def _moved(d):
    x = d.array(d.shape(1, 4))
    source = d.distinct_axes(x.ndim)
    return call(x, *d.choice((d.axis(x.ndim), d.axis(x.ndim)), (source, d.distinct_axes(x.ndim, len(source)))))


@case("permute_dims")
def _permuted(d):
    x = d.array()
    return call(x, d.distinct_axes(x.ndim, x.ndim))


@case("repeat", lambda x, repeats, axis: np.repeat(x, np.asarray(repeats, np.int64), axis))
def _repeated(d):
    x = d.array()
    axis = d.choice(None, d.axis(x.ndim)) if x.ndim else None
    length = d.choice(x.size if axis is None else x.shape[axis], 1)
    return call(x, d.choice(d.size(), d.integers(0, 3, (length,), d.index_dtype())), axis=axis)


@case("reshape")
def _reshaped(d):
    x = d.array()
    sizes = [int(size) for size in d.rng.permutation((*x.shape, 1))]
    split = d.integer(0, len(sizes))
    merged = -1 if x.size and d.flag() else math.prod(sizes[split:])
    return call(x, (*sizes[:split], merged), copy=d.choice(None, True))


@case("roll", lambda x, shift, axis: x if axis == () else np.roll(x, shift, axis))
def _rolled(d):
    x = d.array()
    axis = d.axes(x.ndim)
    each = type(axis) is tuple and d.flag()
    return call(x, tuple(d.integer(-7, 7) for _ in axis) if each else d.integer(-7, 7), axis=axis)


@case("unstack")
def _along_an_axis(d):
    x = d.array(d.shape(1), extremes=True)
    return call(x, axis=d.axis(x.ndim))


case("tile")(lambda d: call(d.array(), tuple(min(size, 3) for size in d.shape())))


# Indexing, searching, sets and sorting


def _positions(d, length, shape):
    return d.integers(-length, length - 1, shape, d.index_dtype())


@case("take", lambda x, indices, axis: np.take(x, indices.astype(np.int64), axis))
def _taken(d):
    x = d.array(d.shape(1))
    axis = d.axis(x.ndim)
    indices = _positions(d, x.shape[axis], (d.size(),)) if x.shape[axis] else np.empty(0, np.int64)
    return call(x, indices, axis=None if x.ndim == 1 and d.flag() else axis)


@case("take_along_axis", lambda x, indices, axis: np.take_along_axis(x, indices.astype(np.int64), axis))
def _taken_along(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    of_x, of_indices = ([d.choice(size, 1) for size in shape] for _ in range(2))
    of_x[axis], of_indices[axis] = d.size(1), d.size()
    return call(d.array(tuple(of_x)), _positions(d, of_x[axis], of_indices), axis=axis)


@case("argmax argmin")
def _searched(d):
    x = d.array(d.shape(least=1), extremes=True)
    return call(x, axis=d.choice(None, d.axis(x.ndim)) if x.ndim else None, keepdims=d.flag())


@case("where")
def _chosen(d):
    x1, x2 = d.operands()
    shape = (d.size(), *np.broadcast_shapes(np.shape(x1), np.shape(x2)))
    return call(d.array(d.narrowed(shape), "bool"), x1, x2)


def _searchsorted(x1, x2, side, sorter):
    dtype = np.result_type(x1, x2)
    return np.searchsorted(
        x1.astype(dtype), np.asarray(x2, dtype), side, sorter if sorter is None else sorter.astype(int)
    )


@case("searchsorted", _searchsorted)
def _insertion(d):
    first, second = d.dtype_pair()
    x1 = d.array((d.size() * 2,), first, extremes=True)
    sorter = np.argsort(x1).astype(d.index_dtype()) if d.flag() else None
    x2 = d.choice(d.array(dtype=second, extremes=True), d.scalar(first), *x1[:1].tolist())
    return call(np.sort(x1) if sorter is None else x1, x2, side=d.choice("left", "right"), sorter=sorter)


def _isin(x1, x2, invert):
    members = set(np.ravel(x2).tolist())
    return np.array([(each in members) != invert for each in np.ravel(x1).tolist()], bool).reshape(np.shape(x1))


@case("isin", _isin)
def _membership(d):
    x1, x2 = d.operands()
    return call(x1, x2, invert=d.flag())


case("nonzero")(lambda d: call(d.array(d.shape(1))))


def _in_sorted_order(names):
    """The order of unique values is free."""

    def canonical(values, *others):
        order = np.argsort(values)
        columns = [values[column] if name == "inverse" else column[order] for name, column in zip(names, others)]
        return values[order], *columns

    return canonical


case("unique_values", canonical=_in_sorted_order([]), ulps=1)(_unary)
case("unique_counts", canonical=_in_sorted_order(["counts"]), ulps=1)(_unary)
case("unique_inverse", canonical=_in_sorted_order(["inverse"]), ulps=1)(_unary)
case("unique_all", canonical=_in_sorted_order(["indices", "inverse", "counts"]), ulps=1)(_unary)


def _argsort(x, axis, descending):
    if not x.size:
        return np.empty(x.shape, np.int64)
    # Python's sort is stable in both directions.
    return np.apply_along_axis(lambda row: sorted(range(len(row)), key=row.__getitem__, reverse=descending), axis, x)


@case("argsort", _argsort)
@case("sort", lambda x, axis, descending: np.take_along_axis(x, _argsort(x, axis, descending), axis))
def _ordered(d):
    shape = (*d.shape(0, 2), d.choice(d.size(), 40))  # short rows are sorted stably by accident
    x = d.array(shape, extremes=True)
    x = x * d.rng.choice([1, -1], shape).astype(x.dtype) if x.dtype.kind == "f" else x  # zeros of both signs
    return call(x, axis=d.choice(-1, d.axis(x.ndim)), descending=d.flag())


# Statistics and utilities


@case("all any count_nonzero")
@case("mean", ulps=8, scale=4)
def _reduced(d, least=0):
    x = d.array(d.shape(least=least), extremes=True)
    return call(x, axis=d.axes(x.ndim), keepdims=d.flag())


case("max min", ulps=1)(lambda d: _reduced(d, least=1))


def accumulator(d, x):
    """A `dtype=` for a sum or product of `x`: none, or one that holds its kind of value."""
    options = {"i": SIGNED + FLOATING, "u": INTEGER + FLOATING, "f": FLOATING, "c": COMPLEX}[x.dtype.kind]
    return _some_dtype(d, options)


@case("sum", ulps=8, scale=64)
@case("prod", ulps=128)
def _accumulated(d):
    x = d.array(tuple(min(size, 3) for size in d.shape()))
    return call(x, axis=d.axes(x.ndim), dtype=accumulator(d, x), keepdims=d.flag())


def _variance(x, axis, correction, keepdims):
    result = np.var(x, axis, correction=correction, keepdims=keepdims)
    count = x.size // max(result.size, 1)
    return result if count > correction else np.full_like(result, np.nan)


@case("var", _variance, ulps=16, scale=1)
@case("std", lambda x, **options: np.sqrt(_variance(x, **options)), ulps=16, scale=1)
def _spread(d):
    example = _reduced(d)
    example.kwargs["correction"] = d.choice(0, 1, 0.5, 3.0)
    return example


@case("cumulative_sum", ulps=8, scale=16)
@case("cumulative_prod", ulps=16)
def _running(d):
    x = d.array(d.shape(1))
    axis = None if x.ndim == 1 and d.flag() else d.axis(x.ndim)
    return call(x, axis=axis, dtype=accumulator(d, x), include_initial=d.flag())


def _diff(x, axis, n, prepend, append):
    return np.diff(np.concat([part for part in (prepend, x, append) if part is not None], axis), n, axis)


@case("diff", _diff)
def _differenced(d):
    x = d.array(d.shape(1), d.dtype(NUMERIC))
    axis = d.axis(x.ndim)

    def edge():
        shape = list(x.shape)
        shape[axis] = d.size()
        return d.choice(None, d.array(tuple(shape), x.dtype.name))

    return call(x, axis=axis, n=d.integer(0, min(3, x.shape[axis])), prepend=edge(), append=edge())

"""``x[key]``, ``x[key] = value`` and iteration, the general way. `Array` itself has the quick paths."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core import primitives, shape_rules
from .._core.backend import HostType, Native
from .._core.dtypes import DType
from .._core.ops import Composite
from .._core.promotion import PROMOTED, WITH_SCALAR, fit_scalar
from .._core.restrictions import WATCHED, uses
from .._core.shapes import Shape, as_slice, broadcast, broadcasts_to
from .._core.strictness import REFUSING, current_level, device_refuses, non_portable
from . import tracing
from .array import Array
from .dispatch import apply, apply_many, apply_multi
from .keys import Key, as_mask, parse
from .operands import as_operand, is_refused_write, operand_array, require_values, require_writable
from .transfer import copy_of
from .views import Selection, as_indices, broadcasted, moved, picked, reshaped, whole, with_slice


def _mask_positions(x: Array, mask: Array) -> tuple[Array, tuple[Array, ...]]:
    """`x`, with a leading axis added for a 0-d mask, and the indices where `mask` is True."""
    if not mask.ndim:
        x, mask = reshaped(x, (1, *x.shape)), reshaped(mask, (1,))
    return x, apply_multi(primitives.NONZERO, (mask,))


def _gather_masked(x: Array, mask: Array) -> Array:
    x, indices = _mask_positions(x, mask)
    return apply_many(primitives.GATHER, (x, *indices))


MASKED = Composite("masked", _gather_masked)


def _selection(items: list[Any]) -> tuple[Selection, Shape]:
    """A basic index as a slice of every axis, and the shape that is left after integers and None."""
    selected = tuple(range(item, item + 1) if type(item) is int else item for item in items if item is not None)
    return selected, tuple(1 if item is None else len(item) for item in items if type(item) is not int)


def _native_key(items: list[Any]) -> tuple[Any, ...]:
    return (*[as_slice(item) if type(item) is range else item for item in items], ...)


def _basic_view(x: Array, items: list[Any]) -> Array:
    if tracing.active() is None:
        return tracing.from_native(x._device._ops["index"](x._data, _native_key(items)), x._dtype, x._device)
    selected, shape = _selection(items)
    return reshaped(apply(primitives.SLICE, x, selected), shape)


class _Indexed(NamedTuple):
    """An index that has integer arrays, prepared for `gather` or a scatter."""

    basic: list[Any]  # the index with a whole axis for each array
    axes: list[int]  # where those axes stand in its result
    view: Array  # that result, with those axes first
    indices: list[Array]
    common: Shape  # of the indices
    place: int  # where that shape stands in NumPy's result


def _index_arrays(function: str, x: Array, key: Key) -> _Indexed:
    sizes = iter(x.shape)
    basic: list[Any] = []
    axes, indices = [], []
    for item in key.items:
        size = 1 if item is None else next(sizes)
        if type(item) is Array:
            axes.append(len(basic) - sum(type(earlier) is int for earlier in basic))
            indices.append(as_indices(item))
        basic.append(range(size) if type(item) is Array else item)
    try:
        common = broadcast(*[index.shape for index in indices])
    except ValueError as error:
        raise IndexError(f"{function}: the index arrays' {error}") from None
    view = x if len(indices) == len(basic) else moved(_basic_view(x, basic), axes, range(len(axes)))
    return _Indexed(basic, axes, view, indices, common, axes[0] if key.adjacent else 0)


def get(x: Array, key: Any) -> Array:
    mask = as_mask("__getitem__", x, key)
    if mask is not None:
        require_values("__getitem__", x)
        if mask.shape != x.shape[: mask.ndim]:
            return _gather_masked(x, mask)
        return apply_many(MASKED, (x, mask))
    checked = parse("__getitem__", x, key)
    if checked.has_arrays:
        _, _, view, indices, common, place = _index_arrays("__getitem__", x, checked)
        if WATCHED and common:
            uses("integer array indexing")
        gathered = picked("__getitem__", primitives.GATHER, (view, *indices))
        return moved(gathered, range(len(common)), range(place, place + len(common)))
    view = _basic_view(x, checked.items)
    # One element is a copy, as NumPy's scalars are, so that `x[i], x[j] = x[j], x[i]` swaps.
    return view if view._data.ndim or checked.has_ellipsis else copy_of(view)


def iterate(x: Array) -> Iterator[Array]:
    if not x._data.ndim:
        raise TypeError("iter: a 0-d array has no elements to iterate over.")
    if x._data.ndim == 1:
        return map(x.__getitem__, range(x._data.shape[0]))
    # `numpy.iterable` only probes with `iter`, which deserves no warning until a row is taken.
    if current_level() in REFUSING:
        _object_to_rows(x)
    return _rows(x)


def _object_to_rows(x: Array) -> None:
    problem = f"iterating over an array of {x.ndim} dimensions is unspecified in the array API standard."
    non_portable(TypeError, "iter", problem, "Use xp.unstack(x).")


def _rows(x: Array) -> Iterator[Array]:
    _object_to_rows(x)
    for position in range(x.shape[0]):
        yield x[position, ...]


def stored_value(function: str, x: Array, value: Any) -> Any:
    """Check what is to be stored in `x`. Gives an array, or a Python scalar that fits."""
    value = as_operand(function, value, x._device)
    dtype = x._dtype
    if type(value) is Array:
        if PROMOTED[dtype].get(value._dtype) is not dtype:
            _check_other_kind(function, dtype, value._dtype._name, value._dtype._kind, value._dtype in PROMOTED[dtype])
        elif WATCHED and value._dtype is not dtype:
            uses("promoting assignment")
        return value
    if WITH_SCALAR[dtype].get(type(value)) is not dtype:
        _check_other_kind(function, dtype, f"a Python {type(value).__name__}", type(value).__name__[0], False)
    return fit_scalar(function, value, dtype)


def _check_other_kind(function: str, dtype: DType, arrived: str, kind: str, same_family: bool) -> None:
    problem = f"{arrived} does not promote to {dtype._name}, the dtype of the array written to."
    remedy = "Convert the value first: xp.astype(value, x.dtype), or bool(), int() or float() for a scalar."
    if same_family or kind == "c":
        raise TypeError(f"{function}: {problem}\n{remedy}")
    non_portable(TypeError, function, problem, remedy)


def fitted(function: str, x: Array, value: Any, shape: Shape) -> Array:
    """A checked value as an array of `x`'s dtype and exactly `shape`."""
    _check_shape(function, value, shape)
    return broadcasted(operand_array(value, x._dtype, x._device), shape)


def _check_shape(function: str, value: Any, shape: Shape) -> None:
    if type(value) is Array and not broadcasts_to(value.shape, shape):
        raise ValueError(f"{function}: a value of shape {value.shape} does not broadcast to the selection's {shape}.")


def native_value(x: Array, key: Any, value: Array) -> Native:
    """The payload that the quick path may store at a `native_key`. Raises a bare LookupError if there is none."""
    data = value._data
    if value._device is not x._device or PROMOTED[x._dtype][value._dtype] is not x._dtype:
        raise LookupError
    if WATCHED and value._dtype is not x._dtype:
        raise LookupError
    if data.ndim:
        # NumPy would drop extra leading axes of size 1, and through a mask it would read what it has just written.
        if data.shape[0] <= 1 and data.ndim > x._device._ops["index"](x._data, key).ndim:
            raise LookupError
        if type(key) is HostType and np.may_share_memory(data, x._data):
            raise LookupError
    return data


def _scatter(view: Array, value: Array, indices: list[Array] | tuple[Array, ...]) -> None:
    trace = tracing.active()
    if trace is not None:
        trace.write(view, trace.value(apply_many(primitives.SCATTER_SET, (view, value, *indices))))
        return
    require_writable("__setitem__", view)
    natives = [tracing.read(each, "__setitem__") for each in (view, value, *indices)]
    view._data = view._device._ops["scatter_set_into"](*natives)


def _assign_masked(x: Array, mask: Array, value: Any) -> None:
    rest = x.shape[mask.ndim :]
    shape = value.shape if type(value) is Array else ()
    if mask.shape == x.shape[: mask.ndim] and broadcasts_to(shape, (1, *rest)):
        # The same value goes to every selected place, so no shape depends on the mask.
        chosen = reshaped(mask, mask.shape + (1,) * len(rest))
        if len(shape) > len(rest):
            value = reshaped(value, shape[1:])
        value = operand_array(value, x._dtype, x._device)
        trace = tracing.active()
        if trace is not None:
            trace.write(x, trace.value(apply_many(primitives.WHERE, (chosen, value, x))))
        else:
            require_writable("__setitem__", x)
            if x._dtype is mask._dtype:  # the mask may be a view of x, and must be read before x changes
                chosen = copy_of(chosen)
            x._data = x._device._ops["where_into"](*[tracing.read(each, "__setitem__") for each in (x, value, chosen)])
        return
    if mask.size:
        require_values("__setitem__", x)
    view, indices = _mask_positions(x, mask)
    _scatter(view, fitted("__setitem__", x, value, (indices[0].shape[0], *rest)), indices)
    if view is not x and not x._device._backend.mutable:
        _assign_basic(x, list(whole(x.shape)), reshaped(view, x.shape))


def _is_view_of(trace: Any, value: Any, x: Array, selected: Selection, shape: Shape) -> bool:
    """Whether `value` is that very part of `x`, as it is in the last step of ``x[key] += y``."""
    if type(value) is not Array or value.shape != shape:
        return False
    slot: Any = trace.slot(value)
    slot.current()
    if slot.op is primitives.RESHAPE and [size for size in slot.parent.shape if size != 1] == [
        size for size in shape if size != 1
    ]:
        slot = slot.parent
    return slot.op is primitives.SLICE and slot.parent is trace.slot(x) and slot.params == (selected,)


def assign(x: Array, key: Any, value: Any) -> None:
    if is_refused_write(x):
        remedy = "Build a new array, with xp.where, xp.concat or xparray.extra.index_set."
        device_refuses(TypeError, "__setitem__", f"arrays on device '{x._device}' are immutable.", remedy)
    mask = as_mask("__setitem__", x, key)
    value = stored_value("__setitem__", x, value)
    if mask is not None:
        _assign_masked(x, mask, value)
        return
    checked = parse("__setitem__", x, key)
    if not checked.has_arrays:
        _assign_basic(x, checked.items, value)
        return
    indexed = _index_arrays("__setitem__", x, checked)
    if indexed.common:
        problem = "assignment through integer arrays is unspecified in the array API standard."
        non_portable(IndexError, "__setitem__", problem, "Use xparray.extra.index_set, or xp.where with a mask.")
    view, indices = indexed.view, indexed.indices
    _scatter(view, scattered_value("__setitem__", view, value, indices, indexed.place), indices)
    if view is not x and not x._device._backend.is_view(primitives.SLICE, _selection(indexed.basic)[:1]):
        _assign_basic(x, indexed.basic, moved(view, range(len(indices)), indexed.axes))


def _assign_basic(x: Array, items: list[Any], value: Any) -> None:
    selected, shape = _selection(items)
    if type(value) is Array and value.ndim > len(shape) and set(value.shape[: value.ndim - len(shape)]) == {1}:
        problem = f"a value of shape {value.shape} does not broadcast to the selection's {shape}."
        non_portable(ValueError, "__setitem__", problem, "Drop its leading axes, with xp.squeeze.")
        value = reshaped(value, value.shape[value.ndim - len(shape) :])
    trace = tracing.active()
    if trace is None:
        _check_shape("__setitem__", value, shape)
        require_writable("__setitem__", x)
        stored = tracing.read(value, "__setitem__") if type(value) is Array else value
        x._data = x._device._ops["assign_into"](x._data, _native_key(items), stored)
    elif not _is_view_of(trace, value, x, selected, shape):
        part = reshaped(fitted("__setitem__", x, value, shape), tuple(map(len, selected)))
        trace.write(x, trace.value(with_slice(x, part, selected)))


def scattered_value(function: str, view: Array, value: Any, indices: list[Array], place: int) -> Array:
    """A checked value, laid out as NumPy expects it, as the operand of a scatter into `view`."""
    shape = shape_rules.gather(view.shape, *[index.shape for index in indices])
    count = len(shape) - (view.ndim - len(indices))
    placed = shape[count : count + place] + shape[:count] + shape[count + place :]
    return moved(fitted(function, view, value, placed), range(place, place + count), range(count))

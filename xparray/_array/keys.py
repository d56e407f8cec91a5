"""The standard's indexing rules: checks what stands between the brackets."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from .._core import primitives
from .._core.devices import mixed_devices
from .._core.dtypes import FROM_NUMPY, INTEGER, bool_, uint64
from .._core.restrictions import WATCHED, uses
from .._core.shapes import Shape, may_be_index
from .._core.strictness import AUDITS, is_pedantic, non_portable
from .._core.values import Concrete, this_thread
from .array import Array
from .dispatch import apply_multi
from .operands import require_values, same_device
from .tracing import wrap

_INDEX_DTYPES = INTEGER.members - {uint64}  # NumPy would take a large uint64 as negative


class Key(NamedTuple):
    """A checked index.

    `items` has None for each new axis and, for each axis of the array, a non-negative int, a range or an integer array.
    """

    items: list[Any]
    has_arrays: bool
    has_ellipsis: bool
    adjacent: bool  # no slice, None or ellipsis stands between the integers and arrays


def _slice_bound(function: str, bound: Any) -> int | None:
    if bound is None or type(bound) is int:
        return bound
    if not may_be_index(bound):
        raise IndexError(
            f"{function}: slice bounds must be integers or None, got {bound!r}.\nConvert it with int(...)."
        )
    return operator.index(bound)


def _checked_range(function: str, item: slice, size: int) -> range:
    start, stop, step = (_slice_bound(function, bound) for bound in (item.start, item.stop, item.step))
    if step == 0:
        raise ValueError(f"{function}: the step of a slice must not be zero.")
    low, high = (-size, size) if step is None or step > 0 else (-size - 1, max(0, size - 1))
    if (start is not None and not -size <= start <= size) or (stop is not None and not low <= stop <= high):
        shown = ":".join("" if bound is None else str(bound) for bound in (start, stop, step)).removesuffix(":")
        problem = f"the slice {shown} reaches beyond an axis of size {size}, which the standard leaves unspecified."
        non_portable(IndexError, function, problem, "Clip the bounds yourself, as in x[i : min(j, x.shape[0])].")
    return range(size)[start:stop:step]


def _checked_position(function: str, item: Any, axis: int, size: int) -> int:
    if type(item) is not int:
        if isinstance(item, list | tuple | range) or (isinstance(item, np.ndarray) and item.ndim):
            raise IndexError(
                f"{function}: a {type(item).__name__} is not an index in the array API standard.\n"
                "Convert it first: xp.asarray(index, device=x.device)."
            )
        if isinstance(item, bool | np.bool_) or not hasattr(item, "__index__"):
            raise IndexError(f"{function}: {item!r} is not an index.\nUse integers, slices, ..., None or arrays.")
        item = operator.index(item)
    if not -size <= item < size:
        raise IndexError(f"{function}: index {item} is out of bounds for axis {axis} with size {size}.")
    return int(item + size if item < 0 else item)


def _check_index_array(function: str, x: Array, item: Array) -> None:
    if item._device is not x._device:
        raise mixed_devices(function, x._device, item._device)
    if item._dtype._kind not in "iu":
        raise IndexError(
            f"{function}: an index array must have an integer or boolean dtype, got {item._dtype._name}.\n"
            "Cast it first: xp.astype(index, xp.int64)."
        )


def native_key(x: Array, key: Any, is_write: bool) -> Any:
    """`key` for the natives `index` and `assign_into`, which check the range of integers themselves.

    This is the quick path's check. It raises a bare LookupError for whatever `parse` must accept or refuse.
    """
    if type(key) is Array:
        if key._dtype is bool_ and key._device is x._device and x._device._is_cpu and not AUDITS:
            if WATCHED:
                uses("boolean indexing")
            # NumPy would read the mask while it writes.
            return key._data.copy() if is_write and x._dtype is bool_ else key._data
        if x._data.ndim != 1:
            raise LookupError
        if is_write and is_pedantic("__setitem__"):
            raise LookupError
        return _native_indices(x, key, not is_write)
    items = key if type(key) is tuple else (key,)
    indexed, has_ellipsis = 0, False
    for item in items:
        if type(item) is slice:
            start, stop, step = item.start, item.stop, item.step
            if step is not None and type(step) is not int:
                raise LookupError
            if start is not None or stop is not None:
                size = x._data.shape[indexed - _count_indexed(items) if has_ellipsis else indexed]
                if start is not None and not (type(start) is int and -size <= start <= size):
                    raise LookupError
                lowest = -size if step is None or step > 0 else -size - 1
                if stop is not None and not (type(stop) is int and lowest <= stop <= lowest + 2 * size):
                    raise LookupError
            indexed += 1
        elif type(item) is int:
            indexed += 1
        elif item is ... and not has_ellipsis:
            has_ellipsis = True
        elif type(item) is Array:
            return _with_native_indices(x, items, is_write)
        elif item is not None or (is_write and is_pedantic("__setitem__")):
            raise LookupError
    if indexed == x._data.ndim or (has_ellipsis and indexed < x._data.ndim):
        return key
    raise LookupError


def _count_indexed(items: tuple[Any, ...]) -> int:
    return sum([item is not None and item is not ... for item in items])


def _native_indices(x: Array, indices: Array, may_have_axes: bool) -> Any:
    # Only NumPy is known to take arrays in a key, and to check their range.
    is_plain = indices._dtype in _INDEX_DTYPES and indices._device is x._device and x._device._is_cpu
    if WATCHED and "integer array indexing" in WATCHED:
        may_have_axes = False
    if is_plain and (may_have_axes or not indices._data.ndim):
        return indices._data
    raise LookupError


def _with_native_indices(x: Array, items: tuple[Any, ...], is_write: bool) -> tuple[Any, ...]:
    only_points = len(items) == x._data.ndim and {Array, int}.issuperset(map(type, items))
    if not only_points:  # the arrays must be 0-d, and stand for integers
        native_key(x, tuple([0 if type(item) is Array else item for item in items]), is_write)
    may_have_axes = only_points and not is_write
    if not may_have_axes and is_pedantic("__setitem__" if is_write else "__getitem__"):
        raise LookupError
    return tuple([_native_indices(x, item, may_have_axes) if type(item) is Array else item for item in items])


def as_mask(function: str, x: Array, key: Any) -> Array | None:
    """The boolean array that `key` consists of, checked against `x`, or None if it is another kind of index."""
    mask = key[0] if type(key) is tuple and len(key) == 1 else key
    if isinstance(mask, np.ndarray | np.bool_) and mask.dtype.kind == "b":
        mask = _from_numpy(function, x, mask)
    if type(mask) is not Array or mask._dtype is not bool_:
        return None
    if mask._device is not x._device:
        raise mixed_devices(function, x._device, mask._device)
    if WATCHED:
        uses("boolean indexing")
    shape, whole = mask._data.shape, x._data.shape
    if shape != whole and (len(shape) > len(whole) or any(size not in (0, full) for size, full in zip(shape, whole))):
        raise IndexError(f"{function}: a mask of shape {shape} does not match the leading axes of {whole}.")
    return mask


def _from_numpy(function: str, x: Array, item: Any) -> Any:
    # `jit` would not see a later change to the ndarray.
    if not isinstance(item, np.ndarray | np.bool_) or item.dtype not in FROM_NUMPY or this_thread.recorder:
        return item
    if not item.ndim and item.dtype.kind != "b":
        return item
    problem = f"a {type(item).__name__} is not an index in the array API standard."
    non_portable(IndexError, function, problem, "Convert it first: xp.asarray(index, device=x.device).")
    return wrap(Concrete(x._device._backend.adopt(np.array(item)), FROM_NUMPY[item.dtype], x._device))


def _is_mask(item: Any) -> bool:
    return type(item) is Array and item._dtype is bool_


def _without_masks(function: str, x: Array, items: list[Any]) -> list[Any]:
    """`items` with the positions that each boolean array selects in its place."""
    problem = "a boolean array must be the only index in the array API standard."
    remedy = "Use xp.take(x, xp.nonzero(mask)[0], axis=...), or xp.where."
    widths = [item.ndim if _is_mask(item) else item is not None and item is not ... for item in items]
    if any(_is_mask(item) and not item.ndim for item in items):
        raise IndexError(f"{function}: {problem}\n{remedy}")
    non_portable(IndexError, function, problem, remedy)
    if WATCHED:
        uses("boolean indexing")
    expanded, axis = [], 0
    for item, width in zip(items, widths):
        if not _is_mask(item):
            expanded.append(item)
        elif item.shape != x.shape[axis : axis + width]:
            raise IndexError(f"{function}: a mask of shape {item.shape} does not match {x.shape} from axis {axis}.")
        else:
            same_device(function, (x, item))
            require_values(function, item)
            expanded += apply_multi(primitives.NONZERO, (item,))
        axis += max(0, x.ndim - sum(widths)) if item is ... else width
    return expanded


def _object_to_conveniences(function: str, items: list[Any]) -> None:
    arrays = [item for item in items if type(item) is Array]
    is_basic = (item is ... or type(item) is slice for item in items)
    if function == "__setitem__" and any(item is None for item in items):
        problem = "None in the index of an assignment is unspecified in the array API standard."
        non_portable(IndexError, function, problem, "Leave it out, and reshape the value.")
    elif arrays and not any(array.ndim for array in arrays) and (function == "__setitem__" or any(is_basic)):
        problem = "a 0-d array stands for an integer, which not every library allows here."
        non_portable(IndexError, function, problem, "Use int(index), or xp.take.")


def parse(function: str, x: Array, key: Any) -> Key:
    given = [_from_numpy(function, x, item) for item in (key if isinstance(key, tuple) else (key,))]
    if any(map(_is_mask, given)):
        given = _without_masks(function, x, given)
    if is_pedantic(function):
        _object_to_conveniences(function, given)
    shape: Shape = x._data.shape
    indexed, ellipsis, arrays = 0, None, []
    for position, item in enumerate(given):
        if item is ...:
            if ellipsis is not None:
                raise IndexError(f"{function}: an index may have only one ellipsis.")
            ellipsis = position
        elif item is not None:
            indexed += 1
            if type(item) is Array:
                _check_index_array(function, x, item)
                arrays.append(item)
    missing = len(shape) - indexed
    if missing < 0:
        raise IndexError(f"{function}: {indexed} indices are too many for an array of shape {shape}.")
    adjacent = True
    if arrays:
        points = [
            at for at, item in enumerate(given) if item is not None and item is not ... and type(item) is not slice
        ]
        adjacent = points[-1] - points[0] == len(points) - 1
        if (missing or len(points) + (ellipsis is not None) < len(given)) and any(array.ndim for array in arrays):
            problem = "an integer array is combined with slices, None or unindexed axes, which the standard omits."
            non_portable(IndexError, function, problem, "Use xp.take(x, indices, axis=...) or xp.take_along_axis.")
            ellipsis = len(given) if ellipsis is None else ellipsis
        elif ellipsis is not None and any(array.ndim for array in arrays) and is_pedantic(function):
            problem = "an integer array is combined with an ellipsis, which the standard omits."
            non_portable(IndexError, function, problem, "Leave the ellipsis out.")
    if ellipsis is None and missing:
        problem = f"{indexed} of the {len(shape)} axes are indexed; the array API standard needs all of them."
        non_portable(IndexError, function, problem, "End the index with an ellipsis, as in x[0, ...].")
    at = len(given) if ellipsis is None else ellipsis
    given[at : at + 1] = [...] * missing
    axis = 0
    for position, item in enumerate(given):
        if item is None:
            continue
        size = shape[axis]
        if item is ... or (type(item) is slice and item.start is None and item.stop is None and item.step is None):
            given[position] = range(size)
        elif type(item) is slice:
            given[position] = _checked_range(function, item, size)
        elif type(item) is not Array:
            given[position] = _checked_position(function, item, axis, size)
        axis += 1
    return Key(given, bool(arrays), ellipsis is not None, adjacent)

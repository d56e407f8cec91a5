"""Manipulation functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._array import tracing
from .._array.array import Array
from .._array.dispatch import apply, apply_many, cast
from .._array.operands import (
    accepted,
    apply_promoting,
    for_promotion,
    not_an_array,
    require_array,
    require_values,
    same_device,
)
from .._array.transfer import copy_of, fresh
from .._array.views import along, broadcasted, cut, iota, moved, permuted, reshaped, viewed
from .._core import primitives
from .._core.devices import within_precision
from .._core.dtypes import INTEGER, DType, int64
from .._core.ops import Composite
from .._core.promotion import promote
from .._core.restrictions import WATCHED, as_returned, uses
from .._core.shapes import (
    Shape,
    as_axes,
    as_axis,
    as_count,
    as_int,
    as_ints,
    as_shape,
    common_shape,
    int_or_ints,
    may_be_index,
    with_size,
)
from .._core.strictness import non_portable
from .indexing import take

_FORWARDS, _BACKWARDS = slice(None), slice(None, None, -1)


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that arrays of the given shapes broadcast to.

    Examples
    --------
    >>> xp.broadcast_shapes((3, 1), (4,))
    (3, 4)
    """
    if WATCHED:
        uses("broadcast_shapes")
    for size in filter(may_be_index, shapes):
        non_portable(TypeError, "broadcast_shapes", f"shape must be a tuple of ints, got {size}.", f"Write ({size},).")
    given = [(shape,) if may_be_index(shape) else shape for shape in shapes]
    return common_shape("broadcast_shapes", [as_shape("broadcast_shapes", shape) for shape in given])


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Views of `arrays` with their common shape. Those that had to grow are read-only."""
    for array in arrays:
        require_array("broadcast_arrays", array)
    if arrays:
        same_device("broadcast_arrays", arrays)
    shape = common_shape("broadcast_arrays", [array._data.shape for array in arrays])
    return as_returned(tuple([broadcasted(array, shape) for array in arrays]))


def broadcast_to(x: Array, /, shape: tuple[int, ...]) -> Array:
    """A read-only view of `x`, repeated along new leading axes and axes of size 1 to fill `shape`."""
    require_array("broadcast_to", x)
    return viewed(primitives.BROADCAST_TO, x, as_shape("broadcast_to", shape))


def joinable(
    function: str, arrays: Sequence[Array], convert: Callable[[Array, DType], Array] = cast
) -> tuple[Sequence[Array], DType]:
    """Check arrays that are to be joined, and convert them to their common dtype."""
    if not isinstance(arrays, (tuple, list)):
        problem = f"expected a tuple or list of arrays, got {type(arrays).__name__}."
        if not isinstance(arrays, Array):
            raise TypeError(f"{function}: {problem}\nUse list(...).")
        non_portable(TypeError, function, problem, "Use xp.unstack(x).")
        arrays = unstack(arrays)
    if not arrays:
        raise ValueError(f"{function}: there are no arrays to join.")
    dtype, mixed = None, False
    for array in arrays:
        if type(array) is not Array:
            raise not_an_array(function, array, "arrays[i]")
        if dtype is None:
            dtype = array._dtype
        elif array._dtype is not dtype:
            dtype, mixed = within_precision(promote(function, dtype, array._dtype, ("x", "x")), array._device), True
    assert dtype is not None
    return [convert(array, dtype) for array in arrays] if mixed else arrays, dtype


def concat(arrays: tuple[Array, ...] | list[Array], /, *, axis: int | None = 0) -> Array:
    """Join arrays along an existing axis, on which alone their shapes may differ. ``axis=None`` flattens them first."""
    parts, dtype = joinable("concat", arrays, for_promotion)
    if axis is None:
        parts, axis = [reshaped(part, (part.size,)) for part in parts], 0
    return apply_promoting(primitives.CONCAT, parts, dtype, as_axis("concat", axis, parts[0]._data.ndim))


def _stack_shape(*arguments: Any) -> Shape:
    *shapes, axis = arguments
    first: Shape = shapes[0]
    for shape in shapes:
        if shape != first:
            raise ValueError(f"the arrays must have one shape, got {first} and {shape}.")
    return first[:axis] + (len(shapes),) + first[axis:]


def _stack(*arguments: Any) -> Array:
    *arrays, axis = arguments
    return concat([expand_dims(array, axis) for array in arrays], axis=axis)


STACK = Composite("stack", _stack, _stack_shape)


def stack(arrays: tuple[Array, ...] | list[Array], /, *, axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis.

    Examples
    --------
    >>> xp.stack([xp.asarray([1, 2]), xp.asarray([3, 4])], axis=1)
    Array([[1, 3],
           [2, 4]], dtype=int64)
    """
    parts, dtype = joinable("stack", arrays, for_promotion)
    axis = as_axis("stack", axis, parts[0]._data.ndim + 1)
    shape = parts[0]._data.shape
    for part in parts:
        if part._data.shape != shape:
            STACK.result_shape(shape, part._data.shape, axis)
    return apply_promoting(STACK, parts, dtype, axis)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Views of each slice of `x` along `axis`: the inverse of `stack`."""
    if WATCHED:
        uses("unstack")
    require_array("unstack", x)
    axis = as_axis("unstack", axis, x._data.ndim)
    before = (_FORWARDS,) * axis
    return tuple([x[(*before, position, ...)] for position in range(x._data.shape[axis])])


def expand_dims(x: Array, /, axis: int | tuple[int, ...]) -> Array:
    """A view of `x` with axes of size 1 at the positions `axis` of the result."""
    require_array("expand_dims", x)
    if WATCHED and isinstance(axis, tuple | list):
        uses("several new axes")
    given = int_or_ints("expand_dims", "axis", axis)
    shape = list(x._data.shape)
    for position in sorted(as_axes("expand_dims", given, len(shape) + len(given))):
        shape.insert(position, 1)
    return viewed(primitives.RESHAPE, x, tuple(shape))


def squeeze(x: Array, /, axis: int | tuple[int, ...]) -> Array:
    """A view of `x` without the given axes, which must have size 1."""
    require_array("squeeze", x)
    shape = x._data.shape
    axes = as_axes("squeeze", as_int("squeeze", "axis", axis) if axis is None else axis, len(shape))
    for each in sorted(axes, reverse=True) if len(axes) > 1 else axes:
        if shape[each] != 1:
            raise ValueError(f"squeeze: axis {each} of shape {x.shape} does not have size 1.")
        shape = shape[:each] + shape[each + 1 :]
    return reshaped(x, shape)


def flip(x: Array, /, *, axis: int | tuple[int, ...] | None = None) -> Array:
    """A view of `x` in reverse order along `axis`, or along every axis."""
    require_array("flip", x)
    parts = [_FORWARDS] * x._data.ndim
    for each in as_axes("flip", axis, len(parts)):
        parts[each] = _BACKWARDS
    return cut(x, parts)


def moveaxis(x: Array, source: int | tuple[int, ...], destination: int | tuple[int, ...], /) -> Array:
    """A view of `x` with the axes `source` at the positions `destination`, and the others in their order."""
    if WATCHED:
        uses("moveaxis")
    require_array("moveaxis", x)
    origins = as_axes("moveaxis", int_or_ints("moveaxis", "source", source), x._data.ndim)
    targets = as_axes("moveaxis", int_or_ints("moveaxis", "destination", destination), x._data.ndim)
    if len(origins) != len(targets):
        raise ValueError(f"moveaxis: source {source} and destination {destination} name different numbers of axes.")
    return moved(x, origins, targets)


def permute_dims(x: Array, /, axes: tuple[int, ...]) -> Array:
    """A view of `x` whose axis ``i`` is the axis ``axes[i]`` of `x`."""
    require_array("permute_dims", x)
    if axes is None:
        non_portable(TypeError, "permute_dims", "axes must be a tuple of ints, got None.", "Name every axis.")
        axes = tuple(reversed(range(x.ndim)))
    axes = as_ints("permute_dims", "axes", axes)
    order = as_axes("permute_dims", axes, x._data.ndim)
    if len(order) != x._data.ndim:
        raise ValueError(f"permute_dims: axes {axes} must name each of the {x.ndim} axes once.")
    if WATCHED and order != axes:
        uses("negative permutation")
    return permuted(x, order)


def _resolved(source: Shape, shape: Shape) -> Shape:
    """`shape` with its one -1 worked out."""
    known = -math.prod(shape)
    if shape.count(-1) != 1 or min(shape) < -1:
        raise ValueError(f"reshape: shape may have one entry of -1 and no other negative one, got {shape}.")
    if not known or math.prod(source) % known:
        raise ValueError(f"reshape: shape {source} has {math.prod(source)} elements, and cannot become {shape}.")
    return with_size(shape, shape.index(-1), math.prod(source) // known)


def reshape(x: Array, /, shape: tuple[int, ...], *, copy: bool | None = None) -> Array:
    """The elements of `x`, in row-major order, in a new `shape`, of which one entry may be -1.

    The result is a view where memory allows. ``copy=True`` always copies; ``copy=False`` raises ValueError rather
    than copy.

    Examples
    --------
    >>> xp.reshape(xp.arange(4), (2, -1))
    Array([[0, 1],
           [2, 3]], dtype=int64)
    """
    if type(x) is not Array:
        raise not_an_array("reshape", x)
    shape = as_ints("reshape", "shape", shape)
    for size in shape:
        if size < 0:
            shape = _resolved(x._data.shape, shape)
            break
    result = viewed(primitives.RESHAPE, x, shape)
    if copy is None:
        return result
    if tracing.active() is not None or not x._device._backend.mutable:
        return copy_of(result) if copy else result
    bounds = x._device._backend.byte_bounds
    is_view = not x.size or bounds(result._data) == bounds(x._data)
    if not copy and not is_view:
        raise ValueError(f"reshape: this array of shape {x.shape} cannot be viewed as {shape}.\nLeave copy=None.")
    return copy_of(result) if copy and is_view else result


def _repeat(x: Array, count: int, axis: int) -> Array:
    shape = x.shape
    grown = broadcasted(expand_dims(x, axis + 1), shape[: axis + 1] + (count,) + shape[axis + 1 :])
    return reshaped(grown, with_size(shape, axis, shape[axis] * count))


def _repeat_by_counts(x: Array, counts: Array, axis: int) -> Array:
    return take(x, apply_many(primitives.REPEAT_EACH, (iota(x.shape[axis], x._device), counts), 0), axis=axis)


REPEAT = Composite("repeat", _repeat)
REPEAT_BY_COUNTS = Composite("repeat_by_counts", _repeat_by_counts)


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Repeat each slice along `axis`, or each element of the flattened array, `repeats` times.

    An integer array gives a count per slice. Its values then decide the shape, so a GPU waits for them and `jit`
    refuses them.

    Examples
    --------
    >>> xp.repeat(xp.asarray([1, 2]), xp.asarray([2, 1]))
    Array([1, 1, 2], dtype=int64)
    """
    if WATCHED:
        uses("repeat")
    require_array("repeat", x)
    if axis is None:
        x, axis = reshaped(x, (x.size,)), 0
    axis = as_axis("repeat", axis, x._data.ndim)
    if not isinstance(repeats, Array):
        return apply(REPEAT, x, as_count("repeat", "repeats", repeats), axis)
    counts = cast(accepted("repeat", repeats, INTEGER, "repeats"), int64)
    same_device("repeat", (x, counts))
    if counts.shape not in ((), (1,), (x.shape[axis],)):
        raise ValueError(f"repeat: repeats must have shape (1,) or ({x.shape[axis]},), got {counts.shape}.")
    require_values("repeat", x)
    return apply_many(REPEAT_BY_COUNTS, (x, broadcasted(counts, (x.shape[axis],))), axis)


def _roll(x: Array, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    for shift, axis in zip(shifts, axes):
        if shift:
            x = concat([along(x, axis, slice(-shift, None)), along(x, axis, slice(None, -shift))], axis=axis)
    return x


ROLL = Composite("roll", _roll)


def roll(x: Array, /, shift: int | tuple[int, ...], *, axis: int | tuple[int, ...] | None = None) -> Array:
    """Shift elements towards higher indices along `axis`, or in the flattened array, wrapping round at the end.

    Examples
    --------
    >>> xp.roll(xp.arange(4), 1)
    Array([3, 0, 1, 2], dtype=int64)
    """
    require_array("roll", x)
    shifts = int_or_ints("roll", "shift", shift)
    if isinstance(shift, (tuple, list)) and (not isinstance(axis, (tuple, list)) or len(axis) != len(shifts)):
        problem = f"a tuple of shifts needs a tuple of as many axes, got shift={shift} and axis={axis}."
        if isinstance(axis, (tuple, list)) and 1 not in (len(axis), len(shifts)):
            raise ValueError(f"roll: {problem}")
        non_portable(ValueError, "roll", problem, "Give one shift, or one for each axis.")
        if not isinstance(axis, (tuple, list)) or len(axis) == 1:
            shifts = (sum(shifts),)
    source = reshaped(x, (x.size,)) if axis is None else x
    axes = (0,) if axis is None else tuple(as_axis("roll", each, x.ndim) for each in int_or_ints("roll", "axis", axis))
    if not axes or not x.size:
        return copy_of(x)
    shifts = tuple(each % source.shape[at] for each, at in zip(shifts * len(axes), axes))
    return fresh(reshaped(apply(ROLL, source, shifts, axes), x.shape))


def _tile(x: Array, repetitions: tuple[int, ...]) -> Array:
    spaced = reshaped(x, tuple(entry for size in x.shape for entry in (1, size)))
    grown = broadcasted(spaced, tuple(entry for pair in zip(repetitions, x.shape) for entry in pair))
    return reshaped(grown, tuple(count * size for count, size in zip(repetitions, x.shape)))


TILE = Composite("tile", _tile)


def tile(x: Array, repetitions: tuple[int, ...], /) -> Array:
    """Copies of `x` laid side by side, ``repetitions[i]`` along each axis. Both are matched from the last axis."""
    if WATCHED:
        uses("tile")
    require_array("tile", x)
    counts = as_shape("tile", repetitions, "repetitions")
    ndim = max(len(counts), x.ndim)
    return apply(TILE, reshaped(x, (1,) * (ndim - x.ndim) + x.shape), (1,) * (ndim - len(counts)) + counts)

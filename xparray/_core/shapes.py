"""Checks of axes, shapes and integer arguments, and broadcasting."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .strictness import is_pedantic, non_portable

Shape = tuple[int, ...]
MAX_DIMENSIONS = 64
ALL_AXES = [tuple(range(ndim)) for ndim in range(MAX_DIMENSIONS + 1)]
# Where array-api-strict, unlike elsewhere, takes neither NumPy's integers nor a 0-d array, or only the former.
_PYTHON_INT_ONLY = ("repeat", "roll")
_NO_ARRAY_AS_INT = ("tril", "triu", "fftfreq", "rfftfreq")


def is_any_array(value: object) -> bool:
    """Whether `value` is an array of some library. From NumPy 2.6 on, its scalars have ``__dlpack__`` too."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.generic)


def may_be_index(value: Any) -> bool:
    """Arrays of every shape have ``__index__``, but only 0-d ones can mean an integer."""
    return hasattr(value, "__index__") and not getattr(value, "ndim", 0)


def as_int(function: str, name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if not may_be_index(value):
        raise TypeError(f"{function}: {name} must be an int, got {value!r}.")
    is_array = is_any_array(value)
    is_doubtful = (function in _PYTHON_INT_ONLY and name != "axis") or (is_array and function in _NO_ARRAY_AS_INT)
    if isinstance(value, bool) or (is_doubtful and is_pedantic(function)):
        given = "a 0-d array" if is_array else repr(value)
        non_portable(TypeError, function, f"{name} must be an int, got {given}.", "Convert it with int().")
    return operator.index(value)


def as_flag(function: str, name: str, value: Any) -> bool:
    if type(value) is not bool and is_pedantic(function):
        non_portable(TypeError, function, f"{name} must be True or False, got {value!r}.", "Convert it with bool().")
    return bool(value)


def as_count(function: str, name: str, value: Any) -> int:
    count = value if type(value) is int else as_int(function, name, value)
    if count < 0:
        raise ValueError(f"{function}: {name} must not be negative, got {count}.")
    return count


def is_integer_sequence(values: Any) -> bool:
    """Whether `values` is of a kind that can stand for a tuple of ints, if the strictness level lets it."""
    return isinstance(values, (tuple, list, range)) or getattr(values, "ndim", None) == 1


def as_ints(function: str, name: str, values: Any) -> tuple[int, ...]:
    """Check an argument that must be a tuple of ints."""
    if type(values) is tuple:
        for value in values:
            if type(value) is not int:
                break
        else:
            return values
    # Lists are taken too: nearly every array library does, and SciPy and scikit-learn pass them.
    elif is_integer_sequence(values):
        if not isinstance(values, tuple) and (not isinstance(values, list) or is_pedantic(function)):
            problem = f"{name} must be a tuple of ints in the array API standard, got {type(values).__name__}."
            non_portable(TypeError, function, problem, "Convert it with tuple().")
    else:
        remedy = f"\nWrite ({values},)." if isinstance(values, int) else ""
        raise TypeError(f"{function}: {name} must be a tuple of ints, got {values!r}.{remedy}")
    return tuple(as_int(function, f"each entry of {name}", value) for value in values)


def int_or_ints(function: str, name: str, values: Any) -> tuple[int, ...]:
    if type(values) is int:
        return (values,)
    return as_ints(function, name, values) if is_integer_sequence(values) else (as_int(function, name, values),)


def as_shape(function: str, shape: Any, name: str = "shape") -> Shape:
    """Check a tuple of sizes."""
    sizes = as_ints(function, name, shape)
    for size in sizes:
        if size < 0:
            raise ValueError(f"{function}: {name} must have no negative entry, got {sizes}.")
    if len(sizes) > MAX_DIMENSIONS:
        raise ValueError(f"{function}: at most {MAX_DIMENSIONS} dimensions are supported, got {len(sizes)}.")
    return sizes


def as_axis(function: str, axis: Any, ndim: int) -> int:
    """Check one axis and count it from the front."""
    position: int = axis if type(axis) is int else as_int(function, "axis", axis)
    if -ndim <= position < ndim:
        return position + ndim if position < 0 else position
    # NumPy's AxisError is both an IndexError and a ValueError, and libraries catch either.
    from numpy.exceptions import AxisError

    remedy = f"Use an axis from {-ndim} to {ndim - 1}." if ndim else "A 0-d array has no axes: leave axis out."
    raise AxisError(f"{function}: axis {position} is out of range for {ndim} dimensions.\n{remedy}")


def as_axes(function: str, axis: Any, ndim: int) -> tuple[int, ...]:
    """Check None (every axis), an axis or a tuple of distinct axes. Keeps their order."""
    if axis is None:
        return ALL_AXES[ndim]
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis + ndim if axis < 0 else axis,)
    axes: tuple[int, ...] = ()
    for each in int_or_ints(function, "axis", axis):
        position = each if 0 <= each < ndim else as_axis(function, each, ndim)
        if position in axes:
            raise ValueError(f"{function}: the same axis appears twice in {axis}.")
        axes += (position,)
    return axes


def broadcast(*shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to."""
    result: Shape = ()
    for shape in shapes:
        if shape == result or not shape or not result:
            result = result or shape
            continue
        longer, shorter = (list(shape), result) if len(shape) > len(result) else (list(result), shape)
        for position, size in enumerate(shorter, len(longer) - len(shorter)):
            if longer[position] == 1:
                longer[position] = size
            elif size != 1 and size != longer[position]:
                raise ValueError(
                    f"shapes {' and '.join(map(str, shapes))} do not broadcast.\n"
                    "Axes are matched from the last; add one of size 1 where needed, as in x[:, None]."
                )
        result = tuple(longer)
    return result


def common_shape(function: str, shapes: Sequence[Shape]) -> Shape:
    """`broadcast`, with `function` named in the error."""
    try:
        return broadcast(*shapes)
    except ValueError as error:
        raise ValueError(f"{function}: {error}") from None


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return shape == target or (
        len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in zip(shape[::-1], target[::-1]))
    )


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return shape[:axis] + (size,) + shape[axis + 1 :]


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def reduced(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def inverse_permutation(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def as_slice(selected: range) -> slice:
    """The slice that picks the positions in `selected`."""
    if not selected:
        return slice(0, 0)
    return slice(selected.start, None if selected.stop < 0 else selected.stop, selected.step)


def window(function: str, shape: Shape, starts: Sequence[Any], sizes: Shape) -> tuple[range, ...]:
    """The positions along each axis of a block that must lie inside `shape`."""
    first = tuple(map(int, starts))
    if any(not 0 <= start <= whole - size for start, size, whole in zip(first, sizes, shape)):
        raise IndexError(
            f"{function}: a window of shape {sizes} at {first} is out of bounds for shape {shape}.\n"
            "Bring the starts into range first, with xp.clip."
        )
    return tuple(range(start, start + size) for start, size in zip(first, sizes))

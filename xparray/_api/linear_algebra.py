"""The linear algebra functions of the main namespace."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._array.arithmetic import matrix_product
from .._array.array import Array
from .._array.dispatch import apply, apply_many
from .._array.operands import promoted, require_array
from .._array.views import permuted, reshaped, transposed
from .._core import primitives
from .._core.dtypes import NUMERIC
from .._core.ops import Composite
from .._core.restrictions import WATCHED, lacks, uses
from .._core.shapes import as_axes, as_count, as_int, common_shape
from .._core.strictness import is_pedantic, non_portable
from .elementwise import conj


def matmul(x1: Array, x2: Array, /) -> Array:
    """The matrix product ``x1 @ x2``. Leading axes broadcast. A 1-D `x1` is a row, and a 1-D `x2` a column.

    Examples
    --------
    >>> xp.matmul(xp.asarray([[1, 2], [3, 4]]), xp.asarray([1, 1]))
    Array([3, 7], dtype=int64)
    """
    return matrix_product(x1, x2)


def matrix_transpose(x: Array, /) -> Array:
    """A view of `x` with its last two axes swapped."""
    require_array("matrix_transpose", x)
    return transposed(x)


def _tensordot(x1: Array, x2: Array, axes: tuple[tuple[int, ...], tuple[int, ...]]) -> Array:
    free1 = [axis for axis in range(x1.ndim) if axis not in axes[0]]
    free2 = [axis for axis in range(x2.ndim) if axis not in axes[1]]
    rows, columns = [x1.shape[axis] for axis in free1], [x2.shape[axis] for axis in free2]
    inner = math.prod(x1.shape[axis] for axis in axes[0])
    left = reshaped(permuted(x1, (*free1, *axes[0])), (math.prod(rows), inner))
    right = reshaped(permuted(x2, (*axes[1], *free2)), (inner, math.prod(columns)))
    return reshaped(matmul(left, right), (*rows, *columns))


TENSORDOT = Composite("tensordot", _tensordot, accepts=NUMERIC)


def tensordot(x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Array:
    """Multiply and sum over pairs of axes of equal size: the last `axes` of `x1` with the first of `x2`, or as listed.

    The result has the remaining axes of `x1`, then those of `x2`.
    """
    x1, x2 = promoted("tensordot", x1, x2, NUMERIC)
    if isinstance(axes, tuple | list):
        if len(axes) != 2 or not all(isinstance(side, Sequence) for side in axes):
            problem = f"axes must be an int or two sequences of axes, got {axes!r}."
            if len(axes) != 2:
                raise TypeError(f"tensordot: {problem}")
            non_portable(TypeError, "tensordot", problem, "Put a single axis in a tuple.")
        given = tuple(tuple(side) if isinstance(side, Sequence) else (side,) for side in axes)
        pairs = as_axes("tensordot", given[0], x1.ndim), as_axes("tensordot", given[1], x2.ndim)
        if WATCHED and pairs != given:
            uses("negative tensordot axes")
    else:
        count = as_count("tensordot", "axes", axes)
        if count > min(x1.ndim, x2.ndim):
            raise ValueError(f"tensordot: shapes {x1.shape} and {x2.shape} do not both have {count} axes.")
        pairs = tuple(range(x1.ndim - count, x1.ndim)), tuple(range(count))
    if [x1.shape[axis] for axis in pairs[0]] != [x2.shape[axis] for axis in pairs[1]]:
        raise ValueError(f"tensordot: axes {pairs[0]} of shape {x1.shape} do not match axes {pairs[1]} of {x2.shape}.")
    return apply_many(TENSORDOT, (x1, x2), pairs)


def vector_axis(function: str, x1: Array, x2: Array, axis: int) -> int:
    """Check the axis along which two stacks hold vectors of one length, and count it from the end."""
    axis = as_int(function, "axis", axis)
    first, second = x1._data.shape, x2._data.shape
    ndim = min(len(first), len(second))
    # A non-negative axis is unambiguous when both have as many dimensions, and SciPy relies on that.
    if 0 <= axis < ndim and len(first) == len(second):
        if is_pedantic(function) and not lacks("vector axes are negative"):
            problem = f"axis must be negative in the array API standard, got {axis}."
            non_portable(ValueError, function, problem, "Count from the end: axis - x1.ndim.")
        axis -= ndim
    if not -ndim <= axis < 0:
        raise ValueError(f"{function}: axis must be from {-ndim} to -1 for shapes {first} and {second}, got {axis}.")
    if first[axis] != second[axis]:
        raise ValueError(f"{function}: shapes {first} and {second} differ along axis {axis}, which is not broadcast.")
    if first != second:
        common_shape(function, (first, second))
    return axis


def _vecdot(x1: Array, x2: Array, axis: int) -> Array:
    products = (conj(x1) if x1._dtype._kind == "c" else x1) * x2
    return apply(primitives.SUM, products, (axis + products.ndim,), False)


VECDOT = Composite("vecdot", _vecdot, accepts=NUMERIC)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Dot products of vectors along `axis`, counted from the end. `x1` is conjugated.

    The other axes broadcast.
    """
    x1, x2 = promoted("vecdot", x1, x2, NUMERIC)
    return apply_many(VECDOT, (x1, x2), vector_axis("vecdot", x1, x2, axis))

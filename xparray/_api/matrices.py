"""The linear algebra extension's products, diagonals and powers. `xparray.linalg` publishes them."""

from __future__ import annotations

from .._array.array import Array
from .._array.dispatch import apply
from .._array.operands import promoted
from .._array.transfer import copy_of
from .._array.views import along, broadcasted, reshaped
from .._core.dtypes import ANY, NUMERIC, DType
from .._core.ops import Composite
from .._core.restrictions import WATCHED, uses
from .._core.shapes import as_int
from .creation import diagonal_number, eye
from .decompositions import inv, matrices, square_matrices
from .linear_algebra import vector_axis
from .manipulation import stack, unstack
from .statistical import SUM_AS, accumulator


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Cross products of 3-element vectors that lie along `axis`, counted from the end. The other axes broadcast.

    Examples
    --------
    >>> xp.linalg.cross(xp.asarray([1, 0, 0]), xp.asarray([0, 1, 0]))
    Array([0, 0, 1], dtype=int64)
    """
    if WATCHED:
        uses("linalg")
    x1, x2 = promoted("cross", x1, x2, NUMERIC)
    axis = vector_axis("cross", x1, x2, axis)
    if x1.shape[axis] != 3:
        raise ValueError(f"cross: axis {axis} must have size 3, got shapes {x1.shape} and {x2.shape}.")
    if WATCHED and x1.shape != x2.shape:
        uses("broadcasting cross")
    a, b = unstack(x1, axis=axis), unstack(x2, axis=axis)
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=axis)


def outer(x1: Array, x2: Array, /) -> Array:
    """The matrix of ``x1[i] * x2[j]``, for two 1-D arrays. Neither is conjugated."""
    if WATCHED:
        uses("linalg")
    x1, x2 = promoted("outer", x1, x2, NUMERIC)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(
            f"outer: x1 and x2 must be 1-D, got shapes {x1.shape} and {x2.shape}.\n"
            "Flatten them first: xp.reshape(x, (-1,))."
        )
    return reshaped(x1, (x1.size, 1)) * x2


def _diagonal(x: Array, offset: int) -> Array:
    *leading, rows, columns = x.shape
    row, column = max(0, -offset), max(0, offset)
    start, step, count = row * columns + column, columns + 1, min(rows - row, columns - column)
    return along(reshaped(x, (*leading, rows * columns)), len(leading), slice(start, start + count * step, step))


DIAGONAL = Composite("diagonal", _diagonal)


def _diagonal_of(function: str, x: Array, offset: int) -> Array:
    shape = matrices(function, x, ANY)._data.shape
    return apply(DIAGONAL, x, diagonal_number(function, "offset", offset, shape[-2], shape[-1]))


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A copy of one diagonal of each matrix. `offset` counts upwards from the main one.

    Examples
    --------
    >>> xp.linalg.diagonal(xp.asarray([[1, 2], [3, 4]]))
    Array([1, 4], dtype=int64)
    """
    return _diagonal_of("diagonal", x, offset)


def trace(x: Array, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    """The sum of one diagonal of each matrix. `offset` is as for `diagonal`, and `dtype` as for `sum`."""
    if WATCHED and dtype is not None:
        uses("dtype of trace")
    dtype = accumulator("trace", x, dtype)
    entries = _diagonal_of("trace", x, offset)
    return apply(SUM_AS, entries, (entries.ndim - 1,), False, dtype._numpy)


def matrix_power(x: Array, n: int, /) -> Array:
    """Each square floating-point matrix to the integer power `n`: the identity for 0, a power of the inverse below."""
    x, n = square_matrices("matrix_power", x), as_int("matrix_power", "n", n)
    if n in (0, 1):
        return copy_of(x if n else broadcasted(eye(x.shape[-1], dtype=x._dtype, device=x._device), x.shape))
    result = base = x if n > 0 else inv(x)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return result

"""The linear algebra extension's norms. `xparray.linalg` publishes them."""

from __future__ import annotations

import math
from typing import Any, Literal

from .._array.arithmetic import unary
from .._array.array import Array
from .._array.dispatch import apply, cast
from .._array.operands import accepted
from .._array.views import reshaped
from .._core import primitives
from .._core.dtypes import FLOATING, REAL_OF
from .._core.ops import Composite
from .._core.restrictions import WATCHED, uses
from .._core.shapes import ALL_AXES, as_axes, reduced
from .._core.strictness import non_portable
from .creation import zeros
from .decompositions import matrices, svdvals
from .elementwise import imag, real
from .lenient import python_number
from .reducing import choice, reduction
from .searching import count_nonzero, where
from .statistical import sum

Axes = tuple[int, ...]


def _root_sum_of_squares(x: Array, axes: Axes, keepdims: bool) -> Array:
    squares = real(x) * real(x) + imag(x) * imag(x) if x._dtype._kind == "c" else x * x
    return unary(primitives.NORM_ROOT, sum(squares, axis=axes, keepdims=keepdims))


EUCLIDEAN_NORM = Composite("euclidean_norm", _root_sum_of_squares, accepts=FLOATING, dtype=REAL_OF.__getitem__)


def _extreme(function: str, sizes: Array, axes: Axes, keepdims: bool, largest: bool) -> Array:
    if largest and not sizes.size:
        return zeros(reduced(sizes.shape, axes, keepdims), dtype=sizes._dtype, device=sizes._device)
    return choice(function, primitives.MAX if largest else primitives.MIN, sizes, axes, keepdims)


def _power(sizes: Array, exponent: float) -> Array:
    """``sizes ** exponent``, with no warning and no infinite gradient where a size is 0."""
    if exponent >= 1:
        return sizes**exponent
    is_zero = sizes == 0
    return where(is_zero, 0.0 if exponent > 0 else math.inf, where(is_zero, 1.0, sizes) ** exponent)


def _as_order(function: str, order: Any) -> float | None:
    number = python_number(function, "ord", order, ValueError)
    return float(number) if isinstance(number, int | float) else None


def vector_norm(
    x: Array, /, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, ord: int | float = 2
) -> Array:
    """The norm ``sum(abs(x) ** ord) ** (1 / ord)`` over `axis`, or over the whole array, in a real dtype.

    An `ord` of ``inf`` or ``-inf`` gives the largest or smallest magnitude, and 0 counts the nonzero elements.

    Examples
    --------
    >>> xp.linalg.vector_norm(xp.asarray([3.0, -4.0]))
    Array(5., dtype=float64)
    """
    if WATCHED:
        uses("linalg")
    if ord is None:
        non_portable(ValueError, "vector_norm", "ord must be a real number or an infinity, got None.", "Leave it out.")
        ord = 2
    order = ord if type(ord) is int else _as_order("vector_norm", ord)
    if order == 2:
        return reduction("vector_norm", EUCLIDEAN_NORM, x, axis, keepdims)
    x = accepted("vector_norm", x, FLOATING)
    axes, keepdims = as_axes("vector_norm", axis, x._data.ndim), bool(keepdims)
    if order is None or math.isnan(order):
        raise ValueError(f"vector_norm: ord must be a real number or an infinity, got {ord!r}.")
    if order == 0:
        return cast(count_nonzero(x, axis=axes, keepdims=keepdims), REAL_OF[x._dtype])
    if order == 1:
        return sum(abs(x), axis=axes, keepdims=keepdims)
    if math.isinf(order):
        return _extreme("vector_norm", abs(x), axes, keepdims, order > 0)
    return _power(sum(_power(abs(x), order), axis=axes, keepdims=keepdims), 1 / order)


def matrix_norm(
    x: Array, /, *, keepdims: bool = False, ord: int | float | Literal["fro", "nuc"] | None = "fro"
) -> Array:
    """The norm of each matrix, in a real dtype.

    Parameters
    ----------
    ord
        ``"fro"`` or None for the Frobenius norm, and ``"nuc"`` for the sum of the singular values. 1, 2 and ``inf``
        give the largest absolute column sum, singular value and absolute row sum; their negatives give the smallest.
    """
    x = matrices("matrix_norm", x)
    axes = ALL_AXES[x._data.ndim][-2:]
    name = ord if isinstance(ord, str) else None
    if ord is None or name == "fro":
        return apply(EUCLIDEAN_NORM, x, axes, bool(keepdims))
    if name == "nuc":
        norm = sum(svdvals(x), axis=-1)
    elif (order := _as_order("matrix_norm", ord)) is not None and abs(order) in (1, 2, math.inf):
        sizes = svdvals(x) if abs(order) == 2 else sum(abs(x), axis=-2 if abs(order) == 1 else -1)
        norm = _extreme("matrix_norm", sizes, axes[:1], False, order > 0)
    else:
        raise ValueError(f"matrix_norm: ord must be 'fro', 'nuc', 1, 2, inf, -1, -2 or -inf, got {ord!r}.")
    return reshaped(norm, reduced(x.shape, axes, keepdims))

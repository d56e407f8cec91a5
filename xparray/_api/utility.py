"""Utility functions."""

from __future__ import annotations

from .._array.array import Array
from .._array.operands import accepted, require_array, same_device
from .._array.transfer import copy_of
from .._array.views import along, broadcasted
from .._core import primitives
from .._core.dtypes import NUMERIC
from .._core.restrictions import WATCHED, uses
from .._core.shapes import as_axis, as_count, with_size
from .._core.strictness import non_portable
from .manipulation import concat
from .reducing import reduction


def all(x: Array, /, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Array:
    """Whether every element over `axis`, or of the whole array, is nonzero. NaN is nonzero; no elements give True."""
    return reduction("all", primitives.ALL, x, axis, keepdims)


def any(x: Array, /, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Array:
    """Whether some element over `axis`, or of the whole array, is nonzero. NaN is nonzero; no elements give False."""
    return reduction("any", primitives.ANY, x, axis, keepdims)


def _edge(x: Array, axis: int, name: str, edge: Array) -> Array:
    require_array("diff", edge, name)
    same_device("diff", (x, edge))
    if edge._dtype is not x._dtype:
        problem = f"{name} is {edge._dtype._name} and x is {x._dtype._name}; the standard needs one dtype."
        non_portable(TypeError, "diff", problem, f"Cast it first: xp.astype({name}, x.dtype).")
    if edge.ndim != x.ndim or with_size(edge.shape, axis, 0) != with_size(x.shape, axis, 0):
        shape = with_size(x.shape, axis, 1)
        problem = f"{name} of shape {edge.shape} must match x of shape {x.shape} off axis {axis}."
        remedy = f"Stretch it first: xp.broadcast_to({name}, {shape})."
        if edge.ndim:
            raise ValueError(f"diff: {problem}\n{remedy}")
        non_portable(ValueError, "diff", problem, remedy)
        edge = broadcasted(edge, shape)
    return accepted("diff", edge, NUMERIC)


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    """The `n`-th forward differences along `axis`, after joining `prepend` and `append`, which have `x`'s dtype.

    Examples
    --------
    >>> xp.diff(xp.asarray([1, 4, 9, 16]))
    Array([3, 5, 7], dtype=int64)
    """
    if WATCHED:
        uses("diff")
    require_array("diff", x)
    axis, n = as_axis("diff", axis, x._data.ndim), as_count("diff", "n", n)
    parts = [accepted("diff", x, NUMERIC)]
    if prepend is not None:
        parts.insert(0, _edge(x, axis, "prepend", prepend))
    if append is not None:
        parts.append(_edge(x, axis, "append", append))
    x = concat(parts, axis=axis) if len(parts) > 1 else parts[0] if n else copy_of(parts[0])
    for _ in range(min(n, x._data.shape[axis] + 1)):
        x = along(x, axis, slice(1, None)) - along(x, axis, slice(None, -1))
    return x

"""Utility functions."""

from __future__ import annotations

from .._array.array import Array
from .._array.operands import accepted, require_array, same_device
from .._array.transfer import copy_of
from .._array.views import along
from .._core import primitives
from .._core.dtypes import NUMERIC
from .._core.shapes import as_axis, as_count, with_size
from .manipulation import concat
from .reducing import reduction


def all(x: Array, /, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Array:
    """Whether every element over `axis`, or of the whole array, is nonzero. NaN is nonzero; no elements give True."""
    return reduction("all", primitives.ALL, x, axis, keepdims)


def any(x: Array, /, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Array:
    """Whether some element over `axis`, or of the whole array, is nonzero. NaN is nonzero; no elements give False."""
    return reduction("any", primitives.ANY, x, axis, keepdims)


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    """The `n`-th forward differences along `axis`, after joining `prepend` and `append`, which have `x`'s dtype.

    Examples
    --------
    >>> xp.diff(xp.asarray([1, 4, 9, 16]))
    Array([3, 5, 7], dtype=int64)
    """
    require_array("diff", x)
    axis, n = as_axis("diff", axis, x._data.ndim), as_count("diff", "n", n)
    for name, edge in (("prepend", prepend), ("append", append)):
        if edge is not None:
            require_array("diff", edge, name)
            same_device("diff", (x, edge))
            if edge._dtype is not x._dtype:
                raise TypeError(
                    f"diff: {name} is {edge._dtype._name} and x is {x._dtype._name}; the standard needs one dtype.\n"
                    f"Cast it first: xp.astype({name}, x.dtype)."
                )
            if edge.ndim != x.ndim or with_size(edge.shape, axis, 0) != with_size(x.shape, axis, 0):
                raise ValueError(
                    f"diff: {name} of shape {edge.shape} must match x of shape {x.shape} off axis {axis}.\n"
                    f"Stretch it first: xp.broadcast_to({name}, {with_size(x.shape, axis, 1)})."
                )
    parts = [accepted("diff", part, NUMERIC) for part in (prepend, x, append) if part is not None]
    x = concat(parts, axis=axis) if len(parts) > 1 else parts[0] if n else copy_of(parts[0])
    for _ in range(min(n, x._data.shape[axis] + 1)):
        x = along(x, axis, slice(1, None)) - along(x, axis, slice(None, -1))
    return x

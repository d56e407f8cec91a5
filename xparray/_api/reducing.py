"""The one way from a reduction's arguments to its op."""

from collections.abc import Iterable
from typing import Any

from .._array.array import Array
from .._array.dispatch import apply
from .._array.operands import accepted
from .._core.ops import Op
from .._core.shapes import ALL_AXES, Shape, as_axes, as_flag

Axis = int | tuple[int, ...] | None


def require_elements(function: str, shape: Shape, axes: Iterable[int]) -> None:
    if 0 in shape and any(shape[axis] == 0 for axis in axes):
        raise ValueError(
            f"{function}: there are no elements to choose from in an array of shape {shape}.\n"
            "Handle the empty case first, by testing x.size."
        )


def reduction(function: str, op: Op, x: Array, axis: Axis, keepdims: bool, *params: Any) -> Array:
    """Check the arguments, and apply an op whose parameters are the axes, `keepdims` and `params`."""
    if type(x) is not Array or x._dtype not in op.results:
        x = accepted(function, x, op.accepts)
    if type(keepdims) is not bool:
        keepdims = as_flag(function, "keepdims", keepdims)
    ndim = x._data.ndim
    return apply(op, x, ALL_AXES[ndim] if axis is None else as_axes(function, axis, ndim), keepdims, *params)


def choice(function: str, op: Op, x: Array, axis: Axis, keepdims: bool) -> Array:
    """A `reduction` that picks one of the elements, and so needs some."""
    if type(x) is Array and 0 in x._data.shape:
        x = accepted(function, x, op.accepts)
        require_elements(function, x.shape, as_axes(function, axis, x.ndim))
    return reduction(function, op, x, axis, keepdims)

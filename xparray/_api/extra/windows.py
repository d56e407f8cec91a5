"""Blocks of a fixed size at positions that may be arrays, and so need not be known while tracing."""

from collections.abc import Sequence

from ..._array.array import Array
from ..._array.dispatch import apply_many, cast, scalar_array
from ..._array.operands import accepted, require_array
from ..._array.subscript import stored_value
from ..._array.views import as_indices
from ..._core import primitives
from ..._core.dtypes import INTEGER, int64
from ..._core.shapes import Shape, as_int, as_shape

Starts = Sequence[Array | int] | Array


def _start(function: str, start: Array | int, x: Array) -> Array:
    if not isinstance(start, Array):
        return scalar_array(max(int64._min, min(as_int(function, "a start", start), int64._max)), int64, x._device)
    if start.ndim:
        raise ValueError(f"{function}: each start must be an int or a 0-d array, got shape {start.shape}.")
    return as_indices(accepted(function, start, INTEGER, "starts"))


def _checked_starts(function: str, x: Array, starts: Starts, sizes: Shape) -> list[Array]:
    if isinstance(starts, Array) and starts.ndim == 1:
        starts = list(starts)
    if not isinstance(starts, tuple | list):
        raise TypeError(
            f"{function}: starts must be a tuple or a 1-D array, with a position for each axis, as in (i,)."
        )
    if not len(starts) == len(sizes) == x.ndim:
        raise ValueError(
            f"{function}: shape {x.shape} needs a start and a size for each axis, got {len(starts)} starts and a "
            f"window of shape {sizes}."
        )
    if any(size > whole for size, whole in zip(sizes, x.shape)):
        raise IndexError(f"{function}: a window of shape {sizes} is out of bounds for shape {x.shape}.")
    return [_start(function, start, x) for start in starts]


def dynamic_slice(x: Array, starts: Starts, sizes: Sequence[int]) -> Array:
    """A copy of the block of `x` that has the shape `sizes` and begins at `starts`.

    There is a start for each axis: an int or a 0-d integer array. A block that is not wholly inside `x` raises
    IndexError, and so does a negative start.

    Examples
    --------
    >>> xp.extra.dynamic_slice(xp.arange(6), (xp.asarray(2),), (3,))
    Array([2, 3, 4], dtype=int64)
    """
    require_array("dynamic_slice", x)
    shape = as_shape("dynamic_slice", tuple(sizes) if isinstance(sizes, list) else sizes, "sizes")
    return apply_many(primitives.DYNAMIC_SLICE, (x, *_checked_starts("dynamic_slice", x, starts, shape)), shape)


def dynamic_update_slice(x: Array, update: Array, starts: Starts) -> Array:
    """A copy of `x` with `update`, which has as many axes, stored from `starts` on. See `dynamic_slice`.

    Examples
    --------
    >>> xp.extra.dynamic_update_slice(xp.zeros(4), xp.ones(2), (xp.asarray(1),))
    Array([0., 1., 1., 0.], dtype=float64)
    """
    function = "dynamic_update_slice"
    require_array(function, x)
    require_array(function, update, "update")
    positions = _checked_starts(function, x, starts, update.shape)
    value = cast(stored_value(function, x, update), x._dtype)
    return apply_many(primitives.DYNAMIC_UPDATE_SLICE, (x, value, *positions))

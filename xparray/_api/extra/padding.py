"""`pad`. Traced, it is slices, flips and concatenation, so that it fuses and needs no derivative rule."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..._array import tracing
from ..._array.array import Array
from ..._array.dispatch import apply_many
from ..._array.operands import require_array
from ..._array.subscript import fitted, stored_value
from ..._array.transfer import copy_of
from ..._array.views import along, broadcasted
from ..._core import primitives
from ..._core.shapes import as_axis, as_count, with_size
from ..creation import empty
from ..manipulation import flip, tile

Mode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
Margins = Callable[[Array, int], tuple[Array, Array]]  # what goes before and after an array along an axis
_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _per_side(name: str, given: Any, ndim: int) -> list[tuple[Any, Any]]:
    """One value, one pair or a pair for each axis, as a (before, after) pair for each axis."""
    given = given.tolist() if isinstance(given, np.ndarray) else given
    rows = given if isinstance(given, tuple | list) else [given]
    nested = [isinstance(row, tuple | list) for row in rows]
    if rows and not any(nested):
        rows = [rows]
    if len(set(nested)) > 1 or len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(
            f"pad: {name} must be a value, a (before, after) pair, or a pair for each of {ndim} axes, got {given!r}."
        )
    return [(row[0], row[-1]) for row in (rows if len(rows) == ndim else list(rows) * ndim)]


def _widths(pad_width: Any, ndim: int) -> list[tuple[int, int]]:
    if isinstance(pad_width, Mapping):
        by_axis = {as_axis("pad", axis, ndim): _per_side("pad_width", each, 1)[0] for axis, each in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(ndim)]
    return [
        (as_count("pad", "pad_width", before), as_count("pad", "pad_width", after))
        for before, after in _per_side("pad_width", pad_width, ndim)
    ]


def _joined(parts: Sequence[Array], axis: int) -> Array:
    return apply_many(primitives.CONCAT, [part for part in parts if part.shape[axis]], axis)


def _continuation(x: Array, axis: int, width: int, mode: Mode) -> Array:
    """The `width` slices that follow the last one of `x` along `axis`."""
    if mode == "edge" or x.shape[axis] == 1:
        return broadcasted(along(x, axis, slice(-1, None)), with_size(x.shape, axis, width))
    if mode == "wrap":
        period = [x]
    elif mode == "symmetric":
        period = [flip(x, axis=axis), x]
    else:
        period = [along(x, axis, slice(-2, None, -1)), along(x, axis, slice(1, None))]
    run = period[0]
    if width > run.shape[axis]:
        run = _joined(period, axis)
        run = tile(run, with_size((1,) * x.ndim, axis, -(-width // run.shape[axis])))
    return along(run, axis, slice(width))


def _by_joining(x: Array, widths: Sequence[tuple[int, int]], margins: Margins) -> Array:
    padded = x
    for axis, width in enumerate(widths):
        if any(width):
            head, tail = margins(padded, axis)
            padded = _joined((head, padded, tail), axis)
    return copy_of(x) if padded is x else padded


def _by_filling(x: Array, widths: Sequence[tuple[int, int]], margins: Margins) -> Array:
    """Copies `x` once, where eager joins would copy it for each axis."""
    padded = empty(tuple(size + sum(width) for size, width in zip(x.shape, widths)), dtype=x._dtype, device=x._device)
    filled = [slice(before, before + size) for size, (before, _) in zip(x.shape, widths)]
    padded[(*filled, ...)] = x
    for axis, width in enumerate(widths):
        if any(width):
            sides = slice(filled[axis].start), slice(filled[axis].stop, None)
            for side, margin in zip(sides, margins(padded[tuple(filled)], axis)):
                padded[(*filled[:axis], side, *filled[axis + 1 :])] = margin
            filled[axis] = slice(None)
    return padded


def pad(
    x: Array,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]] | Mapping[int, int | Sequence[int]],
    mode: Mode = "constant",
    *,
    constant_values: Array | complex | Sequence[Any] = 0,
) -> Array:
    """A copy of `x` extended at both ends of each axis, as by `numpy.pad`.

    Parameters
    ----------
    pad_width
        One width for all sides, one ``(before, after)`` pair for all axes, a pair for each axis, or a dict of widths
        or pairs by axis. A width may exceed the size of its axis.
    mode
        How ``a b c`` goes on: ``"constant"``, ``"edge"`` (``c c``), ``"reflect"`` (``b a``), ``"symmetric"``
        (``c b``) or ``"wrap"`` (``a b``).
    constant_values
        Scalars or 0-d arrays for ``"constant"``: one, one pair, or a pair for each axis.

    Examples
    --------
    >>> xp.extra.pad(xp.asarray([1, 2, 3]), (2, 1), "reflect")
    Array([3, 2, 1, 2, 3, 2], dtype=int64)
    """
    require_array("pad", x)
    if mode not in _MODES:
        raise ValueError(f"pad: mode must be one of {', '.join(map(repr, _MODES))}, got {mode!r}.")
    if type(constant_values) is int and constant_values == 0:
        constant_values = False if x._dtype._kind == "b" else 0
    elif mode != "constant":
        raise ValueError(f"pad: constant_values has no meaning for mode {mode!r}.\nLeave it out.")
    widths = _widths(pad_width, x.ndim)
    constants = [
        [fitted("pad", x, stored_value("pad", x, value), ()) for value in pair]
        for pair in (_per_side("constant_values", constant_values, x.ndim) if mode == "constant" else ())
    ]
    for axis, (size, width) in enumerate(zip(x.shape, widths)):
        if mode != "constant" and any(width) and not size:
            raise ValueError(f"pad: axis {axis} is empty, so mode {mode!r} has nothing to repeat.\nUse 'constant'.")

    def margins(inner: Array, axis: int) -> tuple[Array, Array]:
        before, after = widths[axis]
        if mode == "constant":
            head, tail = constants[axis]
            shape = inner.shape
            return broadcasted(head, with_size(shape, axis, before)), broadcasted(tail, with_size(shape, axis, after))
        head = flip(_continuation(flip(inner, axis=axis), axis, before, mode), axis=axis)
        return head, _continuation(inner, axis, after, mode)

    return (_by_filling if tracing.active() is None else _by_joining)(x, widths, margins)

"""Operations that backward passes need often, and that a backend may know a quicker way to do."""

from __future__ import annotations

from collections.abc import Sequence

from ..._api.searching import where
from ..._array import tracing
from ..._array.array import Array
from ..._array.dispatch import apply, apply_many
from ..._array.views import Selection, with_slice
from ..._core import primitives
from ..._core.ops import Composite, Op
from ..._core.shapes import as_slice

ONLY_WHERE = Composite("only_where", lambda g, mask: where(mask, g, 0.0))
SUM_BROADCAST = Composite("sum_broadcast", lambda g, axes: apply(primitives.SUM, g, axes, True))


def only_where(mask: Array, g: Array) -> Array:
    """``where(mask, g, 0)``, which may share memory with `g`."""
    return apply_many(ONLY_WHERE, (g, mask))


def summed(g: Array, axes: tuple[int, ...]) -> Array:
    """The sum over `axes`, which are kept."""
    return apply(SUM_BROADCAST, g, axes)


def write_slice(x: Array, part: Array, selected: Selection) -> None:
    if (trace := tracing.active()) is not None:
        trace.write(x, trace.value(with_slice(x, part, selected)))
    else:
        x._data = x._device._ops["assign_into"](x._data, (*map(as_slice, selected), ...), part._data)


def scatter_into(op: Op, x: Array, part: Array, indices: Sequence[Array]) -> None:
    if (trace := tracing.active()) is not None:
        trace.write(x, trace.value(apply_many(op, (x, part, *indices))))
    else:
        x._data = x._device._ops[f"{op.name}_into"](x._data, part._data, *[index._data for index in indices])


def may_occur(case: Array) -> bool:
    """False only if `case` is known to hold nowhere, so that a rule can leave out its work for that case."""
    return tracing.active() is not None or case._device._backend.may_be_true(case._data)


def may_be_differentiated(x: Array) -> bool:
    """False only if what a rule computes from `x` is final, so that it need not guard its own derivative."""
    return tracing.active() is not None

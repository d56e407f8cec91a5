"""Operations that backward passes need often, and that a backend may know a quicker way to do."""

from __future__ import annotations

from ..._api.searching import where
from ..._array import tracing
from ..._array.array import Array
from ..._array.dispatch import apply, apply_many
from ..._core import primitives
from ..._core.ops import Composite

ONLY_WHERE = Composite("only_where", lambda g, mask: where(mask, g, 0.0))
SUM_BROADCAST = Composite("sum_broadcast", lambda g, axes: apply(primitives.SUM, g, axes, True))


def only_where(mask: Array, g: Array) -> Array:
    """``where(mask, g, 0)``, which may share memory with `g`."""
    return apply_many(ONLY_WHERE, (g, mask))


def summed(g: Array, axes: tuple[int, ...]) -> Array:
    """The sum over `axes`, which are kept."""
    return apply(SUM_BROADCAST, g, axes)


def may_occur(case: Array) -> bool:
    """False only if `case` is known to hold nowhere, so that a rule can leave out its work for that case."""
    return tracing.active() is not None or case._device._backend.may_be_true(case._data)

"""What a random number generator needs to know about the lanes that draw from it."""

from __future__ import annotations

from ..._array import tracing
from ..._array.array import Array
from ..._array.operands import accepted
from ..._core.dtypes import ANY, INTEGER, int64
from ..._core.ops import Family, Op
from ..._core.primitives import IOTA
from ..._core.shape_rules import same
from ..._core.values import EAGER, Value
from .lanes import Application, rule
from .stacks import applied, index, on_device

# (lane number, x) gives that number, or -1 if `x` differs between those lanes. While a body is being recorded, that is
# not yet known.
LANE_SHARING = Op("lane_sharing", Family.LANE, "", same)


@rule(LANE_SHARING)
def _lane_sharing(step: Application) -> Value:
    if not step.mapped[0]:  # the question is for an outer `vmap`
        return applied(LANE_SHARING, *step.operands)
    return index(-1, step.device) if step.mapped[1] else step.batcher.lift(step.operands[0])


def lanes_sharing(key: Array, counter: Array) -> list[Array]:
    """For each enclosing `vmap`, outermost first, this lane's number, or -1 if the lanes each have their own `key`.

    A random number generator mixes these into its key, so that lanes draw different numbers. They may then advance the
    integer array `counter` by different amounts, and it is left with the greatest.

    Examples
    --------
    >>> key, counter = xp.asarray(7), xp.asarray(0)
    >>> xp.vmap(lambda _: xp.extra.lanes_sharing(key, counter))(xp.zeros(3))
    [Array([0, 1, 2], dtype=int64)]
    """
    accepted("lanes_sharing", key, ANY, "key")
    accepted("lanes_sharing", counter, INTEGER, "counter")
    trace = tracing.active()
    if trace is None:
        return []
    lanes, slot = [], trace.slot(counter)
    for batcher in trace.batchers:
        if batcher.axis.draw_apart:
            batcher.axis.counters.add(slot.root or slot)
            # A constant, since a node of the body that is being recorded would be above the batcher's level.
            numbers = batcher.models or EAGER.process(IOTA, (), (batcher.axis.size, int64._numpy), key.device)
            lanes.append(applied(LANE_SHARING, on_device(batcher.lift(numbers), key.device), trace.value(key)))
    return [*map(trace.wrap, lanes)]

"""Which results of a region differ between lanes, given which of its inputs do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._core.ops import Family, Op
from ..._tracing.control import COND, REMAT, SCAN, WHILE, operand_behind
from ..._tracing.graph import PART, Node, Region

Flags = Sequence[bool]
_HOLD_REGIONS = (Family.CALL, Family.CONTROL)


def mapped_outputs(region: Region, mapped: Flags) -> list[bool]:
    known: dict[Node, Any] = dict(zip(region.inputs, mapped, strict=True))
    for node in region.nodes:
        if node in known:
            continue
        flags = [known[arg] for arg in node.args]
        if node.op is PART and type(flags[0]) is list:
            known[node] = flags[0][node.params.position]
        elif node.op.family in _HOLD_REGIONS and any(flags):
            known[node] = mapped_results(node.op, flags, node.params)
        else:
            known[node] = any(flags)
    return [known[node] for node in region.outputs]


def mapped_results(op: Op, mapped: Flags, params: Sequence[Any]) -> list[bool]:
    """The same for an op that holds regions. A carry counts if it differs at any step."""
    if op is SCAN:
        body, _, carries, *_ = params
        carry = _settled(body, mapped, carries)
        return carry + mapped_outputs(body, [*carry, *mapped[carries:]])[carries:]
    if op is WHILE:
        test, body, carries = params
        carry = _settled(body, mapped, carries)
        return [True] * carries if mapped_outputs(test, [*carry, *mapped[carries:]])[0] else carry
    if op is COND:
        by_true, by_false = (mapped_outputs(branch, mapped[1:]) for branch in params)
        # What both branches pass along stays shared, as a generator's key must.
        differs = [mapped[0] and operand_behind(op, params, at) is None for at in range(len(by_true))]
        return [*map(any, zip(by_true, by_false, differs))]
    # The author's rule for a derivative may mix any operand into any of the function's own results.
    own = 0 if op is REMAT else len(params[1].result.values)
    return [True] * own + mapped_outputs(params[0], mapped)[own:]


def _settled(body: Region, mapped: Flags, carries: int) -> list[bool]:
    carry = list(mapped[:carries])
    while True:
        after = [*map(any, zip(carry, mapped_outputs(body, [*carry, *mapped[carries:]])))]
        if after == carry:
            return carry
        carry = after

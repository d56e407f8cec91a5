"""Loops and branches as ops that hold regions, and how to apply them to functions of values.

op     operands                  each region takes          and gives               results
SCAN   (*init, *xs, *captures)   (*carry, *x, *captures)    (*carry, *y)            (*final, *ys)
WHILE  (*init, *captures)        (*carry, *captures)        (flag,) or (*carry,)    (*final,)
COND   (flag, *operands)         (*operands,)               (*results,)             (*results,)

`carries` and `scanned` count `init` and `xs`. A scan's `length` is at least 1, and `ys[i]` belongs to `xs[i]` in either
direction. A flag is a 0-d boolean. A loop's `test` runs before each step, and once more after the last.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core import primitives
from .._core.devices import current_device
from .._core.ops import Control, Family, Op
from .._core.values import Like, Value, bind
from .graph import PART, Apply, Graph, Node, Region, flattening
from .recorder import record

Values = Sequence[Value]


def row_like(stack: Value) -> Like:
    return Like(stack.shape[1:], stack.dtype, stack.device)


def is_true(flag: Value, function: str) -> bool:
    """The contents of a 0-d boolean, on any device."""
    return bool(flag.device._backend.to_host(flag.read(function, False)))


def _scan_likes(body: Region, length: int, carries: int, scanned: int, reverse: bool) -> Values:
    return [*body.outputs[:carries], *[Like((length, *y.shape), y.dtype, y.device) for y in body.outputs[carries:]]]


def _run_scan(
    apply: Apply, operands: Values, body: Region, length: int, carries: int, scanned: int, reverse: bool
) -> Values:
    def row(x: Value, step: int) -> Any:
        part = apply(primitives.SLICE, (x,), ((range(step, step + 1), *map(range, x.shape[1:])),), x.device)
        return apply(primitives.RESHAPE, (part,), (x.shape[1:],), x.device)

    carry, xs, captures = operands[:carries], operands[carries : carries + scanned], operands[carries + scanned :]
    flat = flattening(apply)
    rows: list[Values] = [()] * length
    for step in reversed(range(length)) if reverse else range(length):
        results = body(*carry, *[row(x, step) for x in xs], *captures, apply=flat)
        carry = results[:carries]
        rows[step] = [apply(primitives.RESHAPE, (y,), ((1, *y.shape),), y.device) for y in results[carries:]]
    return *carry, *[apply(primitives.CONCAT, column, (0,), column[0].device) for column in zip(*rows)]


def _run_while(apply: Apply, operands: Values, test: Region, body: Region, carries: int) -> Values:
    carry, captures, flat = operands[:carries], operands[carries:], flattening(apply)
    while is_true(test(*carry, *captures, apply=flat)[0], "while_loop"):
        carry = body(*carry, *captures, apply=flat)
    return tuple(carry)


def _run_cond(apply: Apply, operands: Values, if_true: Region, if_false: Region) -> Values:
    return (if_true if is_true(operands[0], "cond") else if_false)(*operands[1:], apply=flattening(apply))


SCAN = Control("scan", "body length carries scanned reverse", _scan_likes, _run_scan)
WHILE = Control("while_loop", "test body carries", lambda test, body, carries: body.outputs, _run_while)
COND = Control("cond", "if_true if_false", lambda if_true, if_false: if_true.outputs, _run_cond)
# A call that means nothing more, except that a backward pass runs its region again and keeps only its operands.
REMAT = Op("remat", Family.CALL, "body")


def bind_regions(op: Op, operands: Values, *params: Any) -> list[Value]:
    """`bind` for an op that holds regions, whose results each have a device of their own."""
    return list(bind(op, tuple(operands), params, operands[0].device if operands else current_device()))


def _input_behind(region: Region, position: int) -> int | None:
    node = region.outputs[position]
    while node not in region.inputs:
        joint = node.args[0] if node.op is PART else node
        if node is joint or (at := operand_behind(joint.op, joint.params, node.params.position)) is None:
            return None
        node = joint.args[at]
    return region.inputs.index(node)


def operand_behind(op: Op, params: Any, position: int) -> int | None:
    """The operand that the result at `position` only passes along, if it does."""
    if op is COND:
        first, second = (_input_behind(branch, position) for branch in params)
        return first + 1 if first is not None and first == second else None
    if op is SCAN:
        return position if position < params[2] and _input_behind(params[0], position) == position else None
    return _input_behind(params[0], position) if op is REMAT else None


def _record_together(functions: Sequence[Callable[..., Values]], likes: Values) -> tuple[list[Region], list[Value]]:
    """Regions that all take values like `likes`, and then the outer values that any of them used."""
    recorded = [record(function, likes) for function in functions]
    shared = list(dict.fromkeys(value for _, captures in recorded for value in captures))
    regions, unused = [], Graph()
    for region, captures in recorded:
        own: dict[Value, Node] = dict(zip(captures, region.inputs[len(likes) :]))
        rest = [own.get(value) or unused.input(value.shape, value.dtype, value.device) for value in shared]
        regions.append(Region([*region.inputs[: len(likes)], *rest], region.outputs, region.effects))
    return regions, shared


# These record pure functions of values, as `record` does, and apply the op. The functions may close over any values.


def bind_scan(
    body: Callable[[Values, Values], tuple[Values, Values]], init: Values, xs: Values, length: int, reverse: bool
) -> tuple[list[Value], list[Value]]:
    """``body(carry, x)`` gives ``(carry, y)``. The result is ``(final, ys)``."""
    carries = len(init)

    def flat(*inputs: Value) -> Values:
        carry, y = body(inputs[:carries], inputs[carries:])
        return *carry, *y

    region, captures = record(flat, [*init, *map(row_like, xs)])
    results = bind_regions(SCAN, (*init, *xs, *captures), region, length, carries, len(xs), reverse)
    return results[:carries], results[carries:]


def bind_while(test: Callable[[Values], Value], body: Callable[[Values], Values], init: Values) -> list[Value]:
    regions, captures = _record_together([lambda *carry: [test(carry)], lambda *carry: body(carry)], init)
    # A carry that never changes becomes a capture: a backward pass need not keep it, and lanes can go on sharing it.
    operands, every = [*init, *captures], range(len(init))
    changing = [at for at in every if _input_behind(regions[1], at) != at] or [*every]
    order = changing + [at for at in range(len(operands)) if at not in changing]
    outputs = regions[0].outputs, [regions[1].outputs[at] for at in changing]
    regions = [Region([each.inputs[at] for at in order], ys, each.effects) for each, ys in zip(regions, outputs)]
    final = dict(zip(changing, bind_regions(WHILE, [operands[at] for at in order], *regions, len(changing))))
    return [final.get(at, init[at]) for at in every]


def bind_cond(flag: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]) -> list[Value]:
    regions, captures = _record_together([if_true, if_false], ())
    return bind_regions(COND, (flag, *captures), *regions)

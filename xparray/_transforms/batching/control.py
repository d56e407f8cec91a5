"""The batching rules of loops and branches.

Where lanes part ways, the body runs if any lane wants it. Each lane that does not is given the operands of one that
does, and its results are dropped. So it raises nothing, makes no NaN and takes no step that a real lane would not.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..._core import primitives as p
from ..._core.values import Like, Scalar, Value
from ..._tracing.control import COND, SCAN, WHILE, Values, bind_cond, bind_scan, bind_while
from ..._tracing.graph import Region
from .lanes import Application, Batcher, rule
from .reach import Flags, mapped_outputs, mapped_results
from .stacks import applied, broadcasted, chosen, first_true, moved, on_device, positions


def on_lanes(step: Application, region: Region, operands: Values, mapped: Flags, wanted: Flags) -> list[Value]:
    return Batcher(step.batcher.axis, step.batcher.models).call(region, operands, mapped, wanted)


def lifted(step: Application, results: Values, mapped: Flags) -> tuple[Value, ...]:
    return tuple(map(step.batcher.lift, results, mapped))


class _Running:
    """The lanes for which `flags` holds. There is at least one."""

    def __init__(self, step: Application, flags: Value) -> None:
        self._axis, self._flags = step.batcher.axis, flags
        self._first = first_true(flags) if step.size else None
        self._models = self._copied(step.batcher.models or positions(step.size, flags.device))

    def _copied(self, stack: Value) -> Value:
        if self._first is None:
            return stack
        constant = applied(p.STOP_GRADIENT, stack) if stack.dtype._kind in "fc" else stack
        return chosen(self._flags, stack, applied(p.GATHER, constant, on_device(self._first, stack.device)))

    def call(self, region: Region, operands: Values, mapped: Flags, wanted: Flags) -> list[Value]:
        used = set(region.nodes)
        copies = [
            self._copied(x) if flag and node in used else x for x, flag, node in zip(operands, mapped, region.inputs)
        ]
        return Batcher(self._axis, self._models).call(region, copies, mapped, wanted)


def _any(flags: Value) -> Value:
    return applied(p.ANY, flags, params=((0,), False))


def _start(step: Application, carried: Flags) -> list[Value]:
    return [step.stacked(at) if flag else step.operands[at] for at, flag in enumerate(carried)]


def _swapped(stacks: Values, mapped: Flags) -> list[Value]:
    return [moved(stack, 0, 1) if flag else stack for stack, flag in zip(stacks, mapped)]


@rule(SCAN)
def _scan(step: Application) -> tuple[Value, ...]:
    body, length, carries, scanned, reverse = step.params
    wanted, end = mapped_results(SCAN, step.mapped, step.params), carries + scanned
    mapped = [*wanted[:carries], *step.mapped[carries:]]

    def advance(carry: Values, x: Values) -> tuple[Values, Values]:
        results = on_lanes(step, body, [*carry, *x, *step.operands[end:]], mapped, wanted)
        return results[:carries], results[carries:]

    xs = _swapped(step.operands[carries:end], mapped[carries:])
    final, ys = bind_scan(advance, _start(step, wanted[:carries]), xs, length, reverse)
    return lifted(step, [*final, *_swapped(ys, wanted[carries:])], wanted)


@rule(WHILE)
def _while(step: Application) -> tuple[Value, ...]:
    test, body, carries = step.params
    wanted, captures = mapped_results(WHILE, step.mapped, step.params), step.operands[carries:]
    mapped, init = [*wanted, *step.mapped[carries:]], _start(step, wanted)
    if not mapped_outputs(test, mapped)[0]:
        final = bind_while(
            lambda carry: on_lanes(step, test, [*carry, *captures], mapped, [False])[0],
            lambda carry: on_lanes(step, body, [*carry, *captures], mapped, wanted),
            init,
        )
        return lifted(step, final, wanted)

    def advance(state: Values) -> Values:
        flags, *carry = state
        after = _Running(step, flags).call(body, [*carry, *captures], mapped, wanted)
        after = [chosen(flags, new, old) for new, old in zip(after, carry)]
        (goes_on,) = _Running(step, flags).call(test, [*after, *captures], mapped, [True])
        return applied(p.LOGICAL_AND, flags, goes_on), *after

    flags = on_lanes(step, test, [*init, *captures], mapped, [True])
    return lifted(step, bind_while(lambda state: _any(state[0]), advance, [*flags, *init])[1:], wanted)


def _zeros(likes: Sequence[Value]) -> Values:
    return [broadcasted(Scalar(0, like.dtype, like.device), like.shape) for like in likes]


@rule(COND)
def _cond(step: Application) -> tuple[Value, ...]:
    (flag, *operands), mapped = step.operands, step.mapped[1:]
    wanted = mapped_results(COND, step.mapped, step.params)
    if not step.mapped[0]:
        if_true, if_false = (functools.partial(on_lanes, step, each, operands, mapped, wanted) for each in step.params)
        return lifted(step, bind_cond(flag, if_true, if_false), wanted)
    likes = [Like((step.size,) * each + y.shape, y.dtype, y.device) for y, each in zip(step.params[0].outputs, wanted)]

    def taken(branch: Region, flags: Value) -> Values:
        run = _Running(step, flags).call
        return bind_cond(_any(flags), lambda: run(branch, operands, mapped, wanted), lambda: _zeros(likes))

    by_true, by_false = map(taken, step.params, (flag, applied(p.LOGICAL_NOT, flag)))
    results = [
        chosen(flag, *pair) if each else applied(p.WHERE, on_device(_any(flag), pair[0].device), *pair)
        for each, *pair in zip(wanted, by_true, by_false)
    ]
    return lifted(step, results, wanted)

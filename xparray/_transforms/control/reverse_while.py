"""Reverse mode through a loop whose number of steps is not known while tracing.

Arrays have fixed shapes, so the backward pass keeps a fixed number of carries, and steps on again from the nearest.
They are placed as in Griewank's binomial checkpointing: with `c` of them, running each step at most `t` more times
reverses ``(c + t)! / (c! t!)`` steps. The backward pass is itself made of loops, so it can be differentiated in turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from ..._api.extra.windows import dynamic_slice, dynamic_update_slice
from ..._array.array import Array
from ..._array.dispatch import cast, scalar_array
from ..._array.tracing import unwrap, wrap
from ..._array.transfer import to_device
from ..._array.views import broadcasted, reshaped
from ..._core.dtypes import int64
from ..._core.values import Value
from ..._tracing.control import WHILE, Values, bind_regions, bind_while
from ..._tracing.graph import Region
from ..._tracing.recorder import record
from ..autodiff.tape import Tape
from .guards import Cotangents, Layout, zeros_like
from .taped import Taped, across_steps, active_outputs, add_step, split, trial, without_effects

# How many carries are kept: as many as fit in the bytes, within the bounds.
_FEWEST, _MOST, _BYTES = 12, 64, 1 << 23


def while_on_tape(tape: Tape, args: Values, test: Region, body: Region, carries: int) -> tuple[Value, ...]:
    operands, given = split(tape, args)
    active = across_steps(given, carries, lambda found: active_outputs(body, found))
    varying = [at for at in active if at < carries]
    if not varying:
        return tuple(bind_regions(WHILE, operands, test, body, carries))
    init, captures, kind = operands[:carries], operands[carries:], type(tape)
    steps, *final = bind_while(
        lambda carry: test(*carry[1:], *captures)[0],
        lambda carry: [unwrap(wrap(carry[0]) + 1), *body(*carry[1:], *captures)],
        [unwrap(scalar_array(0, int64, init[0].device)), *init],
    )

    def pull(cotangents: Cotangents, masked: set[int]) -> Cotangents:
        step = without_effects(body)
        seeded, reached = _reached(kind, step, active, cotangents)
        summed = [at for at in reached if at >= carries]

        layout = Layout.of({at: operands[at] for at in (*seeded, *summed)}, cotangents)
        found: Cotangents = {}

        def pulled(*values: Value) -> Values:
            nonlocal found
            g = layout.rebuilt(values[carries:])
            taped = Taped(kind, step, [*values[:carries], *captures], active)
            found = taped.pull({at: g[at] for at in seeded}, {*seeded, *masked}, {at: g[at] for at in summed})
            return layout.flat(found)

        while True:  # until a step gives no guard that the carries have no room for
            start = layout.flat(cotangents)
            backward, needed = record(pulled, [*init, *start])
            if layout == (layout := layout.widened(found)):
                break
        results = _reversed(
            lambda carry: step(*carry, *captures), lambda carry, g: backward(*carry, *g, *needed), init, steps, start
        )
        return layout.rebuilt(results)

    return add_step(tape, args, final, varying, pull)


def _reached(kind: type[Tape], step: Region, active: list[int], seeds: Iterable[int]) -> tuple[list[int], list[int]]:
    """The carries that have a cotangent at some step, and the operands that get one."""
    taped = trial(kind, step, active)
    seeded = across_steps(seeds, len(step.outputs), taped.reached)
    return seeded, taped.reached(seeded)


def _row(stack: Value, at: Array) -> Value:
    starts: list[Array | int] = [to_device(at, stack.device), *[0] * (len(stack.shape) - 1)]
    return unwrap(reshaped(dynamic_slice(wrap(stack), starts, (1, *stack.shape[1:])), stack.shape[1:]))


def _with_row(stack: Value, row: Value, at: Array) -> Value:
    starts: list[Array | int] = [to_device(at, stack.device), *[0] * len(row.shape)]
    return unwrap(dynamic_update_slice(wrap(stack), reshaped(wrap(row), (1, *row.shape)), starts))


def _stride(steps: Array, kept: Array) -> Array:
    """How far to go before keeping the next carry, to reverse `steps` steps with `kept` carries, the first included."""

    def widen(carry: Values) -> Values:
        repeats, reach = wrap(carry[0]) + 1, wrap(carry[1])
        return unwrap(repeats), unwrap(reach * (kept + repeats) // repeats)

    start = [unwrap(scalar_array(1, int64, steps.device)), unwrap(kept + 1)]
    repeats = wrap(bind_while(lambda carry: unwrap(wrap(carry[1]) < steps), widen, start)[0])
    return steps - steps * kept // (kept + repeats)


def _reversed(
    forward: Callable[[Values], Values],
    backward: Callable[[Values, Values], Values],
    init: Values,
    steps: Value,
    start: Values,
) -> Values:
    """Apply ``g = backward(carry, g)`` for the carry before each of the `steps`, from the last to the first."""
    size = sum(math.prod(each.shape) * each.dtype._numpy.itemsize for each in init)
    slots = max(_FEWEST, min(_MOST, _BYTES // max(size, 1)))
    count = len(init) + 1

    # A state is a carry after the number of the step that takes it. `kept` has a stack for each part, filled to `top`.
    def advance(state: Values, until: Array) -> Values:
        return bind_while(
            lambda now: unwrap(wrap(now[0]) < until), lambda now: [unwrap(wrap(now[0]) + 1), *forward(now[1:])], state
        )

    def step_back(carry: Values) -> Values:
        left, top, *rest = carry
        last = wrap(left) - 1

        def keep_next(inner: Values) -> Values:
            top, kept = wrap(inner[0]), inner[1:]
            state: Values = [_row(stack, top) for stack in kept]
            # The last slot is only ever given the carry that is wanted now.
            state = advance(state, wrap(state[0]) + _stride(wrap(left) - wrap(state[0]), slots - 1 - top))
            return unwrap(top + 1), *[_with_row(stack, part, top + 1) for stack, part in zip(kept, state)]

        def is_short(inner: Values) -> Value:
            return unwrap(wrap(_row(inner[1], wrap(inner[0]))) < last)

        top, *kept = bind_while(is_short, keep_next, [top, *rest[:count]])
        g = backward([_row(stack, wrap(top)) for stack in kept[1:]], rest[count:])
        # The first carry stays, so that `top` is in range for a lane that has finished.
        return unwrap(last), unwrap(wrap(top) - cast(last > 0, int64)), *kept, *g

    zero = zeros_like(steps)
    stacks = [unwrap(broadcasted(wrap(each), (slots, *each.shape))) for each in (zero, *init)]
    return bind_while(lambda carry: unwrap(wrap(carry[0]) > 0), step_back, [steps, zero, *stacks, *start])[2 + count :]

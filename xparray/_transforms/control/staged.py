"""Loops and branches over flat lists of arrays, recorded as ops, with what their bodies write threaded through."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..._array import tracing
from ..._array.array import Array
from ..._array.tracing import unwrap, wrap
from ..._core.values import Value
from ..._tracing.control import Values, bind_cond, bind_scan, bind_while
from ..._tracing.scopes import Scope, State
from ..._tracing.trace import Trace
from .python_state import leaving_python_alone

Arrays = list[Array]


def values_of(arrays: Sequence[Array]) -> list[Value]:
    return [unwrap(array) for array in arrays]


def arrays_of(values: Values) -> Arrays:
    return [wrap(value) for value in values]


def scope_of(function: str, given: tuple[Any, ...], body: Callable[[Arrays], Arrays], likes: Values) -> Scope:
    """Record `body`, which calls the user's functions among `given`."""

    def on_values(*inputs: Value) -> Values:
        return values_of(body(arrays_of(inputs)))

    return leaving_python_alone(function, given, lambda: Scope(tracing.active() or Trace(), on_values, likes))


def _loop_state(function: str, *scopes: Scope) -> State:
    """The state of a loop, or an error if a later step would not do what the recorded one did."""
    state = State(*scopes)
    for scope in scopes:
        for slot in scope.met:
            if (slot.root or slot) in state.roots and slot not in state.slots:
                raise RuntimeError(
                    f"{function}: the body uses an array of shape {slot.shape} from outside, and writes to its memory "
                    "through another view, which a recorded loop cannot follow.\n"
                    "Take the view inside the body, or copy it first: xp.asarray(view, copy=True)."
                )
        if any(slot in state.slots for slot in scope.read_in_python):
            raise ValueError(
                f"{function}: the body reads the values of an array into Python and also writes to it, but it is "
                "traced only once.\nChoose with xp.where or xp.cond instead of `if`."
            )
    return state


def scan(function: str, body: Scope, init: Arrays, xs: Arrays, length: int, reverse: bool) -> tuple[Arrays, Arrays]:
    """`body` takes ``(*carry, *x)`` and gives ``(*carry, *y)``."""
    state, count = _loop_state(function, body), len(init)
    trace = tracing.active()
    assert trace is not None
    if any((slot.root or slot) in state.roots for slot in map(trace.slot, xs)):
        raise ValueError(
            f"{function}: the body writes to an array that is also scanned over.\n"
            "Scan over a copy, xp.asarray(xs, copy=True), or index the array inside xp.fori_loop."
        )

    def step(carry: Values, x: Values) -> tuple[Values, Values]:
        held = state.holding(carry[count:])
        results = body([*carry[:count], *x], held)
        return [*results[:count], *held.values()], results[count:]

    final, ys = bind_scan(step, [*values_of(init), *state.initial], values_of(xs), length, reverse)
    state.store(final[count:])
    return arrays_of(final[:count]), arrays_of(ys)


def while_loop(function: str, test: Scope, body: Scope, init: Arrays, flag: Value | None) -> Arrays:
    """`flag` is the test's answer for `init`, if it has been taken."""
    state, count = _loop_state(function, test, body), len(init)
    start = [*values_of(init), *state.initial]

    def tested(carry: Values) -> list[Value]:
        held = state.holding(carry[count:])
        (goes_on,) = test(carry[:count], held)
        return [*carry[:count], *held.values(), goes_on]

    def step(carry: Values) -> list[Value]:
        held = state.holding(carry[count:])
        return [*body(carry[:count], held), *held.values()]

    if flag is None and not test.roots:
        final = bind_while(lambda carry: tested(carry)[-1], step, start)
    else:
        # A test that writes, as a random draw does, becomes the end of each step, and its answer is carried.
        first = tested(start) if flag is None else [*start, flag]
        final = bind_while(lambda carry: carry[-1], lambda carry: tested(step(carry[:-1])), first)[:-1]
    state.store(final[count:])
    return arrays_of(final[:count])


def cond(flag: Value, if_true: Scope, if_false: Scope, finish: Callable[[Scope, Values], Values]) -> Arrays:
    """`finish` brings a branch's results into the form that both share."""
    state = State(if_true, if_false)

    def branch(scope: Scope) -> Values:
        held = state.holding(state.initial)
        results = finish(scope, scope((), held))
        return [*held.values(), *results]

    results = bind_cond(flag, lambda: branch(if_true), lambda: branch(if_false))
    state.store(results[: len(state.slots)])
    return arrays_of(results[len(state.slots) :])

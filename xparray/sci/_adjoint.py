"""Carries gradients backwards along the steps of a solution, in little memory.

The solution itself is only ever computed forwards, from checkpoints: backwards, a dissipative equation is unstable.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import xparray as xp
from xparray import Array, extra, tree
from xparray._portable import loops

T = TypeVar("T")
Take = Callable[[Any, loops.Scalar, Any], Any]
Report = Callable[[loops.Scalar], object]

# With this many, 1,000 steps are taken again 4 times at most, and 100,000 steps 10 times.
_CHECKPOINTS = 10


def _stride(count: int, slots: int) -> int:
    """How far into `count` states to put the next checkpoint, with `slots` for it, later ones and the first state."""
    sweeps = next(sweeps for sweeps in itertools.count(1) if math.comb(slots + sweeps, slots) >= count)
    return max(count - math.comb(slots - 1 + sweeps, sweeps), math.comb(slots + sweeps - 2, slots), 1)


def in_reverse(advance: Callable[[int, T], T], first: T, count: int) -> Iterator[tuple[int, T]]:
    """The `count` states that `advance` leads through, numbered and last first, by Griewank's binomial checkpoints."""
    kept = [(0, first)]
    while kept:
        index, state = kept[-1]
        if index == count - 1:
            yield kept.pop()
            count -= 1
            continue
        stop = index + _stride(count - index, _CHECKPOINTS + 1 - len(kept))
        for number in range(index, stop):
            state = advance(number, state)
        kept.append((stop, state))


def _steps(take: Take, count: int, report: Report, inputs: Any, state: Any) -> Any:
    def step(done: loops.Scalar, state: Any) -> Any:
        state = take(inputs, done, state)
        report(done + 1)
        return state

    return loops.count(step, state, count)


def _backwards(take: Take, count: int, report: Report, kept: Any, g: Any) -> tuple[list[Array], Any]:
    inputs, first = kept
    totals = list(map(xp.zeros_like, inputs))

    def step(index: int, inputs: Any, state: Any) -> Any:
        return take(inputs, index, state)

    for index, state in in_reverse(functools.partial(take, inputs), first, count):
        # An array that stands in two places, as when `f` returns `y`, would get its whole gradient in both.
        apart = tree.map(functools.partial(xp.asarray, copy=True), (inputs, state))
        for_inputs, g = xp.vjp(functools.partial(step, index), *apart)[1](g)
        totals = list(map(xp.add, totals, for_inputs))
    return totals, g


_steps_with_adjoint = xp.custom_vjp(_steps, nondiff_argnums=(0, 1, 2))
_steps_with_adjoint.defvjp(lambda *args: (_steps(*args), args[3:]), _backwards)


def take_steps(
    take: Take, count: int, inputs: Any, state: Any, adjoint: bool, report: Report = lambda done: None
) -> Any:
    """Run ``state = take(inputs, done, state)``, `count` times. With `adjoint` a gradient keeps few of the states."""
    if not (adjoint and count and extra.is_tracing()):
        return _steps(take, count, report, inputs, state)
    if extra.is_compiling():
        return xp.remat(functools.partial(_steps, take, count, report, inputs))(state)
    leaves, structure = tree.flatten(inputs)
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, Array) and extra.is_differentiated(leaf)]

    def take_with(arrays: list[Array], done: int, state: Any) -> Any:
        given = dict(zip(places, arrays))
        return take(tree.unflatten(structure, [given.get(at, leaf) for at, leaf in enumerate(leaves)]), done, state)

    return _steps_with_adjoint(take_with, count, report, [leaves[at] for at in places], state)

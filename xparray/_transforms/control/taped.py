"""What the reverse rules of loops, branches and `remat` share: a region replayed on a tape of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from ..._core import primitives
from ..._core.devices import Device
from ..._core.ops import Op
from ..._core.values import Value, bind
from ..._tracing.control import Values
from ..._tracing.graph import PART, Region, calls_host
from ..._tracing.recorder import record
from ..autodiff.backward import Backward
from ..autodiff.cotangents import Guarded, Product
from ..autodiff.rules import General, Step
from ..autodiff.tape import Tape
from .guards import Cotangents

# From the cotangents of results, and the positions of the operands that have a use for a mask, those of the operands.
Pull = Callable[[Cotangents, set[int]], Cotangents]


class FrugalTape(Tape):
    """The tape of a function under `remat`, whose scans keep about the root of their steps."""


def without_effects(region: Region) -> Region:
    """For running again what has already been checked and printed."""
    bare = Region(region.inputs, region.outputs, [])
    if not any(map(calls_host, bare.nodes)):
        return bare

    def apply(op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        return bind(op, args, tuple(without_effects(x) if isinstance(x, Region) else x for x in params), device)

    return record(functools.partial(bare, apply=apply), region.inputs)[0]


def split(tape: Tape, args: Values) -> tuple[list[Value], list[int]]:
    """The operands below `tape`'s level, and the positions of those that are on it."""
    pairs = [tape.split(arg) for arg in args]
    return [value for value, _ in pairs], [at for at, (_, place) in enumerate(pairs) if place is not None]


def active_outputs(region: Region, active: Iterable[int]) -> list[int]:
    """The outputs that may have a derivative by the inputs at the positions `active`."""
    reached = {region.inputs[at] for at in active}
    joints = {node.args[0] for node in region.nodes if node.op is PART}
    for node in region.nodes:
        can_vary = node in joints or (node.dtype._kind in "fc" and node.op is not primitives.STOP_GRADIENT)
        if can_vary and not reached.isdisjoint(node.args):
            reached.add(node)
    return [at for at, node in enumerate(region.outputs) if node in reached]


def across_steps(start: Iterable[int], carries: int, step: Callable[[set[int]], Iterable[int]]) -> list[int]:
    """`start`, and the carries that any number of applications of `step` add to it."""
    found = set(start)
    while more := {at for at in step(found) if at < carries} - found:
        found |= more
    return sorted(found)


def add_step(tape: Tape, args: Values, results: Values, varying: Sequence[int], pull: Pull) -> tuple[Value, ...]:
    """Put the `varying` results on the tape."""

    def rule(g: list[Guarded | None], masked: set[int], pull: Pull) -> list[Guarded | None]:
        found = pull({at: each for at, each in zip(varying, g) if each is not None}, masked)
        return [found.get(at) for at in range(count)]

    count, sources = len(args), [tape.split(arg)[1] for arg in args]
    outputs = tuple(results[at] for at in varying)
    tracked = tape.add_general(General(rule, holds_regions=True), sources, (), (pull,), outputs)
    by_position = dict(zip(varying, tracked))
    return tuple(by_position.get(at, result) for at, result in enumerate(results))


class _Backward(Backward):
    """Sets aside, unformed, the products for some inputs."""

    def __init__(
        self, steps: list[Step], consume: bool, masked: set[int], sets_aside: Callable[[int, Product], bool]
    ) -> None:
        super().__init__(steps, consume, masked)
        self._sets_aside = sets_aside

    def _add_product(self, place: int, product: Product, is_one_of_many: bool) -> None:
        if self.steps[place].rule is not None or not self._sets_aside(place, product):
            super()._add_product(place, product, is_one_of_many)


class Taped:
    """A finished forward pass of `region`, by the operands at the positions `active`. It needs an open trace."""

    def __init__(self, kind: type[Tape], region: Region, operands: Values, active: Sequence[int]) -> None:
        tape, self.active = kind(), active
        try:
            tracked = {at: tape.track(operands[at]) for at in active}
            results = region(*[tracked.get(at, value) for at, value in enumerate(operands)])
            pairs = [tape.split(result) for result in results]
        finally:
            self._steps = tape.close()
        self.outputs, self._places = [value for value, _ in pairs], [place for _, place in pairs]

    def reached(self, outputs: Container[int]) -> list[int]:
        """The operands that get a cotangent if the outputs at these positions have one."""
        marked = {place for at, place in enumerate(self._places) if at in outputs}
        for place in reversed(range(len(self._steps))):
            step = self._steps[place]
            if step.rule is not None and not marked.isdisjoint(range(place, place + (getattr(step, "count", 1) or 1))):
                marked.update(step.sources)
        return [at for place, at in enumerate(self.active) if place in marked]

    def pull(
        self,
        given: Cotangents,
        masked: Container[int] = (),
        so_far: Cotangents | None = None,
        sets_aside: Callable[[int, Product], bool] = lambda at, product: False,
        consume: bool = False,
    ) -> Cotangents:
        """From the cotangents of outputs, those of operands, added to `so_far`. All are by position.

        Only the operands in `masked` keep a mask. A product that ``sets_aside(position, product)`` accepts is left out.
        """
        seeds = [(self.active.index(at), g) for at, g in (so_far or {}).items()]
        seeds += [(place, g) for at, g in given.items() if (place := self._places[at]) is not None]
        places = {place for place, at in enumerate(self.active) if at in masked}
        backward = _Backward(
            self._steps, consume, places, lambda at, g: at < len(self.active) and sets_aside(self.active[at], g)
        )
        return {at: g for at, g in zip(self.active, backward.run_guarded(seeds, len(self.active))) if g is not None}


def trial(kind: type[Tape], region: Region, active: Sequence[int]) -> Taped:
    """A pass that computes nothing, for learning which operands a cotangent reaches."""
    passes = []

    def run(*inputs: Value) -> Values:
        passes.append(Taped(kind, region, inputs, active))
        return ()

    record(run, region.inputs)
    return passes[0]

"""The reverse rules of the ops that hold regions. Those of a branch and of `remat` run the region again."""

from __future__ import annotations

from typing import Any

from ..._array.tracing import unwrap, wrap
from ..._array.transfer import to_device
from ..._array.views import reshaped
from ..._core.values import Value, this_thread
from ..._tracing.boundary import current_boundary
from ..._tracing.control import COND, REMAT, SCAN, WHILE, Values, bind_cond, bind_regions, bind_scan
from ..._tracing.graph import Region
from ..autodiff.cotangents import Masked
from ..autodiff.rules import ON_TAPE
from ..autodiff.tape import Tape
from .reverse_scan import scan_on_tape
from .reverse_while import while_on_tape
from .taped import FrugalTape, Taped, active_outputs, add_step, or_zeros, split, trial, without_effects


def _cond_on_tape(tape: Tape, args: Values, if_true: Region, if_false: Region) -> tuple[Value, ...]:
    (flag, *operands), active = split(tape, args)[0], split(tape, args[1:])[1]
    kind, branches = type(tape), [without_effects(if_true), without_effects(if_false)]

    def pull(given: dict[int, Value]) -> dict[int, Any]:
        by_true, by_false = (set(trial(kind, branch, active).reached(given)) for branch in branches)
        reached = sorted(by_true | by_false)

        def backward(branch: Region) -> Values:
            found = Taped(kind, branch, operands, active).pull(given)
            return [or_zeros(found.get(at), operands[at]) for at in reached]

        found: dict[int, Any] = {}
        for at, g in zip(reached, bind_cond(flag, lambda: backward(branches[0]), lambda: backward(branches[1]))):
            # What the branch that was taken does not use gets exactly zero, even if it is infinite.
            taken = to_device(wrap(flag), g.device)
            found[at + 1] = g if at in by_true & by_false else Masked(wrap(g), taken if at in by_true else ~taken)
        return found

    varying = sorted({*active_outputs(if_true, active), *active_outputs(if_false, active)})
    return add_step(tape, args, bind_regions(COND, (flag, *operands), if_true, if_false), varying, pull)


def _remat_on_tape(tape: Tape, args: Values, body: Region) -> tuple[Value, ...]:
    operands, active = split(tape, args)
    recorder = this_thread.recorder

    def again(values: Values) -> Taped:
        return Taped(FrugalTape, without_effects(body), values, active)

    def pull(given: dict[int, Value]) -> dict[int, Value]:
        if recorder is None or recorder is not this_thread.recorder:
            return current_boundary().run(lambda: again(operands)).pull(given, consume=True)
        # In the graph of the forward pass its ops would be merged with their first run. A scan of one step hides them.
        reached: list[int] = []

        def step(_: Values, values: Values) -> tuple[Values, Values]:
            found = again(values).pull(given)
            reached.extend(found)
            return (), list(found.values())

        rows = [unwrap(reshaped(wrap(value), (1, *value.shape))) for value in operands]
        _, stacks = bind_scan(step, (), rows, 1, False)
        return {at: unwrap(reshaped(wrap(g), g.shape[1:])) for at, g in zip(reached, stacks)}

    return add_step(tape, args, bind_regions(REMAT, operands, body), active_outputs(body, active), pull)


ON_TAPE.update({SCAN: scan_on_tape, WHILE: while_on_tape, COND: _cond_on_tape, REMAT: _remat_on_tape})

"""The reverse rules of the ops that hold regions. Those of a branch and of `remat` run the region again."""

from __future__ import annotations

from collections.abc import Callable

from ..._array.tracing import unwrap, wrap
from ..._array.views import reshaped
from ..._core.values import Value, this_thread
from ..._tracing.boundary import current_boundary
from ..._tracing.control import COND, REMAT, SCAN, WHILE, Values, bind_cond, bind_regions, bind_scan
from ..._tracing.graph import Region
from ..._tracing.recorder import record
from ..autodiff.rules import ON_TAPE
from ..autodiff.tape import Tape
from .guards import Cotangents, Layout
from .reverse_scan import scan_on_tape
from .reverse_while import while_on_tape
from .taped import FrugalTape, Taped, active_outputs, add_step, split, without_effects


def _cond_on_tape(tape: Tape, args: Values, if_true: Region, if_false: Region) -> tuple[Value, ...]:
    (flag, *operands), active = split(tape, args)[0], split(tape, args[1:])[1]
    kind, branches = type(tape), [without_effects(if_true), without_effects(if_false)]

    def pull(given: Cotangents, masked: set[int]) -> Cotangents:
        def recorded(branch: Region) -> tuple[Cotangents, Callable[[], Cotangents]]:
            """What the branch's backward pass gives while it is recorded, and a function that replays it."""
            found: Cotangents = {}

            def backward() -> Values:
                found.update(Taped(kind, branch, operands, active).pull(given, {at - 1 for at in masked}))
                return Layout.fitting(found).flat(found)

            region, captures = record(backward, ())
            return found, lambda: Layout.fitting(found).rebuilt(region(*captures))

        (by_true, when_true), (by_false, when_false) = map(recorded, branches)
        layout = Layout.of({at: operands[at] for at in sorted(by_true | by_false)}, by_true, by_false)
        results = bind_cond(flag, lambda: layout.flat(when_true()), lambda: layout.flat(when_false()))
        return {at + 1: g for at, g in layout.rebuilt(results).items()}

    varying = sorted({*active_outputs(if_true, active), *active_outputs(if_false, active)})
    return add_step(tape, args, bind_regions(COND, (flag, *operands), if_true, if_false), varying, pull)


def _remat_on_tape(tape: Tape, args: Values, body: Region) -> tuple[Value, ...]:
    operands, active = split(tape, args)
    recorder = this_thread.recorder

    def again(values: Values) -> Taped:
        return Taped(FrugalTape, without_effects(body), values, active)

    def pull(given: Cotangents, masked: set[int]) -> Cotangents:
        if recorder is None or recorder is not this_thread.recorder:
            return current_boundary().run(lambda: again(operands)).pull(given, masked, consume=True)
        # In the graph of the forward pass its ops would be merged with their first run. A scan of one step hides them.
        found: Cotangents = {}

        def step(_: Values, values: Values) -> tuple[Values, Values]:
            found.update(again(values).pull(given, masked))
            return (), Layout.fitting(found).flat(found)

        rows = [unwrap(reshaped(wrap(value), (1, *value.shape))) for value in operands]
        _, stacks = bind_scan(step, (), rows, 1, False)
        return Layout.fitting(found).rebuilt(unwrap(reshaped(wrap(g), g.shape[1:])) for g in stacks)

    return add_step(tape, args, bind_regions(REMAT, operands, body), active_outputs(body, active), pull)


ON_TAPE.update({SCAN: scan_on_tape, WHILE: while_on_tape, COND: _cond_on_tape, REMAT: _remat_on_tape})

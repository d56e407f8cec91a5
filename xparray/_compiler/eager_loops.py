"""Compiles the long loops that a transform records outside `jit`, as in ``grad(jit(f))`` or ``vmap(f)``."""

from collections.abc import Iterator, Sequence
from typing import Any

from .._array.array import Array
from .._array.tracing import unwrap, wrap
from .._core.devices import Device
from .._core.ops import Op
from .._core.values import EAGER, IN_PLACE_OF_EAGER, Interpreter, Value, bind
from .._tracing.control import COND, SCAN, WHILE, is_true
from .._tracing.graph import Node, Region, flattening
from .._tracing.stack import run_under
from .jit import jit

# A compile takes about as long as running this many ops, and this many more for each op that it compiles.
_FOR_ANY_LOOP, _FOR_EACH_OP = 30_000, 300


def _runs(params: Sequence[Any], times: int = 1) -> Iterator[tuple[Node, int]]:
    """Each node of the regions among `params`, with how often it runs. An inner `while_loop` counts as one step."""
    for region in params:
        for node in region.nodes if isinstance(region, Region) else ():
            yield node, times
            yield from _runs(node.params, times * (node.params.length if node.op is SCAN else 1))


def _compiled(op: Op, args: Sequence[Value], params: tuple[Any, ...], device: Device) -> tuple[Value, ...]:
    @jit
    def loop(arrays: list[Array]) -> list[Array]:
        return [*map(wrap, bind(op, tuple(map(unwrap, arrays)), params, device))]

    return run_under(None, None, lambda: tuple(map(unwrap, loop([*map(wrap, args)]))))


class _Meter:
    """Runs a loop op by op, or compiled from where that repays. It counts ops, so the load cannot change a result."""

    def __init__(self) -> None:
        self._spent = 0

    def apply(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        self._spent += 1
        if op is COND:
            return COND.run(self.apply, args, *params)
        if op is not SCAN and op is not WHILE:
            return EAGER.process(op, args, params, device)
        runs = list(_runs(params))
        if not all(value.device._is_cpu for value in (*args, *dict(runs))):
            return EAGER.process(op, args, params, device)
        price = _FOR_ANY_LOOP + _FOR_EACH_OP * len(runs)
        if op is WHILE:
            test, body, carries = params
            apply, limit = flattening(self.apply), self._spent + price
            while self._spent < limit:
                if not is_true(test(*args, apply=apply)[0], "while_loop"):
                    return args[:carries]
                args = *body(*args, apply=apply), *args[carries:]
                self._spent += 1
        elif params[1] * sum(times for _, times in runs) < price:
            return SCAN.run(self.apply, args, *params)
        self._spent += price
        return _compiled(op, args, params, device)


class _LongLoops(Interpreter):
    """Takes the place of native execution, beneath every transform."""

    def __init__(self) -> None:
        self.level = EAGER.level

    def process(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        return _Meter().apply(op, args, params, device)


IN_PLACE_OF_EAGER.update(dict.fromkeys((SCAN, WHILE, COND), _LongLoops()))

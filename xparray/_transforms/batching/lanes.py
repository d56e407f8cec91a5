"""Values that differ from lane to lane, and the interpreter that takes the ops on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from ..._array.tracing import Slot, escaped
from ..._core.backend import Native
from ..._core.devices import Device
from ..._core.ops import Family, Op
from ..._core.process import load
from ..._core.sites import unreadable
from ..._core.values import Interpreter, Value, bind, this_thread
from .stacks import repeated

R = TypeVar("R")


class Axis:
    """The lanes of one call. Random draws differ between them if they `draw_apart`."""

    def __init__(self, size: int, draw_apart: bool) -> None:
        self.size, self.draw_apart = size, draw_apart
        self.counters: set[Slot] = set()  # of the generators that were drawn from
        self.batcher: Any = None  # the innermost that is running, or else one that has ended


class Batched(Value):
    """A value for each lane. `inner`, of a lower level, stacks them along its first axis.

    It belongs to whichever batcher runs its axis, so a derivative rule that runs later can close over it.
    """

    __slots__ = ("inner", "axis")

    def __init__(self, inner: Value, axis: Axis) -> None:
        self.inner, self.axis = inner, axis
        self.shape, self.dtype, self.device = inner.shape[1:], inner.dtype, inner.device

    interpreter: Any = property(attrgetter("axis.batcher"))
    level: Any = property(attrgetter("axis.batcher.level"))

    def read(self, function: str, keeps_magnitude: bool) -> Native:
        if not self.interpreter.is_open:
            raise escaped()
        raise unreadable(
            function,
            "under xp.vmap this array has other values in each lane, so they cannot be read.",
            "Choose with xp.where or xp.cond instead of `if`, or assert with xparray.extra.check.",
        )


class Application(NamedTuple):
    """An op on operands below a batcher's level. Those that are `mapped` stack their lanes, and the rest are shared."""

    op: Op
    operands: Sequence[Value]
    mapped: Sequence[bool]
    params: tuple[Any, ...]
    device: Device
    batcher: Batcher

    @property
    def size(self) -> int:
        return self.batcher.axis.size

    def shape(self, position: int = 0) -> tuple[int, ...]:
        """The shape of an operand in one lane."""
        return self.operands[position].shape[self.mapped[position] :]

    def result_shape(self) -> Any:
        """The shape of the result in one lane, or the error that one lane would get."""
        return self.op.result_shape(*map(self.shape, range(len(self.operands))), *self.params)

    def stacked(self, position: int) -> Value:
        operand = self.operands[position]
        return operand if self.mapped[position] else repeated(operand, self.size)

    def on(self, operands: Sequence[Value], *params: Any) -> Any:
        """The batched result of the op on these operands."""
        result = bind(self.op, tuple(operands), params, self.device)
        return tuple(map(self.batcher.lift, result)) if type(result) is tuple else self.batcher.lift(result)


Rule = Callable[[Application], Any]
# A rule gives the op's result at the batcher's level. An op's own rule comes before its family's.
RULES: dict[Op | Family, Rule] = {}


def rule(*keys: Op | Family) -> Callable[[Rule], Rule]:
    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, function))
        return function

    return enter


class Batcher(Interpreter):
    """Takes the ops on the lanes of `axis`. A body that is recorded anew needs a new one, above its recorder.

    Where only some lanes are meant to run, `models` has the number of the running lane that each lane copies.
    """

    def __init__(self, axis: Axis, models: Value | None = None) -> None:
        for family in ("arrays", "indexing", "control", "calls", "streams"):
            load(f"{__package__}.{family}")  # fills RULES
        super().__init__()
        self.axis, self.models, self.is_open = axis, models, True

    def process(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        if not self.is_open:
            raise escaped()
        operands, mapped = zip(*map(self.split, args))
        return (RULES.get(op) or RULES[op.family])(Application(op, operands, mapped, params, device, self))

    def lift(self, value: Value, is_mapped: bool = True) -> Value:
        return Batched(value, self.axis) if is_mapped else value

    def split(self, value: Value) -> tuple[Value, bool]:
        """`value` without this level, and whether that stacks the lanes."""
        if type(value) is Batched:
            if not value.interpreter.is_open:
                raise escaped()
            if value.axis is self.axis:
                return value.inner, True
        return value, False

    def stacked(self, value: Value) -> Value:
        inner, is_mapped = self.split(value)
        return inner if is_mapped else repeated(inner, self.axis.size)

    def run(self, body: Callable[[], R]) -> R:
        """``body()``, with this batcher taking the ops on its axis."""
        trace = this_thread.trace
        before, earlier = trace.batchers, self.axis.batcher or self
        axes = [each.axis for each in before]
        outer = before[: axes.index(self.axis)] if self.axis in axes else before
        try:
            trace.batchers, self.axis.batcher = (*outer, self), self
            return body()
        finally:
            trace.batchers, self.axis.batcher, self.is_open = before, earlier, False

    def call(
        self,
        function: Callable[..., Sequence[Value]],
        operands: Sequence[Value],
        mapped: Sequence[bool],
        wanted: Sequence[bool] | None = None,
    ) -> list[Value]:
        """`run` a function of values. Its results come stacked, except any that are not `wanted` so."""

        def body() -> list[Value]:
            results = function(*map(self.lift, operands, mapped))
            stacks = wanted or [True] * len(results)
            return [self.stacked(result) if stack else result for result, stack in zip(results, stacks)]

        return self.run(body)


def over_lanes(function: Callable[..., Sequence[Value]], stacks: Sequence[Value], size: int) -> list[Value]:
    """The stacked results of `function` for each row of `stacks`. All rows see the same random draws."""
    return Batcher(Axis(size, draw_apart=False)).call(function, stacks, [True] * len(stacks))

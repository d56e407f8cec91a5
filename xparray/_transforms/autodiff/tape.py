"""The forward pass: values that depend on what is being differentiated, and the record of how."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._array.tracing import escaped
from ..._core.backend import Native
from ..._core.devices import Device
from ..._core.ops import Family, Op
from ..._core.process import load
from ..._core.sites import unreadable
from ..._core.values import Interpreter, Value, bind
from ..._tracing.nans import site_for
from ..._tracing.versions import compacted
from .rules import ON_TAPE, RULES, General, Pointwise, Step, Substitute


class Differentiated(Value):
    """A value of a lower level, with what one mode of differentiation knows of it."""

    __slots__ = ("inner", "interpreter", "level")

    inner: Value
    interpreter: Any

    def read(self, function: str, keeps_magnitude: bool) -> Native:
        if not self.interpreter.is_open:
            raise escaped()
        if keeps_magnitude:
            raise unreadable(
                function,
                "this array depends on an argument that is being differentiated, and taking its values out would cut "
                "the gradient.",
                "Keep computing with xparray, return it with has_aux=True, or cut the gradient on purpose with "
                "xp.stop_gradient(x).",
            )
        return self.inner.read(function, keeps_magnitude)


class Tracked(Differentiated):
    """A value with its place on a tape."""

    __slots__ = ("place",)

    def __init__(self, inner: Value, tape: Tape, place: int) -> None:
        self.inner, self.interpreter, self.place, self.level = inner, tape, place, tape.level
        self.shape, self.dtype, self.device = inner.shape, inner.dtype, inner.device


class Tape(Interpreter):
    """The steps of one differentiated call, in the order they were taken."""

    def __init__(self) -> None:
        load("xparray._transforms.autodiff.derivatives")  # fills RULES; left until now to keep `import xparray` quick
        load("xparray._transforms.control.reverse")  # and ON_TAPE
        super().__init__()
        self.is_open = True
        self.steps: list[Step] = []
        self.views: dict[tuple[Op, int | None, tuple[Any, ...]], int] = {}

    def process(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        if not self.is_open:
            raise escaped()
        first = len(self.steps)
        result = self._taken(op, args, params, device)
        if (site := site_for(op)) is not None:
            for step in self.steps[first:]:
                step.site = step.site or site
        return result

    def _taken(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        if op in ON_TAPE:
            return ON_TAPE[op](self, args, *params)
        if op.family is Family.CALL:
            return params[-1].on_tape(self, params[0], args)
        rule = RULES.get(op)
        if type(rule) is Substitute:
            return rule.applied(args, params)
        level = self.level
        operands: list[Any] = []
        sources: list[int | None] = []
        arg: Any
        for arg in args:
            if arg.level == level:
                operands.append(arg.inner)
                sources.append(arg.place)
            else:
                operands.append(arg)
                sources.append(None)
        result = bind(op, tuple(operands), params, device)
        if type(rule) is Pointwise:
            if result.dtype._kind not in rule.kinds:
                return result
            if rule.repeated is not None and sources[0] == sources[1]:
                return self.add_pointwise(rule.repeated, sources[:1], operands[:1], result)
            return self.add_pointwise(rule, sources, operands, result)
        if type(rule) is not General:
            if any(part.dtype._kind in "fc" for part in (result if type(result) is tuple else (result,))):
                raise NotImplementedError(f"{op.name}: this op has no derivative rule.")
            return result
        if op.family is Family.VIEW:
            if self.steps[sources[0] or 0].rule is not None:  # an input outlives the tape anyway
                result = compacted(result, operands[0])
            # A view taken again, such as `w.T` in a loop, is the same step, so that its cotangents meet.
            place = self.views.setdefault((op, sources[0], params), len(self.steps))
            if place < len(self.steps):
                return Tracked(result, self, place)
        return self.add_general(rule, sources, operands, params, result)

    def close(self) -> list[Step]:
        """End the forward pass and give up the steps, so that an array that escaped does not keep them alive."""
        steps = self.steps
        self.is_open, self.steps, self.views = False, [], {}
        return steps

    def track(self, value: Value) -> Tracked:
        self.steps.append(Step(value.shape, value.dtype, value.device))
        return Tracked(value, self, len(self.steps) - 1)

    def split(self, value: Value) -> tuple[Value, int | None]:
        """`value` without this level, and its place if it has one."""
        if type(value) is Tracked and value.interpreter is self:
            return value.inner, value.place
        if isinstance(value, Differentiated) and not value.interpreter.is_open:
            raise escaped()
        return value, None

    def add_pointwise(self, rule: Pointwise, sources: list[int | None], operands: list[Value], result: Value) -> Value:
        operands.append(result)
        saved: list[Value | None] = [None] * len(operands)
        is_constant = True
        for partial, source in zip(rule.partials, sources):
            if source is not None and partial is not None:
                is_constant = False
                for position in partial.keeps:
                    saved[position] = operands[position]
        if is_constant:
            return result
        step = Step(result.shape, result.dtype, result.device)
        step.rule, step.sources, step.saved = rule, sources, saved
        steps = self.steps
        steps.append(step)
        return Tracked(result, self, len(steps) - 1)

    def add_general(
        self,
        rule: General,
        sources: Sequence[int | None],
        operands: Sequence[Value],
        params: tuple[Any, ...],
        result: Any,
    ) -> Any:
        first = len(self.steps)
        tracked: Any
        if type(result) is tuple:
            if not result:
                return result
            tracked = tuple(self.track(part) for part in result)
            tracked = tuple(part if part.dtype._kind in "fc" else part.inner for part in tracked)
        else:
            tracked = self.track(result)
        step = self.steps[first]
        step.rule, step.sources, step.params = rule, sources, params
        step.count = len(result) if type(result) is tuple else None
        step.shapes = [operand.shape for operand in operands]
        step.saved = [each if rule.operands or each.dtype._kind not in "fc" else None for each in operands]
        step.saved.append(result if rule.result else None)
        return tracked

"""Forward mode: each value that depends on what is being differentiated carries its tangent along."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._array.tracing import escaped
from ..._core import tree
from ..._core.devices import Device
from ..._core.nan_watch import WATCHERS, is_watching, muted
from ..._core.ops import Family, Op
from ..._core.process import load
from ..._core.sites import site_of
from ..._core.values import Interpreter, Value, bind
from ..._tracing.nans import nan_flags, refuse_new_nans
from .linear import Vector
from .rules import RULES, Substitute
from .tape import Differentiated


class Application(NamedTuple):
    """An op on operands below the level of forward mode, with their tangents."""

    op: Op
    primals: tuple[Value, ...]
    tangents: Vector
    params: tuple[Any, ...]
    device: Device

    def on(self, operands: Sequence[Value]) -> Any:
        return bind(self.op, tuple(operands), self.params, self.device)


# A rule gives the result and its tangent, or a sequence of each. An op's own rule comes before its family's.
Rule = Callable[[Application], tuple[Any, Any]]
TANGENTS: dict[Op | Family, Rule] = {}


def _without_new_nans(rule: Rule, step: Application) -> tuple[Any, Any]:
    results, slopes = rule(step)
    before = nan_flags(tree.leaves((step.primals, step.tangents, results)))
    site = site_of(step.op.name)._replace(op=f"the tangent of {step.op.name}")
    refuse_new_nans(site, before, nan_flags(tree.leaves(slopes)))
    return results, slopes


class Dual(Differentiated):
    """A value of a lower level, with its tangent."""

    __slots__ = ("tangent",)

    def __init__(self, inner: Value, mode: ForwardMode, tangent: Value) -> None:
        self.inner, self.interpreter, self.tangent, self.level = inner, mode, tangent, mode.level
        self.shape, self.dtype, self.device = inner.shape, inner.dtype, inner.device


class ForwardMode(Interpreter):
    def __init__(self) -> None:
        load("xparray._transforms.autodiff.derivatives")  # fills TANGENTS
        load("xparray._transforms.control.forward")
        super().__init__()
        self.is_open = True

    def process(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        if not self.is_open:
            raise escaped()
        if type(substitute := RULES.get(op)) is Substitute:
            return substitute.applied(args, params)
        primals, tangents = zip(*map(self.split, args))
        rule = TANGENTS.get(op) or TANGENTS[op.family]
        step = Application(op, primals, tangents, params, device)
        is_checked = WATCHERS and is_watching() and op.family not in (Family.CALL, Family.CONTROL)
        results, slopes = muted(_without_new_nans, rule, step) if is_checked else rule(step)
        if isinstance(results, Value):
            return self.paired(results, slopes)
        if any(value is not None and value.level >= self.level for value in (*results, *slopes)):
            raise ValueError(
                f"{op.name}: the result depends on a differentiated array that its rule does not account for.\n"
                "Pass that array as an ordinary argument, or cut its derivative on purpose with xp.stop_gradient."
            )
        return tuple(map(self.paired, results, slopes))

    def paired(self, value: Value, tangent: Value | None) -> Value:
        return value if tangent is None else Dual(value, self, tangent)

    def split(self, value: Value) -> tuple[Value, Value | None]:
        """`value` without this level, and its tangent if it has one."""
        if type(value) is Dual and value.interpreter is self:
            return value.inner, value.tangent
        if isinstance(value, Differentiated) and not value.interpreter.is_open:
            raise escaped()
        return value, None


def pushed(
    function: Callable[..., Sequence[Value]], primals: Sequence[Value], tangents: Vector
) -> tuple[list[Value], list[Value | None]]:
    """The results of ``function(*primals)`` and their tangents."""
    mode = ForwardMode()
    try:
        pairs = [mode.split(value) for value in function(*map(mode.paired, primals, tangents))]
    finally:
        mode.is_open = False
    return [value for value, _ in pairs], [tangent for _, tangent in pairs]

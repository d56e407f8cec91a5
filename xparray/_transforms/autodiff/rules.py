"""The derivative table, and the forms that a rule takes.

A rule maps the cotangent ``g`` of an op's result to those of its operands, in ordinary array code, so that it can be
compiled and differentiated in turn. `backward` sums what it gives over broadcast axes and casts it to the operand's
dtype. The cotangent of a complex ``z`` is ``dL/dRe(z) + 1j * dL/dIm(z)``.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ..._array.array import Array
from ..._array.tracing import unwrap, wrap
from ..._core.devices import Device
from ..._core.dtypes import DType
from ..._core.ops import Op
from ..._core.shapes import Shape
from ..._core.sites import Site
from ..._core.values import Value

Function = TypeVar("Function", bound=Callable[..., Any])

# What a partial can read: the first operand, the second and the result.
X, Y, OUT = 0, 1, -1


class Partial:
    """The cotangent of one operand of an elementwise op, as ``function(g, *what it reads)``.

    The tape keeps only what is read. An operand that is a constant scalar arrives as a Python number. `then` is a last
    factor that reads only this operand, and so is applied after the sum over broadcast axes, to fewer elements.
    """

    __slots__ = ("function", "reads", "then", "keeps")

    def __init__(self, function: Callable[..., Any], *reads: int, then: Partial | None = None) -> None:
        self.function, self.reads, self.then = function, reads, then
        self.keeps = reads if then is None else reads + then.reads


class Pointwise:
    """The rule of an elementwise op: a partial for each operand, or None where the derivative is zero.

    The partials of a `holomorphic` op are written as for real numbers, and given conjugated operands. For results whose
    dtype is not of one of `kinds`, the derivative is zero. If one value is both operands, `repeated` is the rule.

    Forward mode gives the same partials a tangent for ``g``. So each is linear in ``g``, and one from complex numbers
    to complex numbers is either holomorphic or its own transpose.
    """

    __slots__ = ("partials", "holomorphic", "kinds", "repeated")

    def __init__(
        self, *partials: Partial | None, holomorphic: bool = True, kinds: str = "fc", repeated: Pointwise | None = None
    ) -> None:
        self.partials, self.holomorphic, self.kinds, self.repeated = partials, holomorphic, kinds, repeated


class General(NamedTuple):
    """The rule of any other op: ``function(g, step, *params)`` gives a cotangent or None for each leading operand.

    For an op with several results, ``g`` is a list with None for those that were not used. The tape keeps integer
    operands always, and the other `operands` and the `result` on request. An op that `rearranges` only moves or repeats
    the elements of ``g``, so its rule applies to a mask as well. One that `passes_products` takes a `Product` for
    ``g``. An op that `updates` gives a partly changed copy of its first operand: if that wants a cotangent, the rule
    makes ``g`` into it, in place, and gives the others memory of their own. The rule of an op that `holds_regions`
    takes and gives `Guarded` cotangents, and for `step` gets the positions of the operands that have a use for a mask.
    """

    function: Callable[..., Sequence[Any]]
    operands: bool = False
    result: bool = False
    rearranges: bool = False
    passes_products: bool = False
    updates: bool = False
    holds_regions: bool = False


class Substitute(NamedTuple):
    """In place of a rule: ``function(*operands, *params)`` computes the result from other ops, which have rules."""

    function: Callable[..., Array | tuple[Array, ...]]

    def applied(self, operands: Sequence[Value], params: tuple[Any, ...]) -> Any:
        result = self.function(*map(wrap, operands), *params)
        return tuple(map(unwrap, result)) if isinstance(result, tuple) else unwrap(result)


# An op needs a row only if it can take a floating-point operand and give a floating-point result.
RULES: dict[Op, Pointwise | General | Substitute] = {}
# For an op that holds regions, ``function(tape, operands, *params)`` gives the results and adds the steps itself.
ON_TAPE: dict[Op, Callable[..., Any]] = {}


def rule(*ops: Op, **properties: bool) -> Callable[[Function], Function]:
    """Enter the decorated function in the table as the `General` rule of `ops`."""

    def enter(function: Function) -> Function:
        RULES.update(dict.fromkeys(ops, General(function, **properties)))
        return function

    return enter


class Step:
    """One value on a tape: an input, or a result with what its rule needs.

    `sources` holds each operand's place on the tape, or None for a constant. `saved` holds the operands and then the
    result, or None for those not kept. Of several results the first carries the rule, and `count` says how many there
    are.
    """

    __slots__ = ("shape", "dtype", "device", "rule", "sources", "saved", "params", "shapes", "count", "site")
    sources: Sequence[int | None]
    saved: list[Any]
    params: tuple[Any, ...]
    shapes: list[Shape]
    count: int | None

    def __init__(self, shape: Shape, dtype: DType, device: Device) -> None:
        self.shape, self.dtype, self.device = shape, dtype, device
        self.rule: Pointwise | General | None = None
        self.site: Site | None = None

    def wants(self, position: int) -> bool:
        return self.sources[position] is not None

    def operand(self, position: int = 0) -> Array:
        return wrap(self.saved[position])

    def operands_from(self, position: int) -> list[Array]:
        return [wrap(value) for value in self.saved[position:-1]]

    def result(self) -> Array:
        return wrap(self.saved[-1])

    def results(self) -> list[Array]:
        return [wrap(value) for value in self.saved[-1]]

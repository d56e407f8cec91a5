"""`jacobian` and `hessian`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any, ParamSpec

from ..._api.creation import zeros
from ..._api.logic import isfinite
from ..._api.manipulation import concat, moveaxis
from ..._api.utility import all as every
from ..._array.array import Array
from ..._array.dispatch import cast
from ..._array.tracing import unwrap, wrap
from ..._array.views import iota, reshaped
from ..._core import tree
from ..._core.values import Like, Value
from ..._tracing.boundary import Boundary
from ..._tracing.control import is_true
from ..batching.lanes import over_lanes
from .linear import Pullback, filled, is_floating, probes
from .rules import Step
from .taping import TapedCall, deliver, describe
from .transforms import ArgNums, Transformed

P = ParamSpec("P")

_FEW_ROWS = 3  # are quicker one by one
_MOST_ELEMENTS = 1 << 22  # in all the lanes of one array
_TALL = 16  # rows for each column


class Jacobian(Transformed):
    """A function wrapped by `jacobian`, or by `hessian`, whose `f` is then the inner Jacobian."""

    def _recipe(self) -> tuple[Any, ...]:
        return jacobian, super()._recipe()[1]

    def _checked_output(self, output: Any) -> Any:
        leaves = [leaf for leaf in tree.leaves(output) if type(leaf) is Array]
        if any(leaf._dtype._kind == "c" for leaf in leaves):
            raise TypeError(
                f"{self._name}: the function returned a complex array, whose parts each have their own derivative.\n"
                "Return (xp.real(z), xp.imag(z)), or use xp.vjp."
            )
        if not any(leaf._dtype._kind == "f" for leaf in leaves):
            raise TypeError(
                f"{self._name}: the function must return a floating-point array or a tree with some, got "
                f"{describe(output)}.\nCompute the result with xparray, in floating point."
            )
        return output

    def _derivative(self, boundary: Boundary, forward: TapedCall) -> Any:
        blocks = [
            forward.as_arguments(_Blocks(boundary, forward, leaf, place).found()) if is_floating(leaf) else []
            for leaf, place in zip(forward.output.leaves, forward.output_places)
        ]
        aux, *found = deliver(boundary, [forward.aux, *[each for row in blocks for each in row]])
        supply = iter(found)
        rows = [self._chosen([next(supply) for _ in row]) if row else None for row in blocks]
        result = tree.unflatten(forward.output.structure, rows)
        return (result, aux) if self._has_aux else result


class _Blocks:
    """The derivative of one output by each input."""

    def __init__(self, boundary: Boundary, forward: TapedCall, output: Value, place: int | None) -> None:
        self._boundary, self._forward, self._output, self._place = boundary, forward, output, place
        self._size = math.prod(output.shape)
        self._lanes = max(1, _MOST_ELEMENTS // max([1, *[math.prod(step.shape) for step in forward.steps]]))

    def found(self) -> list[Value]:
        shape, inputs = self._output.shape, self._forward.inputs
        if self._place is None or not self._size:
            return [unwrap(zeros(shape + each.shape, dtype=each.dtype, device=each.device)) for each in inputs]
        if self._size > _FEW_ROWS and self._lanes > 1:
            with contextlib.suppress(Exception):  # A `bwd` may read values, which differ between lanes, or write.
                return self._boundary.run(self._in_lanes)
        return _stacked(self._pull, self._output, 1)

    def _pull(self, g: Value | None) -> list[Value]:
        assert g is not None
        return self._forward.pull_back([(self._place, wrap(g))], consume=False)

    def _in_lanes(self) -> list[Value]:
        trace = self._boundary.trace
        start = trace.epoch = trace.epoch + 1
        with trace.savepoint() as written:
            blocks = (self._is_tall() and self._by_columns()) or _stacked(self._pull, self._output, self._lanes)
            if any(slot.outside or slot.epoch < start for slot in written):
                raise ValueError("A backward pass wrote to an array, which it is to do once for each row.")
        return blocks

    def _is_tall(self) -> bool:
        """Whether columns are far fewer than rows, and as good: all rules are known to be linear, and values known."""
        forward = self._forward
        columns = sum(math.prod(each.shape) for each in forward.inputs)
        is_plain = all(each.dtype is self._output.dtype and 0 not in each.shape for each in forward.inputs)
        has_calls = any(callable(param) for step in forward.steps for param in getattr(step, "params", ()))
        is_known = self._boundary.is_outermost and not self._output.device._backend.lazy
        return is_known and is_plain and not has_calls and self._size > _TALL * columns

    def _by_columns(self) -> list[Value] | None:
        """Forward mode, as the transpose of the backward pass. Gives None at a special point, where the two differ."""
        push, inputs = Pullback(lambda g: self._pull(*g), probes([self._output])), self._forward.inputs
        blocks = []
        for each in inputs:

            def column(tangent: Value, wanted: Step = each) -> list[Value]:
                return [push([tangent if other is wanted else None for other in inputs])[0] or filled(self._output, 0)]

            (columns,) = _stacked(column, Like(each.shape, each.dtype, each.device), self._lanes)
            front = tuple(range(len(each.shape)))
            blocks.append(moveaxis(wrap(columns), front, tuple(axis - len(front) for axis in front)))
        is_finite = all(is_true(unwrap(every(isfinite(block))), "jacobian") for block in blocks)
        return [*map(unwrap, blocks)] if is_finite else None


def _stacked(linear: Callable[[Value], list[Value]], like: Value, lanes: int) -> list[Value]:
    """The results of `linear` for each unit vector of the type `like`, so many `lanes` at a time."""
    size = math.prod(like.shape)
    positions, rows = iota(size, like.device), []
    for start in range(0, size, lanes):
        chosen = positions[start : min(start + lanes, size), None]
        units = reshaped(cast(positions == chosen, like.dtype), (chosen.shape[0], *like.shape))
        if lanes == 1:
            rows.append([wrap(y)[None, ...] for y in linear(unwrap(units[0, ...]))])
        else:
            rows.append([*map(wrap, over_lanes(linear, [unwrap(units)], units.shape[0]))])
    return [unwrap(reshaped(concat(column), like.shape + column[0].shape[1:])) for column in zip(*rows)]


def jacobian(f: Callable[P, Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The function that gives the derivative of each element of `f`'s real result, of shape ``y.shape + x.shape``.

    It runs `f` once, and then the backward passes of all the result's elements together, as lanes of `vmap`. For trees,
    each leaf of the result is replaced by a tree like the argument. The parameters are those of `grad`.

    Examples
    --------
    >>> xp.jacobian(lambda x: x * x[0])(xp.asarray([2.0, 3.0]))
    Array([[4., 0.],
           [3., 2.]], dtype=float64)
    """
    return Jacobian("jacobian", f, argnums, has_aux)


def hessian(f: Callable[P, Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The function that gives the second derivatives of `f`'s real result, of shape ``y.shape + x.shape + x.shape``.

    It is ``jacobian(jacobian(f))``, for real arguments. The parameters are those of `grad`.

    Examples
    --------
    >>> xp.hessian(lambda x: x[0] ** 2 * x[1])(xp.asarray([2.0, 3.0]))
    Array([[6., 4.],
           [4., 0.]], dtype=float64)
    """
    return Jacobian("hessian", Jacobian("hessian", f, argnums, has_aux), argnums, has_aux)

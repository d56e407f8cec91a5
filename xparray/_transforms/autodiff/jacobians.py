"""`jacobian` and `hessian`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ParamSpec

from ..._api.creation import zeros
from ..._api.manipulation import stack
from ..._array import tracing
from ..._array.array import Array
from ..._array.dispatch import cast
from ..._array.views import iota, reshaped
from ..._core import tree
from ..._core.values import Value
from ..._tracing.boundary import Boundary
from .linear import is_floating
from .taping import TapedCall, deliver, describe
from .transforms import ArgNums, Transformed

P = ParamSpec("P")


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
            forward.as_arguments(_jacobian_blocks(forward, leaf, place)) if is_floating(leaf) else []
            for leaf, place in zip(forward.output.leaves, forward.output_places)
        ]
        aux, *found = deliver(boundary, [forward.aux, *[each for row in blocks for each in row]])
        supply = iter(found)
        rows = [self._chosen([next(supply) for _ in row]) if row else None for row in blocks]
        result = tree.unflatten(forward.output.structure, rows)
        return (result, aux) if self._has_aux else result


def _jacobian_blocks(forward: TapedCall, output: Value, place: int | None) -> list[Value]:
    """The derivative of one output by each input, from one backward pass for each of its elements."""
    size = math.prod(output.shape)
    if place is None or not size:
        blocks = [zeros(output.shape + each.shape, dtype=each.dtype, device=each.device) for each in forward.inputs]
    else:
        positions = reshaped(iota(size, output.device), output.shape)
        rows = [forward.pull_back([(place, cast(positions == at, output.dtype))], consume=False) for at in range(size)]
        blocks = [
            reshaped(stack([tracing.wrap(value) for value in column]), output.shape + column[0].shape)
            for column in zip(*rows)
        ]
    return [tracing.unwrap(block) for block in blocks]


def jacobian(f: Callable[P, Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The function that gives the derivative of each element of `f`'s real result, of shape ``y.shape + x.shape``.

    It runs `f` once, and one backward pass for each element of the result. For trees, each leaf of the result is
    replaced by a tree like the argument. The parameters are those of `grad`.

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

"""`custom_vjp`: a function whose author supplies its backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..._array import tracing
from ..._array.array import Array
from ..._array.transfer import copy_of
from ..._core.ops import Family, Op
from ..._core.values import Like, Value
from ..._tracing.boundary import current_boundary
from ..._tracing.wrappers import require_function
from .custom import Arguments, CustomDerivative, P, R
from .linear import filled
from .rules import General, Step
from .tape import Tape
from .taping import ValueTree, describe, matching_vectors

CUSTOM_VJP = Op("custom_vjp", Family.CALL, "body call")


class CustomVjp(CustomDerivative[P, R]):
    """A function wrapped by `custom_vjp`."""

    op, rule_name = CUSTOM_VJP, "fwd"
    _passes: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., tuple[R, Any]], bwd: Callable[..., Sequence[Any]]) -> None:
        """Give the forward and backward passes. See `custom_vjp`."""
        require_function("defvjp", fwd)
        require_function("defvjp", bwd)
        self._passes = fwd, bwd

    def _recipe(self) -> tuple[Any, ...]:
        return custom_vjp, (self._f, self._nondiff), self._passes

    def __setstate__(self, passes: tuple[Any, Any]) -> None:
        self.defvjp(*passes)

    def _record(self, tape: Tape, arguments: Arguments) -> tuple[ValueTree, Sequence[Value]]:
        if self._passes is None:
            raise TypeError(f"{self._label}: it has no derivative yet.\nGive it one with .defvjp(fwd, bwd).")
        options, sources = ValueTree.of(arguments.options), arguments.marks_of_others()
        # A rule must not keep the arguments' memory alive, and needs only their outline.
        outlines = [_outline(ValueTree.of(argument)) for argument in arguments.others]
        output, kept = self._run_forward(arguments)
        self._constant(tape, "fwd's result", output)
        residuals = self._constant(tape, "a residual", ValueTree.of(kept))
        backward = functools.partial(
            self._run_backward, self._passes[1], options, residuals, _outline(output), outlines
        )
        return output, tape.add_general(_CALL_BACKWARD, sources, (), (backward,), tuple(output.values))

    def _run_forward(self, arguments: Arguments) -> tuple[ValueTree, Any]:
        assert self._passes is not None
        return self._checked_pair(self._passes[0](*arguments.every), "residuals", arguments)

    def _run_backward(
        self,
        bwd: Callable[..., Any],
        options: ValueTree,
        residuals: ValueTree,
        output: ValueTree,
        arguments: list[ValueTree],
        cotangents: list[Value | None],
    ) -> list[Value | None]:
        given = (tracing.wrap(g or filled(like)) for like, g in zip(output.values, cotangents))
        returned = bwd(*_thawed(options), _thawed(residuals), output.rebuilt(given))
        if not isinstance(returned, tuple | list) or len(returned) != len(arguments):
            arrived = f"{len(returned)}" if isinstance(returned, tuple | list) else describe(returned)
            raise TypeError(
                f"{self._label}: bwd must return a tuple of {len(arguments)} gradients, one for each argument not in "
                f"nondiff_argnums, got {arrived}.\nUse None for an argument without one, and (g,) for a tuple of one."
            )
        return [
            None if g is None else tracing.unwrap(g)
            for at, (argument, gradient) in enumerate(zip(arguments, returned))
            for g in matching_vectors(self._label, f"gradient {at} from bwd", argument, gradient)
        ]


def _call_backward(g: list[Array | None], step: Step, backward: Callable[..., list[Value | None]]) -> list[Any]:
    cotangents = [None if each is None else tracing.unwrap(each) for each in g]
    boundary = current_boundary()
    found = boundary.run(lambda: backward(cotangents))
    gradients = [None if value is None else tracing.wrap(value) for value in found]
    if boundary.is_outermost and boundary.trace.snapshot:
        # `bwd` may have returned a residual, which the next backward pass needs intact.
        return [None if each is None else copy_of(each) for each in gradients]
    return gradients


_CALL_BACKWARD = General(_call_backward, operands=False, result=False)


def _thawed(held: ValueTree) -> Any:
    return held.rebuilt(map(tracing.wrap, held.values))


def _outline(held: ValueTree) -> ValueTree:
    leaves = [Like(leaf.shape, leaf.dtype, leaf.device) if isinstance(leaf, Value) else leaf for leaf in held.leaves]
    return ValueTree(held.structure, leaves)


def custom_vjp(f: Callable[P, R], nondiff_argnums: Sequence[int] = ()) -> CustomVjp[P, R]:
    """Wrap `f` so that gradients use the passes given to the result's ``defvjp(fwd, bwd)``.

    ``fwd(*args)`` returns ``(f(*args), residuals)``, where the residuals are any tree. ``bwd(*nondiff_args, residuals,
    g)`` returns a tuple with the gradient of each other argument, or None for zero. Higher derivatives differentiate
    `fwd` and `bwd`, and forward mode transposes `bwd`. Results never share memory with arguments.

    Parameters
    ----------
    nondiff_argnums
        The positions of arguments that have no gradient, such as functions and options.

    Examples
    --------
    >>> @xp.custom_vjp
    ... def rounded(x):
    ...     return xp.round(x)
    >>> rounded.defvjp(lambda x: (rounded(x), None), lambda _, g: (g,))
    >>> xp.grad(lambda x: rounded(x) ** 2)(xp.asarray(2.75))
    Array(6., dtype=float64)
    """
    return CustomVjp(f, nondiff_argnums)

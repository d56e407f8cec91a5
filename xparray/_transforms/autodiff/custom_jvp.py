"""`custom_jvp`: a function whose author supplies its tangent. Reverse mode transposes that."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..._array.array import Array
from ..._array.tracing import unwrap, wrap
from ..._core import tree
from ..._core.ops import Family, Op
from ..._core.values import Value
from ..._tracing.wrappers import require_function
from .custom import Arguments, CustomDerivative, P, R
from .forward import TANGENTS, Application, pushed
from .linear import Pullback, Vector, filled, is_floating, probes
from .rules import Function, General, Step
from .tape import Tape
from .taping import ValueTree, is_number, matching_vectors

CUSTOM_JVP = Op("custom_jvp", Family.CALL, "body call")


class CustomJvp(CustomDerivative[P, R]):
    """A function wrapped by `custom_jvp`."""

    op, rule_name = CUSTOM_JVP, "the rule"
    _rule: Callable[..., Any] | None = None

    def defjvp(self, rule: Function) -> Function:
        """Give the rule, which is returned, so that this works as a decorator. See `custom_jvp`."""
        require_function("defjvp", rule)
        self._rule = rule
        return rule

    def defjvps(self, *terms: Callable[..., Any] | None) -> None:
        """Give the rule as a sum: for each argument ``term(tangent, result, *args)``, or None for zero."""
        if self._nondiff:
            raise TypeError(f"{self._label}: defjvps does not take nondiff_argnums.\nUse None for such an argument.")
        for term in filter(None, terms):
            require_function("defjvps", term)
        self._rule = functools.partial(self._sum_of, terms)

    def _sum_of(self, terms: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        if len(terms) != len(primals):
            raise TypeError(f"{self._label}: defjvps was given {len(terms)} terms for {len(primals)} arguments.")
        result = self(*primals)  # type: ignore[call-arg]
        parts = [term(t, result, *primals) for term, t in zip(terms, tangents) if term is not None and t is not None]
        return result, functools.reduce(functools.partial(tree.map, operator.add), parts) if parts else None

    def _recipe(self) -> tuple[Any, ...]:
        return custom_jvp, (self._f, self._nondiff), self._rule

    def __setstate__(self, rule: Callable[..., Any]) -> None:
        self._rule = rule

    def _push(self, arguments: Arguments, tangents: Vector) -> tuple[ValueTree, Vector]:
        """The result and the tangents of its values, from a tangent for each leaf of the differentiable arguments."""
        if self._rule is None:
            raise TypeError(f"{self._label}: it has no derivative yet.\nGive it one with .defjvp(rule).")
        primals = ValueTree.of(tuple(arguments.others))
        given = [_zero(leaf) if t is None else wrap(t) for leaf, t in zip(primals.leaves, tangents)]
        pair = self._rule(*arguments.options, tuple(arguments.others), tree.unflatten(primals.structure, given))
        output, returned = self._checked_pair(pair, "tangent", arguments)
        slopes = matching_vectors(self._label, "the rule's tangent", output, returned)
        return output, [None if t is None else unwrap(t) for t, y in zip(slopes, output.leaves) if isinstance(y, Value)]

    def _record(self, tape: Tape, arguments: Arguments) -> tuple[ValueTree, Sequence[Value]]:
        sources, outputs = arguments.marks_of_others(), []

        def linear(tangents: Vector) -> Vector:
            output, slopes = self._push(arguments, tangents)
            outputs.append(self._constant(tape, "the rule's result", output))
            return slopes

        leaves = ValueTree.of(arguments.others).leaves
        pull = Pullback(linear, probes([None if place is None else leaf for leaf, place in zip(leaves, sources)]))
        self._constant(tape, "the rule's tangent", ValueTree(outputs[0].structure, pull.results))
        pull.results = []  # the tangents at the probe, which need not be kept
        return outputs[0], tape.add_general(_TRANSPOSED, sources, (), (pull,), tuple(outputs[0].values))


def _zero(leaf: Any) -> Any:
    if is_floating(leaf):
        return wrap(filled(leaf))
    return 0.0 if is_number(leaf) or type(leaf) is int else None


def _pull(g: list[Array | None], step: Step, pull: Pullback) -> list[Array | None]:
    parts = pull([None if each is None else unwrap(each) for each in g])
    return [None if part is None else wrap(part) for part in parts]


_TRANSPOSED = General(_pull)


def _by_rule(step: Application) -> tuple[Sequence[Value], Vector]:
    body, call = step.params
    arguments = call.marked(body, step.primals, step.tangents)
    if arguments is None:
        return pushed(body, step.primals, step.tangents)
    constants = [value if slope is None else None for value, slope in zip(step.primals, step.tangents)]
    with call.as_recorded(body, constants):
        call.result, slopes = call.function._push(arguments, arguments.marks_of_others())
    left = call.left_in_arrays(body, step.primals)
    return [*call.result.values, *left], [*slopes, *[None] * len(left)]


TANGENTS[CUSTOM_JVP] = _by_rule


def custom_jvp(f: Callable[P, R], nondiff_argnums: Sequence[int] = ()) -> CustomJvp[P, R]:
    """Wrap `f` so that derivatives of every mode use the rule given to the result's ``defjvp``.

    ``rule(*nondiff_args, primals, tangents)`` takes tuples of the other arguments and their tangents, and returns
    ``(f(*args), tangent)``. That tangent must be linear in `tangents`. A constant argument's tangent is zero, or None
    if it is neither a number nor a floating-point array. Higher derivatives differentiate the rule.

    Parameters
    ----------
    nondiff_argnums
        The positions of arguments that have no derivative, such as functions and options.

    Examples
    --------
    >>> @xp.custom_jvp
    ... def rounded(x):
    ...     return xp.round(x)
    >>> @rounded.defjvp
    ... def straight_through(primals, tangents):
    ...     return rounded(*primals), tangents[0]
    >>> xp.grad(lambda x: rounded(x) ** 2)(xp.asarray(2.75))
    Array(6., dtype=float64)
    """
    return CustomJvp(f, nondiff_argnums)

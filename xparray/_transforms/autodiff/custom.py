"""`custom_vjp`: a function whose derivative its author supplies."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

from ..._api.creation import zeros
from ..._array import tracing
from ..._array.array import Array
from ..._array.transfer import copy_of
from ..._core import tree
from ..._core.devices import current_device
from ..._core.ops import Family, Op
from ..._core.values import Value, bind
from ..._tracing.boundary import current_boundary, independent
from ..._tracing.graph import Region
from ..._tracing.wrappers import Wrapper, require_function
from .rules import General, Step
from .tape import Tape
from .taping import ValueTree, describe, is_foreign_array, is_number, matching_cotangents, refuse_hidden_arrays
from .transforms import checked_argnums, positions_among

P = ParamSpec("P")
R = TypeVar("R")


CUSTOM_VJP = Op("custom_vjp", Family.CALL, "body call")


class CustomVjp(Wrapper, Generic[P, R]):
    """A function wrapped by `custom_vjp`."""

    def __init__(self, f: Callable[P, R], nondiff_argnums: Sequence[int]) -> None:
        super().__init__("custom_vjp", f)
        self._label = f"custom_vjp ({getattr(f, '__name__', 'function')})"
        self._nondiff = checked_argnums("custom_vjp", "nondiff_argnums", nondiff_argnums)
        self._passes: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., tuple[R, Any]], bwd: Callable[..., Sequence[Any]]) -> None:
        """Give the forward and backward passes. See `custom_vjp`."""
        require_function("defvjp", fwd)
        require_function("defvjp", bwd)
        self._passes = fwd, bwd

    def _recipe(self) -> tuple[Any, ...]:
        return custom_vjp, (self._f, self._nondiff), self._passes

    def __setstate__(self, passes: tuple[Any, Any]) -> None:
        self.defvjp(*passes)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if tracing.active() is None:
            return _unshared(self._f(*args, **kwargs), (args, kwargs))  # type: ignore[no-any-return]
        call = _Call(self, args, kwargs)
        values = bind(CUSTOM_VJP, tuple(call.arguments.values), (call.run, call), current_device())
        return call.result.rebuilt(map(tracing.wrap, values))  # type: ignore[no-any-return]

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """All the arguments, defaults included, so that `fwd` and `bwd` see the same ones however it is called."""
        try:
            signature = inspect.signature(self._f)
        except ValueError:
            pass  # Some built-in functions have none.
        else:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {name: value for name, value in bound.kwargs.items() if name in kwargs}
        if kwargs:
            raise TypeError(
                f"{self._label}: the keyword-only arguments {list(kwargs)} have no position in what bwd returns.\n"
                "Make them positional, and list them in nondiff_argnums if they have no gradient."
            )
        return args

    def _record(self, tape: Tape, args: tuple[Any, ...]) -> ValueTree:
        if self._passes is None:
            raise TypeError(f"{self._label}: it has no derivative yet.\nGive it one with .defvjp(fwd, bwd).")
        fwd, bwd = self._passes
        nondiff = sorted(positions_among(self._label, "nondiff_argnums", self._nondiff, len(args)))
        options = self._constant(tape, "an argument in nondiff_argnums", [args[at] for at in nondiff])
        split = [ValueTree.of(arg).without_level(tape) for at, arg in enumerate(args) if at not in nondiff]
        output, residuals = self._run_forward(tape, fwd, args)
        # A rule must not keep the arguments' memory alive, and needs only their outline.
        outlines = [_outline(argument) for argument, _ in split]
        backward = functools.partial(self._run_backward, bwd, options, residuals, _outline(output), outlines)
        sources = [place for _, places in split for place in places]
        tracked = tape.add_general(_CALL_BACKWARD, sources, (), (backward,), tuple(output.values))
        supply = iter(tracked)
        return output._replace(leaves=[next(supply) if isinstance(leaf, Value) else leaf for leaf in output.leaves])

    def _run_forward(self, tape: Tape, fwd: Callable[..., Any], args: tuple[Any, ...]) -> tuple[ValueTree, ValueTree]:
        arguments = ValueTree.of(args).without_level(tape)[0]
        copies = [tracing.wrap(value) for value in arguments.values]
        originals = [leaf for leaf in tree.leaves(args) if type(leaf) is Array]
        # Arrays without a gradient go in as they are, so that `fwd` can advance a generator or a counter.
        given = [new if tracing.unwrap(old).level == tape.level else old for old, new in zip(originals, copies)]
        pair = fwd(*arguments.rebuilt(iter(given)))
        if any(array._data.clock for array in copies):
            raise ValueError(
                f"{self._label}: fwd wrote to an argument that is being differentiated, which bwd cannot account for.\n"
                "Write to a copy, xp.asarray(x, copy=True), and return it."
            )
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"{self._label}: fwd must return the pair (result, residuals), got {describe(pair)}.")
        output = self._constant(tape, "fwd's result", pair[0])
        self._check_result(output, arguments)
        return output, self._constant(tape, "a residual", pair[1])

    def _check_result(self, output: ValueTree, arguments: ValueTree) -> None:
        """Refuse numbers that `fwd` computed and no gradient could reach. Those it only passed along are constants."""
        passed_in = set(map(id, arguments.leaves))
        made = [leaf for leaf in output.leaves if id(leaf) not in passed_in]
        for leaf in made:
            if is_number(leaf) or is_foreign_array(leaf):
                raise TypeError(
                    f"{self._label}: fwd's result holds {describe(leaf)}, which would cut the gradient.\n"
                    "Convert it first: xp.asarray(result)."
                )
        refuse_hidden_arrays(self._label, "fwd's result", made)

    def _constant(self, tape: Tape, role: str, given: Any) -> ValueTree:
        held = ValueTree.of(given)
        if any(value.level >= tape.level for value in held.values):
            raise ValueError(
                f"{self._label}: {role} depends on a differentiated array for which bwd gives no gradient.\n"
                "Pass that array as an ordinary argument, or cut its gradient on purpose with xp.stop_gradient."
            )
        return held

    def _run_backward(
        self,
        bwd: Callable[..., Any],
        options: ValueTree,
        residuals: ValueTree,
        output: ValueTree,
        arguments: list[ValueTree],
        cotangents: list[Value | None],
    ) -> list[Value | None]:
        filled = (
            zeros(like.shape, dtype=like.dtype, device=like.device) if g is None else tracing.wrap(g)
            for like, g in zip(output.values, cotangents)
        )
        returned = bwd(*_thawed(options), _thawed(residuals), output.rebuilt(filled))
        if not isinstance(returned, tuple | list) or len(returned) != len(arguments):
            arrived = f"{len(returned)}" if isinstance(returned, tuple | list) else describe(returned)
            raise TypeError(
                f"{self._label}: bwd must return a tuple of {len(arguments)} gradients, one for each argument not in "
                f"nondiff_argnums, got {arrived}.\nUse None for an argument without one, and (g,) for a tuple of one."
            )
        return [
            None if g is None else tracing.unwrap(g)
            for at, (argument, given) in enumerate(zip(arguments, returned))
            for g in matching_cotangents(self._label, f"gradient {at} from bwd", argument, given)
        ]


class _Call:
    """One traced call. Its operands are the arrays among the arguments, then what a region of it captured."""

    result: ValueTree

    def __init__(self, function: CustomVjp[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.arguments = ValueTree.of((args, kwargs))

    def run(self, *operands: Value) -> tuple[Value, ...]:
        # The function gets the caller's own arrays, which hold those values, so that its writes reach them.
        self.result = ValueTree.of(self.function._f(*self.args, **self.kwargs))
        return tuple(self.result.values)

    def on_tape(self, tape: Tape, body: Callable[..., Any], operands: tuple[Value, ...]) -> Any:
        """What `tape` makes of the op."""
        own = operands[: len(self.arguments.values)]
        if all(value.level != tape.level for value in own):
            return body(*operands)
        is_recorded = isinstance(body, Region)
        args, kwargs = self.arguments.rebuilt(map(tracing.wrap, own)) if is_recorded else (self.args, self.kwargs)
        self.result = self.function._record(tape, self.function._by_position(args, kwargs))
        values = self.result.values
        left_in_arrays = body(*[tape.split(value)[0] for value in operands])[len(values) :] if is_recorded else ()
        return *values, *left_in_arrays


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
    def outline(value: Value) -> Value:
        empty = Value()
        empty.shape, empty.dtype, empty.device = value.shape, value.dtype, value.device
        return empty

    return ValueTree(held.structure, [outline(leaf) if isinstance(leaf, Value) else leaf for leaf in held.leaves])


def _unshared(result: Any, arguments: Any) -> Any:
    """An eager `result` with no view of an argument in it, as it is when differentiated."""
    leaves, structure = tree.flatten(result)
    arrays, taken = ([leaf for leaf in each if type(leaf) is Array] for each in (leaves, tree.leaves(arguments)))
    fresh = iter(independent(arrays, taken))
    return tree.unflatten(structure, [next(fresh) if type(leaf) is Array else leaf for leaf in leaves])


def custom_vjp(f: Callable[P, R], nondiff_argnums: Sequence[int] = ()) -> CustomVjp[P, R]:
    """Wrap `f` so that gradients use the passes given to the result's ``defvjp(fwd, bwd)``.

    ``fwd(*args)`` returns ``(f(*args), residuals)``, where the residuals are any tree. ``bwd(*nondiff_args, residuals,
    g)`` returns a tuple with the gradient of each other argument, or None for zero. Higher derivatives differentiate
    `fwd` and `bwd`. Results never share memory with arguments.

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

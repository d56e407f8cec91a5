"""What `custom_vjp` and `custom_jvp` share: a call as one op, which a mode of differentiation replaces by a rule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Generic, NamedTuple, ParamSpec, TypeVar, cast

from ..._array import tracing
from ..._array.array import Array
from ..._core import tree
from ..._core.devices import current_device
from ..._core.ops import Op
from ..._core.values import Concrete, Scalar, Value, bind, this_thread
from ..._tracing.boundary import independent
from ..._tracing.graph import Region
from ..._tracing.recorder import Recorder
from ..._tracing.wrappers import Wrapper
from .tape import Tape
from .taping import ValueTree, describe, is_foreign_array, is_number, refuse_hidden_arrays
from .transforms import checked_argnums, positions_among

P = ParamSpec("P")
R = TypeVar("R")


class Arguments(NamedTuple):
    """The arguments of a call by position, below the level that differentiates it.

    `marks` has, by `id`, the place on the tape or the tangent of each array that is differentiated.
    """

    every: tuple[Any, ...]
    options: list[Any]  # those in `nondiff_argnums`
    others: list[Any]
    marks: dict[int, Any]

    def marks_of_others(self) -> list[Any]:
        return [self.marks.get(id(leaf)) for leaf in tree.leaves(self.others)]


class CustomDerivative(Wrapper, Generic[P, R]):
    """A function whose derivative its author supplies."""

    op: ClassVar[Op]
    rule_name: ClassVar[str]  # of the author's function that computes the result

    def __init__(self, f: Callable[P, R], nondiff_argnums: Sequence[int]) -> None:
        super().__init__(self.op.name, f)
        self._label = f"{self.op.name} ({getattr(f, '__name__', 'function')})"
        self._nondiff = checked_argnums(self.op.name, "nondiff_argnums", nondiff_argnums)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if tracing.active() is None:
            return _unshared(self._f(*args, **kwargs), (args, kwargs))  # type: ignore[no-any-return]
        call = Call(self, args, kwargs)
        values = bind(self.op, tuple(call.arguments.values), (call.run, call), current_device())
        return call.result.rebuilt(map(tracing.wrap, values))  # type: ignore[no-any-return]

    def _record(self, tape: Tape, arguments: Arguments) -> tuple[ValueTree, Sequence[Value]]:
        """Add a step to `tape`. Gives the result, and its values as they are on the tape."""
        raise NotImplementedError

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
                f"{self._label}: the keyword-only arguments {list(kwargs)} have no position in its derivative rule.\n"
                "Make them positional, and list them in nondiff_argnums if they have no gradient."
            )
        return args

    def _sorted(self, args: tuple[Any, ...], kwargs: dict[str, Any], marks: dict[int, Any]) -> Arguments:
        args = self._by_position(args, kwargs)
        nondiff = sorted(positions_among(self._label, "nondiff_argnums", self._nondiff, len(args)))
        options = [args[at] for at in nondiff]
        if any(id(leaf) in marks for leaf in tree.leaves(options)):
            raise self._unaccounted("an argument in nondiff_argnums")
        return Arguments(args, options, [arg for at, arg in enumerate(args) if at not in nondiff], marks)

    def _unaccounted(self, role: str) -> ValueError:
        return ValueError(
            f"{self._label}: {role} depends on a differentiated array for which the rule gives no gradient.\n"
            "Pass that array as an ordinary argument, or cut its gradient on purpose with xp.stop_gradient."
        )

    def _constant(self, tape: Tape, role: str, held: ValueTree) -> ValueTree:
        if any(value.level >= tape.level for value in held.values):
            raise self._unaccounted(role)
        return held

    def _checked_pair(self, pair: Any, second: str, arguments: Arguments) -> tuple[ValueTree, Any]:
        """What the author's function returned, if it left the arguments alone and gave a result in arrays."""
        name, leaves = self.rule_name, tree.leaves(arguments.every)
        if any(leaf._data.clock for leaf in leaves if id(leaf) in arguments.marks):
            raise ValueError(
                f"{self._label}: {name} wrote to an argument that is being differentiated, which its derivative cannot "
                "account for.\nWrite to a copy, xp.asarray(x, copy=True), and return it."
            )
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"{self._label}: {name} must return the pair (result, {second}), got {describe(pair)}.")
        output, passed_in = ValueTree.of(pair[0]), set(map(id, leaves))
        # No gradient could reach a number that it computed. One that it only passed along is a constant.
        made = [leaf for leaf in output.leaves if id(leaf) not in passed_in]
        for leaf in made:
            if is_number(leaf) or is_foreign_array(leaf):
                raise TypeError(
                    f"{self._label}: {name}'s result holds {describe(leaf)}, which would cut the gradient.\n"
                    "Convert it first: xp.asarray(result)."
                )
        refuse_hidden_arrays(self._label, f"{name}'s result", made)
        return output, pair[1]


class Call:
    """One traced call. Its operands are the arrays among the arguments, then what a region of it captured."""

    result: ValueTree

    def __init__(self, function: CustomDerivative[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.arguments = ValueTree.of((args, kwargs))
        self._closed_over: dict[tracing.Slot, int] = {}  # with the position of each one's operand
        self._constants: dict[tracing.Slot, Value] = {}

    def run(self, *operands: Value) -> tuple[Value, ...]:
        # The function gets the caller's own arrays, which hold those values, so that its writes reach them.
        if this_thread.recorder is None:
            self.result = ValueTree.of(self.function._f(*self.args, **self.kwargs))
            return tuple(self.result.values)
        with this_thread.trace.meeting() as met:
            self.result = ValueTree.of(self.function._f(*self.args, **self.kwargs))
        captured = cast(Recorder, this_thread.recorder).graph.captures.values()
        positions = {value: at for at, value in enumerate(captured, len(operands))}
        self._closed_over = {slot: positions[value] for slot, value in met.items() if value in positions}
        self._constants = {slot: value for slot, value in met.items() if isinstance(value, Concrete | Scalar)}
        return tuple(self.result.values)

    def as_recorded(self, body: Callable[..., Any], operands: Sequence[Value | None]) -> AbstractContextManager[None]:
        """A rule may run long after its call, as in a loop. In this block, what it closes over holds `operands`."""
        if type(body) is not Region:
            return nullcontext()
        held = {slot: operands[at] for slot, at in self._closed_over.items() if operands[at] is not None}
        return this_thread.trace.pretending(self._constants | held)  # type: ignore[no-any-return]

    def marked(self, body: Callable[..., Any], operands: Sequence[Value], marks: Sequence[Any]) -> Arguments | None:
        """The arguments that hold `operands`, or None if the call only captured what is differentiated."""
        originals = [leaf for leaf in tree.leaves((self.args, self.kwargs)) if type(leaf) is Array]
        # Arrays without a derivative go in as they are, so that a rule can advance a generator or a counter.
        arrays = [
            old if mark is None and type(body) is not Region and tracing.unwrap(old) is value else tracing.wrap(value)
            for old, value, mark in zip(originals, operands, marks)
        ]
        by_id = {id(array): mark for array, mark in zip(arrays, marks) if mark is not None}
        args, kwargs = self.arguments.rebuilt(iter(arrays))
        return self.function._sorted(args, kwargs, by_id) if by_id else None

    def left_in_arrays(self, body: Callable[..., Any], operands: Sequence[Value]) -> Sequence[Value]:
        """The results that a region has beyond the function's own. They are constants."""
        count = len(self.result.values)
        return body(*operands)[count:] if type(body) is Region and len(body.outputs) > count else ()

    def on_tape(self, tape: Tape, body: Callable[..., Any], operands: tuple[Value, ...]) -> Any:
        """What `tape` makes of the op."""
        below, places = zip(*map(tape.split, operands))
        arguments = self.marked(body, below, places)
        if arguments is None:
            return body(*operands)
        with self.as_recorded(body, operands):
            self.result, values = self.function._record(tape, arguments)
        return *values, *self.left_in_arrays(body, below)


def _unshared(result: Any, arguments: Any) -> Any:
    """An eager `result` with no view of an argument in it, as it is when differentiated."""
    leaves, structure = tree.flatten(result)
    arrays, taken = ([leaf for leaf in each if type(leaf) is Array] for each in (leaves, tree.leaves(arguments)))
    fresh = iter(independent(arrays, taken))
    return tree.unflatten(structure, [next(fresh) if type(leaf) is Array else leaf for leaf in leaves])

"""Calls a function on tracked stand-ins for its arguments, and keeps what the backward pass needs."""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..._api.conversion import asarray
from ..._api.creation import zeros
from ..._array import tracing
from ..._array.array import Array
from ..._core import primitives, tree
from ..._core.shapes import is_any_array
from ..._core.values import Value
from ..._tracing.boundary import Boundary
from ..._tracing.copies import Copies
from ..._tracing.trace import Trace
from .backward import Backward
from .forward import ForwardMode
from .rules import Step
from .tape import Tape

# Objects that `_holds_array` does not look into, and how many references deep it looks into others.
_CLOSED = (Array, Value, type, types.ModuleType, types.FunctionType, types.MethodType, functools.partial)
_SEARCH_DEPTH = 3


def is_differentiable(leaf: object) -> bool:
    return type(leaf) is Array and leaf._dtype._kind in "fc"


def is_number(leaf: object) -> bool:
    """Whether `leaf` is a floating-point scalar of Python or NumPy."""
    return isinstance(leaf, float | complex | np.inexact)


def is_foreign_array(leaf: object) -> bool:
    return type(leaf) is not Array and is_any_array(leaf) and not isinstance(leaf, type)


def refuse_hidden_arrays(function: str, role: str, leaves: Iterable[Any]) -> None:
    """Refuse a leaf that is really a container of floating-point arrays, which would be passed over in silence."""
    for leaf in leaves:
        if not isinstance(leaf, _CLOSED) and _holds_array(leaf):
            raise TypeError(
                f"{function}: {role} holds a {type(leaf).__name__} with arrays inside, but that class is not known as "
                "a container.\nMake it one with xparray.tree.register, or use a dataclass, dict, list or tuple."
            )


def _holds_array(leaf: object) -> bool:
    found = [leaf]
    for _ in range(_SEARCH_DEPTH):
        found = gc.get_referents(*{id(each): each for each in found if not isinstance(each, _CLOSED)}.values())
        if any(map(is_differentiable, found)):
            return True
    return False


def describe(leaf: object) -> str:
    if type(leaf) is Array:
        return f"an array of dtype {leaf._dtype._name} and shape {leaf.shape}"
    return "None" if leaf is None else f"a value of type {type(leaf).__name__}"


class ValueTree(NamedTuple):
    """A tree with values in place of its arrays, which later writes and the end of the trace leave alone."""

    structure: tree.Structure
    leaves: list[Any]

    @classmethod
    def of(cls, held: Any) -> ValueTree:
        leaves, structure = tree.flatten(held)
        return cls(structure, [tracing.unwrap(leaf) if type(leaf) is Array else leaf for leaf in leaves])

    @property
    def values(self) -> list[Value]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Value)]

    def rebuilt(self, arrays: Iterator[Array]) -> Any:
        """The tree, with the next of `arrays` for each value."""
        return tree.unflatten(self.structure, [next(arrays) if isinstance(x, Value) else x for x in self.leaves])

    def without_level(self, mode: Tape | ForwardMode) -> tuple[ValueTree, list[Any]]:
        """The tree below the level of `mode`, and each leaf's place on the tape, or its tangent."""
        pairs = [mode.split(leaf) if isinstance(leaf, Value) else (leaf, None) for leaf in self.leaves]
        return ValueTree(self.structure, [leaf for leaf, _ in pairs]), [place for _, place in pairs]


def checked_argument(function: str, argument: Any, position: int, otherwise: str) -> Any:
    if is_number(argument):
        return asarray(argument)
    leaves, structure = tree.flatten(argument)
    for leaf in leaves:
        if is_foreign_array(leaf):
            raise TypeError(
                f"{function}: argument {position} holds a {type(leaf).__module__}.{type(leaf).__name__}, which would "
                "get no gradient.\nConvert it first: xp.asarray(x)."
            )
    if structure.nodes == (None,) and not is_differentiable(argument):
        if type(argument) is Array:
            remedy = "Cast it first, xp.astype(x, xp.float64)"
        elif isinstance(argument, int):
            remedy = "Pass a floating-point array, xp.asarray(float(x))"
        else:
            remedy = "Make it a container with xparray.tree.register"
        raise TypeError(
            f"{function}: argument {position} is {describe(argument)}, and only floating-point arrays and trees of "
            f"them have gradients.\n{remedy}, or {otherwise}."
        )
    return argument


def with_aux(function: str, result: Any, has_aux: bool) -> Sequence[Any]:
    """What a differentiated function returned, as its result and what rides along."""
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(
            f"{function}: with has_aux=True the function must return a pair, got {describe(result)}.\n"
            "Return (result, aux), or leave has_aux out."
        )
    return result if has_aux else (result, None)


def _frozen_leaves(structure: tree.Structure) -> Iterator[bool]:
    """For each leaf, whether it is under a child that a container, such as a module, lists in `__frozen_children__`."""
    pending = [False]
    for node in structure.nodes:
        frozen = pending.pop()
        if node is None:
            yield frozen
            continue
        cls, keys, static, count = node
        names = cls.__frozen_children__(static) if hasattr(cls, "__frozen_children__") else ()
        pending += [frozen or key in names for key in reversed(keys or range(count))]


class TapedCall:
    """A finished forward pass of ``f(*args, **kwargs)``, differentiated by the arguments at `positions`.

    `checked_output` may refuse or convert the function's result.
    """

    output: ValueTree
    output_places: list[int | None]
    aux: ValueTree

    def __init__(
        self,
        boundary: Boundary,
        f: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        positions: Sequence[int],
        has_aux: bool,
        checked_output: Callable[[Any], Any] = lambda output: output,
    ) -> None:
        self._function = boundary.transform
        tape = Tape()
        try:
            boundary.run(lambda: self._call(boundary, tape, f, list(args), kwargs, positions, has_aux, checked_output))
        finally:
            self.steps = tape.close()

    def _call(
        self,
        boundary: Boundary,
        tape: Tape,
        f: Callable[..., Any],
        args: list[Any],
        kwargs: dict[str, Any],
        positions: Sequence[int],
        has_aux: bool,
        checked_output: Callable[[Any], Any],
    ) -> None:
        constants = Copies(lambda leaf: leaf)
        args = [arg if at in positions else constants.of(arg) for at, arg in enumerate(args)]
        kwargs = constants.of(kwargs)
        self._put_stand_ins(boundary.trace, tape, args, positions)
        output, aux = with_aux(self._function, boundary.call(f, args, kwargs), has_aux)
        self.output, self.output_places = ValueTree.of(checked_output(output)).without_level(tape)
        refuse_hidden_arrays(self._function, "the function's result", self.output.leaves)
        self.aux = ValueTree.of(aux).without_level(tape)[0]
        for slot in boundary.written:
            if slot.value.level == tape.level:
                slot.value = tape.split(slot.value)[0]

    def _put_stand_ins(self, trace: Trace, tape: Tape, args: list[Any], positions: Sequence[int]) -> None:
        """Replace each distinct differentiated array by a tracked view, through which writes reach the original."""
        arguments = [
            checked_argument(self._function, args[at], at, "choose another argument with argnums") for at in positions
        ]
        flat = [tree.flatten(argument) for argument in arguments]
        frozen = {id(leaf) for leaves, structure in flat for leaf in compress(leaves, _frozen_leaves(structure))}
        originals = {
            id(leaf): leaf
            for leaves, _ in flat
            for leaf in leaves
            if is_differentiable(leaf) and id(leaf) not in frozen
        }
        places = {key: place for place, key in enumerate(originals)}
        stand_ins = {
            key: trace.view(array, tape.track(trace.value(array)), primitives.PERMUTE_DIMS, (tuple(range(array.ndim)),))
            for key, array in originals.items()
        }
        copies = Copies(lambda leaf: stand_ins.get(id(leaf), leaf))
        arguments = copies.of(arguments)
        copies.relink(stand_ins)
        for at, argument in zip(positions, arguments):
            args[at] = argument
        self.inputs: list[Step] = tape.steps[:]
        self._arguments = [(structure, [places.get(id(leaf)) for leaf in leaves]) for leaves, structure in flat]

    def pull_back(self, seeds: Iterable[tuple[int | None, Array]], consume: bool) -> list[Value]:
        """From cotangents at places on the tape, the gradient of each distinct input."""
        backward = Backward(self.steps, consume)
        found = backward.run([(place, g) for place, g in seeds if place is not None], len(self.inputs))
        return [
            tracing.unwrap(zeros(step.shape, dtype=step.dtype, device=step.device) if g is None else g)
            for step, g in zip(self.inputs, found)
        ]

    def as_arguments(self, per_input: Sequence[Value]) -> list[ValueTree]:
        """For each differentiated argument, a tree like it of its inputs' values, with None for other leaves."""
        return [
            ValueTree(structure, [None if place is None else per_input[place] for place in places])
            for structure, places in self._arguments
        ]


def deliver(boundary: Boundary, trees: Sequence[ValueTree], still_used: Iterable[Value] = ()) -> list[Any]:
    """Finish the call, and give `trees` with arrays in them."""
    arrays = iter(boundary.finish([value for each in trees for value in each.values], still_used))
    return [each.rebuilt(arrays) for each in trees]


def leaves_like(function: str, role: str, structure: tree.Structure, given: Any) -> list[Any]:
    """What `given` holds for each leaf of `structure`."""
    found: list[Any] = []
    try:
        tree.map(lambda _, g: found.append(g), tree.unflatten(structure, [0] * structure.nodes.count(None)), given)
    except ValueError as error:
        cause = str(error).removeprefix("tree.map: ")
        raise ValueError(f"{function}: {role} must have the structure {structure}, but {cause}") from None
    return found


def matching_vectors(function: str, role: str, like: ValueTree, given: Any) -> list[Array | None]:
    """Check that `given` is a tangent or cotangent for each floating-point leaf of `like`. None stands for zeros."""
    if given is None:
        return [None] * len(like.leaves)
    found = leaves_like(function, role, like.structure, given)
    for at, (value, g) in enumerate(zip(like.leaves, found)):
        if g is None or not (isinstance(value, Value) and value.dtype._kind in "fc"):
            found[at] = None
        elif not value.shape and isinstance(g, float | complex) and (isinstance(g, float) or value.dtype._kind == "c"):
            found[at] = asarray(g, dtype=value.dtype, device=value.device)
        elif type(g) is not Array or g._dtype is not value.dtype:
            raise TypeError(
                f"{function}: {role} must be an array of dtype {value.dtype._name}, got {describe(g)}.\n"
                f"Convert it first: xp.asarray(g, dtype=xp.{value.dtype._name})."
            )
        elif g.shape != value.shape or g._device is not value.device:
            raise ValueError(
                f"{function}: {role} must have shape {value.shape} on '{value.device}', got shape {g.shape} on "
                f"'{g._device}'.\nGive it the shape and device of the array that it belongs to."
            )
    return found

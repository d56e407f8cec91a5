"""`jvp`: a function's result and its derivative along one direction."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..._api.conversion import asarray
from ..._array.array import Array
from ..._core import primitives, tree
from ..._core.values import Value
from ..._tracing.boundary import Boundary
from ..._tracing.copies import Copies
from ..._tracing.natives import holds_natives, with_natives
from ..._tracing.trace import Trace
from ..._tracing.wrappers import require_function
from .forward import ForwardMode
from .linear import filled, is_floating
from .taping import (
    ValueTree,
    checked_argument,
    deliver,
    describe,
    is_differentiable,
    is_number,
    leaves_like,
    matching_vectors,
    refuse_hidden_arrays,
    with_aux,
)


class _EachOccurrence(Copies):
    """A container that is reached twice has two tangents, and so is copied twice. A module stays one object."""

    def of(self, node: Any, stops_at_watched: bool = False) -> Any:
        if not isinstance(node, tree.Watched):
            self.made.pop(id(node), None)
        return super().of(node, stops_at_watched)


def _with_tangent(trace: Trace, mode: ForwardMode, primal: Any, tangent: Any, position: int) -> Any:
    """A copy of `primal` whose arrays are views that carry their tangents, through which writes reach the originals."""
    if tangent is None:
        return Copies(lambda leaf: leaf).of(primal)
    role = f"tangent {position}"
    primal = checked_argument("jvp", primal, position, "give it the tangent None")
    leaves, structure = tree.flatten(primal)
    refuse_hidden_arrays("jvp", f"primal {position}", leaves)
    given = leaves_like("jvp", role, structure, tangent)
    arrays = [asarray(leaf) if is_number(leaf) and t is not None else leaf for leaf, t in zip(leaves, given)]
    for leaf, t in zip(arrays, given):
        if (is_differentiable(t) or is_number(t)) and not is_differentiable(leaf):
            raise TypeError(
                f"jvp: {role} holds {describe(t)} for {describe(leaf)}, which has no derivative.\n"
                "Make the primal floating-point, or its tangent None."
            )
    values = ValueTree(structure, [trace.value(leaf) if type(leaf) is Array else leaf for leaf in arrays])
    stand_ins: dict[int, deque[Any]] = defaultdict(deque)
    for leaf, array, value, t in zip(leaves, arrays, values.leaves, matching_vectors("jvp", role, values, tangent)):
        if t is not None:
            dual = mode.paired(value, trace.value(t))
            array = trace.view(array, dual, primitives.PERMUTE_DIMS, (tuple(range(array.ndim)),))
        stand_ins[id(leaf)].append(array)
    first = {id(leaf): stand_ins[id(leaf)][0] for leaf in leaves if is_differentiable(leaf)}
    copies = _EachOccurrence(lambda leaf: stand_ins[id(leaf)].popleft() if stand_ins[id(leaf)] else leaf)
    copy = copies.of(primal)
    copies.relink(first)
    return copy


def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Call ``f(*primals)``, and give its result with the product of its Jacobian and `tangents`, by forward mode.

    `f` may branch on values and write to arrays. Nothing is kept for a backward pass.

    Parameters
    ----------
    primals, tangents
        Tuples or lists with an entry for each argument. A tangent has the tree structure, shapes, dtypes and devices of
        its primal. None stands for zeros.

    Returns
    -------
    result
        Any tree of arrays, real or complex.
    tangent
        A tree like `result`, with None for leaves that are not floating-point.
    aux
        Only with `has_aux`, when `f` returns ``(result, aux)``.

    Examples
    --------
    >>> xp.jvp(lambda x: x * x, (xp.asarray([1.0, 2.0]),), (xp.asarray([1.0, 10.0]),))
    (Array([1., 4.], dtype=float64), Array([ 2., 40.], dtype=float64))
    """
    require_function("jvp", f)
    for name, given in (("primals", primals), ("tangents", tangents)):
        if not isinstance(given, tuple | list):
            raise TypeError(f"jvp: {name} must be a tuple or a list, got {describe(given)}.\nWrite (x,) for just one.")
    if len(primals) != len(tangents):
        raise ValueError(f"jvp: got {len(primals)} primals and {len(tangents)} tangents.\nUse None for a constant.")
    if holds_natives(primals):
        return with_natives(partial(jvp, f, has_aux=has_aux), (primals, tangents), {})  # type: ignore[no-any-return]

    def call() -> list[ValueTree]:
        args = [_with_tangent(boundary.trace, mode, *pair, at) for at, pair in enumerate(zip(primals, tangents))]
        result, aux = with_aux("jvp", boundary.call(f, args, {}), has_aux)
        held = ValueTree.of(result)
        refuse_hidden_arrays("jvp", "the function's result", held.leaves)
        output, slopes = held.without_level(mode)
        for slot in boundary.written:
            if slot.value.level == mode.level:
                slot.value = mode.split(slot.value)[0]
        slopes = [t or _zero_tangent(leaf) for leaf, t in zip(output.leaves, slopes)]
        return [output, ValueTree(output.structure, slopes), ValueTree.of(aux).without_level(mode)[0]]

    with Boundary("jvp") as boundary:
        mode = ForwardMode()
        try:
            trees = boundary.run(call)
        finally:
            mode.is_open = False
        return tuple(deliver(boundary, trees if has_aux else trees[:2]))


def _zero_tangent(leaf: Any) -> Value | float | None:
    return filled(leaf) if is_floating(leaf) else 0.0 if is_number(leaf) else None

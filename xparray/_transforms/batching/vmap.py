"""`vmap`: how arguments are split into lanes, and how results and writes come back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ..._api.conversion import asarray
from ..._array.array import Array
from ..._array.tracing import Slot
from ..._core import primitives, tree
from ..._tracing.boundary import Boundary, leaf_names
from ..._tracing.copies import Copies
from ..._tracing.natives import holds_natives, with_natives
from ..._tracing.wrappers import Wrapper
from ..autodiff.taping import ValueTree, deliver, is_foreign_array, refuse_hidden_arrays
from ..control.carried import as_arrays, is_data
from .axes import Path, along_axes, checked_axes
from .lanes import Axis, Batcher
from .stacks import applied, moved

P = ParamSpec("P")
R = TypeVar("R")


class _Call:
    """One call of a mapped function, under an open trace."""

    def __init__(self, boundary: Boundary, f: Callable[..., Any], arguments: tuple[Any, Any], axes: Any) -> None:
        self._boundary, self._trace, self._f = boundary, boundary.trace, f
        self._arguments, self._axes = arguments, axes
        self._first: tuple[Any, int] | None = None  # the leaf that gave the number of lanes, and that number
        # By a leaf's `id` and its axis as given: the array, that axis counted from the front, and its stand-in.
        self._mapped: dict[tuple[int, int], tuple[Array, int, Array]] = {}
        self._shared: list[Array] = []
        self._beside: list[Array] = []
        self._start = self._trace.epoch = self._trace.epoch + 1
        self._batcher = Batcher(Axis(0, draw_apart=True))

    def _name(self, leaf: Any) -> str:
        leaves, structure = tree.flatten(self._arguments)
        return next(name for name, each in zip(leaf_names(self._f, structure), leaves) if each is leaf)

    def _stand_in(self, axis: int | None, leaf: Any) -> Any:
        if axis is None or not (is_data(leaf) or is_foreign_array(leaf)):
            if type(leaf) is Array:
                self._shared.append(leaf)
            elif axis is not None:
                refuse_hidden_arrays("vmap", "a mapped argument", [leaf])
            return leaf
        if (id(leaf), axis) not in self._mapped:
            array = leaf if type(leaf) is Array else asarray(leaf)
            position = self._checked_axis(leaf, array, axis)
            stand_in = self._trace.wrap(self._batcher.lift(moved(self._trace.value(array), position, 0)))
            stand_in._data.outside = True
            self._mapped[id(leaf), axis] = array, position, stand_in
            self._beside.append(array)
        return self._mapped[id(leaf), axis][2]

    def _checked_axis(self, leaf: Any, array: Array, axis: int) -> int:
        if not -array.ndim <= axis < array.ndim:
            raise ValueError(
                f"vmap: the argument {self._name(leaf)} has shape {array.shape}, and so no axis {axis} to map over.\n"
                "Give what all lanes share the axis None in in_axes, or close over it. Keyword arguments are always "
                "mapped, and a list must first be made an array."
            )
        first, size = self._first = self._first or (leaf, array.shape[axis])
        if array.shape[axis] != size:
            raise ValueError(
                f"vmap: the argument {self._name(leaf)} has {array.shape[axis]} lanes along axis {axis}, but "
                f"{self._name(first)} has {size}.\nGive what all lanes share the axis None in in_axes."
            )
        return axis % array.ndim

    def _split_arguments(self) -> tuple[Any, Any]:
        copies = functools.cache(lambda axis: Copies(functools.partial(self._stand_in, axis)))
        args, kwargs = self._arguments
        args = along_axes("in_axes", lambda axis, part, _: copies(axis).of(part), self._axes, args)
        kwargs = copies(0).of(kwargs)
        if self._first is None:
            raise ValueError(
                "vmap: no array is mapped, so the number of lanes is not known.\nGive one an axis in in_axes."
            )
        self._batcher.axis.size = self._first[1]
        for axis in {axis for _, axis in self._mapped}:
            copies(axis).relink({key: entry[2] for (key, each), entry in self._mapped.items() if each == axis})
        return args, kwargs

    def _joined(self, axis: int | None, part: Any, path: Path) -> Any:
        def join(inner: Path, leaf: Any) -> Any:
            if type(leaf) is not Array and (axis is None or not is_data(leaf)):
                return leaf
            name = ".".join(map(str, ("result", *path, *inner)))
            value = self._trace.value(as_arrays([leaf], self._beside)[0])
            if axis is None:
                if self._batcher.split(value)[1]:
                    raise ValueError(
                        f"vmap: out_axes is None for {name}, but it differs between lanes.\nGive it an axis."
                    )
                return value
            ndim = len(value.shape) + 1
            if not -ndim <= axis < ndim:
                raise ValueError(
                    f"vmap: {name} has shape {value.shape} in each lane, so its lanes cannot be axis {axis}."
                )
            return moved(self._batcher.stacked(value), 0, axis % ndim)

        leaves, structure = tree.flatten(part)
        refuse_hidden_arrays("vmap", "the function's result", leaves)
        return tree.unflatten(structure, map(join, tree.leaf_paths(structure), leaves))

    def _settle_shared(self) -> None:
        """Deal with what the lanes wrote to arrays that they all share."""
        own = {entry[2]._data for entry in self._mapped.values()}
        for slot in list(self._boundary.written):
            root = slot.root or slot
            stack, is_mapped = (
                self._batcher.split(slot.value) if slot.value.level == self._batcher.level else (None, False)
            )
            if not is_mapped or root in own or (root.epoch >= self._start and not root.outside):
                continue
            if root not in self._batcher.axis.counters:
                raise ValueError(
                    f"vmap: the function wrote values that differ between lanes to an array of shape {root.shape} "
                    "that they all share.\nReturn those values, or pass an array with a row for each lane as a mapped "
                    "argument."
                )
            assert stack is not None
            # A generator goes on from where the lane that drew most stopped.
            before = self._boundary.written[slot][0]
            slot.value = applied(primitives.MAX, stack, params=((0,), False)) if stack.shape[0] else before

    def _carry_back(self, clocks: list[int]) -> None:
        entries = list(self._mapped.values())
        others = [self._root(array) for array in self._shared]
        updates = []
        for (array, axis, stand_in), clock in zip(entries, clocks):
            if stand_in._data.clock:
                root = self._root(array)
                if root.clock != clock or root in others or sum(each is array for each, _, _ in entries) > 1:
                    raise ValueError(
                        f"vmap: the function wrote to a mapped argument of shape {array.shape} whose memory the lanes "
                        "also reach in another way.\nPass a copy for one of the two: xp.asarray(x, copy=True)."
                    )
                updates.append((array, moved(self._batcher.stacked(self._trace.value(stand_in)), 0, axis)))
        for array, value in updates:
            self._trace.write(array, value)

    def _root(self, array: Array) -> Slot:
        slot = self._trace.slot(array)
        return slot.root or slot

    def run(self, out_axes: Any) -> ValueTree:
        def body() -> ValueTree:
            args, kwargs = self._split_arguments()
            clocks = [self._root(array).clock for array, _, _ in self._mapped.values()]
            result = along_axes("out_axes", self._joined, out_axes, self._boundary.call(self._f, args, kwargs))
            self._settle_shared()
            self._carry_back(clocks)
            leaves, structure = tree.flatten(result)
            return ValueTree(structure, leaves)

        try:
            return self._batcher.run(body)
        finally:
            for _, _, stand_in in self._mapped.values():
                stand_in._data.outside = False


class Mapped(Wrapper):
    """A function wrapped by `vmap`."""

    def __init__(self, f: Callable[..., Any], in_axes: Any, out_axes: Any) -> None:
        super().__init__("vmap", f)
        self._in_axes = checked_axes("in_axes", tuple(in_axes) if type(in_axes) is list else in_axes)
        self._out_axes = checked_axes("out_axes", out_axes)
        if not isinstance(self._in_axes, int | tuple | None):
            raise TypeError(
                f"vmap: in_axes must be an int, None, or a tuple with an entry for each argument, got {in_axes!r}.\n"
                "Write (axes,) for a single argument."
            )

    def _recipe(self) -> tuple[Any, ...]:
        return vmap, (self._f, self._in_axes, self._out_axes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self._in_axes, tuple) and len(self._in_axes) != len(args):
            raise ValueError(
                f"vmap: in_axes has {len(self._in_axes)} entries, but the call has {len(args)} positional arguments."
            )
        if holds_natives(args, kwargs):
            return with_natives(self, args, kwargs)
        with Boundary("vmap") as boundary:
            result = boundary.run(lambda: _Call(boundary, self._f, (args, kwargs), self._in_axes).run(self._out_axes))
            return deliver(boundary, [result])[0]


def vmap(f: Callable[P, R], in_axes: Any = 0, out_axes: Any = 0) -> Callable[P, R]:
    """The function that applies `f` to each lane along an axis of its arguments, and stacks the results.

    `f` is called once, and each of its operations handles all the lanes. Writes to mapped arguments reach the caller's
    arrays. Random draws differ between lanes.

    Parameters
    ----------
    in_axes
        The axis to map, or None for an argument that all lanes share. A tuple has an entry for each positional
        argument, which may be a tree of axes. Keyword arguments are mapped along their first axis.
    out_axes
        Where the lanes go in the result, or None for a result that they all share, or a tree of these.

    Examples
    --------
    >>> xp.vmap(xp.vecdot, in_axes=(0, None))(xp.asarray([[1.0, 2.0], [3.0, 4.0]]), xp.asarray([1.0, 10.0]))
    Array([21., 43.], dtype=float64)
    """
    return Mapped(f, in_axes, out_axes)

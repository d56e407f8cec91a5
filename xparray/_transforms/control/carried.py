"""The trees that go into and out of a body: which leaves are arrays, and whether two steps agree on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..._api.conversion import asarray
from ..._array.array import Array
from ..._core import tree
from ..._core.devices import Device
from ..._core.dtypes import COMPLEX_OF, REAL_OF, DType
from ..._core.values import Like, Value
from ..autodiff.taping import refuse_hidden_arrays

NUMBERS = (bool, int, float, complex)
_KINDS_THAT_HOLD = {bool: "b", int: "iufc", float: "fc", complex: "c"}


def is_data(leaf: object) -> bool:
    """Whether a leaf is an array or becomes one. Others, such as None, are the same at every step."""
    return type(leaf) is Array or type(leaf) in NUMBERS or isinstance(leaf, np.generic | np.ndarray)


def like_of(array: Array) -> Like:
    return Like(array.shape, array._dtype, array._device)


def can_hold(like: Value, number: complex) -> bool:
    return not like.shape and like.dtype._kind in _KINDS_THAT_HOLD[type(number)]


def as_arrays(leaves: Sequence[Any], beside: Iterable[Any] = ()) -> list[Array]:
    """Data leaves as arrays. Numbers take the device of the arrays beside them, and floats their precision."""
    arrays = [leaf for leaf in (*leaves, *beside) if type(leaf) is Array]
    device = arrays[0]._device if arrays else None
    return [leaf if type(leaf) is Array else _converted(leaf, arrays, device) for leaf in leaves]


def _converted(leaf: Any, beside: list[Array], device: Device | None) -> Array:
    dtype: DType | None = None
    if type(leaf) in (float, complex):
        found = {REAL_OF[array._dtype] for array in beside if array._dtype._kind in "fc"}
        if len(found) == 1:
            dtype = found.pop() if type(leaf) is float else COMPLEX_OF[found.pop()]
    return asarray(leaf, dtype=dtype, device=device, copy=True)


def _described(leaf: Any) -> str:
    if isinstance(leaf, Array | Value):
        return f"{leaf.dtype._name}{list(leaf.shape)}"
    return "None" if leaf is None else f"the {type(leaf).__name__} {leaf!r}"


class Layout:
    """A tree without its data, and `likes`, the type of each data leaf. `role` names the tree in errors."""

    def __init__(self, function: str, role: str, example: Any) -> None:
        self.function, self.role = function, role
        leaves, self._structure = tree.flatten(example)
        refuse_hidden_arrays(function, f"the {role}", leaves)
        self._places = [at for at, leaf in enumerate(leaves) if is_data(leaf)]
        self._fixed = [Array if is_data(leaf) else leaf for leaf in leaves]
        self.likes: Sequence[Value] = ()

    def built(self, data: Iterable[Any]) -> Any:
        leaves = self._fixed[:]
        for at, leaf in zip(self._places, data, strict=True):
            leaves[at] = leaf
        return tree.unflatten(self._structure, leaves)

    def name(self, position: int) -> str:
        """The name of a data leaf, such as ``carry.w.0``."""
        return self._name(self._places[position])

    def _name(self, at: int) -> str:
        return ".".join(map(str, (self.role, *tree.leaf_paths(self._structure)[at])))

    def data(self, given: Any, between: str = "from one step to the next") -> list[Any]:
        """The data leaves of a tree that must be like the example, though its dicts may be in another order."""
        leaves, structure = tree.flatten(given)
        is_reordered = structure != self._structure
        if is_reordered:
            leaves = []
            try:
                tree.map(lambda _, leaf: leaves.append(leaf), tree.unflatten(self._structure, self._fixed), given)
            except ValueError as error:
                raise self._restructured(structure, between, str(error).removeprefix("tree.map: ")) from None
        for at, (fixed, leaf) in enumerate(zip(self._fixed, leaves)):
            if not (is_data(leaf) if fixed is Array else fixed is leaf or (fixed == leaf) is True):
                before = "an array" if fixed is Array else _described(fixed)
                raise TypeError(
                    f"{self.function}: {self._name(at)} changes {between}, from {before} to {_described(leaf)}.\n"
                    "Only the values of arrays may change. Start with an array of the final shape, such as zeros."
                )
        if is_reordered and _statics(structure) != _statics(self._structure):
            raise self._restructured(structure, between, "a container's fixed data differs.")
        return [leaves[at] for at in self._places]

    def _restructured(self, structure: tree.Structure, between: str, cause: str) -> TypeError:
        return TypeError(
            f"{self.function}: the structure of the {self.role} changes {between}, from {self._structure} to "
            f"{structure}: {cause}"
        )

    def conformed(self, data: Sequence[Any], between: str = "from one step to the next") -> list[Array]:
        """Data leaves as arrays, which must be of the types in `likes`."""
        arrays = []
        for position, (leaf, like) in enumerate(zip(data, self.likes)):
            if type(leaf) is not Array:
                dtype = like.dtype if type(leaf) in NUMBERS and can_hold(like, leaf) else None
                leaf = asarray(leaf, dtype=dtype, device=like.device, copy=True)
            if leaf.shape != like.shape or leaf._dtype is not like.dtype or leaf._device is not like.device:
                raise self._changed(position, leaf, like, between)
            arrays.append(leaf)
        return arrays

    def _changed(self, position: int, leaf: Array, like: Value, between: str) -> TypeError:
        before, after = _described(like), _described(leaf)
        if leaf.shape != like.shape:
            what, remedy = "shape", "Give it its final shape from the start, for example with xp.broadcast_to."
        elif leaf._dtype is not like.dtype:
            what, remedy = "dtype", "Cast one of the two with xp.astype."
        else:
            what, before, after, remedy = "device", f"'{like.device}'", f"'{leaf._device}'", "Move it with to_device."
        return TypeError(
            f"{self.function}: {self.name(position)} changes its {what} {between}, from {before} to {after}.\n{remedy}"
        )


def _statics(structure: tree.Structure) -> Counter[Any]:
    return Counter((node[0], node[2]) for node in structure.nodes if node is not None)

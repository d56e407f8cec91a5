"""Finds the parameters in a tree, and pairs them with their gradients. Nothing here changes anything."""

import numbers
import warnings
from typing import Any

from xparray import Array, tree
from xparray._portable import checks
from xparray.nn._module import dotted, in_buffers, is_floating, untrained
from xparray.nn._row_grad import RowGrad, is_row_grad


def _by_name(function: str, root: Any) -> tuple[dict[str, Any], tree.Structure]:
    leaves, structure = tree.flatten(root, is_leaf=is_row_grad)
    names = [dotted(path) for path in tree.paths(root, is_leaf=is_row_grad)]
    named = dict(zip(names, leaves))
    if len(named) != len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{function}: two leaves of the tree are both called {twice!r}.\nRename one of the keys.")
    return named, structure


def label(name: str) -> str:
    return f"parameter {name!r}" if name else "the parameter"


def refuse_groups(function: str, params: Any) -> None:
    """PyTorch's parameter groups are a valid tree, whose settings would be ignored without a word."""
    for group in params if isinstance(params, list | tuple) else ():
        if isinstance(group, dict) and "params" in group and group.keys() & {"lr", "weight_decay", "momentum", "betas"}:
            raise ValueError(
                f"{function}: there are no parameter groups.\nMake an optimizer for each part of the model."
            )


def is_inexact_number(leaf: object) -> bool:
    return isinstance(leaf, numbers.Complex) and not isinstance(leaf, numbers.Integral)


class Parameters:
    """The floating arrays of a tree that are not buffers. A tied one counts once, under the least of its names."""

    def __init__(self, function: str, params: Any) -> None:
        self.function = function
        self.leaves, structure = _by_name(function, params)
        self.untrained = untrained(list(self.leaves.values()), structure)
        places: dict[int, list[str]] = {}
        for (name, leaf), is_buffer in zip(self.leaves.items(), in_buffers(structure)):
            if is_floating(leaf) and not is_buffer:
                places.setdefault(id(leaf), []).append(name)
            elif not isinstance(leaf, Array) and checks.is_any_array(leaf):
                checks.real(function, label(name), leaf)
        self.places = {min(names): names for names in sorted(places.values(), key=min)}
        self.arrays: dict[str, Array] = {name: self.leaves[name] for name in self.places}

    def warn_of_numbers(self) -> None:
        skipped = [n for n, leaf in self.leaves.items() if is_inexact_number(leaf) and id(leaf) not in self.untrained]
        if skipped:
            warnings.warn(
                f"{self.function}: the parameters {skipped} are plain numbers, which cannot be updated in place, and "
                "are skipped.\nMake each an array, xp.asarray(x), or keep it out of the parameters.",
                stacklevel=5,
            )

    def gradients(self, grads: Any) -> dict[str, Array | RowGrad]:
        """The checked gradient of each parameter that has one and is not frozen."""
        given = _by_name(self.function, grads)[0]
        for name, grad in given.items():
            if grad is not None and name not in self.leaves:
                raise ValueError(
                    f"{self.function}: there is a gradient at {name!r}, but the parameters are {list(self.arrays)}.\n"
                    "Give the gradients the structure of the parameters."
                )
            if is_floating(grad) and not is_floating(self.leaves[name]):
                raise TypeError(f"{self.function}: there is a gradient at {name!r}, which is not a floating array.")
        found = {}
        for name, places in self.places.items():
            if id(self.arrays[name]) not in self.untrained:
                present = [grad for place in places if (grad := self._at(given, place)) is not None]
                if present:
                    found[name] = self._checked(name, present[0])
        return found

    def _at(self, given: dict[str, Any], name: str) -> Any:
        holder = name
        while holder not in given:  # None may stand for a whole subtree
            if not holder:
                raise ValueError(f"{self.function}: there is no gradient for {label(name)}.\nGive None to skip it.")
            holder = holder.rpartition(".")[0]
        return given[holder]

    def _checked(self, name: str, grad: Any) -> Array | RowGrad:
        parameter, what = self.arrays[name], f"the gradient of {label(name)}"
        values = grad.values if is_row_grad(grad) else grad
        if not isinstance(values, Array):
            raise TypeError(
                f"{self.function}: {what} must be an xparray array, a RowGrad or None, got {type(values).__name__}."
            )
        shape = parameter.shape[:1] + values.shape[1:] if is_row_grad(grad) else values.shape
        if shape != parameter.shape or (is_row_grad(grad) and not shape):
            raise ValueError(f"{self.function}: {what} has shape {values.shape}, which does not fit {parameter.shape}.")
        if values.dtype != parameter.dtype:
            raise TypeError(
                f"{self.function}: {what} has dtype {values.dtype}, not {parameter.dtype}.\nCast it with xp.astype."
            )
        checks.on_device(self.function, what, values, parameter.device, "the parameter")
        if is_row_grad(grad):
            return RowGrad(
                checks.indices_below(self.function, f"the indices in {what}", grad.indices, shape[0]), values
            )
        return values

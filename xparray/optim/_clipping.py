"""Clipping of a tree of gradients by its overall norm."""

import functools
import warnings
from typing import Any, TypeVar

import xparray as xp
from xparray import Array, tree
from xparray._portable import checks
from xparray._portable.slopes import root, squared_size
from xparray.nn._module import is_floating, untrained
from xparray.nn._row_grad import RowGrad, is_row_grad, summed

from ._matching import is_inexact_number

T = TypeVar("T")


def global_norm(grads: Any, params: Any = None) -> Array:
    """The Euclidean norm of all the gradients in a tree together. Huge entries do not overflow it.

    None is skipped, and the repeated rows of a `RowGrad` are added up first. `grad` repeats the gradient of a tied
    weight at each of its places: give `params` to count it once.
    """
    scale, scaled_norm = _factored_norm(grads, params)
    return scale * scaled_norm


def _factored_norm(grads: Any, params: Any) -> tuple[Array, Array]:
    """Two numbers whose product is the norm. They are finite if the gradients are, even where the norm is not."""
    leaves, structure = tree.flatten(grads, is_leaf=is_row_grad)
    owners = leaves if params is None else tree.leaves(tree.map(lambda _, p: id(p), grads, params, is_leaf=is_row_grad))
    skipped = untrained(leaves, structure)
    parts = {}
    for at, (leaf, owner) in enumerate(zip(leaves, owners)):
        if not isinstance(leaf, Array | RowGrad) and checks.is_any_array(leaf):
            checks.real("global_norm", "each gradient", leaf)
        if id(leaf) not in skipped and is_inexact_number(leaf):
            warnings.warn(
                "global_norm: a gradient that is a plain number is skipped.\nMake it an array: xp.asarray(x).",
                stacklevel=3,
            )
        if id(leaf) not in skipped and (is_floating(leaf) or is_row_grad(leaf)):
            parts[at if params is None else owner] = summed(leaf)[0] if is_row_grad(leaf) else leaf
    filled = [part for part in parts.values() if part.size]
    if not filled:
        zero = xp.zeros((), device=next((part.device for part in parts.values()), None))
        return zero + 1.0, zero
    largest = functools.reduce(xp.maximum, [xp.max(xp.abs(xp.stop_gradient(part))) for part in filled])
    # The bounds keep the scale and its inverse normal numbers.
    bound = 2.0 ** (600 if largest.dtype == xp.float64 else 100)
    scale = xp.where(xp.isfinite(largest), xp.clip(largest, 1 / bound, bound), bound)
    squares = [xp.sum(squared_size(part * (1.0 / scale))) for part in filled]
    return scale, root(functools.reduce(xp.add, squares))


def clip_by_global_norm(grads: T, max_norm: Array | float, params: Any = None) -> T:
    """New gradients, scaled down together if their `global_norm` is over `max_norm`, so that it equals that.

    Gradients that hold a NaN or an infinity come back unscaled, for ``skip_nonfinite=True`` to find. Give `params` if
    it has tied weights.

    Examples
    --------
    >>> xp.optim.clip_by_global_norm([xp.asarray([6.0, 8.0]), None], 5.0)
    [Array([3., 4.], dtype=float64), None]
    """
    scale, scaled_norm = _factored_norm(grads, params)
    if isinstance(max_norm, Array):
        checks.array("clip_by_global_norm", "max_norm", max_norm, "real floating", ndim=0)
        checks.within("clip_by_global_norm", "max_norm", max_norm, "[0, inf]")
    else:
        max_norm = checks.setting("clip_by_global_norm", "max_norm", max_norm, "[0, inf]")
    # Scaling down in two stages keeps the norm from overflowing, and the factor from underflowing.
    unit = xp.maximum(scale, 1.0)
    norm = scale / unit * scaled_norm
    over = xp.isfinite(norm) & (norm > max_norm / unit)
    first, second = xp.where(over, 1.0 / unit, 1.0), xp.where(over, max_norm / xp.where(over, norm, 1.0), 1.0)

    def clipped(leaf: Any) -> Any:
        return leaf * xp.astype(first, leaf.dtype) * xp.astype(second, leaf.dtype) if is_floating(leaf) else leaf

    return tree.map(clipped, grads)  # type: ignore[no-any-return]

"""`RowGrad`: the gradient of a table of which few rows were used. Published by `nn` and `optim`."""

from __future__ import annotations

import dataclasses

import xparray as xp
from xparray import Array, extra

from . import _arguments as checked


@dataclasses.dataclass(frozen=True, eq=False)
class RowGrad:
    """A gradient that is zero outside some rows. Optimizers take it in place of an array.

    `indices` may have any shape, and `values` has that shape followed by the shape of a row. Both are stored with
    those leading axes flattened. Repeated indices add up.

    Examples
    --------
    >>> xp.optim.RowGrad(xp.asarray([2, 0, 2]), xp.asarray([[1.0], [2.0], [3.0]])).to_dense(3).T
    Array([[2., 0., 4.]], dtype=float64)
    """

    indices: Array
    values: Array

    def __post_init__(self) -> None:
        indices = checked.array("RowGrad", "indices", self.indices, "integral")
        values = checked.array("RowGrad", "values", self.values, "numeric")
        if values.shape[: indices.ndim] != indices.shape:
            raise ValueError(
                f"RowGrad: values must hold one row for each index, but has shape {values.shape} for indices of shape "
                f"{indices.shape}."
            )
        if indices.device != values.device:
            raise ValueError(f"RowGrad: indices is on '{indices.device}' and values on '{values.device}'.")
        if indices.ndim != 1:
            object.__setattr__(self, "indices", xp.reshape(indices, (indices.size,)))
            object.__setattr__(self, "values", xp.reshape(values, (indices.size, *values.shape[indices.ndim :])))

    def to_dense(self, rows: int) -> Array:
        """The same gradient as an array, for a table of `rows` rows."""
        indices = checked.indices_below("RowGrad", "indices", self.indices, checked.count("RowGrad", "rows", rows, 0))
        zeros = xp.zeros((rows, *self.values.shape[1:]), dtype=self.values.dtype, device=self.values.device)
        return extra.index_add(zeros, indices, self.values)


def is_row_grad(value: object) -> bool:
    return isinstance(value, RowGrad)


def summed(grad: RowGrad) -> tuple[Array, Array]:
    """Add up repeated rows without a shape that depends on values.

    Gives an array like `grad.values` that holds each index's sum once and zeros elsewhere, and for each index the
    place of its sum.
    """
    places = xp.searchsorted(xp.sort(grad.indices, stable=False), grad.indices)
    return extra.index_add(xp.zeros_like(grad.values), places, grad.values), places

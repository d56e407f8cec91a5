"""`RowGrad`: the gradient of a table of which few rows were used. Published by `nn` and `optim`."""

from __future__ import annotations

import dataclasses

import xparray as xp
from xparray import Array, extra
from xparray._portable import checks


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
        indices = checks.array("RowGrad", "indices", self.indices, "integral")
        values = checks.array("RowGrad", "values", self.values, "numeric")
        if values.shape[: indices.ndim] != indices.shape:
            raise ValueError(
                f"RowGrad: values must hold one row for each index, but has shape {values.shape} for indices of shape "
                f"{indices.shape}."
            )
        checks.same_device("RowGrad", values=values, indices=indices)
        if indices.ndim != 1:
            object.__setattr__(self, "indices", xp.reshape(indices, (indices.size,)))
            object.__setattr__(self, "values", xp.reshape(values, (indices.size, *values.shape[indices.ndim :])))

    def to_dense(self, rows: int) -> Array:
        """The same gradient as an array, for a table of `rows` rows."""
        indices = checks.indices_below("RowGrad", "indices", self.indices, checks.integer("RowGrad", "rows", rows, 0))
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

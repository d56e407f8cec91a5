"""The forms of a cotangent that are cheaper than its array. A rule may give any of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._array.array import Array
from ..._array.views import Selection
from ..._core.values import Value
from .operations import only_where


class Masked(NamedTuple):
    """`g` where `mask` holds and exactly zero elsewhere, whatever `g` has there.

    Elementwise rules work on `g` and pass the mask on, so a NaN from a branch that was not selected is dropped.
    """

    g: Array
    mask: Array

    def formed(self) -> Array:
        return only_where(self.mask, self.g)


class Owned(NamedTuple):
    """An array that nothing else refers to, so that it may be changed in place."""

    g: Array


class Placed(NamedTuple):
    """`g` in the selected part, and zero elsewhere."""

    g: Array
    selected: Selection


class Scattered(NamedTuple):
    """The sum of `g`'s entries at the positions `indices`."""

    g: Array
    indices: Sequence[Array]


class PartlyUsed(NamedTuple):
    """A masked cotangent that can be added in place: `part` has its zeros, and `used` is 0 outside the mask only."""

    part: Array | Placed | Scattered
    used: Array | Placed | Scattered


class Product(NamedTuple):
    """The product of two matrices."""

    left: Array
    right: Array

    def formed(self) -> Array:
        return self.left * self.right if self.left.shape[1] == 1 else self.left @ self.right


class Guarded(NamedTuple):
    """A cotangent at the edge of a loop or branch, with what an eager pass would know of its zeros.

    `uses` is as `PartlyUsed.used`. Where the 0-d `is_used` is false, an eager pass would have no cotangent at all and
    would run no rule, and `g` and `uses` are zero. Either is None if it would spare nothing.
    """

    g: Value
    uses: Value | None = None
    is_used: Value | None = None


Cotangent = Array | Owned | Masked | Placed | Scattered | PartlyUsed | Product


def only_if(flag: Array, part: Cotangent) -> Cotangent:
    """`part`, or exactly zero if the 0-d `flag` is false."""
    if isinstance(part, Array):
        return only_where(flag, part)
    if isinstance(part, Product):
        return Product(only_where(flag, part.left), only_where(flag, part.right))
    if isinstance(part, Masked):
        return Masked(part.g, part.mask & flag)
    return part if isinstance(part, PartlyUsed) else part._replace(g=only_where(flag, part.g))

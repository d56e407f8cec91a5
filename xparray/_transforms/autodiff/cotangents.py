"""The forms of a cotangent that are cheaper than its array. A rule may give any of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._array.array import Array
from ..._array.views import Selection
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
    """A masked cotangent of a slice or gather: `part` has its zeros, and `used` is 1 where the mask held, else 0."""

    part: Placed | Scattered
    used: Placed | Scattered


class Product(NamedTuple):
    """The product of two matrices."""

    left: Array
    right: Array

    def formed(self) -> Array:
        return self.left * self.right if self.left.shape[1] == 1 else self.left @ self.right


Cotangent = Array | Owned | Masked | Placed | Scattered | PartlyUsed | Product

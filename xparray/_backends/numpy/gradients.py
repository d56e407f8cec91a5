"""Quicker ways on the CPU for the composite ops of a backward pass."""

import math

import numpy as np

from ..._core.backend import Native
from ..._core.shapes import with_size
from ..natives import Axes

# From this many elements, clearing bits beats `where`, whose branches NumPy mispredicts.
_MANY_ELEMENTS = 2048
# NumPy's sums pay a call for each row, so up to this length a product with ones is several times faster.
_SHORT_ROW = 16


class GradientNatives:
    def only_where(self, g: Native, mask: Native) -> Native:
        if g.size < max(_MANY_ELEMENTS, mask.size) or g.dtype.kind != "f":
            return np.where(mask, g, 0.0)
        # Under a `clip` that is only a guard, nothing is masked. No rule writes to the result, so it may be `g`.
        return g if mask.all() else (g.view(f"i{g.itemsize}") * mask).view(g.dtype)

    def sum_broadcast(self, g: Native, axes: Axes) -> Native:
        is_large = g.size >= _MANY_ELEMENTS and g.dtype.kind == "f"
        if is_large and len(axes) == 1 and g.shape[-1] <= _SHORT_ROW and g.flags.c_contiguous:
            (axis,) = axes
            count, after, shape = g.shape[axis], math.prod(g.shape[axis + 1 :]), with_size(g.shape, axis, 1)
            if after > 1:
                return (np.ones(count, g.dtype) @ g.reshape(-1, count, after)).reshape(shape)
            if count <= _SHORT_ROW:  # a longer row needs NumPy's pairwise sum
                return (g.reshape(-1, count) @ np.ones(count, g.dtype)).reshape(shape)
        return np.add.reduce(g, axes, keepdims=True)

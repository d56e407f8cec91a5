"""A search that `jit` can fuse. It has no branches, and so is far quicker than `searchsorted` on unordered values."""

import xparray as xp

from .._array.array import Array


def stretch_of(values: Array, edges: Array) -> Array:
    """Which stretch between two ascending edges holds each value. The first and the last also take what is beyond."""
    last = max(edges.size - 2, 0)
    if not xp.extra.is_compiling():
        return xp.searchsorted(edges[1 : last + 1], values, side="right")
    found = xp.zeros(values.shape, dtype=xp.int64, device=values.device)
    for bit in reversed(range(last.bit_length())):
        further = xp.minimum(found + (1 << bit), last)
        found = xp.where(edges[further] <= values, further, found)
    return found

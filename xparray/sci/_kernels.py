"""How the routines bound their memory, and arithmetic that several of them share."""

from operator import itemgetter
from typing import Any

import xparray as xp
from xparray import Array, Device, tree
from xparray._portable.compiling import Kernel, is_gpu

# The most elements in a broadcast intermediate, on devices whose reductions are not fused with what feeds them.
BLOCK_ELEMENTS = 1 << 25


def fuses_reductions(device: Device) -> bool:
    return device == Device("cpu") or is_gpu(device)


def row_blocks(count: int, height: int) -> list[slice]:
    """`count` rows in runs of `height`. No rows make one empty run, which gives a result its shape."""
    height = max(1, height)
    return [slice(start, min(start + height, count)) for start in range(0, max(1, count), height)]


def even_blocks(count: int, most: int) -> list[slice]:
    """As many runs as `row_blocks` gives, but of one length where that is possible: each length is a compile."""
    return row_blocks(count, -(-count // len(row_blocks(count, most))))


def by_rows(kernel: Kernel[..., Array], row_elements: int, rows: Array | tuple[Array, ...], *rest: Any) -> Array:
    """``kernel(rows, *rest)``, for a kernel that reduces `row_elements` broadcast elements for each row."""
    first = rows[0] if isinstance(rows, tuple) else rows
    run = kernel.sized(first.shape[0] * row_elements)
    if fuses_reductions(first.device):
        return run(rows, *rest)
    blocks = row_blocks(first.shape[0], BLOCK_ELEMENTS // max(1, row_elements))
    parts = [run(tree.map(itemgetter((block, ...)), rows), *rest) for block in blocks]
    return parts[0] if len(parts) == 1 else xp.concat(parts)


def along(x: Array, axis: int, start: int, length: int) -> Array:
    return x[(*[slice(None)] * axis, slice(start, start + length), ...)]


def largest(sizes: Array, axis: int | tuple[int, ...] | None) -> Array:
    """The maximum of values that are not negative; 0 if there are none."""
    return xp.max(sizes, axis=axis) if sizes.size else xp.sum(sizes, axis=axis)


def unit_of(sizes: Array, axis: int | tuple[int, ...] | None) -> Array:
    """A constant to divide `sizes` by, so that their powers neither overflow nor all vanish."""
    most = xp.stop_gradient(largest(sizes, axis))
    return xp.where((most > 0) & (most < xp.inf), most, 1.0)


def ratio(numerator: Array, denominator: Array, otherwise: float) -> Array:
    """The quotient, or `otherwise` where the denominator is 0, with no warning and a finite gradient."""
    zero = denominator == 0
    return xp.where(zero, otherwise, numerator / xp.where(zero, 1.0, denominator))

"""`label`. Unbroken runs along the last axis are the nodes of a graph, whose trees are joined all at once."""

from collections.abc import Iterator
from typing import Any

import xparray as xp
from xparray import Array, DType, extra
from xparray._portable import checks

from ._arguments import Output, array_like, delivered, known_values, output_dtype
from ._windows import Position, everywhere

Forest = tuple[Array, Array, Array]  # each node's root, and the roots at the two ends of each edge


def _flattened(parents: Array) -> Array:
    """Each node's root. Every step halves the way there."""
    return xp.while_loop(
        lambda pair: xp.any(pair[0] != pair[1]), lambda pair: (pair[1], pair[1][pair[1]]), (parents, parents[parents])
    )[0]


def _joined(forest: Forest) -> Forest:
    """Hang each root under the least one that an edge leads to. A root is thus always the first node of its tree."""
    roots, left, right = forest
    roots = _flattened(extra.index_min(roots, xp.maximum(left, right), xp.minimum(left, right)))
    return roots, roots[left], roots[right]


def _numbers(roots: Array) -> Array:
    """For each node, the number of its tree, counting from 0."""
    is_root = roots == xp.arange(roots.size, device=roots.device)
    return (xp.cumulative_sum(xp.astype(is_root, xp.int64)) - 1)[roots]


def _shrinking(count: int, left: Array, right: Array) -> Array:
    """The number of each node's component. After each round only the roots are left, and the edges between two."""
    if not left.size:
        return xp.arange(count, device=left.device)
    nodes = xp.arange(count, device=left.device)
    numbers = _numbers(_flattened(extra.index_min(nodes, xp.maximum(left, right), xp.minimum(left, right))))
    left, right = numbers[left], numbers[right]
    (apart,) = xp.nonzero(left != right)
    return _shrinking(int(xp.max(numbers)) + 1, left[apart], right[apart])[numbers]


class _Grid:
    """The mask as one line, with a gap after each row and each plane, so that a neighbour is at a fixed distance."""

    def __init__(self, mask: Array, joins_runs: Array) -> None:
        padded = extra.pad(mask, (0, 1))
        self.shape, self.inner = padded.shape, tuple(map(slice, mask.shape))
        self.line = xp.reshape(padded, (-1,))
        self.follows = extra.pad(self.line[:-1], (1, 0))
        self.starts = self.line & ~(self.follows & joins_runs)

    def distances(self) -> Iterator[tuple[Position, int]]:
        """Each place in the structure before its middle row, and how far back on the line that neighbour is."""
        places = everywhere([3] * len(self.shape))
        for place in places[: len(places) // 2 - 1]:
            distance = 0
            for at, size in zip(place, self.shape):
                distance = distance * size + 1 - at
            if distance < self.line.size:
                yield place, distance

    def contacts(self, distance: int) -> Array:
        """Where a run first touches one that is `distance` further on."""
        near, far = slice(-distance), slice(distance, None)
        return self.line[near] & self.line[far] & (self.starts[near] | self.starts[far])

    def image(self, line: Array) -> Array:
        return xp.reshape(line, self.shape)[self.inner]


def _with_known_values(grid: _Grid, structure: Array, dtype: DType) -> tuple[Array, Array]:
    """Works on lists of the runs and their contacts, which are far shorter than the image."""
    (bounds,) = xp.nonzero(grid.starts | (grid.follows & ~grid.line))
    is_run = grid.line[bounds]
    firsts = bounds[is_run]
    left, right = [firsts[:0]], [firsts[:0]]
    for place, distance in grid.distances():
        if structure[place]:
            (near,) = xp.nonzero(grid.contacts(distance))
            left.append(xp.searchsorted(firsts, near, side="right"))
            right.append(xp.searchsorted(firsts, near + distance, side="right"))
    numbers = _shrinking(firsts.size + 1, xp.concat(left), xp.concat(right))
    values = xp.astype(numbers, dtype)[xp.where(is_run, xp.cumulative_sum(xp.astype(is_run, xp.int64)), 0)]
    lengths = xp.diff(extra.pad(bounds, 1, constant_values=(0, grid.line.size)))
    return xp.repeat(extra.pad(values, (1, 0)), lengths), xp.max(numbers)


def _with_fixed_shapes(grid: _Grid, structure: Array, dtype: DType) -> tuple[Array, Array]:
    """Has room for a run and a contact at every pixel. Node 0 is the background, and stands in for missing contacts."""
    runs = xp.where(grid.line, xp.cumulative_sum(xp.astype(grid.starts, xp.int64)), 0)
    left, right = [runs[:0]], [runs[:0]]
    for place, distance in grid.distances():
        if known_values(structure[place]) != [False]:
            touches = grid.contacts(distance) & structure[place]
            left.append(xp.where(touches, runs[:-distance], 0))
            right.append(xp.where(touches, runs[distance:], 0))
    forest = xp.arange(runs.size, device=runs.device), xp.concat(left), xp.concat(right)
    numbers = _numbers(xp.while_loop(lambda forest: xp.any(forest[1] != forest[2]), _joined, forest)[0])[runs]
    return xp.astype(numbers, dtype), xp.max(numbers)


def _can_decide_shapes(line: Array) -> bool:
    try:
        xp.nonzero(line[:1])
    except (TypeError, ValueError, RuntimeError):
        return False
    return True


def _structure(given: Any, x: Array) -> Array:
    shape = (3,) * x.ndim
    if given is None:
        touching = [sum(at != 1 for at in place) <= 1 for place in everywhere(shape)]
        return xp.reshape(xp.asarray(touching, device=x.device), shape)
    structure = xp.astype(array_like("label", "structure", given, x), xp.bool)
    checks.has_shape("label", "structure", structure, shape)
    extra.check(structure == xp.flip(structure), "label: structure must be symmetric about its centre.")
    return structure


def label(input: Array, structure: Any = None, output: Output = None) -> Any:
    """Number the connected groups of nonzero elements from 1, in the order in which a scan of `input` meets them.

    Gives the labels, with 0 for the background, and their count as a 0-d array.

    Parameters
    ----------
    structure
        Which neighbours touch: a symmetric array or nested lists of shape ``(3,) * input.ndim``. By default those that
        share a face.
    output
        The dtype of the labels, by default int32. Given an array to write them to, only the count is returned.

    Examples
    --------
    >>> from xparray.sci import ndimage
    >>> ndimage.label(xp.asarray([[1, 0, 1], [1, 0, 0]]))
    (Array([[1, 0, 2],
           [1, 0, 0]], dtype=int32), Array(2, dtype=int64))
    """
    x = checks.array("label", "input", input)
    dtype = output_dtype("label", output, x, x.shape, xp.int32 if x.size < 2**31 - 2 else xp.int64)
    structure, mask = _structure(structure, x), xp.astype(x, xp.bool, copy=False)
    if x.ndim and x.size:
        grid = _Grid(mask, structure[(1,) * (x.ndim - 1) + (0,)])
        line, count = (_with_known_values if _can_decide_shapes(grid.starts) else _with_fixed_shapes)(
            grid, structure, dtype
        )
        labels = xp.asarray(grid.image(line), copy=True)
    else:
        labels, count = xp.astype(mask, dtype), xp.count_nonzero(mask)
    most = (
        round(2 / xp.finfo(dtype).eps) if checks.is_floating(dtype) else 1 if dtype == xp.bool else xp.iinfo(dtype).max
    )
    if most < x.size:
        extra.check(count <= most, f"label: output of {dtype} cannot hold so many labels.")
    labels = delivered(labels, output)
    return count if isinstance(output, Array) else (labels, count)

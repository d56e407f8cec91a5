"""`label`. Unbroken runs along the last axis are the nodes of a graph, and node 0 is the background.

Each node has a parent that comes before it, or is the root of its tree. Where two runs touch, their trees are joined.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import xparray as xp
from xparray import Array, Device, DType, extra
from xparray._portable import checks
from xparray._portable.compiling import compiled_from

from ._arguments import Output, array_like, delivered, known_values, output_dtype
from ._windows import Position, everywhere

Triple = tuple[Array, Array, Array]


class _Edges(NamedTuple):
    """A pair of runs for every pixel, and whether they are to be joined."""

    touch: Array
    earlier: Array
    later: Array


def _put(x: Array, at: Array, value: Array) -> Array:
    return extra.dynamic_update_slice(x, value[None], (at,))


def _one_by_one(parents: Array, edges: list[_Edges], count: Array) -> Array:
    """The number of each node's tree, by Rem's algorithm. Only native code makes such a loop quick."""

    def climb(state: Triple) -> Triple:
        parents, low, high = state[0], xp.minimum(*state[1:]), xp.maximum(*state[1:])
        above = parents[parents[high]]  # two steps at a time, which keeps the trees shallow
        return _put(parents, high, xp.minimum(above, low)), xp.where(above == high, low, above), low

    def join(parents: Array, edge: _Edges) -> tuple[Array, None]:
        start = parents, xp.where(edge.touch, edge.earlier, edge.later), edge.later
        return xp.while_loop(lambda state: state[1] != state[2], climb, start)[0], None

    def renumber(node: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        numbers, last = state
        above = numbers[node]
        last = last + xp.astype(above == node, last.dtype)
        return _put(numbers, node, xp.where(above == node, last, numbers[above])), last

    for each in edges:
        parents = xp.scan(join, parents, each)[0]
    return xp.fori_loop(1, count + 1, renumber, (parents, xp.zeros_like(count)))[0]


def _all_at_once(nodes: Array, edges: list[_Edges]) -> Array:
    """The same in a few rounds, each of which hangs every root under the least one that it touches."""

    def halve(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return pair[1], pair[1][pair[1]]

    def join(state: Triple) -> Triple:
        roots, left, right = state
        parents = extra.index_min(roots, xp.maximum(left, right), xp.minimum(left, right))
        roots = xp.while_loop(lambda pair: xp.any(pair[0] != pair[1]), halve, (roots, parents))[0]
        return roots, roots[left], roots[right]

    left = xp.concat([nodes[:0], *[xp.where(each.touch, each.earlier, each.later) for each in edges]])
    right = xp.concat([nodes[:0], *[each.later for each in edges]])
    roots = xp.while_loop(lambda state: xp.any(state[1] != state[2]), join, (nodes, left, right))[0]
    return (xp.cumulative_sum(xp.astype(roots == nodes, nodes.dtype), dtype=nodes.dtype) - 1)[roots]


def _distances(places: tuple[Position, ...], shape: tuple[int, ...]) -> Iterator[tuple[Position, int]]:
    """How far back the neighbour at each place of the structure is, in a flattened array of `shape`."""
    for place in places:
        distance = sum((1 - at) * math.prod(shape[axis + 1 :]) for axis, at in enumerate(place))
        if 0 < distance < math.prod(shape):
            yield place, distance


@compiled_from(1 << 18)
def _labelled(mask: Array, structure: Array, places: tuple[Position, ...], dtype: DType) -> tuple[Array, Array]:
    # With a gap after each row and each plane, the mask is one line on which a neighbour is at a fixed distance.
    padded = extra.pad(mask, (0, 1))
    line, integer = xp.reshape(padded, (-1,)), xp.int32 if padded.size < 2**31 else xp.int64
    beside = extra.pad(line, 1)
    joins_rows = structure[(1,) * (mask.ndim - 1) + (0,)]
    starts = line & ~(beside[:-2] & joins_rows)
    runs = xp.cumulative_sum(xp.astype(starts, integer), dtype=integer)
    edges = []
    for place, distance in _distances(places, padded.shape):
        near, far = slice(-distance), slice(distance, None)
        touch = line[near] & line[far] & (starts[near] | starts[far]) & structure[place]
        if place[-1] != 1:
            # Runs that touch at a corner need no edge for it, if they touch straight across as well.
            behind, ahead = (beside[:-2], beside[2:]) if place[-1] == 0 else (beside[2:], beside[:-2])
            touch = touch & ~((ahead[near] | behind[far]) & joins_rows & structure[(*place[:-1], 1)])
        edges.append(_Edges(touch, runs[near], runs[far]))
    nodes = xp.arange(mask.size + 1, dtype=integer, device=mask.device)
    if extra.is_compiling() and mask.device == Device("cpu") and not extra.is_mapping():
        numbers = _one_by_one(nodes, edges, runs[-1])
    else:
        numbers = _all_at_once(nodes, edges)
    own_runs = xp.clip(xp.reshape(runs, padded.shape)[tuple(map(slice, mask.shape))], 0, mask.size)
    labels = xp.where(mask, numbers[own_runs], 0)
    return xp.astype(labels, dtype, copy=False), xp.astype(xp.max(labels), xp.int64)


def _structure(given: Any, x: Array) -> tuple[Array, tuple[Position, ...]]:
    """The checked structure, and the places before its middle row at which it may be True."""
    places = everywhere((3,) * x.ndim)
    if given is None:
        flags: list[bool] | None = [sum(at != 1 for at in place) <= 1 for place in places]
        structure = xp.reshape(xp.asarray(flags, device=x.device), (3,) * x.ndim)
    else:
        structure = xp.astype(array_like("label", "structure", given, x), xp.bool)
        checks.has_shape("label", "structure", structure, (3,) * x.ndim)
        extra.check(structure == xp.flip(structure), "label: structure must be symmetric about its centre.")
        flags = known_values(structure)
    return structure, tuple(place for at, place in enumerate(places[: len(places) // 2 - 1]) if not flags or flags[at])


def _largest_label(dtype: DType) -> int:
    if checks.is_floating(dtype):
        return round(2 / xp.finfo(dtype).eps)
    return 1 if dtype == xp.bool else xp.iinfo(dtype).max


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
    (structure, places), mask = _structure(structure, x), xp.astype(x, xp.bool, copy=False)
    if x.ndim and x.size:
        labels, count = _labelled(mask, structure, places, dtype)
    else:
        labels, count = xp.astype(mask, dtype), xp.count_nonzero(mask)
    if (most := _largest_label(dtype)) < x.size:
        extra.check(count <= most, f"label: output of {dtype} cannot hold so many labels.")
    labels = delivered(labels, output)
    return count if isinstance(output, Array) else (labels, count)

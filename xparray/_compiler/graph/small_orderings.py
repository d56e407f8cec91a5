"""Short sorts, and searches, in ops that a native loop runs itself."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..._core import primitives as p
from ..._core.dtypes import int64
from ..._core.shapes import with_size
from ..._tracing.graph import LITERAL, Node
from .algebra import Algebra
from .scopes import Scope

_MAX_SORTED = 32  # every pair is compared


def _precedes(do: Algebra, x: Node, y: Node) -> Node:
    """NaNs come last."""
    if x.dtype._kind != "f":
        return do(p.LESS, x, y)
    return do(p.LOGICAL_AND, do(p.LOGICAL_NOT, do(p.GREATER_EQUAL, x, y)), do(p.EQUAL, x, x))


def _sorted(node: Node, ranks: Sequence[range], scope: Scope, x: Node) -> Node:
    """The elements that a stable sort puts at `ranks`, or their positions. A rank is the count of those before."""
    do, axis = Algebra(scope, x), node.params.axis
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    ones = (1,) * len(after)
    own, other = (do.view(p.RESHAPE, x, (*before, *pair, *after)) for pair in ((size, 1), (1, size)))
    own_at, other_at = do.positions(size, 1, *ones), do.positions(size, *ones)
    first, second = (own, other) if getattr(node.params, "descending", False) else (other, own)
    wins_tie = do(p.LOGICAL_AND, do(p.LESS, other_at, own_at), do(p.LOGICAL_NOT, _precedes(do, second, first)))
    rank = do.reduce(p.SUM, do.cast(do(p.LOGICAL_OR, _precedes(do, first, second), wins_tie), int64), axis + 1)
    wanted = scope.make(p.CONCAT, [do.part(other_at, 0, each) for each in ranks], 0)
    source = own if node.op in (p.SORT, p.AT_RANKS) else own_at
    least = -float("inf") if source.dtype._kind == "f" else source.dtype._min
    chosen = do.reduce(p.MAX, do.where(do(p.EQUAL, rank, wanted), source, least), axis)
    return do.view(p.RESHAPE, chosen, with_size(x.shape, axis, wanted.shape[0]))


def _searched(side: str, scope: Scope, haystack: Node, needles: Node) -> Node:
    """A binary search with as many steps for every needle."""
    do = Algebra(scope, haystack)
    low, length = do.number(0, int64), haystack.size

    def beyond(distance: int) -> Node:
        # A sum of literals would be stored before the loop, and then need a test of its range.
        return do.number(distance, int64) if low.op is LITERAL else do(p.ADD, low, distance)

    while length:
        step = max(1, length // 2)
        probe = scope.make(p.GATHER, [haystack, beyond(step - 1)])
        if side == "left":
            is_beyond = _precedes(do, probe, needles)
        else:
            is_beyond = do(p.LOGICAL_NOT, _precedes(do, needles, probe))
        low, length = do.where(is_beyond, beyond(step), low), length - step
    return low


def ordering_expansion(node: Node) -> Callable[..., Any] | None:
    """A function of a scope and the operands that computes `node` in other ops, if that is quick."""
    if not all(arg.size and arg.dtype is node.args[0].dtype for arg in node.args):
        return None
    if node.op is p.SEARCHSORTED:
        return partial(_searched, node.params.side)
    if node.op in (p.SORT, p.ARGSORT, p.ARG_TOP, p.AT_RANKS) and node.args[0].shape[node.params.axis] <= _MAX_SORTED:
        if node.op is p.AT_RANKS:
            return partial(_sorted, node, [range(rank, rank + 1) for rank in node.params.ranks])
        return partial(_sorted, node, [range(node.shape[node.params.axis])])
    return None

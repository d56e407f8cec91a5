"""Rejection sampling with fixed shapes, so that it can be traced.

Each try of each element has a block of its own, so the result does not depend on the order in which they are made.
"""

from collections.abc import Callable
from typing import TypeAlias

import xparray as xp
from xparray import Array, extra
from xparray._portable.compiling import flattened

# Takes the number of the try, the positions and the parameters. Gives the proposals, and which of them are accepted.
Attempt: TypeAlias = Callable[..., tuple[Array, Array]]

# Seven tries in ten are accepted. Only a parameter that a check is about to refuse can use them all up.
_LAST_TURN = 63
_TURN_BITS = _LAST_TURN.bit_length()
# Up to this many elements, trying all of them again costs less than picking out the rejected ones.
_FEW = 512


def _packed(entries: Array, kept: Array) -> tuple[Array, Array]:
    """An array that starts with the `entries` that are `kept`, and their number. The others go to its last place."""
    ranks = xp.cumulative_sum(xp.astype(kept, xp.int64))
    return extra.index_set(xp.zeros_like(entries), xp.where(kept, ranks, 0) - 1, entries), ranks[-1]


def _retry_all(attempt: Attempt, positions: Array, parameters: tuple[Array, ...], first: tuple[Array, Array]) -> Array:
    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turn, values, is_done = state
        proposals, is_accepted = attempt(turn + 1, positions, *parameters)
        return turn + 1, xp.where(is_done, values, proposals), is_done | is_accepted

    start = xp.zeros((), dtype=xp.uint32, device=positions.device), *first
    return xp.while_loop(lambda state: (state[0] < _LAST_TURN) & ~xp.all(state[2]), retry, start)[1]


def _retry_rejected(
    attempt: Attempt, positions: Array, parameters: list[Array], first: tuple[Array, Array], width: int
) -> Array:
    """Keep the rejected elements of vectors on a stack, as their index and turn, and try the top `width` at a time."""
    slots = xp.arange(width, device=positions.device)

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        values, stack, height = state
        bottom = xp.maximum(height - width, 0)
        is_live = slots < height - bottom
        # Spare slots repeat the last live one, and so store the same value in the same place.
        entries = xp.take(stack, xp.minimum(bottom + slots, height - 1)) + 1
        at, turn = entries >> _TURN_BITS, xp.astype(entries & _LAST_TURN, xp.uint32)
        own = [xp.take(each, at) if each.ndim else each for each in (positions, *parameters)]
        proposals, is_accepted = attempt(turn, *own)
        again, count = _packed(entries, is_live & ~is_accepted & (turn < _LAST_TURN))
        return (
            extra.index_set(values, at, proposals),
            extra.dynamic_update_slice(stack, again, [bottom]),
            bottom + count,
        )

    values, is_accepted = first
    stack, height = _packed(xp.arange(values.shape[0], device=values.device) << _TURN_BITS, ~is_accepted)
    return xp.while_loop(lambda state: state[2] > 0, retry, (values, stack, height))[0]


def first_accepted(attempt: Attempt, positions: Array, *parameters: Array) -> Array:
    """For each position, the first proposal that is accepted. The parameters broadcast to the positions."""
    shape, count = positions.shape, positions.size
    zero = xp.zeros((), dtype=xp.uint32, device=positions.device)
    if count <= _FEW:
        return _retry_all(attempt, positions, parameters, attempt(zero, positions, *parameters))
    positions, *flat = (flattened(each, shape) for each in (positions, *parameters))
    width = max(_FEW, count // 64)
    return xp.reshape(_retry_rejected(attempt, positions, flat, attempt(zero, positions, *flat), width), shape)

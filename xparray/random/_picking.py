"""Picks among items, given the random numbers."""

import math

import xparray as xp
from xparray import Array, extra
from xparray._portable.compiling import compiled_from


def distinct(targets: Array) -> Array:
    """What a Fisher-Yates shuffle picks by swapping with `targets`, all at once and without the list it shuffles."""
    count = targets.shape[0]
    turns = xp.arange(count, device=targets.device)
    order = xp.argsort(targets)
    ordered = xp.take(targets, order)
    # What position t holds at turn t was swapped there by the last turn aimed at t, and so on backwards.
    last = xp.maximum(xp.searchsorted(ordered, turns, side="right") - 1, 0)
    held = xp.where(xp.take(ordered, last) == turns, xp.take(order, last), turns)
    for _ in range(count.bit_length()):
        held = xp.take(held, held)
    # A turn gets its target, unless an earlier one had the same target and left there what it held.
    repeated = (ordered == xp.roll(ordered, 1)) & (turns > 0)
    return extra.index_set(turns, order, xp.where(repeated, xp.take(held, xp.roll(order, 1)), ordered))


@compiled_from(1 << 17)
def running_weights(logits: Array) -> Array:
    """The cumulative weights along the last axis, as integers, whose sums are exact on every device."""
    top = xp.max(logits, axis=-1, keepdims=True)
    extra.check(
        xp.all(xp.isfinite(top)), "categorical: logits must be finite or -inf, and not all -inf in one distribution."
    )
    with extra.errstate(all="ignore"):
        weights = xp.exp(logits - top) * 2.0 ** (63 - logits.shape[-1].bit_length())
    return xp.cumulative_sum(xp.astype(weights, xp.int64), axis=-1)


@compiled_from(1 << 17)
def bisected(ends: Array, points: Array) -> Array:
    """How many of its row of `ends` are at most each point. The rows broadcast to `points`, and are not copied."""
    *batch, count = ends.shape
    flat = xp.reshape(ends, (-1,))
    starts = xp.reshape(xp.arange(math.prod(batch), device=ends.device) * count, tuple(batch))
    found = xp.broadcast_to(starts, points.shape)
    while count > 1:
        half = count // 2
        found, count = xp.where(flat[found + (half - 1)] <= points, found + half, found), count - half
    return found - starts

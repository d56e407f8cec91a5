"""Ways to run a looping program, and the plain Python loops that say what it should give."""

import numpy as np

import xparray as xp
from xparray._array.tracing import unwrap, wrap
from xparray._tracing.recorder import record


class Plain:
    """The four functions and `remat`, written as their documentation reads."""

    @staticmethod
    def scan(f, carry, xs=None, length=None, reverse=False):
        length = length or xp.tree.leaves(xs)[0].shape[0]
        ys = [None] * length
        for at in reversed(range(length)) if reverse else range(length):
            carry, ys[at] = f(carry, xp.tree.map(lambda x, at=at: None if x is None else x[at, ...], xs))
        return carry, xp.tree.map(lambda *column: None if column[0] is None else xp.stack(column), *ys)

    @staticmethod
    def while_loop(cond, body, carry):
        while cond(carry):
            carry = body(carry)
        return carry

    @staticmethod
    def fori_loop(lower, upper, body, carry):
        for i in range(int(lower), int(upper)):
            carry = body(xp.asarray(i), carry)
        return carry

    @staticmethod
    def cond(pred, true_fn, false_fn, *operands):
        return (true_fn if pred else false_fn)(*operands)

    @staticmethod
    def remat(f):
        return f


def region_of(f, *arrays):
    return record(lambda *values: [unwrap(y) for y in xp.tree.leaves(f(*map(wrap, values)))], [*map(unwrap, arrays)])[0]


def recorded(f):
    """Like `jit` for a pure function of arrays, but the graph runs op by op, and so starts sooner. Gives leaves."""

    def run(*arrays):
        with np.errstate(all="ignore"):
            return [wrap(value) for value in region_of(f, *arrays)(*map(unwrap, arrays))]

    return run


def assert_close(actual, expected, tolerance=1e-10):
    actual, expected = ([leaf for leaf in xp.tree.leaves(each) if leaf is not None] for each in (actual, expected))
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        wanted = xp.to_numpy(wanted) if isinstance(wanted, xp.Array) else np.asarray(wanted)
        np.testing.assert_allclose(
            xp.to_numpy(got), wanted, rtol=tolerance, atol=tolerance, equal_nan=False, strict=True
        )

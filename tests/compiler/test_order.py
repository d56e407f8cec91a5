"""Reordering and rewriting change no more than rounding, at the ends of a dtype's range too."""

import numpy as np
import pytest

import xparray as xp
from tests.compiler.support import run_both

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def alternating(*shape):
    """The products along any axis of even length are 1, and those of every other element are out of range."""
    return xp.asarray(np.where(np.indices(shape).sum(axis=0) % 2, 2.0**-100, 2.0**100).astype("float32"))


def test_a_leading_zero_keeps_a_product_from_overflowing():
    assert xp.jit(xp.prod)(xp.arange(60, dtype=xp.float32)) == 0


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1000,), None),
        ((300_000,), None),
        ((40, 50), None),
        ((40, 50), 1),
        ((3, 4000), 1),
        ((9000, 20), 0),
        ((6, 10, 8), (0, 2)),
    ],
)
def test_factors_keep_their_order(shape, axis):
    assert xp.all(xp.jit(lambda x: xp.prod(xp.abs(x), axis=axis))(alternating(*shape)) == 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: xp.prod(xp.concat([x[:1] * 0, x[::2]])),
        lambda x: xp.prod(xp.concat([x[:1] * 0, x[:4:2]])),
        lambda x: xp.prod(xp.stack([x[::2], x[1::2]], axis=1)),
        lambda x: xp.prod(xp.reshape(xp.stack([x[::2], x[1::2]], axis=1), (-1,))),
        lambda x: xp.prod(xp.reshape(x, (-1, 2)).T),
        lambda x: xp.prod(x[::-1]) + xp.max(x),
        lambda x: xp.cumulative_prod(xp.broadcast_to(x, (20, 200)), axis=1),
        xp.grad(xp.prod),
    ],
)
def test_products_of_pieces_and_views(function):
    run_both(function, alternating(200))


@pytest.mark.parametrize("size", [4, 6, 7])
def test_short_sums_cancel_before_they_overflow(size):
    run_both(xp.sum, xp.asarray(np.resize(np.float32([3e38, -3e38]), size)))


@pytest.mark.parametrize("shape", [(6, 30), (6, 140_000)])
def test_statistics_that_overflow_or_meet_infinities(shape):
    x = np.ones(shape, "float32")
    x[0, 3], x[1, -1], x[2, 5], x[3, :2], x[4] = np.inf, -np.inf, np.nan, (np.inf, -np.inf), 3e38
    functions = xp.sum, xp.mean, xp.var, xp.max, xp.argmax, xp.argmin, xp.cumulative_sum, xp.linalg.vector_norm
    run_both(lambda x: [f(x, axis=1) for f in functions], xp.asarray(x), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_algebraic_rewrites_at_special_values(dtype):
    def rewritten(x):
        powers = [x**exponent for exponent in (0, 1, 2, 3, 4, -1, 0.5, -0.5)]
        return [*powers, x * 1, x + 0.0, x + -0.0, x / 4, x / 2.0**-90, x / -(2.0**90), xp.sum(x[:, None], axis=1)]

    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.99 * info.max**0.25, info.max**0.4, info.max, np.inf]
    x = xp.asarray(np.array([*sizes, *np.negative(sizes), np.nan], dtype))
    for actual, expected in zip(map(np.asarray, xp.jit(rewritten)(x)), map(np.asarray, rewritten(x))):
        np.testing.assert_allclose(actual, expected, rtol=4 * info.eps)
        assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()

"""The rules against mpmath, to second order and in the tails; and that none turns a NaN into a number."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import xparray as xp
from xparray import linalg, special
from xparray._core.ops import Elementwise
from xparray._transforms.autodiff import derivatives  # noqa: F401
from xparray._transforms.autodiff.rules import RULES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
plain_and_jitted = pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["plain", "jit"])

POSITIVE = [1e-9, 1e-3, 0.3, 2.5, 9.0, 20.0, 1e3, 1e7]
LINE = [0.0, *POSITIVE, *(-x for x in POSITIVE)]
MODERATE = [x for x in LINE if abs(x) < 50]
UNIT = [0.0, 1e-9, -1e-9, 0.3, -0.7, 1 - 2**-20, 2**-20 - 1]
PLANE = [pair for pair in itertools.product([0.0, 1e-6, -0.3, 2.5, -1e6], repeat=2) if any(pair)]

# The exact function and the points to try.
EXACT = {
    **{name: (getattr(mpmath, name), LINE) for name in ("sin", "cos", "tan", "atan", "asinh", "tanh")},
    **{name: (getattr(mpmath, name), MODERATE) for name in ("exp", "expm1", "sinh", "cosh", "erf", "erfc")},
    **{name: (getattr(mpmath, name), POSITIVE) for name in ("log", "log10", "sqrt")},
    **{name: (getattr(mpmath, name), UNIT) for name in ("asin", "acos", "atanh", "log1p")},
    "acosh": (mpmath.acosh, [1 + 2**-20, 2.5, 1e7]),
    "log2": (lambda x: mpmath.log(x, 2), POSITIVE),
    "reciprocal": (lambda x: 1 / x, LINE[1:]),
    "square": (lambda x: x * x, LINE),
    "multiply": (lambda x, y: x * y, PLANE),
    "divide": (lambda x, y: x / y, [pair for pair in PLANE if pair[1]]),
    "hypot": (mpmath.hypot, PLANE),
    "atan2": (mpmath.atan2, [(y, x) for y, x in PLANE if y or x > 0]),
    "pow": (lambda x, y: x**y, list(itertools.product([1e-6, 0.3, 1.0, 1e3], [0.0, 1.0, 2.0, -0.5, 3.5]))),
    "logaddexp": (
        lambda x, y: max(x, y) + mpmath.log1p(mpmath.exp(-abs(x - y))),
        [(1e7, 1e7 + 1), (-1e7, -1e7 - 2), (1e15, 1e15), (0.0, 0.0), (0.0, 40.0), (-30.0, 1e-9), (0.0, 1e4)],
    ),
}


def two_orders(function):
    """For an elementwise function, a list of its first derivatives and then of all the second."""

    def slopes(*xs):
        return xp.grad(lambda args: xp.sum(function(*args)))(xs)

    def both(*xs):
        rows = [xp.grad(lambda args, at=at: xp.sum(slopes(*args)[at]))(xs) for at in range(len(xs))]
        return [*slopes(*xs), *itertools.chain(*rows)]

    return both


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_two_orders_match_mpmath(name, dtype):
    exact, points = EXACT[name]
    points = np.asarray(points, dtype).reshape(len(points), -1)
    units = np.eye(points.shape[1], dtype=int)
    orders = [*units, *(a + b for a in units for b in units)]
    with mpmath.workdps(250):
        step = mpmath.mpf(10) ** -40
        expected = [[float(mpmath.diff(exact, each, n.tolist(), h=step)) for each in points.tolist()] for n in orders]
    # A second derivative of two variables is a difference, and so is exact only beside the largest of them.
    floor = np.full(np.shape(expected), max(1e-50, np.finfo(dtype).tiny ** 0.75))
    if len(units) > 1 and name != "logaddexp":
        floor[2:] += 10 * np.finfo(dtype).eps * np.abs(expected)[2:].max(axis=0)
    both = two_orders(getattr(special if name.startswith("erf") else xp, name))
    for run in (both, xp.jit(both)):
        found = np.asarray(xp.stack(run(*[xp.asarray(column) for column in points.T])), float)
        assert np.all(np.abs(found - expected) <= floor + 100 * np.finfo(dtype).eps * np.abs(expected))


def test_every_curved_elementwise_rule_is_compared():
    piecewise_linear = "add subtract negative positive abs sign conj maximum minimum copysign nextafter remainder where"
    with_slope = {op.name for op, rule in RULES.items() if type(op) is Elementwise and rule.partials}
    assert with_slope == {*EXACT, *piecewise_linear.split(), "norm_root"}


@pytest.mark.parametrize(("name", "z"), [("tanh", 20 + 1j), ("tanh", -1e4 + 1j), ("tan", 1 - 20j), ("tan", 1 + 1e4j)])
def test_complex_tangents_in_the_tails(name, z):
    slope = complex((mpmath.sech if name == "tanh" else mpmath.sec)(z) ** 2)
    assert_allclose(xp.grad(lambda x: xp.real(getattr(xp, name)(x)))(z), slope.conjugate(), rtol=1e-13)


NAN_KEEPERS = {
    **{name: getattr(xp, name) for name in ["abs", "tanh", "max", "min", "prod", "cumulative_prod", "std", "var"]},
    **{
        name: lambda x, name=name: getattr(xp, name)(x, 1.5)
        for name in ["maximum", "minimum", "logaddexp", "hypot", "atan2", "copysign", "pow"]
    },
    **{f"norm {p}": lambda x, p=p: linalg.vector_norm(x, ord=p) for p in (0.5, 1, 2, 3, xp.inf, -xp.inf)},
    **{
        name: lambda x, name=name: xp.tree.leaves(getattr(linalg, name)(xp.eye(4) + x[0]))[-1]
        for name in ["det", "slogdet", "inv", "qr"]
    },
    "clip": lambda x: xp.clip(x, 0.0, 1.0),
    "exponent": lambda x: 0.0**x,
}


@plain_and_jitted
@pytest.mark.parametrize("name", NAN_KEEPERS)
def test_a_nan_reaches_the_gradient(name, wrap):
    assert xp.any(xp.isnan(wrap(xp.grad(lambda x: xp.sum(NAN_KEEPERS[name](x))))(xp.asarray([xp.nan, 2.0]))))


@plain_and_jitted
def test_an_unused_nan_of_maximum_does_no_harm(wrap):
    assert wrap(xp.grad(lambda w: xp.maximum(xp.asarray([xp.nan, 1.0]), w)[1]))(xp.asarray(2.0)) == 1.0


@plain_and_jitted
def test_powers_at_the_ends_of_their_range(wrap):
    x, y = xp.asarray([0.0, 0.0, xp.inf, 1e-320, xp.nan]), xp.asarray([-1.0, 0.0, -1.0, 0.0, 0.0])
    by_base, by_exponent = wrap(xp.grad(lambda x, y: xp.sum(x**y), (0, 1)))(x, y)
    assert_allclose(by_base, [-np.inf, 0, 0, 0, 0])
    assert_allclose(by_exponent, [-np.inf, 0, 0, np.log(1e-320), np.nan])


@pytest.mark.parametrize("function", [xp.hypot, xp.atan2])
def test_a_kink_at_the_origin_has_no_curvature(function):
    assert not xp.any(xp.stack(two_orders(function)(xp.asarray(0.0), xp.asarray(0.0))))


@plain_and_jitted
@pytest.mark.parametrize("function", [xp.prod, lambda x: xp.cumulative_prod(x)[-1]], ids=["prod", "cumulative_prod"])
@pytest.mark.parametrize(
    ("point", "expected"),
    [
        ([0.0, 2.0, 1e30, 1e30], [np.inf, 0, 0, 0]),
        ([0.0, 0.0, 1e30, 1e30], [0, 0, 0, 0]),
        ([1e-20, 1e-10, 1e25, 1e25], [np.inf, 1e30, 1e-5, 1e-5]),
    ],
)
def test_products_whose_parts_overflow(function, point, expected, wrap):
    assert_allclose(wrap(xp.grad(function))(xp.asarray(point, dtype=xp.float32)), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tanh_of_a_large_array_keeps_its_tails(dtype):
    x = np.r_[np.linspace(-800, 800, 5001), np.inf, -np.inf, np.nan].astype(dtype)
    slope = xp.grad(lambda x: xp.sum(xp.tanh(x)))
    in_small_parts = np.concatenate([slope(xp.asarray(part)) for part in np.array_split(x, 10)])
    np.testing.assert_allclose(slope(xp.asarray(x)), in_small_parts, 10 * np.finfo(dtype).eps, np.finfo(dtype).tiny)

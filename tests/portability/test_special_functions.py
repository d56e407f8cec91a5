"""The gamma, beta and Bessel functions, and the distributions and quantiles made of them."""

import functools
import itertools
import math
import re

import mpmath
import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import xparray as xp
from benchmarks.special_cases import TRUTH, samples, true_values, ulp_errors
from xparray import special

INF, NAN = np.inf, np.nan
# The largest error in ULP.
BOUNDS = {
    **dict.fromkeys(["gamma", "psi", "erfinv", "i0", "i0e", "i1", "i1e", "stdtrit"], 8),
    **dict.fromkeys(["gammaln", "polygamma", "betaln"], 100),
    **dict.fromkeys(["gammainc", "gammaincc", "betainc", "betaincc", "chdtrc"], 40),
    **dict.fromkeys(["chdtr", "stdtr"], 200),
}
EDGES = [-INF, -1e30, -3.0, -2.5, -1.0, -0.0, 0.0, 1e-30, 0.25, 0.5, 1.0, 3.0, 1e30, INF, NAN]


def ours(name, *arguments, device="cpu"):
    return xp.to_numpy(getattr(special, name)(*[xp.asarray(each, device=device) for each in arguments]))


def theirs(name, *arguments):
    with np.errstate(all="ignore"):
        return getattr(scipy.special, name)(*arguments)


@pytest.mark.parametrize("name", BOUNDS)
def test_accuracy_over_the_whole_range(name):
    arguments = samples(name, np.float64, 8)
    assert ulp_errors(ours(name, *arguments, device="sim:lazy"), true_values(name, arguments)).max() <= BOUNDS[name]


@pytest.mark.parametrize("name", BOUNDS)
def test_single_precision(name):
    arguments = np.array(samples(name, np.float32, 8))
    arguments = arguments[:, np.abs(arguments[-1]) > 1e-37]
    with np.errstate(over="ignore"):
        expected = ours(name, *[each.astype(np.float64) for each in arguments]).astype(np.float32)
    assert_array_equal(ours(name, *arguments, device="sim:gpu"), expected, strict=True)
    assert_allclose(ours(name, *arguments, device="sim:float32"), expected, rtol=BOUNDS[name] * 2e-7, atol=1e-36)


@pytest.mark.parametrize("name", BOUNDS)
def test_poles_and_limits_are_scipys(name):
    rows = np.array(list(itertools.product(EDGES, repeat=len(samples(name, np.float64, 1)))))
    first, last = rows[:, 0], rows[:, -1]
    # What is left out here is in `test_limits_that_scipy_misses`, or is outside the domain.
    kept = {
        "betaln": np.all(np.abs(rows) < 1e30, axis=1),
        "polygamma": np.isin(first, [0, 1, 3, -1, 0.5, NAN]),
        "stdtrit": (last != 0) & (first >= 0.5),
        "i0": ~np.isinf(last),
        "i1": ~np.isinf(last),
    }.get(name, ...)
    assert_allclose(ours(name, *rows[kept].T), theirs(name, *rows[kept].T), rtol=1e-12, atol=1e-300)


def test_limits_that_scipy_misses():
    assert_array_equal(ours("i0", [-INF, INF]), [INF, INF])
    assert_array_equal(ours("i1", [-INF, INF]), [-INF, INF])
    assert_array_equal(ours("betaln", [INF, NAN, -INF], [INF, 0.0, 1.0]), [-INF, NAN, INF])
    assert_array_equal(ours("stdtrit", 3.0, [0.0, 0.5, 1.0]), [-INF, 0, INF])
    assert_allclose(ours("stdtrit", 1.0, 1e-300), -1e300 / math.pi, rtol=1e-13)
    assert_allclose(ours("polygamma", 200, 100.0), float(mpmath.polygamma(200, 100)), rtol=1e-12)
    assert_allclose(ours("i0", 713.0), float(mpmath.besseli(0, 713)), rtol=1e-15)
    assert_allclose(ours("gamma", -171.00001), float(mpmath.gamma(-171.00001)), rtol=1e-15)


def test_large_arrays_go_through_in_blocks():
    a, x = np.array([[0.5], [7.0], [30.0]]), np.linspace(0, 50, 6000)
    assert_allclose(ours("gammainc", a, x), theirs("gammainc", a, x), rtol=1e-12)


def test_blocks_under_a_transform(monkeypatch):
    a, x = xp.asarray([[0.5], [7.0], [30.0]]), xp.linspace(0.1, 50, 7)
    both = xp.value_and_grad(lambda a: xp.sum(x * special.gammainc(a, x)))
    expected = both(a)
    monkeypatch.setattr(special._calling, "_LONG_BLOCK", 11)
    xp.testing.assert_close(both(a), expected)


def test_a_compiled_tail_stores_about_as_much_as_its_result():
    x = xp.ones(10**6)
    stored = re.search(r"(\d+) bytes of temporaries", str(xp.jit(special.gammainc).explain(x, x)))
    assert int(stored[1]) < 3 * 8 * x.size


def test_exact_values():
    assert ours("gamma", np.arange(1, 24)).tolist() == [math.factorial(n) for n in range(23)]
    assert_array_equal(ours("gammaln", [1, 2]), [0, 0])
    assert ours("betaln", 1, 1) == 0


def test_huge_parameters_give_the_normal_distribution():
    z = np.array([-6.0, -1, 0, 3])
    assert_allclose(ours("gammainc", 2.0**80, 2.0**80 + z * 2.0**40), theirs("ndtr", z), rtol=1e-9)
    assert_allclose(ours("betainc", 2.0**81, 2.0**81, 0.5 + z * 2.0**-42), theirs("ndtr", z), rtol=1e-9)
    assert_allclose(ours("stdtr", INF, z), theirs("ndtr", z), rtol=1e-14)


@pytest.mark.parametrize("name", ["gamma", "psi", "log_ndtr", "xlog1py"])
def test_complex_arguments(name):
    parts = np.array([-100.3, -9, -2.5, -0.504, -1e-9, 0, 1e-20, 0.6, 1, 1.46, 4, 12, 90])
    z = (parts[:, None] + 1j * parts).ravel()
    arguments = [z[::-1], z] if name == "xlog1py" else [z]
    assert_allclose(
        ours(name, *arguments), theirs(name, *arguments), rtol=1e-12 if name != "log_ndtr" else 1e-9, atol=1e-300
    )
    few = [xp.asarray([0.3 + 1j, -2.2 - 0.4j])] * len(arguments)
    xp.testing.check_grads(getattr(special, name), *few)


def test_scipys_ways_to_call():
    x = xp.asarray([0.5, 2.0], dtype=xp.float32, device="sim:gpu")
    orders = xp.asarray([[0], [2], [12]], device="sim:gpu")
    for n, host in ((orders, xp.to_numpy(orders)), (0, 0), (2, 2), (12, 12), (np.int8(1), 1), ([1, 2], [1, 2])):
        found = special.polygamma(n, x)
        assert (found.dtype, found.device) == (x.dtype if isinstance(n, int) else xp.float64, x.device)
        assert_allclose(xp.to_numpy(found), theirs("polygamma", host, [0.5, 2.0]), rtol=1e-7)
    out = xp.zeros((3, 2), device="sim:gpu")
    assert special.betainc(orders, x, 0.5, out=out) is out
    assert_allclose(xp.to_numpy(out), theirs("betainc", [[0], [2], [12]], [0.5, 2.0], 0.5), rtol=1e-14)
    assert special.gammainc(xp.ones((0, 2)), 1).shape == (0, 2)
    assert special.digamma is special.psi
    with pytest.raises(TypeError, match="gammaln: expected real numbers"):
        special.gammaln(1j)
    with pytest.raises(ValueError, match=r"betainc: shapes .* do not broadcast"):
        special.betainc(xp.ones(2), 1, xp.ones(3))


POINTS = {
    "gammaln": [1e-9, 1, 2, 1e9, -2.5],
    "gamma": [1e-9, 3, 100, -2.5],
    "psi": [1e-9, 1, 1e9, -0.5, -3.001],
    "ndtri": [1e-100, 0.3, 1 - 1e-9],
    "erfinv": [0, 0.5, -1 + 1e-9],
    "i0": [0, -3, 8.5, 600],
    "i1": [0, -3, 8.5, -600],
    "i0e": [1e-3, -3, 9, 1e6],
    "i1e": [1e-3, -3, 9, 1e6],
    "xlog1py": [(0, 0.5), (2, -0.999)],
    "betaln": [(1, 1), (0.5, 1e9), (1e6, 1e7), (10, 10), (-2.5, 20)],
    "gammainc": [(1, 1e-30), (2, 1e-200), (0.5, 0.5), (3, 3), (30, 2), (200, 190)],
    "gammaincc": [(0.01, 0.5), (3, 80)],
    "betainc": [(2, 3, 0.4), (0.5, 0.5, 0.01), (30, 60, 0.33)],
    "betaincc": [(2, 300, 0.4)],
    "chdtr": [(3, 2)],
    "chdtrc": [(3, 200)],
    "stdtr": [(3, -2)],
    "stdtrit": [(3, 0.01)],
}


def derivative(function, positions):
    for at in positions:
        function = xp.grad(lambda *arguments, inner=function: xp.sum(inner(*arguments)), at)
    return function


def true_derivative(name, point, positions):
    units = [min(1, abs(each)) or 1 for each in point]

    def moved(*steps):
        return TRUTH[name](*[each + unit * step for each, unit, step in zip(point, units, steps)])

    with mpmath.workdps(25):
        orders = [positions.count(at) for at in range(len(point))]
        found = mpmath.diff(moved, [0] * len(point), orders, h=mpmath.mpf(1e-18), addprec=20)
        return float(found / mpmath.fprod(units[at] for at in positions))


@pytest.mark.parametrize("name", POINTS)
def test_derivatives_to_second_order(name):
    points = np.array(POINTS[name], float).reshape(len(POINTS[name]), -1)
    every = range(points.shape[1])
    # These only rearrange the arguments of `gammainc`, `gammaincc` and `betainc`, so one mixed derivative will do.
    is_derived = name in ("betaincc", "chdtr", "chdtrc")
    second = [(0, every[-1])] if is_derived else itertools.combinations_with_replacement(every, 2)
    for positions in [*zip(every), *second]:
        found = derivative(getattr(special, name), positions)(*map(xp.asarray, points.T))
        expected = [true_derivative(name, point, positions) for point in points.tolist()]
        assert_allclose(xp.to_numpy(found), expected, rtol=1e-10, atol=1e-280, err_msg=str(positions))


@pytest.mark.parametrize(
    ("name", "positions", "arguments", "expected"),
    [
        ("gammainc", [1], ([0.5, 1, 2, 2, -1], [0, 0, 0, INF, 1]), [INF, 1, 0, 0, NAN]),
        ("gammainc", [1, 1], ([1, 2, 3], [0, 0, 0]), [-1, 1, 0]),
        ("betainc", [2], ([0.5, 1, 2, 2], [2, 2, 1, 1], [0, 0, 1, 2]), [INF, 2, 2, NAN]),
        ("betainc", [1, 2], ([1], [3], [0]), [1]),
        ("stdtr", [1], ([1, 1], [0, INF]), [1 / math.pi, 0]),
        ("stdtrit", [1], ([1], [0.5]), [math.pi]),
        ("polygamma", [1], ([0, 1], [1, 1]), scipy.special.polygamma([1, 2], 1)),
        ("betaln", [0], ([0, NAN], [1, 1]), [-INF, NAN]),
        ("ndtri", [0], ([1, 2],), [INF, NAN]),
        ("log_ndtr", [0], ([-INF, INF],), [INF, 0]),
    ],
)
def test_derivatives_at_the_edges(name, positions, arguments, expected):
    found = derivative(getattr(special, name), positions)(*[xp.asarray(each, dtype=xp.float64) for each in arguments])
    assert_allclose(xp.to_numpy(found), expected, rtol=1e-14)


@pytest.mark.parametrize("name", ["gammaln", "gamma", "psi", "polygamma", "betaln", "gammainc", "betainc", "i1e"])
def test_through_scipy_under_jit_and_grad(name):
    *parameters, x = [xp.asarray(each) for each in samples(name, np.float64, 4)]
    function = functools.partial(getattr(scipy.special, name), *parameters)

    def total(x):
        values = function(x)
        return xp.sum(xp.where(xp.isfinite(values), values, 0.0)), values

    with np.errstate(all="ignore"):
        slopes, values = xp.grad(total, has_aux=True)(x)
    for found, expected in zip(xp.jit(xp.grad(total, has_aux=True))(x), (slopes, values)):
        assert_allclose(xp.to_numpy(found), xp.to_numpy(expected), rtol=1e-10, atol=1e-300)


@pytest.mark.parametrize(
    "call",
    [
        scipy.stats.ttest_ind,
        lambda x, y: scipy.stats.ttest_ind(x, y, equal_var=False).confidence_interval(),
        scipy.stats.pearsonr,
        lambda x, y: scipy.stats.normaltest(x),
    ],
    ids=["ttest_ind", "its interval", "pearsonr", "normaltest"],
)
def test_scipys_tests_on_a_gpu(call):
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    with xp.default_device("sim:gpu"):
        found = call(xp.asarray(x), xp.asarray(y))
    assert {each.device for each in found} == {xp.Device("sim:gpu")}
    assert_allclose([float(each) for each in found], list(call(x, y)), rtol=1e-12)

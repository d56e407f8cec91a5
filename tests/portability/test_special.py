import itertools
import math

import mpmath
import numpy as np
import pytest
import scipy.special

import xparray as xp
from benchmarks.special_cases import samples, true_values, ulp_errors
from xparray import special
from xparray.special._calling import LARGE

BINARY = ("xlogy", "rel_entr", "xlog1py")
SIMPLE = ("expit", "log_expit", "logit", "entr", "erf", "erfc", "ndtr", "log_ndtr", "ndtri", *BINARY)
SUMS = ("logsumexp", "softmax", "log_softmax")
EDGES = [-np.inf, -1e30, -2.0, -0.0, 0.0, 1e-40, 0.25, 0.5, 1.0, 3.0, 1e30, np.inf, np.nan]
RUNS = pytest.mark.parametrize("run", [lambda f: f, xp.jit], ids=["eager", "jit"])


def agrees(name, *args, run=lambda f: f, device="sim:lazy", rtol=1e-14, **options):
    def moved(value):
        return xp.asarray(value, device=device) if isinstance(value, np.ndarray) else value

    with np.errstate(all="ignore"):
        expected = getattr(scipy.special, name)(*args, **options)
    found = run(getattr(special, name))(*map(moved, args), **{key: moved(each) for key, each in options.items()})
    for ours, theirs in zip(xp.tree.leaves(found), xp.tree.leaves(expected), strict=True):
        assert ours.device == xp.Device(device)
        np.testing.assert_allclose(xp.to_numpy(ours), theirs, rtol=rtol, atol=1e-44, strict=True)


@RUNS
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SIMPLE)
def test_accuracy_into_the_tails(name, dtype, run):
    arguments = samples(name, dtype)
    function = run(getattr(special, name))
    found = xp.to_numpy(function(*map(xp.asarray, arguments)))
    assert found.dtype == dtype
    assert ulp_errors(found, true_values(name, arguments)).max() <= 6

    # The same shape again, so the same kernel.
    edges = np.array(list(itertools.product(EDGES, repeat=len(arguments))), dtype).T
    columns = [np.resize(column, found.shape) for column in edges]
    agrees(name, *columns, run=lambda _: function, device="cpu", rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", [*SIMPLE, *SUMS])
def test_integers_and_scalars_are_cast(name):
    count = 1 + (name in BINARY)
    agrees(name, *[np.arange(3)] * count)
    agrees(name, *[1] * count, device="cpu")
    agrees(name, *[[0.25, 1]] * count, device="cpu")
    for data in ([True, False], [1, 2]):
        assert getattr(special, name)(*[xp.asarray(data, device="sim:float32")] * count).dtype == xp.float32


@pytest.mark.parametrize("name", BINARY)
def test_mixed_operands(name):
    single = np.float32([0.5, 2])
    agrees(name, np.arange(3)[:, None], single)
    agrees(name, single, np.float64([3]))
    assert getattr(special, name)(2, xp.asarray(single)).dtype == xp.float32


@pytest.mark.parametrize("name", ["erf", "erfc", "ndtr"])
def test_complex_error_functions(name):
    parts = np.array([-9, -2.5, -0.9, -1e-9, 0, 1e-20, 0.6, 1, 4])
    z = (parts[:, None] + 1j * parts).ravel()
    agrees(name, np.append(z, [1e200 + 1j, -np.inf + 0j, np.nan]), rtol=1e-13)
    agrees(name, z[abs(z) < 5].astype(np.complex64), device="sim:float32", rtol=5e-6)


def test_complex_xlogy():
    agrees("xlogy", np.array([0, 1, 2j, 0, 3]), np.array([0, 0, -1 + 1j, np.nan, 2]))


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)], ids=str)
def test_sums_over_axes(name, axis):
    x = np.random.default_rng(0).normal(size=(3, 4, 5)) + 1000
    agrees(name, x, axis=axis)
    if name == "logsumexp":
        agrees(name, x + 1j * x[::-1], axis=axis, rtol=1e-12)


@RUNS
@pytest.mark.parametrize("name", SUMS)
def test_sums_of_extreme_values(name, run):
    agrees(name, np.array(list(itertools.product([-np.inf, -800, -50, 0, 800, np.inf, np.nan], repeat=3))), 1, run=run)


@pytest.mark.parametrize("return_sign", [False, True])
def test_weighted_logsumexp(return_sign):
    exponents, weights = [-np.inf, -50, 0, 1, 900, np.inf], [-2, -1, 0, 1e-30, 1]
    rows = np.array(list(itertools.product(exponents, exponents, weights, weights)))
    # SciPy's fallback for infinite results forgets that it left out terms of weight zero, and it overflows.
    rows = rows[~((rows[:, :2] >= 900).any(1) & ((rows[:, 2:] == 0).any(1) | (rows[:, :2] >= 900).all(1)))]
    agrees("logsumexp", rows[:, :2], axis=1, b=rows[:, 2:], return_sign=return_sign)
    agrees("logsumexp", np.array([np.nan, np.inf, 1]), b=np.array([0, 0, 2]), return_sign=return_sign)
    agrees("logsumexp", np.array([np.inf, np.inf]), b=np.array([2, -1]), return_sign=return_sign)
    agrees("logsumexp", np.array([0.0, 1.0]), b=np.array([np.inf, 1]), return_sign=return_sign)
    agrees("logsumexp", np.array([1 + 3j, 2 - 3j]), b=np.array([[1], [-2j]]), axis=1, return_sign=return_sign)
    agrees("logsumexp", np.zeros((2, 0)), axis=1, return_sign=return_sign)
    agrees("logsumexp", np.ones((2, 3)), axis=1, keepdims=True, return_sign=return_sign)


@pytest.mark.parametrize("name", ["expit", "xlogy", "logsumexp"])
def test_large_arrays_are_compiled_and_agree(name):
    x = np.random.default_rng(0).uniform(0, 1, (LARGE // 64 + 3, 64))
    agrees(name, *[x, x[0]][: 1 + (name in BINARY)])


@pytest.mark.parametrize("name", [*SIMPLE, *SUMS])
def test_gradients_to_second_order(name):
    x = [0.1, 0.25, 0.5, 0.8] if name in ("logit", "entr", "ndtri", *BINARY) else [-3.0, 0.0, 0.7, 0.7]
    arguments = [x, [0.7, 0.25, 0.1, 2.0]][: 1 + (name in BINARY)]
    xp.testing.check_grads(getattr(special, name), *map(xp.asarray, arguments), order=2)


def test_gradients_of_weighted_and_complex_forms():
    a, b = xp.asarray([0.0, 0.5, 0.5, 2.0]), xp.asarray([1.0, -0.5, 0.3, 0.0])
    for scale in (1.0, 10.0):
        xp.testing.check_grads(lambda a, b: special.logsumexp(a, b=b), a, b * scale, order=2)
    xp.testing.check_grads(special.erf, xp.asarray([0.3 + 0.1j, -1 + 1j]))


def test_gradients_at_the_edges():
    def slope(function, *values):
        return xp.to_numpy(xp.grad(lambda x: xp.sum(function(x)))(xp.asarray(values)))

    np.testing.assert_allclose(slope(special.expit, -800.0, -40, 0, 40), [0, math.exp(-40), 0.25, math.exp(-40)])
    np.testing.assert_allclose(slope(special.log_expit, -800.0, 0, 40), [1, 0.5, math.exp(-40)])
    np.testing.assert_allclose(slope(special.ndtr, -30.0), [float(mpmath.npdf(30))], rtol=1e-12)
    np.testing.assert_allclose(slope(lambda x: special.xlogy(x, 2.0), 0.0), [math.log(2)])
    np.testing.assert_array_equal(slope(lambda y: special.xlogy(0.0, y), 0.0, 2.0), [0, 0])
    np.testing.assert_array_equal(slope(special.logsumexp, -np.inf, 3, 3), [0, 0.5, 0.5])
    np.testing.assert_array_equal(slope(special.logsumexp, -np.inf, -np.inf), [0, 0])


def test_out():
    out = xp.ones(2)
    assert special.expit(xp.zeros(2), out=out) is out
    assert xp.all(out == 0.5)
    with pytest.raises(ValueError, match=r"expit: out must have shape \(3,\)"):
        special.expit(xp.ones(3), out)
    assert xp.all(out == 0.5)


def test_bad_input():
    with pytest.raises(TypeError, match="expit: expected real numbers"):
        special.expit(1j)
    with pytest.raises(ValueError, match="xlogy: the arrays are on different devices"):
        special.xlogy(xp.ones(1), xp.ones(1, device="sim:gpu"))
    with pytest.raises(ValueError, match=r"rel_entr: shapes \(2,\) and \(3,\) do not broadcast"):
        special.rel_entr(xp.ones(2), xp.ones(3))
    with pytest.raises(ValueError, match="softmax: axis 1 is out of range"):
        special.softmax(xp.ones(2), axis=1)

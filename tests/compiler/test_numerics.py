"""Fused ops give eager's bits on the hardest operands, and reductions keep their accuracy."""

import itertools
import math

import numpy as np
import pytest

import xparray as xp
from tests.compiler.random_programs import assert_identical, check_program
from tests.compiler.support import counts
from xparray._compiler.llvm.arithmetic import LOWERINGS
from xparray._core.ops import OPS, Elementwise

REAL = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
FUNCTIONS = [name for name, op in OPS.items() if type(op) is Elementwise and name != "where" and hasattr(xp, name)]
APPROXIMATE = {op.name for op, row in LOWERINGS.items() if row.formula} - {"nextafter", "remainder", "floor_divide"}


def hard_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if "int" in dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        near = [low, low + 1, -65, -7, -2, -1, 0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 65, high - 1, high]
        return np.array([value for value in near if low <= value <= high], dtype)
    info = np.finfo(dtype)
    positive = [0.0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 1e10, info.max, math.inf]
    return np.array([*positive, *[-value for value in positive], math.nan], dtype)


@pytest.mark.parametrize("dtype", REAL)
def test_every_elementwise_function(dtype):
    names = [name for name in FUNCTIONS if xp.DType(dtype) in OPS[name].accepts.members]
    x, y = (xp.asarray(each.ravel()) for each in np.meshgrid(*[hard_values(dtype)] * 2))

    def everything(x, y):
        results = {}
        for name in names:
            function = getattr(xp, name)
            operands = (x, y & 63 if name == "pow" and "int" in dtype else y)[: function.__code__.co_argcount]
            results[name] = function(*operands)
        return results

    with np.errstate(all="ignore"):
        expected = everything(x, y)
    jitted = xp.jit(everything)
    assert counts(jitted, x, y)[1] == dtype.startswith("int")  # the check of `pow`'s exponent
    for name, actual in jitted(x, y).items():
        if "float" in dtype and name in APPROXIMATE:
            tiny, eps = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).eps
            np.testing.assert_allclose(
                xp.to_numpy(actual), xp.to_numpy(expected[name]), 6 * eps, 4 * tiny, err_msg=name
            )
        elif "float" in dtype and name in ("maximum", "minimum"):
            assert_identical(actual + 0, expected[name] + 0)
        else:
            assert_identical(actual, expected[name])


@pytest.mark.parametrize("source", REAL)
def test_every_cast(source):
    data = hard_values(source)
    fits = data[(data >= 0) & (data < 100)] if "float" in source else data

    def casts(x, small):
        return [xp.astype(small if "int" in name else x, xp.DType(name)) for name in REAL]

    arrays = xp.asarray(data), xp.asarray(fits)
    with np.errstate(all="ignore"):
        for actual, expected in zip(xp.jit(casts)(*arrays), casts(*arrays)):
            assert_identical(actual, expected)


def test_a_cast_out_of_range_is_safe_as_an_index():
    x = xp.arange(5.0)
    with pytest.raises(IndexError):
        xp.jit(lambda x, i: x[xp.astype(i, xp.int64)])(x, xp.asarray([math.nan, 1e300, -math.inf]))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_integer_constants(dtype):
    def f(x):
        return [op(x, k) for op in (xp.floor_divide, xp.remainder, xp.bitwise_right_shift) for k in (1, 4, 7, 100)]

    x = xp.asarray(hard_values(dtype))
    for actual, expected in zip(xp.jit(f)(x), f(x)):
        assert_identical(actual, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_constant_exponents_keep_the_special_cases(dtype):
    def f(x):
        return [x**exponent for exponent in (0, 1, 2, 3, 4, -1, 0.5, -0.5)]

    x = xp.asarray(hard_values(dtype))
    with np.errstate(all="ignore"):
        for actual, expected in zip(*[map(xp.to_numpy, each) for each in (xp.jit(f)(x), f(x))]):
            np.testing.assert_allclose(actual, expected, 4 * np.finfo(dtype).eps)
            np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def test_multiply_and_add_round_separately():
    x = xp.asarray(np.random.default_rng(0).standard_normal(1000))
    assert_identical(xp.jit(lambda x: x * x - x / 3)(x), x * x - x / 3)


@pytest.mark.parametrize(("shape", "axis"), [((3_000_001,), 0), ((40, 100_000), 1), ((300_000, 5), 0), ((3000, 40), 0)])
def test_sums_are_as_accurate_as_pairwise(shape, axis):
    data = np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
    total = xp.jit(xp.sum)(data, axis=axis)
    np.testing.assert_allclose(total, data.sum(axis, np.float64), rtol=3e-7)


def test_long_sums_keep_infinities_and_nan():
    total = xp.jit(xp.sum)
    for first, last in itertools.product([math.inf, -math.inf, math.nan, 1.0], repeat=2):
        data = np.ones(5000)
        data[[0, -1]] = first, last
        np.testing.assert_equal(total(data), first + last + 4998)


@pytest.mark.parametrize("seed", range(150))
def test_random_program(seed):
    check_program(seed)


@pytest.mark.parametrize("axis", [(), 0, 1, None])
def test_a_sum_of_negative_zeros_is_positive(axis):
    def signs(x):
        return xp.signbit(xp.sum(x, axis=axis))

    x = xp.full((1, 9), -0.0)
    assert not xp.any(signs(x)) and not xp.any(xp.jit(signs)(x))

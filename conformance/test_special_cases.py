"""Every special case of the standard, through functions, operators and in-place operators.

Libraries pick a loop by the operands' form, so each binary case is also tried with a Python scalar, a 0-d array and
a broadcast array on either side.
"""

import itertools
from math import inf, nan

import numpy as np
import pytest

import xparray as xp
from conformance.special_cases import COMPLEX_UNARY, GRID, REAL_BINARY, REAL_UNARY, Part, complex_case, look_up
from conformance.standard import COMPLEX, FLOATING, IN_PLACE, NUMERIC, OPERATORS, REAL_FLOATING, accumulated
from conformance.support import JIT, array, assert_array, assert_values, evaluate, function_named, read

PAIRS = list(itertools.product(GRID, GRID))
# Each scalar is another kernel under jit, so only those that invite a shortcut are tried there.
SCALAR_POSITIONS = [
    position for position, value in enumerate(GRID) if not JIT or value in (0.0, 0.5, 1.0, -1.0, 2.0, -inf)
]


class Expected:
    """The specified results over a grid of inputs, as arrays."""

    def __init__(self, inputs, results, shape=-1):
        self.inputs = np.array([str(each) for each in inputs]).reshape(shape)
        self.specified = np.array([parts is not None for parts in results]).reshape(shape)
        count = max(len(parts) for parts in results if parts)
        table = np.array([parts or [Part(0.0)] * count for parts in results], dtype=float)
        self.parts = table.reshape(*self.inputs.shape, count, len(Part._fields))

    def check(self, result, where=..., nan_has_sign=False):
        values, parts = read(result), self.parts[where]
        components = [values.real, values.imag] if values.dtype.kind == "c" else [values]
        assert (*values.shape, len(components)) == parts.shape[:-1]
        wrong = np.zeros(values.shape, bool)
        for position, actual in enumerate(components):
            wanted, any_sign, approximate = np.moveaxis(parts[..., position, :], -1, 0)
            actual = actual.astype(float) if actual.dtype == bool else actual
            wanted = wanted.astype(actual.dtype)
            slack = np.where(approximate, 4 * np.finfo(actual.dtype).eps * np.abs(wanted), 0)
            size_is_right = (np.abs(actual) == np.abs(wanted)) | (np.abs(np.abs(actual) - np.abs(wanted)) <= slack)
            size_is_right |= np.isnan(actual) & np.isnan(wanted)
            sign_is_free = (any_sign != 0) | (np.isnan(wanted) & (not nan_has_sign))
            wrong |= ~(size_is_right & (sign_is_free | (np.signbit(actual) == np.signbit(wanted))))
        wrong &= self.specified[where]
        rows = zip(self.inputs[where][wrong], values[wrong], parts[wrong][..., 0].tolist())
        assert not wrong.any(), "\n".join(f"{given}: got {got}, expected {right}" for given, got, right in rows)


def spellings(name):
    return [function_named(name), OPERATORS[name]] if name in OPERATORS and not JIT else [function_named(name)]


def complex_grid(dtype):
    return np.array([complex(a, b) for a, b in PAIRS], dtype)


@pytest.mark.parametrize("name", REAL_UNARY)
def test_real_unary(name):
    expected = Expected(GRID, [look_up(REAL_UNARY[name], x) for x in GRID])
    for dtype, function in itertools.product(REAL_FLOATING, spellings(name)):
        expected.check(evaluate(function, array(GRID, dtype)))
        if not JIT:
            expected.check(xp.stack([function(array(x, dtype)) for x in GRID]))


@pytest.mark.parametrize("name", COMPLEX_UNARY)
def test_complex_unary(name):
    expected = Expected(PAIRS, [complex_case(name, a, b) for a, b in PAIRS])
    for dtype, function in itertools.product(COMPLEX, spellings(name)):
        values = complex_grid(dtype)
        expected.check(evaluate(function, array(values)))
        if not JIT:  # alone, a value has no neighbour to send the call down a careful path
            expected.check(xp.stack([function(z) for z in array(values)]))


@pytest.mark.parametrize("dtype", REAL_FLOATING)
@pytest.mark.parametrize("name", REAL_BINARY)
def test_real_binary(name, dtype):
    size = len(GRID)
    expected = Expected(PAIRS, [look_up(REAL_BINARY[name], a, b) for a, b in PAIRS], (size, size))
    grid = np.array(GRID, dtype)
    firsts, seconds = np.meshgrid(grid, grid, indexing="ij")

    def check(function, x1, x2, where=...):
        expected.check(evaluate(function, x1, x2), where, nan_has_sign=name == "copysign")

    def as_0d(value):
        return array(value, dtype)

    for function in spellings(name):
        check(function, array(firsts), array(seconds))
        check(function, array(grid[:, None]), array(grid))
    if name in IN_PLACE:
        check(IN_PLACE[name], array(firsts), array(seconds))

    # The operator reaches the function's own code, and reflection besides.
    function = OPERATORS.get(name, function_named(name))
    forms = [float] if JIT else [float, as_0d, lambda value: array([value], dtype)]
    for position, form in itertools.product(SCALAR_POSITIONS, forms):
        single = form(GRID[position])
        check(function, array(grid), single, np.s_[:, position])
        check(function, single, array(grid), np.s_[position, :])
        if name in IN_PLACE and not JIT:
            check(IN_PLACE[name], array(grid), single, np.s_[:, position])


@pytest.mark.parametrize("dtype", REAL_FLOATING)
def test_powers_with_a_python_integer_or_a_0d_base(dtype):
    for exponent in (-2, -1, 0, 1, 2, 3):
        expected = Expected(GRID, [look_up(REAL_BINARY["pow"], x, float(exponent)) for x in GRID])
        for function in (xp.pow, IN_PLACE["pow"]):
            expected.check(evaluate(function, array(GRID, dtype), exponent))
    for function in (xp.pow, IN_PLACE["pow"]):
        assert_array(evaluate(function, array(-0.0, dtype), 0.5), 0.0, dtype)
        assert_array(evaluate(function, array(-inf, dtype), array(0.5, dtype)), inf, dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_binary(dtype):
    edges = (0.0, -0.0, 1.5, -1.5, inf, -inf, nan)
    values = np.array([complex(a, b) for a in edges for b in edges], dtype)
    x1, x2 = np.meshgrid(values, values)
    for name in ("add", "subtract"):
        by_parts = np.empty_like(x1)
        by_parts.real, by_parts.imag = OPERATORS[name](x1.real, x2.real), OPERATORS[name](x1.imag, x2.imag)
        for function in (*spellings(name), IN_PLACE[name]):
            assert_array(evaluate(function, array(x1), array(x2)), by_parts)
    equal = (x1.real == x2.real) & (x1.imag == x2.imag)
    for name, answer in (("equal", equal), ("not_equal", ~equal)):
        for function in spellings(name):
            assert_array(evaluate(function, array(x1), array(x2)), answer)
    undefined = [complex(nan, nan)]
    for name in ("multiply", "divide", "pow"):
        for function in (*spellings(name), IN_PLACE[name]):
            assert_array(evaluate(function, array(undefined, dtype), array(undefined, dtype)), undefined, dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_the_sign_of_zero_picks_the_side_of_a_branch_cut(dtype):
    on_real_axis = {"sqrt": -4, "log": -4, "log2": -4, "log10": -4, "log1p": -4, "acosh": -4, "asin": 4, "atanh": 4}
    for name, point in (*on_real_axis.items(), ("acos", 4)):
        above, below = read(evaluate(function_named(name), array([complex(point, 0.0), complex(point, -0.0)], dtype)))
        assert below == np.conj(above)
        assert (above.imag < 0) if name == "acos" else (above.imag > 0), name
    for name in ("asinh", "atan"):
        right, left = read(evaluate(function_named(name), array([complex(0.0, 4), complex(-0.0, 4)], dtype)))
        assert left == -np.conj(right)
        assert right.real > 0, name


@pytest.mark.parametrize("dtype", REAL_FLOATING)
def test_clip_spreads_nan(dtype):
    x = array([nan, 1, 1, 5], dtype)
    low, high = array([0, nan, 0, 0], dtype), array([2, 2, nan, 2], dtype)
    assert_array(evaluate(xp.clip, x, low, high), [nan, nan, nan, 2], dtype)
    assert_array(evaluate(xp.clip, x, 2.0, 3.0), [nan, 2, 2, 3], dtype)
    for bounds in ((nan, 2.0), (0.0, nan), (nan, None), (None, nan)):
        assert_array(evaluate(xp.clip, x, *bounds), [nan] * 4, dtype)


@pytest.mark.parametrize("name", ["max", "min", "mean", "std", "var", "sum", "prod"])
def test_reductions_spread_nan(name):
    for dtype, size in itertools.product(REAL_FLOATING, (3, 37)):
        # Row i has its NaN at position i, and the last row has none.
        values = np.where(np.eye(size + 1, size), nan, 1).astype(dtype)
        for x, axis in ((array(values), 1), (array(values.T.copy()), 0)):
            assert np.isnan(read(evaluate(function_named(name), x, axis=axis))).tolist() == [True] * size + [False]


@pytest.mark.parametrize("dtype", NUMERIC)
def test_reductions_of_nothing(dtype):
    x = array(np.empty((2, 0)), dtype)
    assert_array(evaluate(xp.sum, x, axis=1), [0, 0], accumulated(dtype))
    assert_array(evaluate(xp.prod, x, axis=1), [1, 1], accumulated(dtype))
    assert_array(evaluate(xp.linalg.trace, x), 0, accumulated(dtype))
    assert_array(evaluate(xp.all, x), True)
    assert_array(evaluate(xp.any, x), False)
    if dtype in FLOATING:
        assert_array(evaluate(xp.mean, x), complex(nan, nan) if dtype in COMPLEX else nan, dtype)
    if dtype in REAL_FLOATING:
        assert_array(evaluate(xp.std, x, axis=1), [nan, nan], dtype)
        assert_array(evaluate(xp.var, x), nan, dtype)


@pytest.mark.parametrize("dtype", REAL_FLOATING)
def test_accumulation_is_successive_arithmetic(dtype):
    assert_array(evaluate(xp.cumulative_sum, array([1, inf, -inf, 1], dtype)), [1, inf, nan, nan], dtype)
    assert_array(evaluate(xp.cumulative_prod, array([-1, 0, inf, 1], dtype)), [-1, -0.0, nan, nan], dtype)
    assert_array(evaluate(xp.sum, array([[inf, 1], [inf, -inf]], dtype), axis=1), [inf, nan], dtype)
    assert_array(evaluate(xp.prod, array([[-1, 0], [inf, 0]], dtype), axis=1), [-0.0, nan], dtype)
    assert_array(evaluate(xp.linalg.trace, array([[inf, nan], [nan, 1]], dtype)), inf, dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_the_parts_of_a_complex_mean_are_independent(dtype):
    for edge in (nan, inf, -inf):
        x = array([[complex(edge, 1), 3j], [complex(1, edge), 3]], dtype)
        assert_array(evaluate(xp.mean, x, axis=1), [complex(edge, 2), complex(2, edge)], dtype)


@pytest.mark.parametrize("dtype", FLOATING)
def test_what_counts_as_nonzero(dtype):
    values = [0.0, -0.0, nan, inf, -inf, 2.0**-100] + ([1j, complex(0, nan)] if dtype in COMPLEX else [])
    truth = np.arange(len(values)) >= 2
    x = array(values, dtype)
    assert_array(evaluate(xp.astype, x, xp.bool), truth)
    assert_array(evaluate(xp.all, x[:, None], axis=1), truth)
    assert_array(evaluate(xp.any, x[:, None], axis=1), truth)
    assert_array(evaluate(xp.count_nonzero, x), truth.sum(), "int64")
    assert_array(xp.nonzero(x)[0], np.flatnonzero(truth))
    assert [bool(element) for element in x] == truth.tolist()


@pytest.mark.parametrize("dtype", FLOATING)
def test_nans_are_distinct_and_zeros_are_one_value(dtype):
    undefined = complex(1, nan) if dtype in COMPLEX else nan
    values = np.array([undefined, 0.0, undefined, -0.0, 2], dtype)
    found = [read(part) for part in xp.unique_all(array(values))]
    unique, first, inverse, counts = found
    assert sorted(zip(first.tolist(), counts.tolist())) == [(0, 1), (1, 2), (2, 1), (4, 1)]
    assert_values(unique[inverse], values, ulps=1)
    assert inverse[0] != inverse[2]
    assert xp.unique_values(array(values)).shape == (4,)
    assert sorted(read(xp.unique_counts(array(values)).counts)) == [1, 1, 1, 2]
    assert len(set(read(xp.unique_inverse(array(values)).inverse_indices))) == 4


@pytest.mark.parametrize("dtype", FLOATING)
def test_slogdet_of_a_singular_matrix(dtype):
    sign, logarithm = map(read, evaluate(xp.linalg.slogdet, array([[1, 0], [0, 0]], dtype)))
    assert (sign, logarithm) == (0, -inf)

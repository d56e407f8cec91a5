"""Valid inputs on which NumPy, or a thin wrapper of it, departs from the standard."""

import cmath
import math
from math import inf, nan

import mpmath
import numpy as np
import pytest

import xparray as xp
from conformance.standard import COMPLEX, INTEGER, REAL, REAL_FLOATING, as_complex, as_real
from conformance.support import array, assert_array, evaluate, function_named, read


@pytest.mark.parametrize("dtype", REAL_FLOATING)
def test_a_half_power_is_not_a_square_root(dtype):
    for size in (1, 50):  # long arrays take vector loops
        for half in (0.5, array(0.5, dtype), array([0.5], dtype), xp.broadcast_to(array(0.5, dtype), (2 * size,))):
            x = array([-0.0, -inf] * size, dtype)
            assert_array(evaluate(xp.pow, x, half), [0.0, inf] * size, dtype)
            x **= half
            assert_array(x, [0.0, inf] * size, dtype)
    assert_array(evaluate(xp.pow, array([-0.0, -inf], dtype), array(0.5, "float32")), [0.0, inf], dtype)
    assert_array(
        evaluate(xp.pow, array([[-0.0, -inf]] * 2, dtype), array([[0.5], [0.5]], dtype)), [[0, inf]] * 2, dtype
    )


@pytest.mark.parametrize("dtype", REAL_FLOATING)
def test_floor_division_with_infinities(dtype):
    assert_array(evaluate(xp.floor_divide, array([inf, 3], dtype), array([2, -inf], dtype)), [inf, -0.0], dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_complex_functions_are_accurate_near_zero(name, dtype):
    points = np.array(
        [cmath.rect(10.0**-power, angle) for power in (1, 3, 6, 12, 20) for angle in (0.6, 2, -2.8)], dtype
    )
    with mpmath.workdps(60):
        exact = np.array([complex(getattr(mpmath, name)(mpmath.mpc(complex(z)))) for z in points], dtype)
    result = evaluate(function_named(name), array(points))
    assert_array(xp.real(result), exact.real, ulps=8)
    assert_array(xp.imag(result), exact.imag, ulps=8)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_no_overflow_on_the_way_to_a_finite_result(dtype):
    real = as_real(dtype)
    for unit in (float(np.finfo(dtype).max) / 8, float(np.finfo(dtype).smallest_normal) * 8):
        z = array([complex(3 * unit, 4 * unit)], dtype)
        assert_array(evaluate(xp.abs, z), [5 * unit], real, ulps=4)
        assert_array(evaluate(xp.hypot, xp.real(z), xp.imag(z)), [5 * unit], real, ulps=4)
        assert_array(evaluate(xp.sign, z), [0.6 + 0.8j], dtype, ulps=4)
        assert_array(evaluate(xp.log1p, z), [cmath.log(complex(z[0])) if unit > 1 else complex(z[0])], dtype, ulps=4)
    assert_array(evaluate(xp.logaddexp, array([1e30, -1e30], real), -1e30), [1e30, -1e30], real)


def test_keywords_have_their_effect():
    assert_array(evaluate(xp.isin, array([1, 3]), 3, invert=True), [True, False])
    assert_array(evaluate(xp.isin, 3, array([1, 3]), invert=True), False)
    assert_array(evaluate(xp.isin, array([1]), xp.arange(0), invert=True), [True])
    assert_array(evaluate(xp.sum, array([100, 100], "int8"), dtype=xp.float32), 200, "float32")
    assert_array(evaluate(xp.sum, array([0.75, 0.75]), dtype=xp.int64), 0)  # the cast comes first
    assert_array(evaluate(xp.cumulative_prod, xp.zeros(0), include_initial=True), [1.0])
    assert_array(evaluate(xp.diff, array([1, 4]), n=0, prepend=array([0])), [0, 1, 4])
    assert evaluate(xp.count_nonzero, xp.ones((2, 3)), keepdims=True).shape == (1, 1)
    assert evaluate(xp.linalg.vector_norm, xp.ones((2, 3)), keepdims=True).shape == (1, 1)


@pytest.mark.parametrize("name", ["std", "var"])
def test_no_degrees_of_freedom_give_nan(name):
    for dtype in REAL_FLOATING:
        for correction in (2, 2.0, 2.5, 100):
            assert_array(evaluate(function_named(name), array([1, 3], dtype), correction=correction), nan, dtype)
        assert_array(evaluate(function_named(name), array(1, dtype), correction=1), nan, dtype)


@pytest.mark.parametrize("dtype", REAL)
def test_descending_sorts_are_stable(dtype):
    assert_array(evaluate(xp.argsort, array([7, 0, 7, 9, 0], dtype), descending=True), [3, 0, 2, 1, 4])
    limits = np.finfo(dtype) if dtype in REAL_FLOATING else np.iinfo(dtype)
    x = array([limits.min, limits.max, limits.min, 1], dtype)  # negation would overflow
    assert_array(evaluate(xp.argsort, x, descending=True), [1, 3, 0, 2])
    assert_array(evaluate(xp.sort, x, descending=True, stable=False), [limits.max, 1, limits.min, limits.min], dtype)
    if dtype in REAL_FLOATING:
        zeros = [0.0, -0.0, -0.0, 0.0, 0.0] * 200  # long enough for vectorised sorts
        for descending in (False, True):
            assert_array(evaluate(xp.sort, array(zeros, dtype), descending=descending), zeros, dtype)


def test_a_scalar_takes_the_dtype_of_the_array():
    x = array([0.1, 0.7], "float32")
    assert_array(evaluate(xp.searchsorted, x, 0.1, side="right"), 1)
    assert_array(evaluate(xp.searchsorted, x, 0.7, side="left"), 1)
    assert_array(evaluate(xp.equal, x, 0.1), [True, False])
    assert_array(evaluate(xp.less, 0.1, x), [False, True])
    assert_array(evaluate(xp.nextafter, x, 0.1), [0.1, np.nextafter(np.float32(0.7), np.float32(0))], "float32")
    assert_array(evaluate(xp.where, x > 0.5, x, 0.1), [0.1, 0.7], "float32")
    assert_array(evaluate(xp.clip, x, 0.1, 0.7), [0.1, 0.7], "float32")
    assert_array(evaluate(xp.multiply, x, 1e300), [inf, inf], "float32")
    assert_array(evaluate(xp.add, x, 2**70), [2.0**70] * 2, "float32")
    assert_array(evaluate(xp.where, x > 0.5, x, 2**70), [2.0**70, 0.7], "float32")
    assert_array(evaluate(xp.full_like, x, 2**70), [2.0**70] * 2, "float32")


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_large_integers_never_pass_through_floats(dtype):
    top = int(np.iinfo(dtype).max)
    values = [top - 2, top - 1, top]
    x = array(values, dtype)
    for name in ("ceil", "floor", "round", "trunc", "sort", "abs", "real", "conj"):
        assert_array(evaluate(function_named(name), x), values, dtype)
    assert_array(evaluate(xp.clip, x, top - 1, top - 1), [top - 1] * 3, dtype)
    assert_array(evaluate(xp.searchsorted, x, top - 1), 1)
    assert_array(evaluate(xp.isin, x, top - 1), [False, True, False])
    assert_array(evaluate(xp.floor_divide, x, 3), [value // 3 for value in values], dtype)
    assert_array(evaluate(xp.pow, array([3], dtype), 39), [3**39], dtype)
    assert_array(evaluate(xp.matmul, x, array([0, 1, 0], dtype)), top - 1, dtype)
    assert_array(evaluate(xp.arange, top - 2, top + 1, dtype=x.dtype), values, dtype)
    assert_array(evaluate(xp.arange, top, top - 3, -1, dtype=x.dtype), values[::-1], dtype)
    assert_array(xp.asarray([top, 1], dtype=x.dtype), [top, 1], dtype)
    assert int(x[2]) == top


def test_ranges():
    assert_array(evaluate(xp.arange, 0, 2**62 + 1, 2**61), [0, 2**61, 2**62])
    assert_array(evaluate(xp.arange, -128, 128, 255, dtype=xp.int8), [-128, 127], "int8")
    assert_array(evaluate(xp.arange, 5, 0, dtype=xp.uint8), [], "uint8")
    assert_array(evaluate(xp.linspace, 0.1, 0.7, 7)[::6], [0.1, 0.7])
    assert_array(evaluate(xp.linspace, 2, 5, 1), [2.0])
    assert_array(evaluate(xp.linspace, 0, 2**70, 2), [0, 2.0**70])
    assert_array(evaluate(xp.linspace, -1e308, 1e308, 3), [-1e308, 0, 1e308])
    assert_array(evaluate(xp.eye, 2, k=2**70), np.zeros((2, 2)))
    assert_array(evaluate(xp.tril, xp.ones((2, 2)), k=2**70), np.ones((2, 2)))
    assert_array(evaluate(xp.roll, xp.arange(3), 3 * 2**70 + 1), [2, 0, 1])


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_default_tolerances_depend_on_the_dtype(dtype):
    x = array([[1, 0], [0, 1e-10]], dtype)
    assert_array(evaluate(xp.linalg.pinv, x), [[1, 0], [0, 0]], dtype, ulps=4, scale=1)
    assert_array(evaluate(xp.linalg.matrix_rank, x), 1)
    wide = xp.astype(x, xp.complex128)
    assert_array(evaluate(xp.linalg.pinv, wide), [[1, 0], [0, 1e10]], "complex128", ulps=2**30, scale=1)
    assert_array(evaluate(xp.linalg.matrix_rank, wide), 2)
    # A singular value equal to the cutoff is dropped.
    assert_array(evaluate(xp.linalg.matrix_rank, array([[1, 0], [0, 0.5]], dtype), rtol=0.5), 1)


@pytest.mark.parametrize("dtype", REAL_FLOATING)
def test_eigenvalues_are_complex_whatever_their_values(dtype):
    for matrix, expected in (([[1, 0], [0, 2]], [1, 2]), ([[0, -1], [1, 0]], [-1j, 1j])):
        values, vectors = evaluate(xp.linalg.eig, array(matrix, dtype))
        assert read(vectors).dtype == as_complex(dtype)
        for found in map(read, (values, evaluate(xp.linalg.eigvals, array(matrix, dtype)))):
            assert found.dtype == as_complex(dtype)
            assert sorted(found, key=lambda z: z.real + z.imag) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("dtype", INTEGER)
def test_every_integer_dtype_counts_and_indexes(dtype):
    x, order = array([5.0, 3.0]), array([1, 0], dtype)
    assert_array(xp.repeat(x, array([2, 1], dtype)), [5.0, 5.0, 3.0])
    assert_array(evaluate(xp.take, x, order), [3.0, 5.0])
    assert_array(evaluate(xp.take_along_axis, x, order), [3.0, 5.0])
    assert_array(evaluate(lambda x, order: x[order], x, order), [3.0, 5.0])
    assert_array(evaluate(xp.searchsorted, x, 4.0, sorter=order), 1)
    # The axis may be longer than the index dtype can count.
    last = array([-1 if dtype[0] == "i" else 127], dtype)
    assert_array(evaluate(xp.take, xp.arange(300), last), [299 if dtype[0] == "i" else 127])


def test_only_a_1d_right_hand_side_is_a_vector():
    a, b = np.stack([np.eye(2), 2 * np.eye(2)]), np.array([[2.0, 4.0], [6.0, 8.0]])
    assert_array(evaluate(xp.linalg.solve, array(a), array(b)), [b, b / 2])
    assert_array(evaluate(xp.linalg.solve, array(a), array(b[0])), [b[0], b[0] / 2])


def test_a_size_of_minus_one_uses_the_whole_half_spectrum():
    signal = np.arange(8.0) ** 2
    assert_array(evaluate(xp.fft.irfftn, array(np.fft.rfft(signal)), s=(-1,), axes=(0,)), signal, ulps=8, scale=64)


def test_only_vecdot_conjugates():
    z = array([1j])
    assert_array(evaluate(xp.vecdot, z, z), 1 + 0j, ulps=1)
    for product in (xp.matmul, xp.linalg.outer, lambda a, b: xp.tensordot(a, b, axes=1)):
        assert read(evaluate(product, z, z)).item() == -1


def test_shifts_past_the_width_of_the_dtype():
    for dtype in INTEGER:
        bits = np.iinfo(dtype).bits
        x = array([1, -1 if dtype[0] == "i" else 0], dtype)
        for count in (bits, array([bits + 1, 127], dtype)):
            assert_array(evaluate(xp.bitwise_left_shift, x, count), [0, 0], dtype)
            assert_array(evaluate(xp.bitwise_right_shift, x, count), [0, int(x[1])], dtype)


def test_rounding_keeps_the_sign_and_is_exact():
    below_half, odd = math.nextafter(0.5, 0), 2.0**52 + 1
    assert_array(evaluate(xp.round, array([below_half, -0.25, odd, 1e308])), [0.0, -0.0, odd, 1e308])
    assert_array(evaluate(xp.round, array([0.5 + 1.5j, complex(-2.5, inf)])), [2j, complex(-2, inf)])
    assert_array(evaluate(xp.ceil, array([-0.25])), [-0.0])


@pytest.mark.parametrize(("value", "dtype"), [(0, "bool"), (1.0, "bool"), (True, "float32"), (-2.0, "int8")])
def test_full_takes_a_value_of_another_kind_that_it_keeps_exactly(value, dtype):
    assert_array(evaluate(xp.full, 2, value, dtype=getattr(xp, dtype)), [value, value], dtype)


@pytest.mark.parametrize(("value", "dtype"), [(2, "bool"), (2.5, "int8"), (inf, "int64"), (1 + 0j, "float64")])
def test_full_refuses_a_value_that_it_would_change(value, dtype):
    with pytest.raises(TypeError, match=f"^full: .*{dtype}"):
        xp.full(2, value, dtype=getattr(xp, dtype))

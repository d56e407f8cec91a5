"""Each correction of CuPy gives the CPU's answer, and the same check fails once that correction is taken out."""

from math import inf, nan

import numpy as np
import pytest

import xparray as xp
from tests.cuda.support import assert_same, compare, on_gpu
from xparray._backends.cupy import kernels
from xparray._backends.cupy.natives import CupyNatives

RNG = np.random.default_rng(0)
DIVIDENDS = np.array([1.0, 1.0, 1e17, 4.0, -0.0, -3.0, inf, 5.0, 0.0])
DIVISORS = np.array([0.1, inf, 3.0, -2.0, 2.0, inf, 2.0, 0.0, -7.0])


def as_on_the_cpu(function, *inputs, **tolerance):
    return lambda: compare(function, *map(np.asarray, inputs), **tolerance)


def by_parts(name, *values):
    """Compare a complex function one component at a time, so that the small one counts, and a zero's sign too."""

    def parts(z):
        result = getattr(xp, name)(z)
        both = xp.stack([xp.real(result), xp.imag(result)])
        return both, xp.signbit(both) & (both == 0)

    return as_on_the_cpu(parts, values, rtol=1e-13)


def raises(error, function, *inputs):
    def check():
        for device in ("cpu", "cuda"):
            arrays = [on_gpu(x, device=device) for x in inputs]
            with pytest.raises(error):
                function(*arrays)
            for array, values in zip(arrays, inputs):
                np.testing.assert_array_equal(xp.to_numpy(array), values)

    return check


def write(x, key, value):
    x[key] = value


def swap_ends(x):
    x[0], x[-1] = x[-1], x[0]


def shifts(function):
    return [
        as_on_the_cpu(function, np.array([5, -5, 5, -5, 1]).astype(dtype), np.array([1, 64, 65, 32, 33], dtype))
        for dtype in ("int8", "int32", "uint64")
    ]


KERNELS = {
    "floor_divide": [as_on_the_cpu(xp.floor_divide, DIVIDENDS, DIVISORS), as_on_the_cpu(lambda x: 1.0 // x, DIVISORS)],
    "remainder": [as_on_the_cpu(xp.remainder, DIVIDENDS, DIVISORS), as_on_the_cpu(lambda x: x % -2.0, DIVIDENDS)],
    "bitwise_left_shift": shifts(xp.bitwise_left_shift)[1:],
    "bitwise_right_shift": shifts(xp.bitwise_right_shift),
    "expm1": [by_parts("expm1", 1e-20 + 1e-20j, 3 - 2j)],
    "log1p": [by_parts("log1p", 1e-20 + 1e-20j, complex(-3, -0.0))],
    **{name: [by_parts(name, complex(inf, nan), complex(nan, -inf), 3 - 2j)] for name in ("log", "log2", "log10")},
    "tanh": [by_parts("tanh", complex(inf, 2), complex(-inf, -2), 1 - 2j)],
    "tan": [by_parts("tan", complex(2, inf), complex(-2, -inf), 1 - 2j)],
    "acosh": [by_parts("acosh", complex(0, nan), 3 - 2j)],
    "pow": [as_on_the_cpu(xp.pow, [1j, 1 + 1j, 0j], [2 + 0j, 3 + 0j, 2 + 0j])],
    "clip": [as_on_the_cpu(xp.clip, [1.0, 5.0, nan, 3.0], [nan, 0.0, 0.0, 0.0], [2.0, nan, 1.0, 2.0])],
}

SINGULAR = np.ones((2, 2))
SPECTRUM = RNG.normal(size=(3, 5)) + 1j * RNG.normal(size=(3, 5))
NANS = np.array([1.0, -nan, 0.0, nan, -0.0, -inf, -nan, 9.0])


def positions(function):
    rows = [[1.0, nan, nan], [nan, 5.0, nan], [2.0, 2.0, 1.0]]
    return [
        as_on_the_cpu(function, [1.0, 0.0, nan, 9.0]),
        as_on_the_cpu(lambda x: function(x, keepdims=True), np.float32(rows)),
        as_on_the_cpu(lambda x: [function(x, axis=axis) for axis in (0, 1)], rows),
    ]


def of_nans(*functions):
    return [as_on_the_cpu(function, NANS.astype(dtype)) for function in functions for dtype in ("f4", "f8")]


METHODS = {
    "argmax": positions(xp.argmax),
    "argmin": positions(xp.argmin),
    "sort": of_nans(xp.sort, lambda x: xp.sort(x, descending=True), xp.unique_values, xp.unique_counts),
    "argsort": of_nans(xp.argsort, xp.unique_all, xp.unique_inverse, lambda x: xp.extra.top_k(x, 4)),
    "pow": [raises(ValueError, xp.pow, [2, 3], [1, -1])],
    "linspace": [as_on_the_cpu(lambda x: xp.linspace(1j, 2 - 3j, 5, device=x.device), 0, rtol=1e-15)],
    "index": [as_on_the_cpu(swap_ends, np.arange(3))],
    "assign_into": [
        as_on_the_cpu(lambda x: write(x, slice(1, 3), -0.0), np.ones(4)),
        as_on_the_cpu(lambda x: write(x, slice(1, None), x[:-1]), np.arange(6)),
    ],
    "gather": [
        raises(IndexError, lambda x, i: x[i], [1, 2, 3], [0, 3]),
        raises(IndexError, lambda x, i: x[i, i], np.ones((5, 2)), [0, -3]),
        raises(IndexError, xp.take_along_axis, [1, 2, 3], np.array([2**64 - 1], np.uint64)),
    ],
    "take": [raises(IndexError, lambda x, i: xp.take(x, i, axis=1), np.ones((5, 2)), [2])],
    "scatter_set_into": [
        raises(IndexError, xp.extra.index_set, [1, 2, 3], [0, 3], 9),
        as_on_the_cpu(xp.extra.index_set, np.zeros(3), [1, -2, 0, 1], [1.0, 2.0, 3.0, 4.0]),
        as_on_the_cpu(lambda x, i, v: xp.extra.index_set(x, (i, i), v), np.zeros((2, 3, 5)), [1, 0, 1], SPECTRUM.real),
    ],
    "scatter_add_into": [
        raises(IndexError, xp.extra.index_add, [1, 2, 3], [3], [1]),
        as_on_the_cpu(xp.extra.index_add, [1j, 2], [0, 0], [1 + 1j, 2j]),
        as_on_the_cpu(xp.extra.index_add, np.int8([100, 2]), [0, 0], np.int8([20, 20])),
        as_on_the_cpu(xp.extra.index_add, np.ones((30, 2), np.uint8), [[1, -29], [5, 1]], np.uint8([200, 7])),
        raises(IndexError, xp.extra.index_add, [1, 2, 3], np.uint64([2**64 - 1]), 1),
    ],
    "scatter_extreme_into": [
        raises(IndexError, xp.extra.index_max, [1, 2, 3], [3], [1]),
        as_on_the_cpu(xp.extra.index_min, np.int8([100, 2]), [0, 0], np.int8([20, -20])),
        as_on_the_cpu(xp.extra.index_max, [1.0, nan, 3.0], [0, 0, 1], [nan, 5.0, 2.0]),
        as_on_the_cpu(xp.extra.index_max, [0.1, -0.3, -1e300], [0, 1, 1, 2], [0.05, -0.7, -0.2, -inf]),
        as_on_the_cpu(xp.extra.index_min, NANS, np.arange(8) // 2, NANS[::-1] / 3),
        as_on_the_cpu(
            lambda x, i, v: xp.extra.index_max(x, (i, i), v), np.eye(9) / 3, [1, 2, -8, 4], [0.7, nan, 0.6, 0]
        ),
    ],
    "factor": [
        raises(np.linalg.LinAlgError, xp.linalg.inv, SINGULAR),
        raises(np.linalg.LinAlgError, xp.linalg.solve, np.stack([np.eye(2), SINGULAR]), np.ones(2)),
        raises(np.linalg.LinAlgError, xp.linalg.cholesky, -np.eye(2)),
        raises(np.linalg.LinAlgError, xp.linalg.svd, SINGULAR * nan),
        raises(np.linalg.LinAlgError, xp.linalg.eigvals, SINGULAR * inf),
    ],
    "solve": [as_on_the_cpu(xp.linalg.solve, RNG.normal(size=(2, 3, 3)), np.ones((3, 0)))],
    "fourier_transform": [
        as_on_the_cpu(lambda z: xp.fft.fftn(z, axes=(1, 2)), np.ones((0, 2, 2), complex)),
        as_on_the_cpu(xp.fft.irfftn, SPECTRUM, atol=1e-13),
        as_on_the_cpu(lambda x: xp.fft.rfftn(x[1, ...]), RNG.normal(size=(2, 3, 5)), atol=1e-13),
    ],
}


def cases(table):
    return [pytest.param(name, check, id=f"{name}-{at}") for name in table for at, check in enumerate(table[name])]


def test_every_correction_has_a_check():
    assert KERNELS.keys() == kernels.REPLACEMENTS.keys()
    assert METHODS.keys() == {name for name in vars(CupyNatives) if not name.startswith("_")}


@pytest.mark.parametrize(("name", "check"), cases(KERNELS) + cases(METHODS))
def test_the_answer_is_the_cpus(cupy, name, check):
    check()


def assert_fails(check):
    with pytest.raises((AssertionError, RuntimeError, TypeError, ValueError, ZeroDivisionError, pytest.fail.Exception)):
        check()


@pytest.mark.parametrize(("name", "check"), cases(KERNELS))
def test_each_kernel_is_needed(double, monkeypatch, name, check):
    replaced = kernels.replaced
    monkeypatch.setattr(kernels, "replaced", lambda lib, op: getattr(lib, op) if op == name else replaced(lib, op))
    assert_fails(check)


@pytest.mark.parametrize(("name", "check"), cases(METHODS))
def test_each_method_is_needed(double, monkeypatch, name, check):
    monkeypatch.delattr(CupyNatives, name)
    assert_fails(check)


def test_a_nan_of_either_sign_is_the_greatest_value(cupy):
    def ordered(x):
        found = [xp.searchsorted(xp.sort(x), x, side=side) for side in ("left", "right")]
        return found, xp.max(x), xp.min(x), xp.argmax(x), xp.argsort(x, descending=True), xp.extra.quantile(x, 0.1)

    for function in (ordered, xp.jit(ordered)):
        compare(function, NANS)


def test_infinities_and_zeros_tie_for_an_extreme(cupy):
    for values in ([-inf, -inf], [inf, inf], [-0.0, 0.0], [0.0, -0.0]):
        compare(lambda x: (xp.argmax(x), xp.argmin(x)), np.array(values))


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_sizes_that_equal_the_shape_may_still_resize(cupy, name):
    x = SPECTRUM.real if name == "rfftn" else SPECTRUM
    compare(lambda x: getattr(xp.fft, name)(x, s=(3, 5), axes=(1, 0)), x, atol=1e-13)


def test_solve_broadcasts_its_stacks(cupy):
    compare(xp.linalg.solve, SPECTRUM.real[:, :3] + np.ones((2, 1, 1, 1)), np.ones((4, 3, 2)), rtol=1e-10)


def test_a_singular_matrix_raises_with_no_right_hand_side(cupy):
    with pytest.raises(ValueError, match="singular"):
        xp.linalg.solve(xp.zeros((2, 2), device="cuda"), xp.zeros((2, 0), device="cuda"))


def test_a_negative_zero_survives_the_upload(cupy):
    assert_same(on_gpu(-0.0), xp.asarray(-0.0))


def test_an_operand_may_overlap_the_target_of_a_replaced_kernel(cupy):
    def rotate(x):
        x %= xp.flip(x)

    compare(rotate, np.arange(2.0, 9.0))


def test_operands_of_two_dtypes_reach_a_replaced_kernel(cupy):
    compare(lambda x, y: (x // y, y % x), DIVIDENDS.astype(np.float32), DIVISORS)


def test_float32_subnormals_are_a_known_difference(cupy):
    """CuPy flushes them, and jit, which does not compile through CuPy, keeps them."""
    x = on_gpu([1e-38], np.float32)
    assert xp.to_numpy(x * 0.25)[0] == 0
    assert xp.to_numpy(xp.jit(lambda x: x * 0.25)(x))[0] == np.float32(1e-38) / 4

"""Complex arithmetic under jit: special cases and accuracy against eager results, and what fuses."""

import itertools

import numpy as np
import pytest

import xparray as xp
from tests.compiler.support import counts, run_both
from tests.compiler.test_native_loops import run_native

UNARY = (
    "negative positive conj real imag abs sign square reciprocal sqrt round isnan isinf isfinite "
    "exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh"
)
FUNCTIONS = {name: getattr(xp, name) for name in UNARY.split()}
FUNCTIONS |= {f"**{power}": lambda z, power=power: z**power for power in (0, 2, 6, -3, -2.5, 1j)}
FUNCTIONS |= {"*1": lambda z: z * 1, "/2": lambda z: z / 2, "bool": lambda z: xp.astype(z, xp.bool)}
BINARY = ["add", "subtract", "multiply", "divide", "equal", "not_equal"]
DTYPES = ["complex64", "complex128"]


def grid(magnitudes, dtype):
    parts = [np.nan, *[sign * each for each in (0.0, np.inf, *magnitudes) for sign in (1, -1)]]
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def normal(*shape, dtype="complex128", seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape))
    return xp.asarray((real + 1j * imag).astype(dtype))


def assert_as_eager(function, *operands, ulps=8):
    """Each part is of the same kind, and the error is small beside the result's length."""
    arrays = [xp.asarray(each) for each in operands]
    jitted = xp.jit(function)
    assert counts(jitted, *arrays) == (1, 0, 0)
    with np.errstate(all="ignore"):
        actual, expected = xp.to_numpy(jitted(*arrays)), xp.to_numpy(function(*arrays))
        assert actual.dtype == expected.dtype
        if expected.dtype == bool:
            return np.testing.assert_array_equal(actual, expected)
        limits = np.finfo(expected.dtype)
        length = np.fmax(*[abs(np.nan_to_num(part, posinf=0, neginf=0)) for part in (expected.real, expected.imag)])
        right = np.ones(expected.shape, bool)
        # Beside a NaN, the standard leaves most signs open.
        is_open = np.isnan(expected) | np.any(np.isnan(operands), axis=0)
        for a, b in ((actual.real, expected.real), (actual.imag, expected.imag)):
            a, b = (np.where(is_open, abs(each), each) for each in (a, b))
            is_close = abs(a - b) <= ulps * (limits.eps * length + limits.smallest_subnormal)
            right &= np.where(np.isfinite(b), is_close, (a == b) | (np.isnan(a) & np.isnan(b)))
            right &= (a != 0) | (b != 0) | (np.signbit(a) == np.signbit(b))
    assert right.all(), [[each[at].item() for each in (*operands, actual, expected)] for at in np.flatnonzero(~right)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_give_the_eager_special_cases(name, dtype):
    limits = np.finfo(dtype)
    extremes = [limits.max, limits.smallest_subnormal, np.log(limits.max) + 0.3] * (not name.startswith("**"))
    values = np.concatenate([grid([1, 0.25, 2.5, 1e-3, 40, *extremes], dtype), xp.to_numpy(normal(500, dtype=dtype))])
    assert_as_eager(FUNCTIONS[name], values, ulps=32 if name.startswith("**") else 8)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_reciprocal_has_the_special_cases_of_a_division(dtype):
    z = xp.asarray(grid([1, 2.5], dtype))
    with np.errstate(all="ignore"):
        assert repr(xp.to_numpy(xp.reciprocal(z)).tolist()) == repr(xp.to_numpy(1.0 / z).tolist())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BINARY)
def test_operators_give_the_eager_special_cases(name, dtype):
    values = grid([1, 2.3, np.finfo(dtype).max / 2, np.finfo(dtype).tiny], dtype)
    assert_as_eager(getattr(xp, name), *[each.ravel() for each in np.meshgrid(values, values)], ulps=2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_power_gives_the_eager_special_cases(dtype):
    values = grid([1, 2, 3, 0.7], dtype)
    assert_as_eager(xp.pow, *[each.ravel() for each in np.meshgrid(values, values)], ulps=32)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_power_overflows_as_it_does_eagerly(dtype):
    limits = np.finfo(dtype)
    values = grid([1, 2, 3, limits.max, limits.max**0.6, limits.tiny], dtype)
    z, w = (each.ravel() for each in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        actual, expected = (xp.to_numpy(f(xp.asarray(z), xp.asarray(w))) for f in (xp.jit(xp.pow), xp.pow))
    for is_kind in (np.isnan, np.isinf):
        np.testing.assert_array_equal(is_kind(actual.view(limits.dtype)), is_kind(expected.view(limits.dtype)))
    is_whole = (w.imag == 0) & np.isin(w.real, [-3, -2, -1, 1, 2, 3])
    assert_as_eager(xp.pow, z[is_whole], w[is_whole], ulps=2)


def test_the_logarithm_is_accurate_near_one():
    z = xp.asarray([1 + 1e-9j, 1 + 1e-12 + 0j, -1e-7 + 1j])
    np.testing.assert_allclose(xp.to_numpy(xp.jit(xp.log)(z)).real, xp.to_numpy(xp.log(z)).real, rtol=1e-15)


def test_elements_may_be_any_distance_apart():
    records = np.zeros(50, [("x", "f8"), ("z", "c16")])
    records["z"] = expected = xp.to_numpy(normal(50))
    np.testing.assert_array_equal(xp.jit(lambda z: z + z)(records["z"]), 2 * expected)


def split_operator(psi, potential, k):
    for _ in range(10):
        psi = psi * xp.exp(-0.01j * (potential + xp.abs(psi) ** 2))
        psi = xp.fft.ifft(xp.exp(-0.005j * k**2) * xp.fft.fft(psi))
    return psi / xp.sqrt(xp.sum(xp.real(psi * xp.conj(psi))))


@pytest.mark.parametrize("is_gradient", [False, True])
def test_a_split_operator_solver_calls_the_library_only_for_its_transforms(is_gradient):
    gradient = xp.grad(lambda psi, v, k: xp.sum(k * xp.abs(split_operator(psi, v, k))), (0, 1))
    args = normal(64), xp.linspace(0, 1, 64), xp.fft.fftfreq(64)
    jitted = run_both(gradient if is_gradient else split_operator, *args, rtol=1e-12)
    assert counts(jitted, *args)[1] == (40 if is_gradient else 20)


@pytest.mark.parametrize("size", [2, 40])
def test_a_loop_on_complex_numbers_is_native(size):
    def evolve(state, matrix):
        def step(pair, phase):
            return (pair[1], xp.exp(phase) * (matrix @ pair[0]) / size), xp.sum(pair[0])

        return xp.scan(step, (state, xp.conj(state)), matrix[0, :])

    run_native(evolve, normal(size), normal(size, size, seed=1), rtol=1e-12)


def test_complex_arithmetic_around_a_real_product():
    def f(z, w):
        return xp.exp(1j * (xp.real(z) @ w)) * xp.imag(z)

    run_both(f, normal(200, 200), xp.real(normal(200, 200, seed=1)), rtol=1e-11)

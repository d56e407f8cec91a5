"""Elementwise kernels that stand in for CuPy's ufuncs where those depart from the standard or from the CPU.

Each is one launch, like the ufunc that it replaces, and none waits for the GPU.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._core.backend import Native

# NVRTC has no <math.h>, so no NAN, INFINITY or M_PI.
_FUNCTIONS = """
template <typename R> __device__ R floored_remainder(R x, R y) {
    R rest = fmod(x, y);
    if (rest == 0) return copysign(R(0), y);
    return (rest < 0) != (y < 0) ? rest + y : rest;
}

template <typename R> __device__ R floored_quotient(R x, R y) {
    if (!isfinite(x) || !isfinite(y) || y == 0) return floor(x / y);
    R rest = fmod(x, y);
    R quotient = (x - rest) / y;
    if (rest != 0 && (rest < 0) != (y < 0)) quotient -= 1;
    if (quotient == 0) return copysign(R(0), x / y);
    R whole = floor(quotient);
    return quotient - whole > R(0.5) ? whole + 1 : whole;
}

template <typename R> __device__ complex<R> complex_log(complex<R> z) {
    if (isinf(z)) return complex<R>(hypot(z.real(), z.imag()), atan2(z.imag(), z.real()));
    return log(z);
}

template <typename R> __device__ complex<R> complex_log1p(complex<R> z) {
    R x = z.real(), y = z.imag();
    if (fabs(x) < R(0.5) && fabs(y) < R(0.5)) return complex<R>(log1p(x * (2 + x) + y * y) / 2, atan2(y, 1 + x));
    return complex_log(complex<R>(1 + x, y));
}

template <typename R> __device__ complex<R> complex_expm1(complex<R> z) {
    R x = z.real(), y = z.imag();
    if (!(fabs(x) < 1 && isfinite(y))) return exp(z) - R(1);
    R half_sine = sin(y / 2);
    // Adding zero takes -0 to +0, as the standard asks.
    return complex<R>(expm1(x) * cos(y) - 2 * half_sine * half_sine + R(0), exp(x) * sin(y));
}

template <typename R> __device__ complex<R> complex_tanh(complex<R> z) {
    R x = z.real(), y = z.imag();
    if (isinf(x) && isfinite(y)) return complex<R>(copysign(R(1), x), copysign(R(0), y));
    if (x == 0 && !isfinite(y)) return complex<R>(x, y - y);
    return tanh(z);
}

template <typename R> __device__ complex<R> complex_pow(complex<R> z, complex<R> w) {
    const complex<R> one(1, 0);
    if (z.real() == 0 && z.imag() == 0 && w.real() > 0) return complex<R>(0, 0);
    if (!(w.imag() == 0 && fabs(w.real()) < 100 && w.real() == floor(w.real()))) return exp(complex_log(z) * w);
    complex<R> product = one;
    bool started = false;  // 1 * z is not z where a part is infinite
    for (int n = int(fabs(w.real())); n; n >>= 1, z = z * z) {
        if (n & 1) {
            product = started ? product * z : z;
            started = true;
        }
    }
    return w.real() < 0 ? one / product : product;
}
"""

_FITS = "(unsigned long long)x2 < 8 * sizeof(T)"


class Replacement(NamedTuple):
    """C++ that sets `out` from `x1` (and `x2`, `x3`), all of type `T`, for the dtypes of the NumPy `kinds`."""

    kinds: str
    arity: int
    operation: str


REPLACEMENTS = {
    # CuPy floors the rounded quotient: 1.0 // 0.1 is 10, and 1.0 % inf is NaN.
    "floor_divide": Replacement("f", 2, "out = floored_quotient<T>(x1, x2)"),
    "remainder": Replacement("f", 2, "out = floored_remainder<T>(x1, x2)"),
    # C leaves a shift by the width or more undefined.
    "bitwise_left_shift": Replacement("iu", 2, f"out = {_FITS} ? T((unsigned long long)x1 << x2) : T(0)"),
    "bitwise_right_shift": Replacement("iu", 2, f"out = {_FITS} ? T(x1 >> x2) : T(x1 < T(0) ? -1 : 0)"),
    # CuPy adds or subtracts 1, which loses what is near zero.
    "expm1": Replacement("c", 1, "out = complex_expm1(x1)"),
    "log1p": Replacement("c", 1, "out = complex_log1p(x1)"),
    # CuPy misses special cases at zeros, infinities and NaN.
    "log": Replacement("c", 1, "out = complex_log(x1)"),
    "log2": Replacement("c", 1, "out = complex_log(x1) / T::value_type(0.69314718055994530942)"),
    "log10": Replacement("c", 1, "out = complex_log(x1) / T::value_type(2.30258509299404568402)"),
    "tanh": Replacement("c", 1, "out = complex_tanh(x1)"),
    "tan": Replacement("c", 1, "T w = complex_tanh(T(-x1.imag(), x1.real())); out = T(w.imag(), -w.real())"),
    "acosh": Replacement(
        "c", 1, "out = x1.real() == 0 && isnan(x1.imag()) ? T(x1.imag(), 1.57079632679489661923) : acosh(x1)"
    ),
    # CuPy goes through the logarithm even for small whole powers, so that 1j ** 2 is not -1.
    "pow": Replacement("c", 2, "out = complex_pow(x1, x2)"),
    # CuPy ignores a NaN bound.
    "clip": Replacement("iuf", 3, "T below = x1 > x3 || x3 != x3 ? x3 : x1; out = below < x2 || x2 != x2 ? x2 : below"),
}


def build(cupy: Any, name: str) -> Any:
    _, arity, operation = REPLACEMENTS[name]
    operands = ", ".join(f"T x{position + 1}" for position in range(arity))
    return cupy.ElementwiseKernel(operands, "T out", operation, f"xparray_{name}", preamble=_FUNCTIONS)


def build_bounds_check(cupy: Any) -> Any:
    operation = "if (position < -length || position >= length) outside[0] = true"
    return cupy.ElementwiseKernel("int64 position, int64 length", "raw bool outside", operation, "xparray_bounds")


def build_extreme_marks(cupy: Any) -> Any:
    return cupy.ElementwiseKernel("T x, T extreme", "uint8 mark", "mark = x == extreme || x != x", "xparray_marks")


def replaced(cupy: Any, name: str) -> Callable[..., Native]:
    """CuPy's ufunc `name`, but with our kernel for the dtypes that need it."""
    ufunc = getattr(cupy, name)
    kernel, kinds, array_type = build(cupy, name), REPLACEMENTS[name].kinds, cupy.ndarray

    def unary(x: Native) -> Native:
        return kernel(x) if x.dtype.kind in kinds else ufunc(x)

    def binary(x1: Native, x2: Native, out: Native = None) -> Native:
        dtype = (x1 if type(x1) is array_type else x2).dtype
        is_mixed = type(x2) is array_type and x2.dtype != dtype
        if is_mixed:
            dtype = cupy.promote_types(dtype, x2.dtype)
        if dtype.kind not in kinds:
            return ufunc(x1, x2, out=out)
        if is_mixed:
            x1, x2 = x1.astype(dtype, copy=False), x2.astype(dtype, copy=False)
        if out is None:
            return kernel(x1, x2)
        # Unlike a ufunc, such a kernel does not protect an operand from its output.
        if type(x2) is array_type and x2 is not out and cupy.may_share_memory(x2, out):
            x2 = x2.copy()
        return kernel(x1, x2, out)

    return {1: unary, 2: binary, 3: kernel}[REPLACEMENTS[name].arity]  # type: ignore[no-any-return]

"""Each complex op in real ones. Infinities, NaNs and signed zeros come out as they do eagerly on the CPU."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from ...._core import primitives as p
from ...._core.ops import Op
from ...ops import MULTIPLY_ADD
from .parts import Complex, Real, apply, either, where

_isinf, _isnan, _isfinite = (partial(apply, op) for op in (p.ISINF, p.ISNAN, p.ISFINITE))
_exp, _sin, _cos = (partial(apply, op) for op in (p.EXP, p.SIN, p.COS))
_multiply_add = partial(apply, MULTIPLY_ADD)
_MAX_REPEATED_PRODUCT = 99


def _by_part(op: Op) -> Callable[..., Complex]:
    return lambda *operands: Complex(*[apply(op, *parts) for parts in zip(*operands)])


def _of_parts(op: Op, combiner: Op) -> Callable[..., Real]:
    return lambda *operands: apply(combiner, *_by_part(op)(*operands))


def _rotated(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """``-i f(iz)`` for an odd `f` that commutes with conjugation, which is `f` with the parts changing places."""
    return lambda z: Complex(*function(Complex(z.imag, z.real))[::-1])


def _is_zero(z: Complex) -> Real:
    return z.real.equals(0) & z.imag.equals(0)


def _length(z: Complex) -> Real:
    return apply(p.HYPOT, *z)


def _multiply(z: Complex, w: Complex) -> Complex:
    (a, b), (c, d) = z, w
    return Complex(_multiply_add(a, c, -(b * d)), _multiply_add(a, d, b * c))


def _slope(w: Complex) -> tuple[Real, Real, Real]:
    """Smith's method: whether the real part is the larger, the other's ratio to that one, and ``|w|²`` over it."""
    is_flat = abs(w.real) >= abs(w.imag)
    larger, smaller = either(is_flat, w, Complex(w.imag, w.real))
    ratio = smaller / larger
    return is_flat, ratio, larger + smaller * ratio


def _divide(z: Complex, w: Complex) -> Complex:
    (a, b), (is_flat, ratio, length) = z, _slope(w)
    turned = either(is_flat, Complex(a + b * ratio, b - a * ratio), Complex(a * ratio + b, b * ratio - a))
    scale = where(_is_zero(w), math.inf, 1 / length)
    return Complex(*[part * scale for part in either(_is_zero(w), z, turned)])


def _reciprocal(z: Complex) -> Complex:
    return _divide(Complex(z.real.like(1), z.real.like(0)), z)


def _sign(z: Complex) -> Complex:
    length, (a, b) = _length(z), z
    on_axis = where(_isinf(a), a.like(1).with_sign_of(a), 0), where(_isinf(a), 0, b.like(1).with_sign_of(b))
    unit = [where(_isinf(length), axis, where(length.equals(0), 0, part / length)) for axis, part in zip(on_axis, z)]
    is_undefined = _isnan(a) | _isnan(b) | (_isinf(a) & _isinf(b))
    return Complex(*[where(is_undefined, math.nan, part) for part in unit])


def _halved_if_large(a: Real) -> tuple[Real, Real]:
    """Whether ``exp(a)`` may overflow where its product with a sine does not, and then half of `a`."""
    is_large = abs(a) > math.log(a.limits.max) - 1
    return is_large, where(is_large, a * 0.5, a)


def _exponential(z: Complex) -> Complex:
    a, b = z
    is_large, half = _halved_if_large(a)
    first = _exp(half)
    second = where(is_large, first, 1)
    usual = Complex(first * _cos(b) * second, where(b.equals(0), b, first * _sin(b) * second))
    return either(_isinf(a) & ~_isfinite(b), Complex(first, first * b.like(0).with_sign_of(b)), usual)


def _hyperbolic(z: Complex, along_cosine: Op, along_sine: Op) -> Complex:
    """``f(a) cos(b) + i g(a) sin(b)``, where `f` and `g` are cosh and sinh in some order."""
    a, b = z
    is_large, half = _halved_if_large(a)
    second = where(is_large, 2 * apply(p.COSH, half), 1)
    f, g = apply(along_cosine, half), apply(along_sine, half)
    real = where(f.equals(0) | _isinf(a), f * where(_isfinite(b), _cos(b), 1), f * _cos(b) * second)
    sign = g.like(1).with_sign_of(where(_isnan(g), 1, g))
    imag = where(b.equals(0), b * sign, where(g.equals(0) & ~_isfinite(b), 0, g * _sin(b) * second))
    return Complex(real, imag)


_cosh = partial(_hyperbolic, along_cosine=p.COSH, along_sine=p.SINH)
_sinh = partial(_hyperbolic, along_cosine=p.SINH, along_sine=p.COSH)


def _tanh(z: Complex) -> Complex:
    a, b = z
    decay, rise, cosine = 4 * _exp(-2 * abs(a)), -apply(p.EXPM1, -2 * abs(a)), _cos(b)
    divisor = rise * rise + decay * cosine * cosine
    real = where(_isinf(a), 1, where(a.equals(0), a, rise * (2 - rise) / divisor)).with_sign_of(a)
    return Complex(real, where(_isinf(a) | b.equals(0), b.like(0).with_sign_of(b), decay * _sin(b) * cosine / divisor))


def _expm1(z: Complex) -> Complex:
    (a, b), far = z, _exponential(z)
    sine = _sin(b * 0.5)
    near = apply(p.EXPM1, a) * _cos(b) - 2 * (sine * sine) + 0
    return Complex(where((abs(a) < 1) & _isfinite(b), near, far.real - 1), far.imag)


def _rescaled(z: Complex) -> tuple[Complex, Real]:
    """`z` times an even power of two that keeps its length normal and finite, and the root of that power."""
    size, limits = abs(z.real) + abs(z.imag), z.real.limits
    root = where(size > limits.max / 4, 0.25, where(size < limits.tiny * 4, 2.0**limits.nmant, size.like(1)))
    return Complex(z.real * (root * root), z.imag * (root * root)), root


def _sqrt(z: Complex) -> Complex:
    (a, b), (scaled, root) = z, _rescaled(z)
    larger = where(_isinf(b), math.inf, apply(p.SQRT, (abs(scaled.real) + _length(scaled)) * 0.5) / root)
    smaller = where(larger.equals(0), 0, where(_isinf(b), math.inf, abs(b) / (2 * larger)))
    return Complex(where(a < 0, smaller, larger), where(a < 0, larger, smaller).with_sign_of(b))


def _log(z: Complex) -> Complex:
    scaled, root = _rescaled(z)
    length, limits = _length(scaled), z.real.limits
    shift = where(root < 1, math.log(16), where(root > 1, -2 * limits.nmant * math.log(2), root.like(0)))
    larger, smaller = (apply(op, abs(z.real), abs(z.imag)) for op in (p.MAXIMUM, p.MINIMUM))
    # Near the unit circle the logarithm is small, and the rounding of the length would be all of it.
    excess = _multiply_add(smaller, smaller, (larger - 1) * (larger + 1))
    real = where(abs(excess) < 0.5, apply(p.LOG1P, excess) * 0.5, apply(p.LOG, length) + shift)
    return Complex(real, apply(p.ATAN2, z.imag, z.real))


def _log_to_base(z: Complex, base: int) -> Complex:
    return Complex(*[part * (1 / math.log(base)) for part in _log(z)])


def _log1p(z: Complex) -> Complex:
    a, b = z
    far = _log(Complex(a + 1, b))
    near = apply(p.LOG1P, a * (2 + a) + b * b) * 0.5
    return Complex(where((abs(a) < 0.5) & (abs(b) < 0.5), near, far.real), far.imag)


def _rounded_product(z: Complex, w: Complex) -> Complex:
    """Without a fused multiply-add, as in NumPy's `pow`. Two terms that overflow then cancel to NaN."""
    (a, b), (c, d) = z, w
    return Complex(a * c - b * d, a * d + b * c)


def _product_keeping_infinities(z: Complex, w: Complex) -> Complex:
    """As in C: where both parts would be NaN, an infinite factor or term still gives an infinite product."""

    def direction(u: Complex) -> Complex:
        units = [where(_isinf(part), part.like(1), 0).with_sign_of(part) for part in u]
        return either(_isinf(u.real) | _isinf(u.imag), Complex(*units), Complex(*[where(_isnan(x), 0, x) for x in u]))

    plain = _rounded_product(z, w)
    is_infinite = reduce(operator.or_, map(_isinf, (*z, *w, *[x * y for x in z for y in w])))
    recovered = Complex(*[part * math.inf for part in _rounded_product(direction(z), direction(w))])
    return either(_isnan(plain.real) & _isnan(plain.imag) & is_infinite, recovered, plain)


def _integer_power(z: Complex, n: Real) -> Complex:
    """By repeated squaring. Up to the cube there is no factor of 1, which would change an infinity."""
    product = one = Complex(z.real.like(1), z.real.like(0))
    square, rest = z, abs(n)
    for _ in range(_MAX_REPEATED_PRODUCT.bit_length()):
        half = apply(p.FLOOR, rest * 0.5)
        product = either(rest > 2 * half, _rounded_product(product, square), product)
        square, rest = _rounded_product(square, square), half
    square = _rounded_product(z, z)
    for exponent, value in enumerate([z, square, _rounded_product(z, square)], 1):
        product = either(n.equals(exponent), value, product)
    return either(n < 0, _divide(one, product), product)


def _power(z: Complex, w: Complex) -> Complex:
    n, like = w.real, z.real.like
    is_integer = w.imag.equals(0) & apply(p.FLOOR, n).equals(n) & ~(abs(n) > _MAX_REPEATED_PRODUCT)
    result = either(is_integer, _integer_power(z, n), _exponential(_product_keeping_infinities(w, _log(z))))
    at_zero = where(n > 0, like(0), math.nan)
    result = either(_is_zero(z), Complex(at_zero, at_zero), result)
    return either(_is_zero(w), Complex(like(1), like(0)), result)


FORMULAS: dict[Op, Callable[..., Any]] = {
    **{op: _by_part(op) for op in (p.ADD, p.SUBTRACT, p.NEGATIVE, p.POSITIVE, p.ROUND)},
    **{op: _of_parts(op, p.LOGICAL_OR) for op in (p.NOT_EQUAL, p.ISNAN, p.ISINF)},
    **{op: _of_parts(op, p.LOGICAL_AND) for op in (p.EQUAL, p.ISFINITE)},
    p.REAL_PART: lambda z: z.real,
    p.IMAG_PART: lambda z: z.imag,
    p.CONJ: lambda z: Complex(z.real, -z.imag),
    p.WHERE: either,
    p.ABS: _length,
    p.SIGN: _sign,
    p.MULTIPLY: _multiply,
    p.SQUARE: lambda z: _multiply(z, z),
    p.DIVIDE: _divide,
    p.RECIPROCAL: _reciprocal,
    p.POW: _power,
    p.SQRT: _sqrt,
    p.EXP: _exponential,
    p.EXPM1: _expm1,
    p.LOG: _log,
    p.LOG1P: _log1p,
    p.LOG2: partial(_log_to_base, base=2),
    p.LOG10: partial(_log_to_base, base=10),
    p.SINH: _sinh,
    p.COSH: _cosh,
    p.TANH: _tanh,
    p.SIN: _rotated(_sinh),
    p.COS: lambda z: _cosh(Complex(-z.imag, z.real)),
    p.TAN: _rotated(_tanh),
}

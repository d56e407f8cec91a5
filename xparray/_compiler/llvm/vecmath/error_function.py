"""erf and erfc."""

from __future__ import annotations

from .arithmetic import at_most, exact_product, exact_sum, flip_sign, horner, polynomial, sign_of
from .coefficients import ERF, ERF_DENOMINATOR, ERFC
from .exponential import expm1_reduced, reduce, scale
from .ir import Float, mul_add, select

# erf rounds to 1 from here on.
_ERF_LIMIT = {32: 4.0, 64: 5.93}
# erfc rounds to 0 here, and the square is the lower limit of `clamp_exponent`.
_ERFC_LIMIT = {32: 10.3, 64: 27.33}


def erf(x: Float) -> Float:
    """(3 g - g^3) / 2 for a rational g.

    A rational erf would carry several ULP of rounding noise where it nears 1. The cubic is flat at g = 1, so it
    damps that noise, needs far less accuracy of g there, and cannot exceed 1.
    """
    a = at_most(abs(x), _ERF_LIMIT[x.bits])
    z = a * a
    g = mul_add(a, horner(z, ERF[x.bits]) / horner(z, ERF_DENOMINATOR[x.bits]), a)
    return flip_sign(mul_add(g, mul_add(g * g, -0.5, 0.5), g), sign_of(x))


def erfc(x: Float) -> Float:
    """exp(-x^2) (1 + w) / (1 + 2 |x|), where w stays below 0.3, and the square is exact."""
    a = at_most(abs(x), _ERFC_LIMIT[x.bits])
    t = a / (a + 3.0)
    w = t * polynomial(t - 0.5, ERFC[x.bits], serial=3)
    exponent, exponent_low = exact_product(-a, a)
    denominator, denominator_low = exact_sum(a + a, a.like(1.0))
    power, r = reduce(exponent, x.format.bias, exponent_low - denominator_low / denominator)
    q = expm1_reduced(r)
    tail = scale((1.0 + (q + mul_add(q, w, w))) / denominator, power, exponent)
    return select(x < 0.0, 2.0 - tail, tail)

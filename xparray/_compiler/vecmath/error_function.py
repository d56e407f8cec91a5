"""erf and erfc."""

from __future__ import annotations

from .arithmetic import at_most, exact_product, exact_sum, nearest_multiple, polynomial
from .coefficients import ERF, ERFC
from .exponential import LOG_2, expm1_reduced, reduce, scale
from .ir import Float, copysign, mul_add, select

# erf rounds to 1 from here on.
_ERF_LIMIT = {32: 4.0, 64: 6.0}
# erfc rounds to 0 here, and the square is the lower limit of `clamp_exponent`.
_ERFC_LIMIT = {32: 10.3, 64: 27.33}


def erf(x: Float) -> Float:
    """1 - exp(-g), with a polynomial for g = -log(erfc|x|): one formula for the whole range."""
    a = at_most(abs(x), _ERF_LIMIT[x.bits])
    g = mul_add(a, polynomial(a, ERF[x.bits], serial=2), a)
    n, exponent = nearest_multiple(g, -1 / LOG_2, x.format.bias)
    power = (exponent << x.format.fraction_bits).as_float()
    return copysign(mul_add(power, expm1_reduced(mul_add(n, -LOG_2, -g)), power - 1.0), x)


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

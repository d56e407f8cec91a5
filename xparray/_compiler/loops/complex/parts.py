"""Operators on expressions, in which the complex formulas are written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...._core import primitives as p
from ...._core.ops import Op
from ..expressions import Expr, Form, constant, expression

_FOLDED = (p.ABS, p.FLOOR, p.MULTIPLY, p.EQUAL, p.LESS, p.GREATER, p.GREATER_EQUAL, p.LOGICAL_AND, p.LOGICAL_NOT)


def _operator(op: Op, is_reflected: bool = False) -> Callable[[Real, Real | float], Real]:
    return lambda x, y: apply(op, y, x) if is_reflected else apply(op, x, y)


class Real:
    """A real or boolean expression."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    __add__, __radd__ = _operator(p.ADD), _operator(p.ADD, True)
    __sub__, __rsub__ = _operator(p.SUBTRACT), _operator(p.SUBTRACT, True)
    __mul__, __rmul__ = _operator(p.MULTIPLY), _operator(p.MULTIPLY, True)
    __truediv__, __rtruediv__ = _operator(p.DIVIDE), _operator(p.DIVIDE, True)
    __lt__, __gt__, __ge__ = _operator(p.LESS), _operator(p.GREATER), _operator(p.GREATER_EQUAL)
    __and__, __or__ = _operator(p.LOGICAL_AND), _operator(p.LOGICAL_OR)
    equals, with_sign_of = _operator(p.EQUAL), _operator(p.COPYSIGN)

    def __neg__(self) -> Real:
        return apply(p.NEGATIVE, self)

    def __abs__(self) -> Real:
        return apply(p.ABS, self)

    def __invert__(self) -> Real:
        return apply(p.LOGICAL_NOT, self)

    def like(self, number: float) -> Real:
        return Real(constant(number, self.expr.dtype))

    @property
    def limits(self) -> Any:
        return np.finfo(self.expr.dtype._numpy)


class Complex(NamedTuple):
    real: Real
    imag: Real


def apply(op: Op, *operands: Real | float) -> Real:
    """Python numbers take the dtype of the last expression. A constant leaves only its own case of a formula."""
    like = [each for each in operands if isinstance(each, Real)][-1]
    args = tuple((each if isinstance(each, Real) else like.like(each)).expr for each in operands)
    dtype = op.results[like.expr.dtype]
    if op is p.WHERE and args[0].op is Form.CONST:
        return Real(args[1 if args[0].param else 2])
    if op in _FOLDED and all(arg.op is Form.CONST for arg in args):
        with np.errstate(all="ignore"):
            return Real(constant(getattr(np, op.name)(*[arg.param for arg in args]), dtype))
    return Real(expression(op, args, dtype))


def where(condition: Real, x: Real | float, y: Real | float) -> Real:
    return apply(p.WHERE, condition, x, y)


def either(condition: Real, z: Complex, w: Complex) -> Complex:
    return Complex(*[where(condition, *pair) for pair in zip(z, w)])

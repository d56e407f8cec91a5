"""Roughly how many instructions an expression takes."""

from ..._core import primitives as p
from ..loops.expressions import Expr, Form
from .arithmetic import LOWERINGS

_DIVISION_BY_CONSTANT = 6


def is_integer_division(expr: Expr) -> bool:
    return expr.op in (p.FLOOR_DIVIDE, p.REMAINDER) and expr.dtype._kind != "f"


def cost_of(expr: Expr) -> int:
    if isinstance(expr.op, Form):
        return int(expr.op is not Form.CONST)
    if expr.args[-1].op is Form.CONST and is_integer_division(expr):
        return _DIVISION_BY_CONSTANT
    return LOWERINGS[expr.op].cost

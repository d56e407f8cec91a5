"""Roughly how many instructions an expression takes."""

from ..graph.table import TABLE
from ..loops.expressions import Expr


def cost_of(expr: Expr) -> int:
    if expr.op in ("floor_divide", "remainder") and expr.dtype._kind != "f" and expr.args[1].op == "const":
        return 6
    return TABLE[expr.op].cost if expr.op in TABLE else expr.op != "const"

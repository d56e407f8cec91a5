"""Rewrites a nest so that it loads, computes and stores the two parts of each complex number apart."""

from dataclasses import replace

from ...._core import primitives as p
from ...._core.dtypes import REAL_OF, DType, bool_
from ...._core.ops import Op
from ..expressions import Expr, Form, constant, expression, walk
from ..nests import Nest, Store
from .formulas import FORMULAS
from .parts import Complex, Real


def _cast(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype is dtype else expression(p.ASTYPE, (x,), dtype)


def _parts(expr: Expr) -> list[Expr]:
    """Its real and imaginary part, or only its value if that is real. Its complex operands are `Form.PAIR`s."""
    dtype = REAL_OF[expr.dtype]
    if expr.op is Form.CONST:
        return [constant(expr.param.real, dtype), constant(expr.param.imag, dtype)]
    if expr.op is Form.LOAD:
        return [expression(Form.LOAD, (), dtype, expr.param, (expr.index[0].scaled(1, at),)) for at in range(2)]
    x = expr.args[0]
    if expr.op is Form.REDUCE:  # a sum
        return [expression(Form.REDUCE, (part,), dtype, expr.param) for part in x.args]
    if expr.op is p.ASTYPE and x.op is not Form.PAIR:
        return [_cast(x, dtype), constant(0, dtype)]
    if expr.op is p.ASTYPE:
        parts = [_cast(part, dtype) for part in x.args]
        return [expression(p.LOGICAL_OR, tuple(parts), bool_)] if dtype is bool_ else parts
    assert isinstance(expr.op, Op)
    result = FORMULAS[expr.op](*[Complex(*map(Real, x.args)) if x.op is Form.PAIR else Real(x) for x in expr.args])
    return [result.expr] if isinstance(result, Real) else [part.expr for part in result]


def _paired(expr: Expr) -> Expr:
    if expr.dtype._kind == "c":
        return expression(Form.PAIR, tuple(_parts(expr)), expr.dtype)
    return _parts(expr)[0] if any(arg.op is Form.PAIR for arg in expr.args) else expr


def in_real_parts(nest: Nest) -> Nest:
    """Its addresses must be flat."""
    if all(expr.dtype._kind != "c" for expr in walk(nest.values)):
        return nest
    stores = [
        Store(target, (address.scaled(1, at),), part)
        for target, (address,), value in nest.mapped(_paired).stores
        for at, part in enumerate(value.args if value.op is Form.PAIR else [value])
    ]
    return replace(nest, stores=stores)

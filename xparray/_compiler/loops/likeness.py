"""Recognises nests that differ only in their buffers, as the layers of a model do, so that each is worked out once."""

from collections.abc import Hashable
from typing import Any

from .expressions import Affine, Expr, Form, Var, walk
from .nests import Buffer, Nest


class _Describer:
    """Numbers variables, buffers and expressions in the order in which it meets them."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}
        self.meanings: list[Hashable] = []

    def number(self, thing: Var | Buffer | Expr) -> int:
        if thing not in self.numbers:
            if isinstance(thing, Expr):
                for expr in walk([thing], lambda each: () if each in self.numbers else each.operands):
                    self.add_expression(expr)
            elif isinstance(thing, Var):
                self.add(thing, thing.extent)
            else:
                self.add(thing, (thing.shape, thing.strides, thing.dtype, thing.owner))
        return self.numbers[thing]

    def add(self, thing: Any, meaning: Hashable) -> None:
        self.numbers[thing] = len(self.meanings)
        self.meanings.append(meaning)

    def add_expression(self, expr: Expr) -> None:
        if expr not in self.numbers:
            param = expr.param.tobytes() if expr.op is Form.CONST else self.described(expr.param)
            args = tuple([self.numbers[arg] for arg in expr.args])
            self.add(expr, (expr.op, expr.dtype, param, args, *map(self.described, expr.index)))

    def described(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is Affine:
            return thing.offset, *[(self.number(atom), factor) for atom, factor in thing.terms]
        if kind in (Var, Buffer, Expr):
            return kind, self.number(thing)
        if isinstance(thing, (tuple, list)):
            return kind, *[part if type(part) is int else self.described(part) for part in thing]
        if kind is dict:
            return self.described([*thing, *thing.values()])
        return (kind, self.described([*vars(thing).values()])) if isinstance(thing, Nest) else thing


def likeness(nest: Nest) -> tuple[Hashable, list[Buffer]]:
    """What is equal for two nests if they do the same, and the buffers that they then do it to, in the same order."""
    describer = _Describer()
    whole = describer.described(nest)
    return (whole, *describer.meanings), [thing for thing in describer.numbers if type(thing) is Buffer]

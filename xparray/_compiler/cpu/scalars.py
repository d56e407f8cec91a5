"""Writes small nests as straight-line scalar code, for a native loop in which small buffers are registers."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from ..._core import primitives as p
from ..._core.dtypes import DType, int64
from ..llvm.access import Access
from ..llvm.assembly import Assembler, Register, literal
from ..llvm.costs import cost_of
from ..llvm.emit import Emitter
from ..loops.expressions import Affine, Expr, Form, constant, expression, substitution
from ..loops.nests import Buffer, Nest, evaluations, iterations


def scalar_work(nest: Nest) -> int:
    """About how many instructions `nest` is with its loops unrolled. Loads are mostly from registers."""
    work = iterations(nest.variables) * len(nest.stores)
    for expr, count in evaluations(nest).items():
        if expr.op is not Form.LOAD:
            work += count * (expr.param.var.extent if expr.op is Form.REDUCE else cost_of(expr))
    return work


def _unrolled_reduction(expr: Expr) -> Expr:
    if expr.op is not Form.REDUCE:
        return expr
    (body,), (combiner, var) = expr.args, expr.param
    terms = [substitution([body], {var: Affine((), at)})(body) for at in range(var.extent)]
    # A sum starts from +0, so it is never -0.
    start = [constant(0, expr.dtype)] * (combiner is p.ADD and expr.dtype._kind == "f")
    return reduce(lambda total, term: expression(combiner, (total, term), expr.dtype), start + terms)


class _FixedAccess(Access):
    """Has no parameters: every number is in the text. It remembers what is at constant addresses."""

    def __init__(self, assembler: Assembler, pointer_to: Callable[[Buffer], str]) -> None:
        super().__init__(assembler)
        self.pointer_to = pointer_to
        self.contents: dict[Buffer, dict[int, Register]] = {}

    def integer(self, value: int, meaning: Any) -> Register:
        return literal(value, int64)

    def constant(self, number: Any, dtype: DType) -> Register:
        return literal(number, dtype)

    def base(self, buffer: Buffer, address: Affine) -> tuple[str, int]:
        return self.pointer_to(buffer), address.offset

    def load(self, buffer: Buffer, address: Affine, lanes: int) -> Register:
        known = {} if address.terms else self.contents.setdefault(buffer, {})
        if address.offset not in known:
            known[address.offset] = super().load(buffer, address, lanes)
        return known[address.offset]

    def store(self, buffer: Buffer, address: Affine, values: list[Register]) -> None:
        super().store(buffer, address, values)
        if address.terms:
            self.contents.pop(buffer, None)
        else:
            self.contents.setdefault(buffer, {})[address.offset] = values[0]


class ScalarEmitter(Emitter):
    """What several nests compute alike is computed once."""

    access: _FixedAccess

    def __init__(self, has_fma: bool, pointer_to: Callable[[Buffer], str]) -> None:
        super().__init__(has_fma)
        self.access = _FixedAccess(self.asm, pointer_to)
        self.computed: dict[tuple[Any, ...], Register] = {}

    def instruction(self, expr: Expr) -> Register:
        if not expr.args:
            return super().instruction(expr)
        key = (expr.op, expr.dtype, expr.param, *[self.values[arg][:2] for arg in expr.args])
        if key not in self.computed:
            self.computed[key] = super().instruction(expr)
        return self.computed[key]

    def write(self, nest: Nest) -> None:
        nest = nest.mapped(_unrolled_reduction)
        for point in itertools.product(*[range(var.extent) for var in nest.variables]):
            stores = nest.stores_at({var: Affine((), at) for var, at in zip(nest.variables, point)})
            self.values, self.access.atoms = {}, {}
            self.compute([expr for store in stores for expr in store.needs])
            if nest.scatter:
                self.scatter(nest.scatter, stores, [self.values[store.value] for store in stores])
                self.forget(*nest.writes)
            else:
                self.store(stores)

    def read(self, buffer: Buffer, position: int = 0) -> Register:
        return self.access.load(buffer, Affine((), position), 1)

    def assign(self, buffer: Buffer, position: int, value: Register) -> None:
        self.access.store(buffer, Affine((), position), [value])

    def forget(self, *buffers: Buffer) -> None:
        """Other code has written to `buffers`."""
        for buffer in buffers:
            self.access.contents.pop(buffer, None)

    @contextmanager
    def block(self) -> Iterator[None]:
        """Code that runs any number of times, so that nothing after it may use its values."""
        computed = dict(self.computed)
        self.access.contents.clear()
        yield
        self.access.contents.clear()
        self.computed = computed

"""Reductions as a GPU runs them: one loop for all the axes of each, and one pass for those that are independent."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from ..llvm.costs import cost_of
from ..loops.expressions import Expr, Form, Var, invariants, walk
from ..loops.nests import Nest, Store, evaluations, iterations
from ..ops import keeps_order

# A longer product is taken in a tree, as CuPy takes it.
_MAX_IN_ORDER = 1024


class Fold(NamedTuple):
    """The reduction `expr` combines `term` at every point of `variables`."""

    expr: Expr
    variables: tuple[Var, ...]
    term: Expr

    @classmethod
    def of(cls, expr: Expr) -> "Fold":
        variables, (term,) = [expr.param.var], expr.args
        while term.op is Form.REDUCE and term.param.combiner is expr.param.combiner and term.free >= set(variables):
            variables.append(term.param.var)
            (term,) = term.args
        return cls(expr, tuple(variables), term)

    @property
    def length(self) -> int:
        return iterations(self.variables)

    @property
    def is_ordered(self) -> bool:
        """Whether one thread must take all of its terms."""
        return self.length <= _MAX_IN_ORDER and keeps_order(self.expr.param.combiner, self.expr.dtype, self.length)


def rounds(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[list[Fold]]:
    """The folds that `roots` need and that no other's loop must hold. Each needs only those of earlier rounds."""
    needs: dict[Expr, Sequence[Expr]] = {}

    def children(expr: Expr) -> Sequence[Expr]:
        if expr in known:
            needs[expr] = ()
        elif expr.op is Form.REDUCE:
            _, variables, term = Fold.of(expr)
            needs[expr] = invariants([term], frozenset(variables))
        else:
            needs[expr] = expr.operands
        return needs[expr]

    depth: dict[Expr, int] = {}
    found: dict[int, list[Fold]] = {}
    for expr in walk(roots, children):
        depth[expr] = max([depth[child] for child in needs[expr]], default=0)
        if expr.op is Form.REDUCE and expr not in known:
            depth[expr] += 1
            found.setdefault(depth[expr], []).append(Fold.of(expr))
    return [found[each] for each in sorted(found)]


def work_of(expr: Expr) -> int:
    """The instructions that one evaluation of `expr` takes, with all that is beneath it."""
    return sum(count * cost_of(each) for each, count in evaluations(Nest((), [Store(None, (), expr)])).items())

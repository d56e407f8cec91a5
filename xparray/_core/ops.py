"""The op record: all that eager dispatch, the transforms and the compiler share about an operation."""

from collections import namedtuple
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any

from .dtypes import ANY, FROM_NUMPY, Category, DType
from .process import sheltered
from .promotion import PROMOTED
from .shapes import broadcast

OPS: dict[str, "Op"] = {}
DTypes = DType | tuple[DType, ...]  # a tuple for an op with several results


class Family(Enum):
    """How the elements of a result come from those of the operands. Rules go by family where they can."""

    LEAF = auto()  # a graph's input or constant
    CREATION = auto()  # from the position alone
    ELEMENTWISE = auto()
    VIEW = auto()  # the operand's memory, in another order
    COMPONENT = auto()  # the operand's memory, one part of each complex number
    PIECEWISE = auto()  # one operand or another, by position
    GATHER = auto()
    SCATTER = auto()
    WINDOW = auto()  # a block of fixed size, at a position that values decide
    REDUCTION = auto()
    CUMULATIVE = auto()
    CONTRACTION = auto()
    FACTORISATION = auto()
    FOURIER = auto()
    ORDERING = auto()  # sorts and searches
    SELECTION = auto()  # values decide the result's shape
    TRANSFER = auto()
    CHECK = auto()  # run only for the error that it may raise
    CALL = auto()  # runs its first parameter, a function from values to values, which a graph holds as a region
    CONTROL = auto()  # runs the regions among its parameters as often as values decide; see `_tracing.control`
    HOST = auto()  # calls Python on each run; see `_tracing.host`
    LANE = auto()  # asks about the lanes of an enclosing `vmap`, which replaces it
    PART = auto()  # in a graph, one result of an op that has several
    COMPOSITE = auto()


# Ops of these families exist only in traces, and are not listed in `OPS`.
_WITHOUT_NATIVE = (Family.LEAF, Family.CALL, Family.CONTROL, Family.HOST, Family.LANE, Family.PART)


@cache
def _params_type(names: str) -> Any:
    return sheltered(lambda: namedtuple("Params", names))  # Python's parser needs a large stack.


class Op:
    """An operation on some array operands, followed by hashable parameters.

    name
        The key of its function in each backend's native table.
    params
        The names of its parameters, with spaces between. One named ``dtype`` is the result's NumPy dtype.
    shape
        ``shape(*operand_shapes, *params)`` gives the result's shape (a tuple of shapes, for several results) or
        raises ValueError. None means that values decide it.
    accepts, dtype
        The dtypes that the operand at position `lead` may have, and the function from one to the result's dtype.
        `results` is that function as a table.
    raises
        The dtypes of that operand for which its values can make the op raise. A trace keeps such an op even if
        nothing uses its result.
    """

    __slots__ = ("name", "family", "params", "shape", "accepts", "results", "lead", "raises", "is_view", "casts")

    def __init__(
        self,
        name: str,
        family: Family,
        params: str = "",
        shape: Callable[..., Any] | None = None,
        accepts: Category = ANY,
        dtype: Callable[[DType], DTypes] = lambda dtype: dtype,
        *,
        lead: int = 0,
        raises: Category | None = None,
    ) -> None:
        self.name, self.family, self.params, self.shape = name, family, params, shape
        self.accepts, self.lead, self.raises = accepts, lead, raises
        self.results: dict[DType, Any] = {each: dtype(each) for each in accepts.members}
        self.is_view = family is Family.VIEW or family is Family.COMPONENT
        self.casts = params.endswith("dtype")
        if family not in _WITHOUT_NATIVE and OPS.setdefault(name, self) is not self:
            raise ValueError(f"There is already an op named {name!r}.")

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def named(self, params: Sequence[Any]) -> Any:
        """`params` as a named tuple."""
        return _params_type(self.params)(*params) if params else ()

    def result_shape(self, *arguments: Any) -> Any:
        assert self.shape is not None
        try:
            return self.shape(*arguments)
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None

    def result_dtype(self, operands: Sequence[Any], params: Sequence[Any]) -> Any:
        """The dtype of the result, or a tuple of them, for operands that have a `dtype`."""
        if self.casts:
            return FROM_NUMPY[params[-1]]
        return self.results[operands[self.lead].dtype]

    def may_raise(self, operands: Sequence[Any]) -> bool:
        return self.raises is not None and operands[self.lead].dtype in self.raises.members


class Elementwise(Op):
    """An op applied to each element of broadcast operands. Under a trace its operands have one dtype.

    `pairs` maps two dtypes to the result's. `check_scalar` vets a Python scalar given as the second operand.
    """

    __slots__ = ("pairs", "check_scalar")

    def __init__(
        self,
        name: str,
        accepts: Category,
        dtype: Callable[[DType], DType] = lambda dtype: dtype,
        *,
        lead: int = 0,
        raises: Category | None = None,
        check_scalar: Callable[[str, Any], None] | None = None,
    ) -> None:
        super().__init__(name, Family.ELEMENTWISE, "", broadcast, accepts, dtype, lead=lead, raises=raises)
        self.check_scalar = check_scalar
        self.pairs = {
            a: {b: self.results[common] for b, common in PROMOTED[a].items() if b in self.results} for a in self.results
        }


class Control(Op):
    """A loop or a branch. It has a tuple of results, and is kept if one of its regions has effects.

    ``likes(*params)`` gives a value with the shape, dtype and device of each result. ``run(apply, operands, *params)``
    gives the results by a host loop, which reads predicates and hands every other op to `apply`.
    """

    __slots__ = ("likes", "run")

    def __init__(self, name: str, params: str, likes: Callable[..., Any], run: Callable[..., Any]) -> None:
        super().__init__(name, Family.CONTROL, params)
        self.likes, self.run = likes, run


class Composite(Op):
    """An op that is one native call eagerly, and under a trace ``decompose(*arrays, *params)``, written in other ops.

    Transforms and the compiler never meet it.
    """

    __slots__ = ("decompose",)

    def __init__(
        self,
        name: str,
        decompose: Callable[..., Any],
        shape: Callable[..., Any] | None = None,
        accepts: Category = ANY,
        dtype: Callable[[DType], DTypes] = lambda dtype: dtype,
        *,
        params: str = "",
    ) -> None:
        super().__init__(name, Family.COMPOSITE, params, shape, accepts, dtype)
        self.decompose = decompose

"""The op record: all that eager dispatch, gradients and the compiler share about an operation."""

from collections.abc import Callable
from typing import Any

from .dtypes import ANY, Category, DType
from .promotion import PROMOTED
from .shapes import Shape, broadcast

OPS: dict[str, "Op"] = {}


class Op:
    """An operation on some array operands, followed by hashable parameters.

    name
        The key of its function in each backend's native table.
    shape
        ``shape(*operand_shapes, *params)`` gives the result's shape (a tuple of shapes, for several results) or
        raises ValueError. None means that values decide the shape, or that the op is composite.
    accepts
        The dtypes of its main operands.
    decompose
        Makes the op composite: eagerly it is one native call, and under a trace it is ``decompose(*arrays, *params)``,
        written in other ops. Only primitive ops reach the derivative and compiler tables.
    view
        Whether the result shares the first operand's memory.
    put_back
        For a view under a trace: ``put_back(base, written_view, *params)`` is the base after the write, or None if
        the view may have been a copy.
    """

    __slots__ = ("name", "shape", "accepts", "decompose", "view", "put_back")

    def __init__(
        self,
        name: str,
        shape: Callable[..., Any] | None = None,
        accepts: Category = ANY,
        *,
        decompose: Callable[..., Any] | None = None,
        view: bool = False,
        put_back: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.shape, self.accepts = name, shape, accepts
        self.decompose, self.view, self.put_back = decompose, view, put_back
        if OPS.setdefault(name, self) is not self:
            raise ValueError(f"There is already an op named {name!r}.")

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def result_shape(self, *arguments: Any) -> Any:
        assert self.shape is not None
        try:
            return self.shape(*arguments)
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None


class Elementwise(Op):
    """An op applied to each element of broadcast operands. Under a trace its operands have one dtype.

    `results` maps the operands' common dtype to the result's, and `pairs` does so from two dtypes.
    `check_scalar` vets a Python scalar given as the second operand.
    """

    __slots__ = ("results", "pairs", "check_scalar")

    def __init__(
        self,
        name: str,
        accepts: Category,
        result: Callable[[DType], DType] = lambda dtype: dtype,
        check_scalar: Callable[[str, Any], None] | None = None,
    ) -> None:
        super().__init__(name, broadcast, accepts)
        self.check_scalar = check_scalar
        self.results = {dtype: result(dtype) for dtype in accepts.members}
        self.pairs = {
            a: {b: self.results[common] for b, common in PROMOTED[a].items() if b in self.results} for a in self.results
        }


def same_shape(shape: Shape, *_: Any) -> Shape:
    return shape

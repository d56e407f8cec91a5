"""The ops that only the compiler makes, and how reductions are made of elementwise ops."""

from .._core import primitives as p, shape_rules
from .._core.dtypes import INTEGER, DType, bool_
from .._core.ops import OPS, Family, Op
from .._core.shapes import Shape, reduced, with_size


def _partial_shape(shape: Shape, reduction: Op, axes: tuple[int, ...], block: int) -> Shape:
    return with_size(reduced(shape, axes, True), axes[0], -(-shape[axes[0]] // block))


# Gives a result memory of its own.
COPY = Op("copy", Family.ELEMENTWISE, "", shape_rules.same)
# The first stage of a long reduction: over `axes`, but along the first of them only within each `block` of elements.
PARTIAL = Op("partial", Family.REDUCTION, "reduction axes block", _partial_shape)
# (least index, greatest index): raises IndexError unless both are within an axis of this size.
CHECK_BOUNDS = Op("check_bounds", Family.CHECK, "size", lambda *_: (), INTEGER, lambda _: bool_, raises=INTEGER)

# `OPS` lists what a trace can meet, for which backends and transforms owe rules.
for _op in (COPY, PARTIAL, CHECK_BOUNDS):
    del OPS[_op.name]

# For each reduction or cumulative op, the elementwise op that combines two of its terms.
COMBINER: dict[Op, Op] = {
    p.SUM: p.ADD,
    p.PROD: p.MULTIPLY,
    p.MAX: p.MAXIMUM,
    p.MIN: p.MINIMUM,
    p.ANY: p.LOGICAL_OR,
    p.ALL: p.LOGICAL_AND,
    p.CUMULATIVE_SUM: p.ADD,
    p.CUMULATIVE_PROD: p.MULTIPLY,
}


def keeps_order(combiner: Op, dtype: DType, terms: int) -> bool:
    """Whether a reduction takes its terms one by one, as NumPy does.

    In another order, parts of a product overflow and underflow where the whole does not. So may those of a sum, but
    NumPy adds eight terms or more in an order of its own.
    """
    return dtype._kind == "f" and (combiner is p.MULTIPLY or (combiner is p.ADD and terms < 8))

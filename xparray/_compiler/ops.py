"""The ops that only the compiler makes, and how reductions are made of elementwise ops."""

import math

from .._core import primitives as p, shape_rules
from .._core.dtypes import BOOLEAN, INTEGER, DType, bool_
from .._core.ops import OPS, Family, Op
from .._core.shapes import Shape, reduced, with_size
from .._tracing.graph import PART, Node


def _partial_shape(shape: Shape, reduction: Op, axes: tuple[int, ...], block: int) -> Shape:
    return with_size(reduced(shape, axes, True), axes[0], -(-shape[axes[0]] // block))


# Gives a result memory of its own.
COPY = Op("copy", Family.ELEMENTWISE, "", shape_rules.same)
# ``a * b + c``, in one rounding where the processor can. NumPy multiplies complex numbers with it.
MULTIPLY_ADD = Op("multiply_add", Family.ELEMENTWISE)
# The first stage of a long reduction: over `axes`, but along the first of them only within each `block` of elements.
PARTIAL = Op("partial", Family.REDUCTION, "reduction axes block", _partial_shape)
# A product of two stacks of float matrices that a kernel computes, where a `matmul` is left to the library.
PRODUCT = Op("product", Family.CONTRACTION, "", shape_rules.matmul)
# (least index, greatest index): raises IndexError unless both are within an axis of this size.
CHECK_BOUNDS = Op("check_bounds", Family.CHECK, "size", lambda *_: (), INTEGER, lambda _: bool_, raises=INTEGER)
# Indices that have a `check_bounds` already. It only tells `simplify` so.
BETWEEN = Op("between", Family.ELEMENTWISE, "least most", shape_rules.same)
# (*starts): raises IndexError unless a window of these sizes is within this shape.
CHECK_WINDOW = Op(
    "check_window", Family.CHECK, "name shape sizes", lambda *_: (), INTEGER, lambda _: bool_, raises=INTEGER
)
# (0-d boolean): unless it holds, raises the error of the factorisation with this name.
CHECK_MATRIX = Op("check_matrix", Family.CHECK, "name", lambda *_: (), BOOLEAN, raises=BOOLEAN)
# (status): raises the error of the one among these checks whose failure it notes, if any; see `schedule.checks`.
CHECK_STATUS = Op("check_status", Family.CHECK, "device checks", lambda *_: (), INTEGER, raises=INTEGER)
# These two take float64 matrices whose rows are padded to a multiple of `ROW_LANES`, and give the same shape.
# A square matrix, padded, beside its right-hand sides. They become a triangle with the same determinant, and solutions.
ELIMINATE = Op("eliminate", Family.FACTORISATION, "", shape_rules.same)
# The upper triangle becomes its Cholesky factor. If it has none, there is a -1 on the diagonal.
UPPER_CHOLESKY = Op("upper_cholesky", Family.FACTORISATION, "", shape_rules.same)
ROW_LANES = 4
FACTORISED_IN_PLACE = (ELIMINATE, UPPER_CHOLESKY)
# A scan. If `length` is None, it runs while its first carry is true.
LOOP = Op("loop", Family.CONTROL, "body length carries scanned reverse")
# A `cond`. For each result, `starts` has the position of an operand that a branch may change into it, or None.
BRANCH = Op("branch", Family.CONTROL, "if_true if_false starts")

# `OPS` lists what a trace can meet, for which backends and transforms owe rules.
for _op in (
    COPY,
    BETWEEN,
    MULTIPLY_ADD,
    PARTIAL,
    PRODUCT,
    CHECK_BOUNDS,
    CHECK_WINDOW,
    CHECK_MATRIX,
    CHECK_STATUS,
    *FACTORISED_IN_PLACE,
):
    del OPS[_op.name]

# For each reduction, cumulative op or scatter, the elementwise op that combines two of its terms.
COMBINER: dict[Op, Op] = {
    p.SUM: p.ADD,
    p.PROD: p.MULTIPLY,
    p.MAX: p.MAXIMUM,
    p.MIN: p.MINIMUM,
    p.ANY: p.LOGICAL_OR,
    p.ALL: p.LOGICAL_AND,
    p.CUMULATIVE_SUM: p.ADD,
    p.CUMULATIVE_PROD: p.MULTIPLY,
    p.SCATTER_ADD: p.ADD,
    p.SCATTER_MAX: p.MAXIMUM,
    p.SCATTER_MIN: p.MINIMUM,
}


def identity_of(combiner: Op, dtype: DType) -> float:
    if combiner in (p.MAXIMUM, p.MINIMUM):
        low, high = (-math.inf, math.inf) if dtype._kind == "f" else (dtype._min, dtype._max)
        return low if combiner is p.MAXIMUM else high
    return combiner in (p.MULTIPLY, p.LOGICAL_AND)


def keeps_order(combiner: Op, dtype: DType, terms: int) -> bool:
    """Whether a reduction takes its terms one by one, as NumPy does.

    In another order, parts of a product overflow and underflow where the whole does not. So may those of a sum, but
    NumPy adds eight terms or more in an order of its own.
    """
    return dtype._kind == "f" and (combiner is p.MULTIPLY or (combiner is p.ADD and terms < 8))


def is_update(op: Op) -> bool:
    """Whether `op` is a step of its own that can change its first operand in place."""
    return op.family is Family.SCATTER or op in (p.DYNAMIC_UPDATE_SLICE, *FACTORISED_IN_PLACE)


def start_of(control: Node, position: int) -> Node | None:
    """The operand that one result of a loop or a branch starts as."""
    if control.op is LOOP:
        return control.args[position] if position < control.params.carries else None
    at: int | None = control.params.starts[position]
    return None if at is None else control.args[at]


def updated_operand(node: Node) -> Node | None:
    """The array of which `node` is a changed copy, if it is one."""
    if node.op is PART and node.args[0].op.family is Family.CONTROL:
        return start_of(node.args[0], node.params.position)
    return node.args[0] if node.op is p.SLICE_SET or is_update(node.op) else None

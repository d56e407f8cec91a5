"""What the compiler does with each primitive op."""

from enum import Enum
from typing import NamedTuple

from .nodes import CONSTANT, INPUT, LITERAL, PART


class Kind(Enum):
    MEMORY = "already in memory"
    GENERATED = "computed from the index alone"
    ELEMENTWISE = "one result element from one element of each operand"
    VIEW = "index arithmetic"
    PIECEWISE = "one operand or another, by index"
    GATHER = "an index read from an operand"
    REDUCTION = "a loop"
    CUMULATIVE = "each element from the one before"
    LIBRARY = "a native call"


class Entry(NamedTuple):
    kind: Kind
    cost: int = 0  # in vector instructions, roughly
    reason: str = ""  # why a library call is not fused
    may_fail: bool = False


def _entries(names: str, entry: Entry) -> dict[str, Entry]:
    return dict.fromkeys(names.split(), entry)


MATH_COST = 20

TABLE = {
    **_entries(f"{INPUT} {CONSTANT}", Entry(Kind.MEMORY)),
    **_entries(f"{LITERAL} iota", Entry(Kind.GENERATED)),
    **_entries(
        "add subtract multiply negative positive abs sign square conj maximum minimum copysign ceil floor trunc round "
        "equal not_equal less less_equal greater greater_equal isfinite isinf isnan signbit where astype "
        "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_invert "
        "bitwise_left_shift bitwise_right_shift copy stop_gradient",
        Entry(Kind.ELEMENTWISE, 1),
    ),
    **_entries("divide reciprocal sqrt norm_root", Entry(Kind.ELEMENTWISE, 5)),
    **_entries(
        "exp expm1 log log1p log2 log10 logaddexp hypot sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh "
        "atanh erf erfc pow nextafter floor_divide remainder",
        Entry(Kind.ELEMENTWISE, MATH_COST),
    ),
    **_entries("reshape broadcast_to permute_dims slice", Entry(Kind.VIEW)),
    **_entries("concat slice_set", Entry(Kind.PIECEWISE)),
    "gather": Entry(Kind.GATHER, 3),
    # `partial` is the first stage of a reduction that `simplify` has split.
    **_entries("sum prod max min any all argmax argmin partial", Entry(Kind.REDUCTION, 1)),
    "matmul": Entry(Kind.LIBRARY, reason="BLAS is faster"),
    **_entries("scatter_set scatter_add", Entry(Kind.LIBRARY, reason="values decide where it writes")),
    **_entries("cumulative_sum cumulative_prod", Entry(Kind.CUMULATIVE, 1)),
    **_entries("sort argsort searchsorted isin", Entry(Kind.LIBRARY, reason="sorts and searches are library calls")),
    **_entries("real imag", Entry(Kind.LIBRARY, reason="complex numbers run natively")),
    "linspace": Entry(Kind.LIBRARY, reason="it keeps the library's rounding"),
    "to_device": Entry(Kind.LIBRARY, reason="it moves data between devices"),
    PART: Entry(Kind.LIBRARY, reason="it is one result of a library call"),
    **_entries("check check_bounds", Entry(Kind.LIBRARY, reason="it may raise", may_fail=True)),
    **_entries(
        "cholesky det slogdet eig eigvals eigh eigvalsh inv solve qr svd svdvals pinv",
        Entry(Kind.LIBRARY, reason="decompositions are library calls", may_fail=True),
    ),
    **_entries("fftn ifftn rfftn irfftn", Entry(Kind.LIBRARY, reason="FFTs are library calls")),
    # Values decide their shapes, so they run while tracing, on constants, or not at all.
    **_entries("nonzero unique repeat_each", Entry(Kind.LIBRARY, reason="values decide its shape")),
}

# For each reduction or cumulative op, the elementwise op that combines two of its terms.
COMBINER = {
    "sum": "add",
    "prod": "multiply",
    "max": "maximum",
    "min": "minimum",
    "any": "logical_or",
    "all": "logical_and",
}
CUMULATIVE_COMBINER = {"cumulative_sum": "add", "cumulative_prod": "multiply"}

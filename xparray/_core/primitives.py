"""The record of each primitive op. Comments give the operands where they are not plain."""

from typing import Any

from . import dtypes, shape_rules
from .dtypes import (
    BOOLEAN,
    COMPLEX_FLOATING,
    COMPLEX_OF,
    FLOATING,
    INTEGER,
    INTEGER_OR_BOOLEAN,
    NUMERIC,
    REAL,
    REAL_FLOATING,
    REAL_OF,
    SIGNED_INTEGER,
    DType,
    bool_,
    int64,
)
from .ops import Elementwise, Family, Op
from .shape_rules import same
from .shapes import reduced

_real, _complex = REAL_OF.__getitem__, COMPLEX_OF.__getitem__


def _boolean(_: DType) -> DType:
    return bool_


def _index(_: DType) -> DType:
    return int64


def _check_exponent(function: str, exponent: Any) -> None:
    if type(exponent) is int and exponent < 0:
        raise ValueError(
            f"{function}: an integer array to the negative power {exponent} is unspecified in the array API standard.\n"
            "Cast the base first: xp.astype(x1, xp.float64)."
        )


def _check_divisor(function: str, divisor: Any) -> None:
    if type(divisor) is int and not divisor:
        raise ZeroDivisionError(
            f"{function}: dividing an integer array by 0 is unspecified in the array API standard.\n"
            "Test the divisor first, or cast for infinities and NaNs: xp.astype(x1, xp.float64)."
        )


def _check_shift(function: str, count: Any) -> None:
    if count < 0:
        raise ValueError(f"{function}: the shift must not be negative, got {count}.\nShift the other way by {-count}.")


ADD = Elementwise("add", NUMERIC)
SUBTRACT = Elementwise("subtract", NUMERIC)
MULTIPLY = Elementwise("multiply", NUMERIC)
DIVIDE = Elementwise("divide", FLOATING)
FLOOR_DIVIDE = Elementwise("floor_divide", REAL, check_scalar=_check_divisor)
REMAINDER = Elementwise("remainder", REAL, check_scalar=_check_divisor)
POW = Elementwise("pow", NUMERIC, raises=SIGNED_INTEGER, check_scalar=_check_exponent)
NEGATIVE = Elementwise("negative", NUMERIC)
POSITIVE = Elementwise("positive", NUMERIC)
ABS = Elementwise("abs", NUMERIC, _real)
SIGN = Elementwise("sign", NUMERIC)
SQUARE = Elementwise("square", NUMERIC)
SQRT = Elementwise("sqrt", FLOATING)
NORM_ROOT = Elementwise("norm_root", REAL_FLOATING)  # `sqrt`, but its gradient at 0 is 0, as a norm's should be
RECIPROCAL = Elementwise("reciprocal", FLOATING)
CONJ = Elementwise("conj", NUMERIC)
MAXIMUM = Elementwise("maximum", REAL)
MINIMUM = Elementwise("minimum", REAL)
COPYSIGN = Elementwise("copysign", REAL_FLOATING)
NEXTAFTER = Elementwise("nextafter", REAL_FLOATING)
CEIL = Elementwise("ceil", REAL)
FLOOR = Elementwise("floor", REAL)
TRUNC = Elementwise("trunc", REAL)
ROUND = Elementwise("round", NUMERIC)
EXP = Elementwise("exp", FLOATING)
EXPM1 = Elementwise("expm1", FLOATING)
LOG = Elementwise("log", FLOATING)
LOG1P = Elementwise("log1p", FLOATING)
LOG2 = Elementwise("log2", FLOATING)
LOG10 = Elementwise("log10", FLOATING)
LOGADDEXP = Elementwise("logaddexp", REAL_FLOATING)
HYPOT = Elementwise("hypot", REAL_FLOATING)
SIN = Elementwise("sin", FLOATING)
COS = Elementwise("cos", FLOATING)
TAN = Elementwise("tan", FLOATING)
ASIN = Elementwise("asin", FLOATING)
ACOS = Elementwise("acos", FLOATING)
ATAN = Elementwise("atan", FLOATING)
ATAN2 = Elementwise("atan2", REAL_FLOATING)
SINH = Elementwise("sinh", FLOATING)
COSH = Elementwise("cosh", FLOATING)
TANH = Elementwise("tanh", FLOATING)
ASINH = Elementwise("asinh", FLOATING)
ACOSH = Elementwise("acosh", FLOATING)
ATANH = Elementwise("atanh", FLOATING)
ERF = Elementwise("erf", REAL_FLOATING)
ERFC = Elementwise("erfc", REAL_FLOATING)
EQUAL = Elementwise("equal", dtypes.ANY, _boolean)
NOT_EQUAL = Elementwise("not_equal", dtypes.ANY, _boolean)
LESS = Elementwise("less", REAL, _boolean)
LESS_EQUAL = Elementwise("less_equal", REAL, _boolean)
GREATER = Elementwise("greater", REAL, _boolean)
GREATER_EQUAL = Elementwise("greater_equal", REAL, _boolean)
ISFINITE = Elementwise("isfinite", NUMERIC, _boolean)
ISINF = Elementwise("isinf", NUMERIC, _boolean)
ISNAN = Elementwise("isnan", NUMERIC, _boolean)
SIGNBIT = Elementwise("signbit", REAL_FLOATING, _boolean)
LOGICAL_AND = Elementwise("logical_and", BOOLEAN)
LOGICAL_OR = Elementwise("logical_or", BOOLEAN)
LOGICAL_XOR = Elementwise("logical_xor", BOOLEAN)
LOGICAL_NOT = Elementwise("logical_not", BOOLEAN)
BITWISE_AND = Elementwise("bitwise_and", INTEGER_OR_BOOLEAN)
BITWISE_OR = Elementwise("bitwise_or", INTEGER_OR_BOOLEAN)
BITWISE_XOR = Elementwise("bitwise_xor", INTEGER_OR_BOOLEAN)
BITWISE_INVERT = Elementwise("bitwise_invert", INTEGER_OR_BOOLEAN)
BITWISE_LEFT_SHIFT = Elementwise("bitwise_left_shift", INTEGER, check_scalar=_check_shift)
BITWISE_RIGHT_SHIFT = Elementwise("bitwise_right_shift", INTEGER, check_scalar=_check_shift)
WHERE = Elementwise("where", dtypes.ANY, lead=1)  # (boolean condition, x1, x2)
ASTYPE = Op("astype", Family.ELEMENTWISE, "dtype", same)
STOP_GRADIENT = Op("stop_gradient", Family.ELEMENTWISE, "", same)

IOTA = Op("iota", Family.CREATION, "size dtype", lambda size, dtype: (size,))
LINSPACE = Op("linspace", Family.CREATION, "start stop num endpoint dtype", lambda start, stop, num, *_: (num,))

RESHAPE = Op("reshape", Family.VIEW, "shape", shape_rules.reshape)
BROADCAST_TO = Op("broadcast_to", Family.VIEW, "shape", shape_rules.broadcast_to)
PERMUTE_DIMS = Op("permute_dims", Family.VIEW, "axes", lambda shape, axes: tuple(shape[axis] for axis in axes))
# `selected` has a range of positions for each axis.
SLICE = Op("slice", Family.VIEW, "selected", lambda shape, selected: tuple(map(len, selected)))
REAL_PART = Op("real", Family.COMPONENT, "", same, COMPLEX_FLOATING, _real)
IMAG_PART = Op("imag", Family.COMPONENT, "", same, COMPLEX_FLOATING, _real)

CONCAT = Op("concat", Family.PIECEWISE, "axis", shape_rules.concat)
SLICE_SET = Op("slice_set", Family.PIECEWISE, "selected", same)  # (x, value of exactly the selection's shape)
# (x, *indices) and (x, value, *indices). The int64 indices broadcast together and index the leading axes; they may be
# negative, and IndexError is raised if one is out of range. The value has exactly the shape that `gather` would give.
GATHER = Op("gather", Family.GATHER, "", shape_rules.gather, raises=dtypes.ANY)
SCATTER_SET = Op("scatter_set", Family.SCATTER, "", same, raises=dtypes.ANY)
SCATTER_ADD = Op("scatter_add", Family.SCATTER, "", same, raises=dtypes.ANY)
SCATTER_MAX = Op("scatter_max", Family.SCATTER, "", same, REAL, raises=REAL)
SCATTER_MIN = Op("scatter_min", Family.SCATTER, "", same, REAL, raises=REAL)
# (x, *starts) and (x, update, *starts), with a 0-d int64 start for each axis. IndexError is raised unless the whole
# window is inside `x`, which a negative start is not.
DYNAMIC_SLICE = Op("dynamic_slice", Family.WINDOW, "sizes", lambda *arguments: arguments[-1], raises=dtypes.ANY)
DYNAMIC_UPDATE_SLICE = Op("dynamic_update_slice", Family.WINDOW, "", same, raises=dtypes.ANY)

SUM = Op("sum", Family.REDUCTION, "axes keepdims", reduced, NUMERIC)
PROD = Op("prod", Family.REDUCTION, "axes keepdims", reduced, NUMERIC)
MAX = Op("max", Family.REDUCTION, "axes keepdims", reduced, REAL)
MIN = Op("min", Family.REDUCTION, "axes keepdims", reduced, REAL)
ALL = Op("all", Family.REDUCTION, "axes keepdims", reduced, dtype=_boolean)
ANY = Op("any", Family.REDUCTION, "axes keepdims", reduced, dtype=_boolean)
ARGMAX = Op("argmax", Family.REDUCTION, "axis keepdims", shape_rules.position, REAL, _index)
ARGMIN = Op("argmin", Family.REDUCTION, "axis keepdims", shape_rules.position, REAL, _index)
CUMULATIVE_SUM = Op("cumulative_sum", Family.CUMULATIVE, "axis", same, NUMERIC)
CUMULATIVE_PROD = Op("cumulative_prod", Family.CUMULATIVE, "axis", same, NUMERIC)
MATMUL = Op("matmul", Family.CONTRACTION, "", shape_rules.matmul, NUMERIC)

SORT = Op("sort", Family.ORDERING, "axis descending stable", same, REAL)
ARGSORT = Op("argsort", Family.ORDERING, "axis descending stable", same, REAL, _index)
# The first `count` indices of a stable `argsort`, and the elements of a `sort` at a tuple of `ranks`. Neither is empty.
ARG_TOP = Op("arg_top", Family.ORDERING, "axis count descending", shape_rules.arg_top, REAL, _index)
AT_RANKS = Op("at_ranks", Family.ORDERING, "axis ranks", shape_rules.at_ranks, REAL)
SEARCHSORTED = Op("searchsorted", Family.ORDERING, "side", lambda haystack, needles, side: needles, REAL, _index)
ISIN = Op("isin", Family.ORDERING, "", same, INTEGER, _boolean)
NONZERO = Op("nonzero", Family.SELECTION, dtype=_index)  # one result for each axis
# Gives the first occurrences in the flattened operand, the inverse indices in its shape, and the counts.
UNIQUE = Op("unique", Family.SELECTION, dtype=lambda _: (int64,) * 3)
REPEAT_EACH = Op("repeat_each", Family.SELECTION, "axis", raises=dtypes.ANY)  # (integers, counts)


def _factorisation(name: str, shape: Any, dtype: Any = lambda x: x, params: str = "", raises: bool = True) -> Op:
    return Op(name, Family.FACTORISATION, params, shape, FLOATING, dtype, raises=FLOATING if raises else None)


# Each takes a stack of matrices in its last two axes. Those for Hermitian matrices read the lower triangle.
CHOLESKY = _factorisation("cholesky", same)
INV = _factorisation("inv", same)
SOLVE = _factorisation("solve", lambda a, b: b)  # (..., M, M) and (..., M, K), with the same leading axes
PINV = _factorisation("pinv", lambda shape, rtol: (*shape[:-2], shape[-1], shape[-2]))  # one real rtol for each matrix
# (..., M, N) and (..., M, K), not empty, with the same leading axes. Gives the solution and the singular values.
LSTSQ = _factorisation("lstsq", shape_rules.lstsq, lambda x: (x, _real(x)), "rtol")
DET = _factorisation("det", lambda shape: shape[:-2], raises=False)
SLOGDET = _factorisation("slogdet", lambda shape: (shape[:-2],) * 2, lambda x: (x, _real(x)), raises=False)
EIG = _factorisation("eig", lambda shape: (shape[:-1], shape), lambda x: (_complex(x),) * 2)
EIGH = _factorisation("eigh", EIG.shape, lambda x: (_real(x), x))
EIGVALS = _factorisation("eigvals", lambda shape: shape[:-1], _complex)
EIGVALSH = _factorisation("eigvalsh", EIGVALS.shape, _real)
QR = _factorisation("qr", shape_rules.qr, lambda x: (x, x), "mode", raises=False)
SVD = _factorisation("svd", shape_rules.svd, lambda x: (x, _real(x), x), "full_matrices")
SVDVALS = _factorisation("svdvals", lambda shape: shape_rules.svd(shape, False)[1], _real)

# There is at least one axis, and `sizes` are the signal's lengths along `axes`. The operand has exactly those sizes,
# except that a half spectrum has `size // 2 + 1` along the last of `axes`.
FFTN = Op("fftn", Family.FOURIER, "sizes axes norm", same, COMPLEX_FLOATING)
IFFTN = Op("ifftn", Family.FOURIER, "sizes axes norm", same, COMPLEX_FLOATING)
RFFTN = Op("rfftn", Family.FOURIER, "sizes axes norm", shape_rules.half_spectrum, REAL_FLOATING, _complex)
IRFFTN = Op("irfftn", Family.FOURIER, "sizes axes norm", shape_rules.real_signal, COMPLEX_FLOATING, _real)

TO_DEVICE = Op("to_device", Family.TRANSFER, "source", same)  # runs from the target's native table
# Raises ValueError(message) unless every element is True, and gives a 0-d True.
CHECK = Op("check", Family.CHECK, "message", lambda shape, message: (), BOOLEAN, raises=BOOLEAN)

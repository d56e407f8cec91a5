"""What the standard says of dtypes and of each function's parameters, in tables that owe nothing to xparray's own."""

import operator
from typing import NamedTuple

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
BOOLEAN = ("bool",)
INTEGER = SIGNED + UNSIGNED
REAL_FLOATING = ("float32", "float64")
COMPLEX = ("complex64", "complex128")
BITS = BOOLEAN + INTEGER
REAL = INTEGER + REAL_FLOATING
FLOATING = REAL_FLOATING + COMPLEX
NUMERIC = REAL + COMPLEX
ANY = BOOLEAN + NUMERIC

KINDS = {
    "bool": BOOLEAN,
    "signed integer": SIGNED,
    "unsigned integer": UNSIGNED,
    "integral": INTEGER,
    "real floating": REAL_FLOATING,
    "complex floating": COMPLEX,
    "numeric": NUMERIC,
}

_PROMOTION_TABLE = """
        b   i1  i2  i4  i8  u1  u2  u4  u8  f4  f8  c8  c16
    b   b   .   .   .   .   .   .   .   .   .   .   .   .
    i1  .   i1  i2  i4  i8  i2  i4  i8  .   .   .   .   .
    i2  .   i2  i2  i4  i8  i2  i4  i8  .   .   .   .   .
    i4  .   i4  i4  i4  i8  i4  i4  i8  .   .   .   .   .
    i8  .   i8  i8  i8  i8  i8  i8  i8  .   .   .   .   .
    u1  .   i2  i2  i4  i8  u1  u2  u4  u8  .   .   .   .
    u2  .   i4  i4  i4  i8  u2  u2  u4  u8  .   .   .   .
    u4  .   i8  i8  i8  i8  u4  u4  u4  u8  .   .   .   .
    u8  .   .   .   .   .   u8  u8  u8  u8  .   .   .   .
    f4  .   .   .   .   .   .   .   .   .   f4  f8  c8  c16
    f8  .   .   .   .   .   .   .   .   .   f8  f8  c16 c16
    c8  .   .   .   .   .   .   .   .   .   c8  c16 c8  c16
    c16 .   .   .   .   .   .   .   .   .   c16 c16 c16 c16
"""
_codes, *_rows = (line.split() for line in _PROMOTION_TABLE.strip().splitlines())
_NAMES = dict(zip(_codes, ANY))
# None where the standard gives no answer.
PROMOTION = {(_NAMES[row[0]], other): _NAMES.get(code) for row in _rows for other, code in zip(ANY, row[1:])}


def with_scalar(dtype, scalar):
    """The dtype of an array combined with a Python scalar, or None where the standard gives no answer."""
    if type(scalar) is complex:
        return as_complex(dtype) if dtype in FLOATING else None
    return dtype if dtype in {bool: BOOLEAN, int: NUMERIC, float: FLOATING}[type(scalar)] else None


# Rules for a result's dtype, given the operands' common dtype.


def same(dtype):
    return dtype


def boolean(dtype):
    return "bool"


def index(dtype):
    return "int64"


def as_real(dtype):
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def as_complex(dtype):
    return {"float32": "complex64", "float64": "complex128"}.get(dtype, dtype)


def accumulated(dtype):
    return "int64" if dtype in SIGNED else "uint64" if dtype in UNSIGNED else dtype


class Function(NamedTuple):
    parameters: str
    accepts: tuple[str, ...] | None = None  # None: it takes no array, or gives none
    result: object = same  # for several results, the rule of the first


_UNARY = "x, /"
_BINARY = "x1, x2, /"
_REDUCE = "x, /, *, axis=None, keepdims=False"
_PLACE = "dtype=None, device=None"
_ALONG_AXIS = "x, /, *, n=None, axis=-1, norm='backward'"
_ALONG_AXES = "x, /, *, s=None, axes=None, norm='backward'"


def _table(*rows):
    return {name: Function(*facts) for names, *facts in rows for name in names.split()}


UNARY = _table(
    ("acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh", _UNARY, FLOATING),
    ("exp expm1 log log1p log2 log10 reciprocal sqrt", _UNARY, FLOATING),
    ("conj negative positive round sign square", _UNARY, NUMERIC),
    ("abs real", _UNARY, NUMERIC, as_real),
    ("imag", _UNARY, COMPLEX, as_real),
    ("ceil floor trunc", _UNARY, REAL),
    ("isfinite isinf isnan", _UNARY, NUMERIC, boolean),
    ("signbit", _UNARY, REAL_FLOATING, boolean),
    ("bitwise_invert", _UNARY, BITS),
    ("logical_not", _UNARY, BOOLEAN),
)

BINARY = _table(
    ("add multiply pow subtract", _BINARY, NUMERIC),
    ("divide", _BINARY, FLOATING),  # the standard lets a library refuse integers
    ("floor_divide maximum minimum remainder", _BINARY, REAL),
    ("atan2 copysign hypot logaddexp nextafter", _BINARY, REAL_FLOATING),
    ("equal not_equal", _BINARY, ANY, boolean),
    ("greater greater_equal less less_equal", _BINARY, REAL, boolean),
    ("bitwise_and bitwise_or bitwise_xor", _BINARY, BITS),
    ("bitwise_left_shift bitwise_right_shift", _BINARY, INTEGER),
    ("logical_and logical_or logical_xor", _BINARY, BOOLEAN),
)

FUNCTIONS = {**UNARY, **BINARY} | _table(
    ("clip", "x, /, min=None, max=None", REAL),
    # Creation
    ("arange", f"start, /, stop=None, step=1, *, {_PLACE}"),
    ("asarray", f"obj, /, *, {_PLACE}, copy=None", ANY),
    ("empty ones zeros", f"shape, *, {_PLACE}"),
    ("empty_like ones_like zeros_like", f"x, /, *, {_PLACE}", ANY),
    ("eye", f"n_rows, n_cols=None, /, *, k=0, {_PLACE}"),
    ("from_dlpack", "x, /, *, device=None, copy=None", ANY),
    ("full", f"shape, fill_value, *, {_PLACE}"),
    ("full_like", f"x, /, fill_value, *, {_PLACE}", ANY),
    ("linspace", f"start, stop, /, num, *, {_PLACE}, endpoint=True"),
    ("meshgrid", "*arrays, indexing='xy'", NUMERIC),
    ("tril triu", "x, /, *, k=0", ANY),
    # Data types
    ("astype", "x, dtype, /, *, copy=True, device=None", ANY),
    ("can_cast", "from_, to, /"),
    ("finfo iinfo", "type, /"),
    ("isdtype", "dtype, kind"),
    ("result_type", "*arrays_and_dtypes"),
    # Indexing
    ("take", "x, indices, /, *, axis=None", ANY),
    ("take_along_axis", "x, indices, /, *, axis=-1", ANY),
    # Manipulation
    ("broadcast_arrays", "*arrays", ANY),
    ("broadcast_shapes", "*shapes"),
    ("broadcast_to", "x, /, shape", ANY),
    ("concat stack", "arrays, /, *, axis=0", ANY),
    ("expand_dims squeeze", "x, /, axis", ANY),
    ("flip", "x, /, *, axis=None", ANY),
    ("moveaxis", "x, source, destination, /", ANY),
    ("permute_dims", "x, /, axes", ANY),
    ("repeat", "x, repeats, /, *, axis=None", ANY),
    ("reshape", "x, /, shape, *, copy=None", ANY),
    ("roll", "x, /, shift, *, axis=None", ANY),
    ("tile", "x, repetitions, /", ANY),
    ("unstack", "x, /, *, axis=0", ANY),
    # Searching, sets and sorting
    ("argmax argmin", _REDUCE, REAL, index),
    ("count_nonzero", _REDUCE, ANY, index),
    ("nonzero", _UNARY, ANY, index),
    ("searchsorted", "x1, x2, /, *, side='left', sorter=None", REAL, index),
    ("where", "condition, x1, x2, /", ANY),
    ("isin", "x1, x2, /, *, invert=False", INTEGER, boolean),
    ("unique_all unique_counts unique_inverse unique_values", _UNARY, ANY),
    ("argsort", "x, /, *, axis=-1, descending=False, stable=True", REAL, index),
    ("sort", "x, /, *, axis=-1, descending=False, stable=True", REAL),
    # Statistics and utilities
    ("cumulative_prod cumulative_sum", "x, /, *, axis=None, dtype=None, include_initial=False", NUMERIC, accumulated),
    ("max min", _REDUCE, REAL),
    ("mean", _REDUCE, FLOATING),
    ("prod sum", "x, /, *, axis=None, dtype=None, keepdims=False", NUMERIC, accumulated),
    ("std var", "x, /, *, axis=None, correction=0.0, keepdims=False", REAL_FLOATING),
    ("all any", _REDUCE, ANY, boolean),
    ("diff", "x, /, *, axis=-1, n=1, prepend=None, append=None", NUMERIC),
    # Linear algebra
    ("matmul linalg.matmul linalg.outer", _BINARY, NUMERIC),
    ("matrix_transpose linalg.matrix_transpose", _UNARY, ANY),
    ("tensordot linalg.tensordot", "x1, x2, /, *, axes=2", NUMERIC),
    ("vecdot linalg.vecdot", "x1, x2, /, *, axis=-1", NUMERIC),  # the official suite demands integers
    ("linalg.cholesky", "x, /, *, upper=False", FLOATING),
    ("linalg.cross", "x1, x2, /, *, axis=-1", NUMERIC),
    ("linalg.det linalg.inv linalg.slogdet", _UNARY, FLOATING),
    ("linalg.diagonal", "x, /, *, offset=0", ANY),
    ("linalg.eig linalg.eigvals", _UNARY, FLOATING, as_complex),
    ("linalg.eigh linalg.eigvalsh linalg.svdvals", _UNARY, FLOATING, as_real),
    ("linalg.matrix_norm", "x, /, *, keepdims=False, ord='fro'", FLOATING, as_real),
    ("linalg.matrix_power", "x, n, /", FLOATING),
    ("linalg.matrix_rank", "x, /, *, rtol=None", FLOATING, index),
    ("linalg.pinv", "x, /, *, rtol=None", FLOATING),
    ("linalg.qr", "x, /, *, mode='reduced'", FLOATING),
    ("linalg.solve", _BINARY, FLOATING),
    ("linalg.svd", "x, /, *, full_matrices=True", FLOATING),
    ("linalg.trace", "x, /, *, offset=0, dtype=None", NUMERIC, accumulated),
    ("linalg.vector_norm", f"{_REDUCE}, ord=2", FLOATING, as_real),
    # Fourier transforms
    ("fft.fft fft.ifft", _ALONG_AXIS, COMPLEX),
    ("fft.fftn fft.ifftn", _ALONG_AXES, COMPLEX),
    ("fft.rfft fft.ihfft", _ALONG_AXIS, REAL_FLOATING, as_complex),
    ("fft.irfft fft.hfft", _ALONG_AXIS, COMPLEX, as_real),
    ("fft.rfftn", _ALONG_AXES, REAL_FLOATING, as_complex),
    ("fft.irfftn", _ALONG_AXES, COMPLEX, as_real),
    ("fft.fftfreq fft.rfftfreq", f"n, /, *, d=1.0, {_PLACE}"),
    ("fft.fftshift fft.ifftshift", "x, /, *, axes=None", FLOATING),
)

# Each function's operator, by its name in Python's `operator` module.
_UNARY_STEMS = {"abs": "abs", "negative": "neg", "positive": "pos", "bitwise_invert": "invert"}
_COMPARISON_STEMS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
ARITHMETIC_STEMS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "pow": "pow",
    "matmul": "matmul",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "bitwise_left_shift": "lshift",
    "bitwise_right_shift": "rshift",
}
OPERATORS = {
    name: getattr(operator, f"__{stem}__")
    for name, stem in (_UNARY_STEMS | _COMPARISON_STEMS | ARITHMETIC_STEMS).items()
}
IN_PLACE = {name: getattr(operator, f"__i{stem}__") for name, stem in ARITHMETIC_STEMS.items()}

METHODS = {
    **{f"__{stem}__": "self, /" for stem in (*_UNARY_STEMS.values(), "bool", "complex", "float", "index", "int")},
    **{f"__{stem}__": "self, other, /" for stem in _COMPARISON_STEMS.values()},
    **{f"__{form}{stem}__": "self, other, /" for stem in ARITHMETIC_STEMS.values() for form in ("", "r", "i")},
    "__array_namespace__": "self, /, *, api_version=None",
    "__dlpack__": "self, /, *, stream=None, max_version=None, dl_device=None, copy=None",
    "__dlpack_device__": "self, /",
    "__getitem__": "self, key, /",
    "__setitem__": "self, key, value, /",
    "to_device": "self, device, /, *, stream=None",
}
ATTRIBUTES = ("dtype", "device", "mT", "ndim", "shape", "size", "T")
INSPECTION = {
    "capabilities": "",
    "default_device": "",
    "default_dtypes": "*, device=None",
    "devices": "",
    "dtypes": "*, device=None, kind=None",
}
RESULT_FIELDS = {
    "unique_all": ("values", "indices", "inverse_indices", "counts"),
    "unique_counts": ("values", "counts"),
    "unique_inverse": ("values", "inverse_indices"),
    "linalg.eig": ("eigenvalues", "eigenvectors"),
    "linalg.eigh": ("eigenvalues", "eigenvectors"),
    "linalg.qr": ("Q", "R"),
    "linalg.slogdet": ("sign", "logabsdet"),
    "linalg.svd": ("U", "S", "Vh"),
}

"""The one table of what each revision of the standard added or changed, and of what a library may leave out.

The rows follow the standard's changelog and the "versionchanged" notes of its functions. Errata and clarifications
hold for earlier revisions too, so they have no row.
"""

from typing import NamedTuple

REVISIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
LATEST = REVISIONS[-1]
EXTENSIONS = ("linalg", "fft")


class NotInNamespace(AttributeError, RuntimeError):
    """An older library would lack the name, and array-api-strict raises RuntimeError."""


class Feature(NamedTuple):
    revision: str
    what: str
    # The calls in which a program meets it, if not all. "operator" stands for every arithmetic operator.
    functions: tuple[str, ...] = ()
    remedy: str = ""
    error: type[Exception] = TypeError
    # The attributes that a namespace without it lacks.
    names: tuple[str, ...] = ()


def _function(revision: str, name: str, spelling: str) -> Feature:
    remedy = spelling and f"Use {spelling}."
    return Feature(revision, "this function", (name.rpartition(".")[2],), remedy, NotInNamespace, (name,))


# Each with the older spelling, where there is a short one.
_FUNCTIONS = {
    "2022.12": {"conj": "", "imag": "", "real": "", "isdtype": "x.dtype in (...)", "take": "xp.stack of slices"},
    "2023.12": {
        "__array_namespace_info__": "",
        "clip": "xp.where",
        "copysign": "xp.where and xp.abs",
        "cumulative_sum": "",
        "hypot": "xp.sqrt(x1 * x1 + x2 * x2)",
        "maximum": "xp.where(x1 > x2, x1, x2)",
        "minimum": "xp.where(x1 < x2, x1, x2)",
        "moveaxis": "xp.permute_dims",
        "repeat": "xp.broadcast_to and xp.reshape",
        "searchsorted": "",
        "signbit": "x < 0",
        "tile": "xp.concat",
        "unstack": "x[i, ...]",
    },
    "2024.12": {
        "count_nonzero": "xp.sum(xp.astype(x != 0, xp.int64))",
        "cumulative_prod": "",
        "diff": "x[..., 1:] - x[..., :-1]",
        "nextafter": "",
        "reciprocal": "1 / x",
        "take_along_axis": "xp.take on the flattened array",
    },
    "2025.12": {
        "broadcast_shapes": "xp.broadcast_arrays",
        "isin": "xp.any(x1[..., None] == x2, axis=-1)",
        "linalg.eig": "",
        "linalg.eigvals": "",
    },
}
_BINARY = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "maximum", "minimum"),
    *("atan2", "copysign", "hypot", "logaddexp", "nextafter", "logical_and", "logical_or", "logical_xor"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"),
)
_UNIQUE = ("unique_all", "unique_counts", "unique_inverse", "unique_values")
_AS_ARRAY = "Make it an array: xp.asarray(value, dtype=x.dtype, device=x.device)."
_FIXED_SHAPE = "Keep the shape fixed, for example with xp.where(mask, x, fill)."
_FROM_THE_FRONT = "Count from the front: axis % x.ndim."

FEATURES: dict[str, Feature] = {
    **{
        name.rpartition(".")[2]: _function(revision, name, spelling)
        for revision, functions in _FUNCTIONS.items()
        for name, spelling in functions.items()
    },
    # The four that `restrict` can switch off by themselves.
    "linalg": Feature("2021.12", "the linalg extension", error=NotInNamespace, names=("linalg",)),
    "fft": Feature("2022.12", "the fft extension", error=NotInNamespace, names=("fft",)),
    "boolean indexing": Feature(
        "2021.12", "boolean indexing", ("__getitem__", "__setitem__"), _FIXED_SHAPE, RuntimeError
    ),
    "data-dependent shapes": Feature(
        "2021.12", "support for data-dependent shapes", ("nonzero", "repeat", *_UNIQUE), _FIXED_SHAPE, RuntimeError
    ),
    # 2022.12
    "complex": Feature("2022.12", "support for complex numbers", names=("complex64", "complex128")),
    "conversion across kinds": Feature(
        "2022.12",
        "conversion from another kind of dtype",
        ("__bool__", "__int__", "__float__"),
        "Cast the array first.",
    ),
    "dtype of limits": Feature("2022.12", "this attribute of finfo and iinfo", ("dtype",), error=NotInNamespace),
    "dtype of trace": Feature("2022.12", "the dtype argument", ("trace",), "Cast the array first."),
    "broadcasting cross": Feature("2022.12", "broadcasting", ("cross",), "Use xp.broadcast_arrays.", ValueError),
    # 2023.12
    "device of astype": Feature("2023.12", "the device argument", ("astype",), "Use x.to_device(device)."),
    "DLPack options": Feature(
        "2023.12", "each of the arguments copy, device, dl_device and max_version", ("from_dlpack", "__dlpack__")
    ),
    "negative tensordot axes": Feature("2023.12", "a negative axis", ("tensordot",), _FROM_THE_FRONT, ValueError),
    "sums keep precision": Feature("2023.12", "a single-precision result", ("sum", "prod", "trace")),
    "vector axes are negative": Feature("2023.12", "the need for a negative axis", ("vecdot", "cross")),
    # 2024.12
    "scalar arguments": Feature("2024.12", "a Python scalar as an argument", (*_BINARY, "where"), _AS_ARRAY),
    "scalars in result_type": Feature("2024.12", "a Python scalar as an argument", ("result_type",), "Leave it out."),
    "complex scalar with real array": Feature(
        "2024.12", "a Python complex with a real array", ("operator", *_BINARY), "Cast the array to complex first."
    ),
    "integer array indexing": Feature(
        "2024.12", "indexing by integer arrays", ("__getitem__",), "Use xp.take(x, indices, axis=...).", IndexError
    ),
    "real of real": Feature("2024.12", "support for real input", ("real",), "Test the dtype first."),
    "conj of real": Feature("2024.12", "support for real input", ("conj",), "Test the dtype first."),
    "complex mean": Feature("2024.12", "support for complex input", ("mean",), "Divide xp.sum(x) by the count."),
    "dtype of frequencies": Feature("2024.12", "the dtype argument", ("fftfreq", "rfftfreq"), "Cast the result."),
    "max dimensions": Feature("2024.12", 'the key "max dimensions"', ("capabilities",)),
    # 2025.12
    "scalar needle": Feature("2025.12", "a Python scalar as x2", ("searchsorted",), _AS_ARRAY),
    "several new axes": Feature("2025.12", "a tuple of axes", ("expand_dims",), "Add one axis at a time."),
    "negative permutation": Feature("2025.12", "a negative axis", ("permute_dims",), _FROM_THE_FRONT, ValueError),
    "promoting assignment": Feature(
        "2025.12", "a value of another dtype", ("__setitem__",), "Cast it first: xp.astype(value, x.dtype)."
    ),
    "tuples": Feature("2025.12", "a tuple as the result", ("broadcast_arrays", "meshgrid", "devices")),
}
# The official suite uses these whichever revision it tests, so a pinned namespace only warns of them.
TOLERATED = ("conj of real", "dtype of frequencies", "negative permutation")


def newer_than(revision: str) -> frozenset[str]:
    return frozenset(key for key, feature in FEATURES.items() if feature.revision > revision)


def as_revision(function: str, api_version: object) -> str:
    if not isinstance(api_version, str) or api_version not in REVISIONS:
        raise ValueError(f"{function}: unknown api_version {api_version!r}. Use one of {REVISIONS}.")
    return api_version

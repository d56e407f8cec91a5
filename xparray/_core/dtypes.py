"""The standard's thirteen dtypes, and the named categories that functions accept."""

import builtins
from typing import Any, NamedTuple, final

import numpy as np

from .native_caller import NATIVE_CALLER
from .strictness import non_portable

BY_NAME: dict[str, "DType"] = {}


@final
class DType:
    """A data type of the standard, such as ``xp.float32``. There is one object per dtype.

    Examples
    --------
    >>> xp.DType("float32") is xp.float32
    True
    """

    __module__ = "xparray"
    __slots__ = ("_name", "_numpy", "_kind", "_bits", "_min", "_max")
    _name: str
    _numpy: np.dtype[Any]
    _kind: str  # NumPy's letter: b, i, u, f or c
    _bits: int
    _min: int
    _max: int

    def __new__(cls, name: str, /) -> "DType":
        if not isinstance(name, str) or name not in BY_NAME:
            raise ValueError(f"DType: {name!r} is not a dtype of the standard. Use one of {', '.join(BY_NAME)}.")
        return BY_NAME[name]

    def __repr__(self) -> str:
        return f"xparray.{self._name}"

    def __eq__(self, other: object) -> bool:
        if type(other) is DType:
            return self is other
        caller = NATIVE_CALLER.get()
        return NotImplemented if caller is None else caller.dtype(other) is self

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return DType, (self._name,)


def _define(name: str) -> DType:
    dtype = BY_NAME[name] = object.__new__(DType)
    native = np.dtype(name)
    dtype._name, dtype._numpy, dtype._kind, dtype._bits = name, native, native.kind, 8 * native.itemsize
    dtype._min, dtype._max = (np.iinfo(native).min, np.iinfo(native).max) if native.kind in "iu" else (0, 0)
    return dtype


bool_ = _define("bool")
int8 = _define("int8")
int16 = _define("int16")
int32 = _define("int32")
int64 = _define("int64")
uint8 = _define("uint8")
uint16 = _define("uint16")
uint32 = _define("uint32")
uint64 = _define("uint64")
float32 = _define("float32")
float64 = _define("float64")
complex64 = _define("complex64")
complex128 = _define("complex128")

FROM_NUMPY: dict[Any, DType] = {dtype._numpy: dtype for dtype in BY_NAME.values()}
REAL_OF = {dtype: dtype for dtype in BY_NAME.values()} | {complex64: float32, complex128: float64}
COMPLEX_OF = {float32: complex64, float64: complex128, complex64: complex64, complex128: complex128}


class Category(NamedTuple):
    """The dtypes that a function accepts, and the standard's words for them."""

    words: str
    members: frozenset[DType]


def _category(words: str, kinds: str) -> Category:
    return Category(words, frozenset(dtype for dtype in BY_NAME.values() if dtype._kind in kinds))


ANY = _category("any", "biufc")
BOOLEAN = _category("boolean", "b")
INTEGER = _category("integer", "iu")
SIGNED_INTEGER = _category("signed integer", "i")
INTEGER_OR_BOOLEAN = _category("integer or boolean", "biu")
REAL = _category("real-valued", "iuf")
NUMERIC = _category("numeric", "iufc")
FLOATING = _category("floating-point", "fc")
REAL_FLOATING = _category("real floating-point", "f")
COMPLEX_FLOATING = _category("complex floating-point", "c")

KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}

_BUILTIN_TYPES = {builtins.bool: bool_, int: int64, float: float64, complex: complex128}


def as_dtype(function: str, dtype: object) -> DType:
    """Check a ``dtype=`` argument."""
    if type(dtype) is DType:
        return dtype
    if (caller := NATIVE_CALLER.get()) and (ours := caller.dtype(dtype)):
        return ours  # type: ignore[no-any-return]
    if isinstance(dtype, type) and dtype in _BUILTIN_TYPES:
        meant = _BUILTIN_TYPES[dtype]
        problem = f"the built-in type {dtype.__name__} is not a dtype in the array API standard."
        non_portable(TypeError, function, problem, f"Use xp.{meant._name}.")
        return meant
    name = getattr(dtype, "__name__", str(dtype))
    remedy = f"Use xp.{name}." if name in BY_NAME else f"Use one of xp.{', xp.'.join(BY_NAME)}."
    raise TypeError(f"{function}: expected an xparray dtype, got {dtype!r}.\n{remedy}")

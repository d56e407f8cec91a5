"""The standard's type promotion, for arrays and for Python scalars."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .dtypes import BY_NAME, COMPLEX_OF, FROM_NUMPY, Category, DType, bool_, float32, float64, int64
from .restrictions import WATCHED, uses
from .strictness import non_portable

Number = bool | int | float | complex
_NUMBER_TYPES = (float, int, bool, complex)
_FAMILY = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 2}


def _numpy_promotion(a: DType, b: DType) -> DType:
    return FROM_NUMPY[np.promote_types(a._numpy, b._numpy)]


def _is_specified(a: DType, b: DType) -> bool:
    # The last term excludes uint64 with a signed integer, which NumPy takes to float64.
    return _FAMILY[a._kind] == _FAMILY[b._kind] == _FAMILY[_numpy_promotion(a, b)._kind]


def _scalar_row(dtype: DType) -> dict[type, DType]:
    if dtype._kind in "fc":
        return {int: dtype, float: dtype, complex: COMPLEX_OF[dtype]}
    return {bool: dtype} if dtype is bool_ else {int: dtype}


PROMOTED = {a: {b: _numpy_promotion(a, b) for b in BY_NAME.values() if _is_specified(a, b)} for a in BY_NAME.values()}
WITH_SCALAR = {dtype: _scalar_row(dtype) for dtype in BY_NAME.values()}


def promote(function: str, a: DType, b: DType, names: tuple[str, str] = ("x1", "x2")) -> DType:
    """The common dtype of two arrays."""
    common = PROMOTED[a].get(b)
    if common is not None:
        return common
    name, target = (names[0], b) if _FAMILY[a._kind] < _FAMILY[b._kind] else (names[1], a)
    problem = f"{a._name} and {b._name} have no common dtype in the array API standard."
    non_portable(TypeError, function, problem, f"Cast one first: xp.astype({name}, xp.{target._name}).")
    return _numpy_promotion(a, b)


def plain_number(value: object) -> Number | None:
    """`value` as an exact bool, int, float or complex, or None if it is an instance of none of them."""
    if type(value) in _NUMBER_TYPES:
        return value  # type: ignore[return-value]
    for kind in _NUMBER_TYPES:
        if isinstance(value, kind):
            return kind(value)  # type: ignore[arg-type]
    return None


def promote_scalar(function: str, dtype: DType, scalar: Number) -> DType:
    """The common dtype of an array and a Python scalar."""
    if WATCHED and type(scalar) is complex and dtype._kind != "c":
        uses("complex scalar with real array")
    common = WITH_SCALAR[dtype].get(type(scalar))
    if common is not None:
        return common
    common = FROM_NUMPY[np.result_type(dtype._numpy, type(scalar)(0))]
    problem = f"a Python {type(scalar).__name__} and {dtype._name} have no common dtype in the array API standard."
    if type(scalar) is bool:
        remedy = f"Write {int(scalar)} in place of {scalar}."
    else:
        remedy = f"Cast the array first: xp.astype(x, xp.{common._name})."
    non_portable(TypeError, function, problem, remedy)
    return common


def fit_scalar(function: str, scalar: Any, dtype: DType) -> Number:
    """`scalar` as the Python type that matches `dtype`. An integer that does not fit is refused."""
    kind = dtype._kind
    if kind in "iu":
        if not dtype._min <= scalar <= dtype._max:
            raise OverflowError(
                f"{function}: {scalar} does not fit {dtype._name}, which holds {dtype._min} to {dtype._max}.\n"
                "Use a wider dtype: xp.astype(x, ...)."
            )
        return int(scalar)
    try:
        return float(scalar) if kind == "f" else complex(scalar) if kind == "c" else bool(scalar)
    except OverflowError:
        raise OverflowError(f"{function}: an integer of {scalar.bit_length()} bits does not fit any float.") from None


def _plain_scalars(dtype: DType) -> dict[type, Callable[[Any], Number]]:
    least, greatest = dtype._min, dtype._max

    def within_range(integer: int) -> int:
        if least <= integer <= greatest:
            return integer
        raise OverflowError

    convert = {"b": bool, "f": float, "c": complex}.get(dtype._kind, within_range)
    return {kind: convert for kind, common in WITH_SCALAR[dtype].items() if common is dtype}


# For quick paths, ``PLAIN_SCALARS[dtype][type(scalar)](scalar)`` is `fit_scalar` for a scalar that leaves `dtype` as it
# is. For anything else it raises one of `NOT_PLAIN`, as natives do, and the general way then accepts or words it.
PLAIN_SCALARS = {dtype: _plain_scalars(dtype) for dtype in BY_NAME.values()}
NOT_PLAIN = (LookupError, OverflowError, TypeError, ValueError, ZeroDivisionError)


def admit(function: str, dtype: DType, category: Category, name: str = "x") -> DType:
    """The dtype in which `function` computes on `dtype` data: itself, unless the strictness level widens it."""
    members = category.members
    if dtype in members:
        return dtype
    article = "an" if category.words[0] == "i" else "a"
    problem = f"expected {article} {category.words} dtype, got {dtype._name}."
    if dtype._kind in "biu" and float64 in members:
        widened = int64 if int64 in members else float32 if dtype._bits <= 16 else float64
        non_portable(TypeError, function, problem, f"Cast it first: xp.astype({name}, xp.{widened._name}).")
        return widened
    if members == {bool_}:
        remedy = f"Compare it first: {name} != 0."
    elif dtype._kind == "c" and float64 in members:
        remedy = f"Choose a real quantity first: xp.real({name}), xp.imag({name}) or xp.abs({name})."
    else:
        widest = max(members, key=lambda member: (member._bits, member._kind != "u"))
        remedy = f"Cast it first: xp.astype({name}, xp.{widest._name})."
    raise TypeError(f"{function}: {problem}\n{remedy}")

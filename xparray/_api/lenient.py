"""Arguments that NumPy and array-api-strict take although the standard does not, for the lenient strictness levels."""

from typing import Any

import numpy as np

from .._array.array import Array
from .._core.promotion import Number, plain_number
from .._core.strictness import non_portable

_READERS: dict[str, Any] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def python_number(function: str, name: str, value: Any, error: type[Exception] = TypeError) -> Number | None:
    """An argument that must be a Python number other than a bool, or None if it cannot stand for one."""
    number = plain_number(value)
    if number is not None and type(number) is not bool:
        return number
    if number is None and getattr(value, "ndim", None) != 0:
        return None
    kind = value._dtype._kind if type(value) is Array else np.asarray(value).dtype.kind
    if kind not in _READERS:
        return None
    given = "a 0-d array" if type(value) is Array else repr(value)
    problem = f"{name} must be a Python number in the array API standard, got {given}."
    non_portable(error, function, problem, "Convert it with int() or float().")
    return _READERS[kind](value) + 0  # type: ignore[no-any-return]

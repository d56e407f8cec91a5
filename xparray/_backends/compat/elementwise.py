"""Elementwise functions in the standard's spelling, with the special cases of the CPU.

Operands have one dtype. Corrections are written in the library's own functions, so that it can differentiate them.
"""

import math
from abc import ABC, abstractmethod
from functools import cache
from typing import Any

import numpy as np

from ..._core.backend import HostArray, NativeFunction
from ..._core.dtypes import BY_NAME, DType
from ..numpy import NumpyBackend

# At a complex number that is zero or not finite, these depend only on which kind of number each part is.
WITH_SPECIAL_VALUES = (
    "abs", "sign", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
)  # fmt: skip
# One number of each kind. The finite ones differ in the signs of their sine and cosine.
_POSITIVE_KINDS = (0.0, math.inf, 1.0, 2.0, 5.0, 4.0)
_KINDS = (*_POSITIVE_KINDS, *[-each for each in _POSITIVE_KINDS], math.nan)


@cache
def _special_values(name: str, dtype: DType) -> HostArray:
    """The CPU's results for every pair of kinds."""
    points = np.array([complex(real, imag) for real in _KINDS for imag in _KINDS], dtype._numpy)
    with np.errstate(all="ignore"):
        return np.asarray(NumpyBackend.ops[name](points))


class ElementwiseNatives(ABC):
    def __init__(self, xp: Any) -> None:
        self.xp = xp
        self.their_dtypes = {dtype: self.library_dtype(name) for name, dtype in BY_NAME.items()}
        self.our_dtypes = {theirs: dtype for dtype, theirs in self.their_dtypes.items()}

    # What the standard has no spelling for

    def library_dtype(self, name: str) -> Any:
        return np.dtype(name)

    @abstractmethod
    def from_host(self, host: HostArray) -> Any:
        """An array with the contents of `host`, which nobody else will use."""

    def from_parts(self, real: Any, imag: Any) -> Any:
        raise NotImplementedError

    def may_be_true(self, x: Any) -> bool:
        """False only if no element is True, and that can be seen without waiting."""
        return True

    def require(self, holds: Any, error: Exception) -> None:
        """Raise `error` unless every element is True."""
        if not self.xp.all(holds):
            raise error

    # Helpers

    def kind(self, x: Any) -> str:
        return self.our_dtypes[x.dtype]._kind

    def cast(self, x: Any, dtype: DType) -> Any:
        theirs = self.their_dtypes[dtype]
        return x if x.dtype == theirs else self.xp.astype(x, theirs)

    def scalar(self, number: Any, dtype: DType) -> Any:
        return self.from_host(np.array(number, dtype._numpy))

    def copy(self, x: Any) -> Any:
        return x

    def with_special_values(self, name: str, function: NativeFunction, x: Any) -> Any:
        xp = self.xp
        if self.kind(x) != "c" or not self.may_be_true(special := ~xp.isfinite(x) | (x == 0)):
            return function(x)
        table = self.from_host(_special_values(name, self.our_dtypes[x.dtype]).copy())
        row = xp.reshape(self._kind_of(xp.real(x)) * len(_KINDS) + self._kind_of(xp.imag(x)), (-1,))
        values = xp.reshape(table[row], x.shape)
        # Where the library's value at zero is right, so is its derivative.
        plain = function(xp.where(xp.isfinite(x), x, 0.5))
        is_right = (x == 0) & (plain == values)
        if self.kind(plain) != "c":
            return xp.where(special & ~is_right, values, plain)
        parts = [(part(plain), part(values)) for part in (xp.real, xp.imag)]
        signed = self.from_parts(*[self._with_sign_of(*pair) for pair in parts])
        return xp.where(special, xp.where(is_right, signed, values), plain)

    def _kind_of(self, x: Any) -> Any:
        xp, size = self.xp, self.xp.abs(x)
        finite = xp.where(xp.cos(size) < 0, 3, 2) + xp.where(xp.sin(size) < 0, 2, 0)
        kind = xp.where(size == 0, 0, xp.where(xp.isinf(size), 1, finite))
        return xp.where(xp.isnan(x), len(_KINDS) - 1, kind + xp.where(xp.signbit(x), len(_POSITIVE_KINDS), 0))

    def _with_sign_of(self, x: Any, like: Any) -> Any:
        """`x`, with the sign of `like` where it is zero. Unlike `copysign`, this keeps the derivative there."""
        return self.xp.where(self.xp.signbit(like), -(0.0 - x), 0.0 - (-x))

    def _by_parts(self, function: NativeFunction, *operands: Any) -> Any:
        if self.kind(operands[0]) != "c":
            return function(*operands)
        return self.from_parts(function(*map(self.xp.real, operands)), function(*map(self.xp.imag, operands)))

    def _rounded(self, function: NativeFunction, x: Any) -> Any:
        return self.copy(x) if self.kind(x) in "iu" else self._by_parts(function, x)

    # Natives

    def positive(self, x: Any) -> Any:
        return self.copy(x)

    def norm_root(self, x: Any) -> Any:
        is_zero = x == 0
        return self.xp.where(is_zero, 0.0, self.xp.sqrt(self.xp.where(is_zero, 1.0, x)))

    def ceil(self, x: Any) -> Any:
        return self._rounded(self.xp.ceil, x)

    def floor(self, x: Any) -> Any:
        return self._rounded(self.xp.floor, x)

    def trunc(self, x: Any) -> Any:
        return self._rounded(self.xp.trunc, x)

    def round(self, x: Any) -> Any:
        return self._rounded(self.xp.round, x)

    def sign(self, x: Any) -> Any:
        if self.kind(x) == "c":
            size = self.xp.abs(x)
            return self._by_parts(lambda part: part / size, x)
        return self.xp.where(x == 0, self.xp.zeros_like(x), self.xp.sign(x))

    def pow(self, x1: Any, x2: Any) -> Any:
        if self.kind(x2) == "i":
            message = "pow: an integer to a negative power is unspecified in the array API standard.\n"
            self.require(x2 >= 0, ValueError(message + "Cast both operands first, with xp.astype(x, xp.float64)."))
        if self.kind(x1) == "c":
            x1 = self.xp.where((x1 == 0) & (x2 == 0), 1.0, x1)
        return self.integer_power(x1, x2) if self.kind(x1) in "iu" else self.xp.pow(x1, x2)

    def integer_power(self, x1: Any, x2: Any) -> Any:
        return self.xp.pow(x1, x2)

    def _safe_divisor(self, x: Any) -> Any:
        """Libraries raise or crash on a division by 0, and of the least integer by -1."""
        return self.xp.where((x == 0) | (x == -1) if self.kind(x) == "i" else x == 0, self.xp.ones_like(x), x)

    def floor_divide(self, x1: Any, x2: Any) -> Any:
        xp = self.xp
        if self.kind(x1) == "f":
            plain, quotient = x1 / x2, xp.floor_divide(x1, x2)
            is_plain = xp.isinf(plain) | xp.isinf(x2) | (x1 == 0)
            # A quotient that rounds down to zero was positive.
            return xp.where(is_plain, plain, xp.where(quotient == 0, 0.0, quotient))
        divisor = self._safe_divisor(x2)
        quotient = xp.floor_divide(x1, divisor)
        return xp.where(divisor == x2, quotient, quotient * x2)

    def remainder(self, x1: Any, x2: Any) -> Any:
        if self.kind(x1) == "f":
            return self._with_sign_of(self.xp.remainder(x1, x2), x2)
        return self.xp.remainder(x1, self._safe_divisor(x2))

"""Primitive ops that the standard lacks. `xparray.extra` publishes them."""

from .._core.dtypes import BOOLEAN, REAL_FLOATING
from .._core.ops import Elementwise, Op

ERF = Elementwise("erf", REAL_FLOATING)
ERFC = Elementwise("erfc", REAL_FLOATING)

# (condition; message). Raises ValueError(message) unless every element is True, and gives a 0-d True.
# `jit` keeps it even when that result is unused.
CHECK = Op("check", lambda shape, message: (), BOOLEAN)

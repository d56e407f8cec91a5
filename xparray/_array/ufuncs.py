"""NumPy's ufuncs on our arrays, which only a lenient strictness level lets through."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.strictness import REFUSING, current_level, non_portable
from .._core.values import this_thread

# With a NumPy scalar or array on the left, NumPy turns an operator into one of these.
_REFLECTED = {
    np.add: "radd",
    np.subtract: "rsub",
    np.multiply: "rmul",
    np.divide: "rtruediv",
    np.matmul: "rmatmul",
    np.power: "rpow",
    np.floor_divide: "rfloordiv",
    np.remainder: "rmod",
    np.left_shift: "rlshift",
    np.right_shift: "rrshift",
    np.bitwise_and: "rand",
    np.bitwise_or: "ror",
    np.bitwise_xor: "rxor",
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "gt",
    np.less_equal: "ge",
    np.greater: "lt",
    np.greater_equal: "le",
}


def _apply(x: Any, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    left, is_refused = inputs[0], current_level() in REFUSING
    is_operator = isinstance(left, np.generic | np.ndarray) and ufunc in _REFLECTED and method == "__call__"
    if is_operator and not options and (is_refused or not left.ndim):
        return getattr(x, f"__{_REFLECTED[ufunc]}__")(left if is_refused else left[()])
    if type(x) in map(type, options.get("out", ())) or (method == "at" and type(left) is type(x)):
        raise TypeError(f"numpy.{ufunc.__name__}: a ufunc cannot write to an xparray array.\nAssign its result.")
    if is_refused and this_thread.trace is not None:
        this_thread.trace.value(x).read(f"ufunc {ufunc.__name__}", True)
    problem = "a NumPy ufunc is given an array of another library."
    non_portable(TypeError, f"numpy.{ufunc.__name__}", problem, "Use the function of xp, or xp.to_numpy(x) first.")

    def on_host(each: Any) -> Any:
        return np.asarray(each) if type(each) is type(x) else each

    return getattr(ufunc, method)(*map(on_host, inputs), **{name: on_host(each) for name, each in options.items()})


class UfuncProtocol:
    """``Array.__array_ufunc__``. Where it is None, ufuncs refuse an array and NumPy's operators leave it its turn."""

    def __get__(self, x: object, owner: type | None = None) -> Any:
        # Under a trace, the refusal should say whose code it is, and what to do.
        if current_level() in REFUSING and this_thread.trace is None:
            return None
        return _apply if x is None else _apply.__get__(x)

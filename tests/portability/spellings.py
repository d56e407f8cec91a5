"""Many ways to call each function of the standard, portable or not, for comparing two libraries.

Each call starts from a valid one, and has one argument replaced by each of `VALUES`.
"""

import inspect
import warnings
from functools import cache

import numpy as np

import xparray
from xparray.typing import ArrayNamespace

ARRAYS = {
    "f": np.array([1.0, 2.0, 3.0]),
    "f32": np.array([1.0, 2.0, 3.0], np.float32),
    "z": np.array([1.0, 2.0j, 3.0]),
    "i": np.array([1, 0, 2]),
    "i8": np.array([1, 0, 2], np.int8),
    "u": np.array([1, 0, 2], np.uint8),
    "u64": np.array([1, 0, 2], np.uint64),
    "b": np.array([True, False, True]),
    "m": np.array([[4.0, 1.0, 0.5], [1.0, 3.0, 0.0], [0.5, 0.0, 2.0]]),
    "mi": np.array([[2, 1, 0], [1, 2, 0], [0, 0, 1]]),
    "row": np.array([[1.0, 2.0, 3.0]]),
    "f0": np.array(1.0),
    "i0": np.array(1),
    "b0": np.array(True),
}
VALUES = [
    *ARRAYS,
    *("0", "1", "-1", "2", "1.0", "1.5", "1j", "True", "None", "()", "(0,)", "(1, 0)", "(3, 3)", "[0]", "[1, 0]"),
    *("[3, 3]", "range(2)", "[f, f]", "(f, f32)", "[f, i]", "[f0, 1.0]", "[np.ones(2)]", "([0], [0])", "[[0], [0]]"),
    *("np.float64(1)", "np.float32(1)", "np.complex128(1)", "np.int64(1)", "np.True_", "(np.int64(1), 0)", "(i0, 0)"),
    *("np.ones(3)", "np.arange(3)", "float", "np.float32", "xp.float32", "xp.int64", "xp.bool", "xp.complex128"),
]
# Valid values of the required parameters, by name, then by function.
DEFAULTS = {
    **dict.fromkeys(("x", "x1", "x2"), "m"),
    **dict.fromkeys(("n", "n_rows", "num", "stop", "repeats", "shift"), "3"),
    **dict.fromkeys(("dtype", "to", "from_", "type"), "xp.float64"),
    "obj": "f",
    "shape": "(3, 3)",
    "fill_value": "1.0",
    "start": "0",
    "arrays": "[m, m]",
    "indices": "i",
    "axis": "0",
    "axes": "(1, 0)",
    "source": "0",
    "destination": "1",
    "repetitions": "(2,)",
    "condition": "b",
    "kind": "'numeric'",
    "shapes": "(3, 3)",
    "arrays_and_dtypes": "f",
}
OPERANDS = {
    "i": "bitwise isin",
    "b": "logical",
    "z": "imag fft.fft fft.ifft fft.irfft fft.hfft",
    "f": "cumulative searchsorted take linalg.outer",
    "row": "squeeze",
}
OPERATORS = ("+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">=")
KEYS = ("{}", "{}, 0", "0, {}", "{}, :", "{}, ...", "{}, i", "{}:, 0", ":{}, 0", "::{}, 0", "None, {}, 0", "{}, 0, ...")


def _functions():
    for prefix, module in (("", xparray), ("linalg.", xparray.linalg), ("fft.", xparray.fft)):
        for name in module.__all__:
            function = getattr(module, name)
            if inspect.isfunction(function) and (prefix or hasattr(ArrayNamespace, name)):
                yield prefix + name, inspect.signature(function).parameters.values()


def _calls(name, parameters):
    operand = next((key for key, names in OPERANDS.items() if name.startswith(tuple(names.split()))), "m")
    base, variable = {}, False
    for each in parameters:
        if each.kind is each.VAR_POSITIONAL:
            base |= dict.fromkeys("12", "f" if each.name == "arrays" else DEFAULTS[each.name])
            variable = True
        elif each.default is each.empty:
            base[each.name] = DEFAULTS[each.name].replace("m", operand) if each.name[0] == "x" else DEFAULTS[each.name]
    optional = [each for each in parameters if each.default is not each.empty and each.name != "device"]
    for value in VALUES:
        for changed in base:
            yield f"xp.{name}({', '.join((base | {changed: value}).values())})"
        for each in optional:
            keyword = "" if each.kind is each.POSITIONAL_ONLY and not variable else f"{each.name}="
            yield f"xp.{name}({', '.join([*base.values(), keyword + value])})"


@cache
def spellings():
    found = [call for name, parameters in _functions() for call in _calls(name, parameters)]
    for value in VALUES:
        for x in ("f", "i", "b"):
            found += [form for op in OPERATORS for form in (f"{x} {op} {value}", f"{value} {op} {x}")]
            found += [f"{x} += {value}", f"{x}[...] = {value}", f"{x}[b] = {value}", f"{x}[{value}]"]
        found += [form for key in KEYS for form in (f"m[{key.format(value)}]", f"m[{key.format(value)}] = 1.0")]
    for x in ARRAYS:
        found += [f"{call}({x})" for call in ("bool", "int", "float", "complex", "list", "range", "np.exp", "np.sum")]
        found += [f"{x}.T", f"{x}.mT", f"-{x}", f"+{x}", f"~{x}", f"abs({x})"]
    return list(dict.fromkeys(found))


@cache
def _compiled(spelling):
    is_write = " = " in spelling or " += " in spelling
    return compile(f"{spelling}; result = {spelling[0]}" if is_write else f"result = {spelling}", "<spelling>", "exec")


def outcome(xp, spelling):
    """The result of a spelling in the library `xp`, or the exception that it raises."""
    code = _compiled(spelling)
    scope = {name: xp.asarray(ARRAYS[name].copy()) for name in code.co_names if name in ARRAYS} | {"xp": xp, "np": np}
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(code, scope)
    except Exception as error:
        return error
    return scope["result"]

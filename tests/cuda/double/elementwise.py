"""Ufuncs and `ElementwiseKernel`. They choose loops as CuPy does and run the C++ that it would, built for the host."""

import functools

import cupy
import cupyx.scipy.special
import numpy as np
from cupy._core._scalar import CScalar

from conformance.standard import BINARY, UNARY

from . import arrays, host_code, runtime
from .arrays import ndarray, operand, wrap

REAL_UFUNCS = {name: getattr(cupy, name) for name in (*UNARY, *BINARY, "rint")}
REAL_UFUNCS = {name: real for name, real in REAL_UFUNCS.items() if isinstance(real, cupy.ufunc)}
REAL_UFUNCS |= {name: getattr(cupyx.scipy.special, name) for name in ("erf", "erfc")}
# These list complex loops that do not compile, or that need more of CuPy's headers.
REAL_ONLY = {"atan2", "copysign", "hypot", "nextafter", "erf", "erfc"}

_NO_MEMORY = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(8, 0, None, 0), 0)


def _loop_dtype(kind):
    """The host has no half precision, in which CuPy evaluates `isnan` of a small integer."""
    return np.dtype(np.float32 if np.dtype(kind) == np.float16 else kind)


def _symbol(name, op):
    return "_".join([name, *(_loop_dtype(kind).name for kind in op.in_types)])


@functools.cache
def _ufunc_library():
    parts = []
    for name, real in REAL_UFUNCS.items():
        loops = {}
        for op in real._ops.ops:
            inputs = {f"in{position}": np.dtype(kind) for position, kind in enumerate(op.in_types)}
            compiles = name not in REAL_ONLY or inputs["in0"].kind != "c"
            if op.routine and compiles and all(dtype.name in host_code.C_TYPES for dtype in inputs.values()):
                symbol = _symbol(name, op)
                loops[symbol] = host_code.loop(symbol, inputs, {"out0": np.dtype(op.out_types[0])}, op.routine)
        preamble = "" if name in REAL_ONLY else real._preamble
        parts.append(f"namespace of_{name} {{\n{preamble}\n{''.join(loops.values())}}}\n")
    return host_code.library("".join(parts))


@functools.cache
def resolve(name, *kinds):
    """CuPy's own choice of loop, for operands given as dtypes (arrays) or as a scalar's type and a sample value."""
    real = REAL_UFUNCS[name]
    samples = [
        CScalar(kind[0](kind[1])) if type(kind) is tuple else cupy.ndarray(0, kind, _NO_MEMORY) for kind in kinds
    ]
    return real._ops.guess_routine(real.name, {}, samples, None, real._out_ops)


def _kind(value):
    if isinstance(value, np.ndarray):
        return value.dtype
    return type(value), 2**63 if type(value) is int and value >= 2**63 else 0


def _output(out):
    if not isinstance(out, ndarray):
        raise TypeError("Output arguments type must be cupy.ndarray")
    return operand(out)


def _common_shape(values):
    shapes = {value.shape for value in values if isinstance(value, np.ndarray)} or {()}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


class ufunc:
    def __init__(self, name):
        self.__name__, self.nin = name, REAL_UFUNCS[name].nin

    def __call__(self, *args, out=None):
        if len(args) == self.nin + 1 and out is None:
            *args, out = args
        if len(args) != self.nin:
            raise TypeError(f"Wrong number of arguments for {self.__name__}.")
        values = [operand(arg) for arg in args]
        shape = _common_shape(values if out is None else [*values, _output(out)])
        op = resolve(self.__name__, *map(_kind, values))
        inputs = [host_code.spread(value, _loop_dtype(kind), shape) for value, kind in zip(values, op.in_types)]
        result = np.empty(shape, _loop_dtype(op.out_types[0]))
        runtime.note("launch", self.__name__)
        host_code.run(getattr(_ufunc_library(), _symbol(self.__name__, op)), result.size, [*inputs, result])
        if out is None:
            return wrap(result.astype(op.out_types[0], copy=False))
        if out.shape != shape:
            raise ValueError("Out shape is mismatched")
        np.copyto(out._host, result, casting="same_kind")
        return out

    def at(self, a, indices, b=None):
        reduction = {"add": np.add, "maximum": np.fmax, "minimum": np.fmin}[self.__name__]
        if a.dtype.kind not in "iuf" or a.itemsize < 4:
            raise TypeError(f"cupy.{self.__name__}.at only supports 32-bit and 64-bit integers and real floats")
        key = arrays.wrapped_key(a._host, indices if isinstance(indices, tuple) else (indices,))
        host = operand(a)
        arrays.launch("at", lambda: reduction.at(host, key, operand(b)) or ())
        if reduction is not np.add and a.dtype == np.float64:  # CuPy's atomics call fmaxf and fminf
            with np.errstate(over="ignore"):
                host[key] = host[key].astype(np.float32)


class ElementwiseKernel:
    def __init__(self, in_params, out_params, operation, name="kernel", preamble=""):
        self._real = cupy.ElementwiseKernel(in_params, out_params, operation, name, preamble=preamble)
        self._functions = {}

    def _function(self, in_types, out_types):
        """The compiled loop, with CuPy's own resolution of the type placeholders."""
        real = self._real
        if (in_types, out_types) not in self._functions:
            inputs, outputs, _ = real._decide_params_type(in_types, out_types)
            dtypes = list(map(np.dtype, inputs + outputs))
            named = {param.name: dtype for param, dtype in zip(real.params, dtypes)}
            aliases = {param.ctype: dtype for param, dtype in zip(real.params, dtypes) if param.dtype is None}
            source = "".join(f"typedef {host_code.C_TYPES[dtype.name]} {alias};\n" for alias, dtype in aliases.items())
            ins, outs = (
                {param.name: named[param.name] for param in side} for side in (real.in_params, real.out_params)
            )
            raw = [param.name for param in real.params if param.raw]
            source += f"{real.preamble}\n{host_code.loop('kernel', ins, outs, real.operation, raw)}"
            self._functions[in_types, out_types] = host_code.library(source).kernel, dtypes
        return self._functions[in_types, out_types]

    def __call__(self, *args):
        real = self._real
        if len(args) not in (real.nin, real.nargs):
            raise TypeError(f"Wrong number of arguments for {real.name}.")
        values, outs = [operand(arg) for arg in args[: real.nin]], [_output(arg) for arg in args[real.nin :]]
        looped = [value for value, param in zip(values + outs, real.params) if not param.raw]
        if not any(isinstance(value, np.ndarray) for value in looped):
            raise ValueError("Loop size is undecided.")
        shape = _common_shape(looped)
        in_types = tuple(value.dtype if isinstance(value, np.ndarray) else None for value in values)
        function, dtypes = self._function(in_types, tuple(out.dtype for out in outs))
        (out,) = outs or [np.empty(shape, dtypes[-1])]
        is_raw = real.out_params[0].raw
        if not is_raw and out.shape != shape:
            raise ValueError("Out shape is mismatched")
        result = out if is_raw else np.empty(shape, out.dtype)
        runtime.note("launch", real.name)
        # Unlike a ufunc, this kernel does not protect an input that overlaps its output.
        races = any(np.may_share_memory(out, value) and value is not out for value in values)
        for part in np.ndindex(shape) if races else [()]:
            inputs = [host_code.spread(value, dtype, shape)[(*part, ...)] for value, dtype in zip(values, dtypes)]
            host_code.run(function, inputs[0].size, [*inputs, result[(*part, ...)]])
            out[(*part, ...)] = result[(*part, ...)]
        return args[-1] if outs else wrap(out)


UFUNCS = {name: ufunc(name) for name in REAL_UFUNCS}
arrays.ufuncs.update(UFUNCS)

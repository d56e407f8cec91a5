"""What the array API standard lacks and programs need. It works on every device, and under `jit` and `grad`."""

import numpy as np

from .._api.extra.beyond import check, errstate, is_tracing
from .._api.extra.einsum import einsum
from .._api.extra.padding import pad
from .._api.extra.scatter import bincount, index_add, index_max, index_min, index_set
from .._api.extra.windows import dynamic_slice, dynamic_update_slice
from .._array.arithmetic import unary
from .._array.array import Array
from .._array.tracing import from_native
from .._compiler.eager_kernels import HostKernel
from .._core import primitives
from .._core.backend import Native
from .._core.devices import Device
from .._core.dtypes import FROM_NUMPY
from .._core.names import publish
from .._core.ops import Elementwise
from .._portable.compiling import compiled_from, pieces
from .._tracing.nans import as_one_op
from .._transforms.batching.streams import lanes_sharing
from .._transforms.callbacks import callback, debug_print
from .._transforms.inquiries import is_compiling, is_differentiated, is_mapping
from ._histogram import histogram
from ._interpolation import interp
from ._order import TopKResult, median, quantile, top_k
from ._systems import LstsqResult, lstsq, solve_triangular

__all__ = [
    "as_one_op",
    "LstsqResult",
    "TopKResult",
    "bincount",
    "callback",
    "check",
    "debug_print",
    "dynamic_slice",
    "dynamic_update_slice",
    "einsum",
    "erf",
    "erfc",
    "errstate",
    "histogram",
    "index_add",
    "index_max",
    "index_min",
    "index_set",
    "interp",
    "is_compiling",
    "is_differentiated",
    "is_mapping",
    "is_tracing",
    "lanes_sharing",
    "lstsq",
    "median",
    "pad",
    "quantile",
    "solve_triangular",
    "top_k",
]

# NumPy has no error functions. Large arrays go through in blocks of this size, so that one kernel serves every shape.
_BLOCK = 1 << 14


def _in_blocks(op: Elementwise) -> HostKernel:
    @compiled_from(1 << 11)
    def kernel(x: Array) -> Array:
        return unary(op, x)

    def run(vector: Native) -> Native:
        size = vector.size
        if size < _BLOCK:
            return run(np.concatenate([vector, np.zeros(_BLOCK - size, vector.dtype)]))[:size].copy()
        out, dtype, cpu = np.empty_like(vector), FROM_NUMPY[vector.dtype], Device("cpu")
        for block in pieces(size, [_BLOCK]):
            out[block] = kernel.compiled(from_native(vector[block], dtype, cpu))._data
        return out

    return HostKernel(op, run, kernel.compile_from)


_erf, _erfc = _in_blocks(primitives.ERF), _in_blocks(primitives.ERFC)


def erf(x: Array, /) -> Array:
    """The error function of a real floating-point array. `xparray.special.erf` also takes integers and scalars.

    Examples
    --------
    >>> xp.extra.erf(xp.asarray([0.0, 1.0]))
    Array([0.        , 0.84270079], dtype=float64)
    """
    return _erf(x)


def erfc(x: Array, /) -> Array:
    """``1 - erf(x)`` for a real floating-point array, accurate where it is tiny."""
    return _erfc(x)


publish(globals())

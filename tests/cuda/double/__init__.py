"""A stand-in for CuPy that keeps its arrays in host memory. Nothing run on it counts as run on a GPU.

It has only names that real CuPy has, and it repeats the ways in which CuPy 14.2 or 14.3 departs from NumPy. It needs
the real package, for signatures, dtype rules and the C++ of ufuncs, and g++ to build that C++ for the host.
"""

import contextlib
import operator
import sys
import types
from unittest import mock

import cupy as real_cupy
import cupyx as real_cupyx
import numpy as np

from xparray._compiler.cuda import ptx as cuda_ptx
from xparray._core import devices

from . import arrays, elementwise, memory, modules, routines, runtime

_SPECIAL = ("erf", "erfc")
_RUNTIME = (
    *("getDevice", "setDevice", "getDeviceCount", "getDeviceProperties"),
    *("driverGetVersion", "pointerGetAttributes", "deviceGetAttribute"),
    *("cudaDevAttrMemoryClockRate", "cudaDevAttrGlobalMemoryBusWidth"),
)

NAMES = {
    **{f"cupy.{name}": ufunc for name, ufunc in elementwise.UFUNCS.items() if name not in _SPECIAL},
    **{f"cupy.{name}": function for name, function in routines.FUNCTIONS.items()},
    **{f"cupy.cuda.{name}": getattr(runtime, name) for name in ("Device", "Stream", "get_current_stream")},
    **{f"cupy.cuda.runtime.{name}": getattr(runtime, name) for name in _RUNTIME},
    **{f"cupyx.scipy.special.{name}": elementwise.UFUNCS[name] for name in _SPECIAL},
    "cupy.__version__": real_cupy.__version__,
    "cupy.get_default_memory_pool": lambda: memory.pool,
    "cupy.float32": np.float32,
    "cupy.fuse": lambda function: function,
    "cupy.promote_types": np.promote_types,
    "cupy.cuda.driver.ctxGetCurrent": runtime.ctxGetCurrent,
    "cupy.cuda.Module": modules.Module,
    "cupy.ndarray": arrays.ndarray,
    "cupy.ElementwiseKernel": elementwise.ElementwiseKernel,
    "cupy.cuda.runtime.CUDARuntimeError": real_cupy.cuda.runtime.CUDARuntimeError,
    "cupy.linalg.LinAlgError": np.linalg.LinAlgError,
    "cupyx.errstate": routines.errstate,
}


def real(name):
    """What the real packages have under a dotted name."""
    return operator.attrgetter(name)(types.SimpleNamespace(cupy=real_cupy, cupyx=real_cupyx))


def _modules():
    made = {}

    def publish(name, value):
        real(name)
        parent, _, attribute = name.rpartition(".")
        if parent:
            if parent not in made:
                made[parent] = types.ModuleType(parent)
                publish(parent, made[parent])
            setattr(made[parent], attribute, value)

    for name, value in NAMES.items():
        publish(name, value)
    return made


MODULES = _modules()


@contextlib.contextmanager
def _replacing(mapping, keys, replacements):
    saved = {key: mapping.pop(key) for key in keys() if key in mapping}
    mapping.update(replacements)
    try:
        yield
    finally:
        for key in keys():
            mapping.pop(key, None)
        mapping.update(saved)


@contextlib.contextmanager
def installed():
    """Make `import cupy` give the double. CUDA devices opened meanwhile are forgotten afterwards."""
    runtime.setDevice(0)
    with (
        _replacing(sys.modules, lambda: MODULES, MODULES),
        _replacing(devices._opened, lambda: [name for name in devices._opened if name.startswith("cuda")], {}),
        mock.patch.object(cuda_ptx, "ptx_for", modules.remembering_ptx_for),
    ):
        yield MODULES["cupy"]

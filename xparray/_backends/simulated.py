"""Devices in host memory that refuse what a GPU, a lazy library or an immutable one would refuse."""

import numpy as np

from .._core import dtypes
from .._core.backend import Backend, NativeFunction, NativeTable
from .._core.devices import unknown_device
from .._core.ops import OPS
from .numpy import NumpyBackend


class SimulatedGpu(NumpyBackend):
    name = "sim:gpu"
    exposes_buffer = False


class SimulatedFloat32(SimulatedGpu):
    name = "sim:float32"
    supported = dtypes.ANY.members - {dtypes.float64, dtypes.complex128}
    default_real = dtypes.float32
    default_complex = dtypes.complex64


def _without_warnings(name: str) -> NativeFunction | None:
    native = NumpyBackend.ops.find(name)
    return native and np.errstate(all="ignore")(native)


class SimulatedLazy(SimulatedGpu):
    """It gives no floating-point warnings, as code for it must compute both sides of a `where`."""

    name = "sim:lazy"
    lazy = True
    ops = NativeTable(name, _without_warnings)


def _without_views(name: str) -> NativeFunction | None:
    native = NumpyBackend.ops.find(name)
    if native is not None and (name == "index" or (name in OPS and OPS[name].is_view)):
        return lambda *arguments: native(*arguments).copy()
    return native


class SimulatedImmutable(SimulatedGpu):
    """No two of its arrays share memory, so xparray's own routines can write in place and nobody can tell."""

    name = "sim:immutable"
    mutable = guards_read_only = False
    refuses_writes = True
    ops = NativeTable(name, _without_views)


# Those that portability checks run on unless they are told otherwise.
SIMULATED = {backend.name: backend for backend in (SimulatedGpu, SimulatedFloat32, SimulatedLazy)}
ALL_SIMULATED = SIMULATED | {SimulatedImmutable.name: SimulatedImmutable}


def open_simulated(name: str) -> Backend:
    if name not in ALL_SIMULATED:
        raise unknown_device(name)
    return ALL_SIMULATED[name]()

"""Devices in host memory that refuse what a GPU or a lazy library would refuse."""

from .._core import dtypes
from .._core.backend import Backend
from .._core.devices import unknown_device
from .numpy import NumpyBackend


class SimulatedGpu(NumpyBackend):
    name = "sim:gpu"
    exposes_buffer = False


class SimulatedFloat32(SimulatedGpu):
    name = "sim:float32"
    supported = dtypes.ANY.members - {dtypes.float64, dtypes.complex128}
    default_real = dtypes.float32
    default_complex = dtypes.complex64


class SimulatedLazy(SimulatedGpu):
    name = "sim:lazy"
    lazy = True


SIMULATED = {backend.name: backend for backend in (SimulatedGpu, SimulatedFloat32, SimulatedLazy)}


def open_simulated(name: str) -> Backend:
    if name not in SIMULATED:
        raise unknown_device(name)
    return SIMULATED[name]()

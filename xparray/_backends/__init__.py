"""Native tables and their corrections. Importing this package makes the device names known."""

from .._core.devices import OPENERS
from .compat import LIBRARIES, open_library
from .cupy import cuda_devices, open_cuda
from .numpy import open_cpu
from .simulated import open_simulated

OPENERS.update(dict.fromkeys(LIBRARIES, open_library), cpu=open_cpu, cuda=open_cuda, sim=open_simulated)


def available_devices() -> list[str]:
    """The names of this machine's real devices."""
    return ["cpu", *cuda_devices()]

"""From a kernel to PTX, which the NVIDIA driver compiles for whichever GPU it has."""

from ..llvm import machine
from .kernels import BODY, Kernel

# PTX also runs on every later GPU. Its version 7.8 knows all of these, and any CUDA 12 driver reads it.
_CAPABILITIES = (50, 60, 70, 75, 80, 90)


def target_for(capability: int) -> machine.Machine:
    """What to compile for on a GPU of a compute capability such as 86."""
    known = max([each for each in _CAPABILITIES if each <= capability], default=_CAPABILITIES[0])
    return machine.Machine("nvptx64-nvidia-cuda", f"sm_{known}", "+ptx78", 64, True)


def module_text(kernel: Kernel, gpu: machine.Machine) -> str:
    return f"{machine.module_text(kernel.bodies, gpu)}\n{kernel.entry}"


def ptx_for(text: str, gpu: machine.Machine) -> str:
    return machine.assembly_for(text, gpu, inlined=BODY)

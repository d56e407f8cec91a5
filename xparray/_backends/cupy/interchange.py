"""Other libraries' GPU arrays as CuPy arrays that share their memory."""

import sys
from types import SimpleNamespace
from typing import Any

from ..._core.backend import Native
from . import capsules
from .discovery import find_gpus
from .read_only import mark_read_only
from .streams import entered

_DLPACK_CUDA_TYPES = (2, 13)  # plain and managed device memory


def is_cupy_array(obj: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(obj, cupy.ndarray)


def is_in_cuda_memory(obj: Any) -> bool:
    if hasattr(obj, "__dlpack_device__"):
        return obj.__dlpack_device__()[0] in _DLPACK_CUDA_TYPES
    return hasattr(obj, "__cuda_array_interface__")


def shared_array(function: str, obj: Any) -> Native:
    """A plain CuPy view of something in CUDA memory, on the GPU that holds it."""
    if is_cupy_array(obj):
        return obj.view(type=sys.modules["cupy"].ndarray)
    try:
        cupy, _ = find_gpus()
    except RuntimeError as error:
        raise RuntimeError(f"{function}: this {type(obj).__name__} is in CUDA memory, but {error}") from None
    data, read_only = (_by_dlpack if hasattr(obj, "__dlpack__") else _by_interface)(cupy, obj)
    if read_only:
        mark_read_only(data)
    return data


def _by_dlpack(cupy: Any, obj: Any) -> tuple[Native, bool]:
    read_only = False

    def export(**options: Any) -> Any:
        nonlocal read_only
        capsule = obj.__dlpack__(**options)
        if (flags := capsules.flags_of(capsule)) is not None:
            read_only = bool(flags.value & capsules.READ_ONLY)
        elif interface := getattr(obj, "__cuda_array_interface__", None):
            _, read_only = interface["data"]
        return capsule

    with entered(cupy, obj.__dlpack_device__()[1]):
        data = cupy.from_dlpack(SimpleNamespace(__dlpack__=export, __dlpack_device__=obj.__dlpack_device__))
    return data, read_only


def _by_interface(cupy: Any, obj: Any) -> tuple[Native, bool]:
    # `cupy.asarray` would copy from any device but the current one. An empty array has no address.
    address, read_only = obj.__cuda_array_interface__["data"]
    runtime = cupy.cuda.runtime
    with entered(cupy, runtime.pointerGetAttributes(address).device if address else runtime.getDevice()):
        return cupy.asarray(obj), read_only

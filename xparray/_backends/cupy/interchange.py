"""Other libraries' GPU arrays as CuPy arrays that share their memory."""

import sys
from typing import Any

from ..._core.backend import Native
from .discovery import find_gpus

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
    if hasattr(obj, "__dlpack__"):
        return cupy.from_dlpack(obj)
    # `cupy.asarray` would copy from any device but the current one. An empty array has no address.
    address, _ = obj.__cuda_array_interface__["data"]
    with cupy.cuda.Device(cupy.cuda.runtime.pointerGetAttributes(address).device if address else None):
        return cupy.asarray(obj)

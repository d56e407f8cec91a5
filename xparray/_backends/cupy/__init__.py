"""The CUDA backend. CuPy itself is imported when a CUDA device is first asked for."""

from .discovery import cuda_devices, describe_cuda, find_gpus, open_cuda
from .interchange import is_cupy_array, is_in_cuda_memory, shared_array

__all__ = [
    "cuda_devices",
    "describe_cuda",
    "find_gpus",
    "is_cupy_array",
    "is_in_cuda_memory",
    "open_cuda",
    "shared_array",
]

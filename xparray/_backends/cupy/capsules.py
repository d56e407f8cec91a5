"""The fields of a DLPack capsule that CuPy gets wrong or ignores. Each is valid only while its capsule lives."""

import ctypes
from typing import Any

READ_ONLY = 1  # DLPACK_FLAG_BITMASK_READ_ONLY
_VERSIONED = b"dltensor_versioned"
# Offsets in DLManagedTensorVersioned, and in DLTensor. The older DLManagedTensor starts with its DLTensor.
_FLAGS, _TENSOR = 24, 32
_STRIDES = 32

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def flags_of(capsule: Any) -> ctypes.c_uint64 | None:
    """The flags, to read or to set, or None for a capsule from before DLPack 1.0."""
    if _name_of(capsule) != _VERSIONED:
        return None
    return ctypes.c_uint64.from_address(_pointer_of(capsule, _VERSIONED) + _FLAGS)


def set_strides(capsule: Any, strides: list[int]) -> None:
    name = _name_of(capsule)
    tensor = _pointer_of(capsule, name) + _TENSOR * (name == _VERSIONED)
    stored = ctypes.POINTER(ctypes.c_int64).from_address(tensor + _STRIDES)
    for axis, stride in enumerate(strides):
        stored[axis] = stride

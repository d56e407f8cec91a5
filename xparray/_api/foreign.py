"""Other people's data as NumPy arrays: Python sequences, buffers, and the host arrays of other libraries."""

from __future__ import annotations

import sys
import warnings
from collections import UserList, deque
from itertools import chain
from typing import Any

import numpy as np

from .._core.backend import HostArray
from .._core.dtypes import FROM_NUMPY, DType
from .._core.shapes import MAX_DIMENSIONS
from .._core.strictness import caller_stacklevel

SEQUENCES = (list, tuple, deque, UserList)
_NUMBERS = {bool, int, float, complex}

# By NumPy's letter for a kind of dtype: our word for it, and the way to a cast.
_NOT_NUMBERS = {
    "O": ("object", "If every element is a number, choose a dtype for them: dtype=xp.float64."),
    **dict.fromkeys("STU", ("string", "If the strings spell numbers, choose a dtype for them: dtype=xp.float64.")),
    **dict.fromkeys("mM", ("datetime", "For counts of the time unit, pass dtype=xp.int64.")),
}


def needs_copy(function: str, reason: str) -> ValueError:
    return ValueError(f"{function}: copy=False, but {reason} needs a copy.\nLeave copy=None.")


def ragged() -> ValueError:
    return ValueError("asarray: the nested sequences are ragged: their lengths differ.\nPad them to one shape first.")


def no_such_dtype(
    function: str, name: str, remedy: str = "Ask for a cast: xp.asarray(x, dtype=xp.float32)."
) -> TypeError:
    return TypeError(f"{function}: the array API standard has no dtype for {name} data.\n{remedy}")


def leaf_types(sequence: Any) -> set[type]:
    """The types of everything in nested sequences that is not itself one."""
    found: set[type] = set()
    level = sequence
    for _ in range(MAX_DIMENSIONS):
        present = set(map(type, level))
        if present <= _NUMBERS:
            return found | present if found else present
        leaves = {each for each in present if not issubclass(each, SEQUENCES)}
        found |= leaves
        if leaves == present:
            return found
        # Each sequence is opened once, so one that contains itself cannot multiply.
        level = list(chain.from_iterable({id(item): item for item in level if type(item) not in leaves}.values()))
    raise ValueError(f"asarray: the sequence contains itself, or is nested more than {MAX_DIMENSIONS} deep.")


def from_python(obj: Any, dtype: DType | None) -> HostArray:
    """A new array from a scalar or nested sequences. With no `dtype`, NumPy chooses."""
    try:
        return np.array(obj, dtype=dtype and dtype._numpy)
    except (OverflowError, TypeError, ValueError) as error:
        if "inhomogeneous" in str(error) or "with a sequence" in str(error):
            raise ragged() from None
        if dtype is None:
            raise
        raise _failed_cast("asarray", dtype, error) from None


def _failed_cast(function: str, dtype: DType, error: Exception) -> Exception:
    if isinstance(error, OverflowError):
        limits = f", which holds {dtype._min} to {dtype._max}" if dtype._kind in "iu" else ""
        return OverflowError(
            f"{function}: a number does not fit {dtype._name}{limits} ({error}).\nChoose a wider dtype, with dtype=."
        )
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"{function}: the data cannot be cast to {dtype._name} ({error}).\nClean it, or choose another dtype.")


def _from_torch(tensor: Any, dtype: DType | None, copy: bool | None) -> HostArray:
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        warnings.warn(
            "asarray: the tensor requires gradients, and none will flow back to it from this array.\n"
            "If that is meant, pass tensor.detach().",
            stacklevel=caller_stacklevel(),
        )
    if tensor.is_conj() or tensor.is_neg():
        if copy is False:
            raise needs_copy("asarray", "a lazily conjugated or negated tensor")
        tensor = tensor.resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("bfloat", "float8")):  # NumPy has no such dtypes
        if dtype is None:
            raise no_such_dtype("asarray", name)
        if copy is False:
            raise needs_copy("asarray", "a change of dtype")
        tensor = tensor.detach().float()
    try:
        host: HostArray = tensor.detach().numpy()
    except (RuntimeError, TypeError) as error:
        raise TypeError(f"asarray: this tensor has no plain elements to read ({error}).") from None
    if tensor.requires_grad:
        host.flags.writeable = False  # a write that PyTorch did not see would corrupt its gradients
    return host


def _from_table(table: Any, host: HostArray, dtype: DType | None) -> HostArray:
    """Mend `host`, NumPy's reading of a column or table, in which a missing value or one column makes all floats."""
    tests = [getattr(table, name) for name in ("isna", "isnull", "is_null") if hasattr(table, name)]
    if not tests or (dtype is not None and dtype._kind in "fc"):
        return host
    is_integral = getattr(getattr(table, "dtype", None), "kind", None) in ("i", "u")
    is_exact = dtype is not None or (is_integral and host.dtype.kind == "f" and np.any(np.abs(host) >= 2**53))
    if is_exact and np.any(np.asarray(tests[0]())):
        holder = "no dtype can hold beside such large integers" if dtype is None else f"{dtype._name} cannot hold"
        raise ValueError(
            f"asarray: the {type(table).__name__} has missing values, which {holder}.\n"
            "Fill them, as with x.fillna(value), or pass dtype=xp.float64 to get NaN."
        )
    if dtype is not None and host.dtype.kind == "f" and hasattr(table, "columns"):
        return np.asarray(table.to_numpy(dtype=dtype._numpy))  # column by column, so that no integer is rounded
    return host


def host_view(obj: Any, dtype: DType | None, copy: bool | None) -> HostArray:
    """The contents of an array or buffer in host memory, as they are. It shares that memory where it can."""
    if isinstance(obj, np.ndarray):
        masks = sys.modules.get("numpy.ma")
        if masks is not None and isinstance(obj, masks.MaskedArray) and not obj.dtype.names and masks.is_masked(obj):
            raise ValueError(
                "asarray: the masked array has masked entries, which the array API standard cannot represent.\n"
                "Choose their value first, x.filled(value), or drop them, x.compressed()."
            )
        return np.asarray(obj)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(obj, torch.Tensor):
        return _from_torch(obj, dtype, copy)
    if isinstance(obj, bytes) and not isinstance(obj, np.generic):
        obj = memoryview(obj)  # NumPy would see one string
    elif hasattr(obj, "__dlpack__") and not hasattr(obj, "__array__"):
        return np.from_dlpack(obj)
    if copy is not False:
        host = np.asarray(obj)
    else:
        try:
            host = np.asarray(obj, copy=False)
        except ValueError:
            raise needs_copy("asarray", f"reading a {type(obj).__name__}") from None
    if host.dtype.kind == "O" and not host.ndim and host[()] is obj and not hasattr(obj, "__float__"):
        remedy = "Call its toarray() first." if hasattr(obj, "toarray") else "Give a list, an array or a number."
        raise TypeError(f"asarray: an object of type {type(obj).__name__} is not array data.\n{remedy}")
    return _from_table(obj, host, dtype) if host.dtype.kind in "fO" and copy is not False else host


def dtype_of(function: str, host: HostArray) -> DType:
    """The standard's dtype for the elements of `host`, in whichever byte order."""
    native = host.dtype
    found = FROM_NUMPY.get(native if native.isnative else native.newbyteorder())
    if found is not None:
        return found
    _require_unstructured(function, host)
    if native.kind in _NOT_NUMBERS:
        raise no_such_dtype(function, *_NOT_NUMBERS[native.kind])
    raise no_such_dtype(function, native.name)


def _require_unstructured(function: str, host: HostArray) -> None:
    if host.dtype.names is not None:
        raise no_such_dtype(function, "structured", f"Take one field at a time, from {host.dtype.names}.")


def copy_reason(host: HostArray, dtype: DType) -> str | None:
    """Why the memory of `host` cannot serve as an array of `dtype`, if it cannot."""
    if host.dtype != dtype._numpy:
        return "a change of dtype" if host.dtype.isnative else "a change of byte order"
    return None if host.flags.aligned else "unaligned memory"


def converted(function: str, host: HostArray, dtype: DType) -> HostArray:
    """A copy of `host` with `dtype`."""
    _require_unstructured(function, host)
    kind = host.dtype.kind
    if kind in "STU" and dtype._kind == "b":
        raise TypeError(f"{function}: string data has no cast to bool.\nCompare it first, as in x == 'True'.")
    if kind in "mM" and np.isnat(host).any():
        raise ValueError(f"{function}: the datetime data holds NaT, which is no number.\nReplace it first.")
    try:
        return host.astype(dtype._numpy)
    except (OverflowError, TypeError, ValueError) as error:
        raise _failed_cast(function, dtype, error) from None

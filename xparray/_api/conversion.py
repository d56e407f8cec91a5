"""`asarray` and `from_dlpack`: arrays from existing data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .._array import tracing
from .._array.array import Array
from .._array.dispatch import cast
from .._array.operands import same_device
from .._array.transfer import copy_of, to_device
from .._backends import cupy as cuda
from .._core.backend import HostArray, HostType, Native
from .._core.devices import Device, as_device, dtype_on, within_precision
from .._core.dtypes import FROM_NUMPY, DType, bool_, complex128, float64, int64
from .._core.native_caller import NATIVE_CALLER
from .._core.promotion import fit_scalar
from .._core.restrictions import WATCHED, uses
from .._core.strictness import AUDITS, is_pedantic, non_portable, report
from .._core.values import TRACING, Concrete, Scalar, this_thread
from . import foreign
from .foreign import SEQUENCES, needs_copy
from .manipulation import stack

_PYTHON_NUMBERS = (int, float, complex, range)
_ON_CPU = {bool: bool_, int: int64, float: float64, complex: complex128}
_CPU = Device("cpu")
_new = object.__new__
_DLPACK_HOST_TYPES = (1, 3)  # plain and pinned host memory


def adopted(data: Native, dtype: DType, device: Device, shared: bool) -> Array:
    """An array around `data`, which is on `device`. `shared` says that the caller can still reach its memory."""
    trace = tracing.active()
    if trace is None:
        return tracing.from_native(data, dtype, device)
    if not shared:
        is_number = type(data) is np.ndarray and not data.ndim
        return trace.wrap(Scalar(data.item(), dtype, device) if is_number else Concrete(data, dtype, device))
    # The copy keeps a later write through NumPy out of the tape; the outside array takes the trace's own writes.
    array = tracing.from_native(data, dtype, device)
    trace.slot(array).value = Concrete(device._ops["copy"](data), dtype, device)
    return array


def from_array(function: str, x: Array, dtype: DType | None, device: Device | str | None, copy: bool | None) -> Array:
    device = x._device if device is None else as_device(device)
    dtype = dtype_on(function, x._dtype if dtype is None else dtype, device)
    if dtype is x._dtype and device is x._device:
        return copy_of(x) if copy else x
    if copy is False:
        raise needs_copy(function, "a change of dtype or device")
    if dtype in x._device._backend.supported:
        return to_device(cast(x, dtype), device)
    return cast(to_device(x, device), dtype)


def _from_host(
    function: str, host: HostArray, dtype: DType | None, device: Device, copy: bool | None, shared: bool
) -> Array:
    """An array from NumPy's. `shared` says that the caller can still reach the memory of `host`."""
    dtype = dtype_on(function, foreign.dtype_of(function, host) if dtype is None else dtype, device)
    backend = device._backend
    reason = foreign.copy_reason(host, dtype)
    if copy is False and (reason or not backend.exposes_buffer):
        raise needs_copy(function, reason or f"moving data to '{device}'")
    if AUDITS and shared:
        report("transfer", function, "copies an array from the host.", "", device)
    # A simulated device takes a copy, as the move to a real one does.
    if reason or (shared and backend.in_host_memory and (copy or not backend.exposes_buffer)):
        host, shared = foreign.converted(function, host, dtype), False
    # The view keeps an assignment to the caller's `shape` or `dtype` from reaching the payload.
    return adopted(backend.adopt(host.view() if shared else host), dtype, device, shared and backend.in_host_memory)


def _is_on_accelerator(obj: Any) -> bool:
    if isinstance(obj, np.ndarray):
        return False
    if cuda.is_cupy_array(obj):
        return True
    if hasattr(obj, "__dlpack_device__"):
        return obj.__dlpack_device__()[0] not in _DLPACK_HOST_TYPES
    return hasattr(obj, "__cuda_array_interface__")


def _from_gpu(function: str, data: Native, dtype: DType | None, device: Device | None, copy: bool | None) -> Array:
    """An array from CuPy's, whose memory the caller can still reach."""
    source = Device(f"cuda:{data.data.device_id}")
    if data.dtype in FROM_NUMPY:
        return from_array(function, adopted(data, FROM_NUMPY[data.dtype], source, shared=True), dtype, device, copy)
    dtype = foreign.dtype_of(function, data) if dtype is None else dtype_on(function, dtype, device or source)
    if copy is False:
        raise needs_copy(function, "a change of dtype")
    return to_device(adopted(source._ops["astype"](data, dtype._numpy), dtype, source, shared=False), device or source)


def _from_accelerator(function: str, obj: Any, dtype: DType | None, device: Device | None, copy: bool | None) -> Array:
    """An array from another library's array that is not in host memory. A `device` of None means its own."""
    exports_to_host = device is not None and device._backend.in_host_memory and hasattr(obj, "__dlpack__")
    if cuda.is_cupy_array(obj) or (not exports_to_host and cuda.is_in_cuda_memory(obj)):
        return _from_gpu(function, cuda.shared_array(function, obj), dtype, device, copy)
    if device is None or not exports_to_host:
        raise BufferError(
            f"{function}: this {type(obj).__name__} is on a device that xparray cannot use.\n"
            "Copy it to the host, with device='cpu'."
        )
    if copy is False:
        raise needs_copy(function, "moving data to the host")
    return _from_host(function, np.from_dlpack(obj, device="cpu"), dtype, device, None, shared=False)


@lru_cache(maxsize=64)
def _rank(kind: type) -> int | None:
    if not issubclass(kind, _PYTHON_NUMBERS) or issubclass(kind, np.generic):
        return None
    return 0 if kind is bool else 3 if issubclass(kind, complex) else 2 if issubclass(kind, float) else 1


def _number_dtype(types: set[type], device: Device) -> DType | None:
    """The standard's dtype for Python numbers of these types, or None if one is anything else."""
    rank = 0 if types else 2
    for each in types:
        own = _rank(each)
        if own is None:
            return None
        if own > rank:
            rank = own
    return (bool_, int64, device._backend.default_real, device._backend.default_complex)[rank]


def _is_library_array(kind: type) -> bool:
    """Whether instances need our own conversion, where NumPy's would lose a mask, a device or a trace."""
    return kind is not np.ndarray and hasattr(kind, "__array__") and not issubclass(kind, np.generic)


def _leaves(obj: Any) -> Iterator[Any]:
    if isinstance(obj, SEQUENCES):
        for item in obj:
            yield from _leaves(item)
    else:
        yield obj


def _stacked(obj: Any, dtype: DType | None, device: Device | None) -> Array:
    """Nested sequences with arrays among their leaves, joined on the device and without reading values."""
    leaves = list(_leaves(obj))
    ours = [leaf for leaf in leaves if type(leaf) is Array]
    if ours and is_pedantic("asarray"):
        problem = "a sequence of arrays is unspecified in the array API standard."
        non_portable(TypeError, "asarray", problem, "Use xp.stack.")
    target = same_device("asarray", ours) if device is None and ours else as_device(device)
    if dtype is None:
        kinds = [
            leaf if type(leaf) in (bool, int, float, complex) else asarray(leaf, device=target)._dtype._numpy
            for leaf in leaves
        ]
        dtype = within_precision(FROM_NUMPY[np.result_type(*kinds)], target)

    def join(part: Any) -> Array:
        if not isinstance(part, SEQUENCES) or not part:
            return asarray(part, dtype=dtype, device=target)
        rows = [join(item) for item in part]
        if any(row.shape != rows[0].shape for row in rows):
            raise foreign.ragged()
        return stack(rows)

    return join(obj)


def _check_numpy_integers(obj: Any, dtype: DType) -> None:
    """NumPy refuses a Python int that does not fit, but lets its own scalars wrap round."""
    if dtype._kind in "iu":
        for leaf in _leaves(obj):
            if isinstance(leaf, np.integer) and leaf.dtype.kind != "m":
                fit_scalar("asarray", int(leaf), dtype)


def _from_python(obj: Any, dtype: DType | None, device: Device | None) -> Array:
    types = foreign.leaf_types(obj) if isinstance(obj, SEQUENCES) else {type(obj)}
    target = as_device(device)
    implied = _number_dtype(types, target)
    if implied is None and any(map(_is_library_array, types)):
        return _stacked(obj, dtype, device)
    dtype = implied if dtype is None else dtype_on("asarray", dtype, target)
    if dtype is not None and implied is None:
        _check_numpy_integers(obj, dtype)
    # NumPy's cast of a string to bool asks only whether it is empty, so strings keep their dtype until ours.
    host = foreign.from_python(obj, None if implied is None and dtype is bool_ else dtype)
    if dtype is None and host.dtype.kind in "fO" and all(issubclass(each, int | np.integer) for each in types):
        _check_numpy_integers(obj, int64)
        host = foreign.from_python(obj, int64)  # NumPy rounds integers that share no dtype to float64
    return _from_host("asarray", host, dtype, target, None, shared=False)


def _quickly(obj: Any, dtype: Any, device: Device) -> Array | None:
    """The quick path from existing data to the CPU: an ndarray that can be shared, or plain Python numbers."""
    if TRACING or AUDITS or not device._is_cpu or (WATCHED and "complex" in WATCHED):
        return None
    kind = type(obj)
    if kind is HostType:
        own = FROM_NUMPY.get(obj.dtype)
        if own is None or (dtype is not None and dtype is not own) or not obj.flags.aligned:
            return None
        data = obj.view()
    else:
        is_nested = kind is list or kind is tuple
        own = _number_dtype(foreign.leaf_types(obj), device) if is_nested else _ON_CPU.get(kind)
        if own is None or (dtype is not None and type(dtype) is not DType):
            return None
        own = dtype or own
        try:
            data = np.array(obj, own._numpy)
        except (OverflowError, TypeError, ValueError):
            return None
    result = _new(Array)
    result._data = data
    result._dtype = own
    result._device = device
    return result


def _is_borrowed(obj: Any) -> bool:
    """Whether `jit` is tracing, and will have to convert `obj` again in each call, as it may have changed by then."""
    trace = this_thread.trace
    if this_thread.recorder is None or trace.recorder is None or isinstance(obj, (*_PYTHON_NUMBERS, np.generic)):
        return False
    return not isinstance(obj, SEQUENCES) or not any(map(_is_library_array, foreign.leaf_types(obj)))


def _borrowed(obj: Any, convert: Callable[..., Array], **options: Any) -> Array:
    return this_thread.trace.recorder.borrow(obj, partial(convert, **options))  # type: ignore[no-any-return]


def _check_copy(function: str, copy: Any) -> bool | None:
    if not isinstance(copy, (bool, np.bool_)):
        non_portable(TypeError, function, f"copy must be True, False or None, got {copy!r}.", "Convert it with bool().")
    return bool(copy)


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """Convert an array of any library, a buffer, a Python scalar, or nested sequences of scalars or arrays.

    Parameters
    ----------
    dtype
        Any cast may be asked for. By default an array keeps its dtype, and Python numbers get bool, int64, or the
        device's default real or complex dtype.
    device
        By default an xparray array or a GPU array stays where it is, and host data goes to the default device.
    copy
        None shares memory where it can, and a read-only source stays read-only. True always copies. False raises
        ValueError rather than copy.

    Examples
    --------
    >>> xp.asarray([[1, 2], [3, 4.5]])
    Array([[1. , 2. ],
           [3. , 4.5]], dtype=float64)
    """
    if copy is not None:
        copy = _check_copy("asarray", copy)
    if type(obj) is Array:
        if dtype is None and device is None and not copy:
            return obj
        return from_array("asarray", obj, dtype, device, copy)
    if TRACING and (caller := NATIVE_CALLER.get()) and caller.owns(obj):
        return from_array("asarray", caller.operand(obj), dtype, device, copy)
    if TRACING and _is_borrowed(obj):
        return _borrowed(obj, asarray, dtype=dtype, device=device, copy=copy)
    if copy is None and (array := _quickly(obj, dtype, as_device(device))) is not None:
        return array
    target = None if device is None else as_device(device)
    if isinstance(obj, SEQUENCES + _PYTHON_NUMBERS) and not isinstance(obj, np.generic):
        if copy is False:
            raise needs_copy("asarray", f"reading a Python {type(obj).__name__}")
        return _from_python(obj, dtype, target)
    if _is_on_accelerator(obj):
        return _from_accelerator("asarray", obj, dtype, target, copy)
    if dtype is not None and isinstance(obj, np.integer):
        dtype = dtype_on("asarray", dtype, as_device(target))
        _check_numpy_integers(obj, dtype)
    host = foreign.host_view(obj, dtype, copy)
    return _from_host("asarray", host, dtype, as_device(target), copy, shared=not isinstance(obj, np.generic))


def from_dlpack(x: object, /, *, device: Device | str | None = None, copy: bool | None = None) -> Array:
    """An array from any object that has ``__dlpack__``, on the same device unless `device` says otherwise.

    `copy` is as for `asarray`. BufferError is raised if the producer cannot export its data.
    """
    if copy is not None:
        copy = _check_copy("from_dlpack", copy)
    if WATCHED and (copy is not None or device is not None):
        uses("DLPack options")
    if type(x) is Array:
        return from_array("from_dlpack", x, None, device, copy)
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__ method.\nUse xp.asarray(x).")
    if TRACING and _is_borrowed(x):
        return _borrowed(x, from_dlpack, device=device, copy=copy)
    target = None if device is None else as_device(device)
    if _is_on_accelerator(x):
        return _from_accelerator("from_dlpack", x, None, target, copy)
    try:
        host = np.from_dlpack(x)
    except (BufferError, RuntimeError) as error:
        # NumPy meets a dtype that it lacks with a RuntimeError. The producer's own must pass through.
        if isinstance(error, RuntimeError) and "DLTensor" not in str(error):
            raise
        raise BufferError(f"from_dlpack: the data cannot be shared ({error}).\nTry xp.asarray(x, dtype=...).") from None
    if copy is None and (array := _quickly(host, None, target or _CPU)) is not None:
        return array
    return _from_host("from_dlpack", host, None, target or _CPU, copy, shared=True)

"""Devices, their names, and the default one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, final

from .backend import Backend, NativeTable
from .dtypes import DType, as_dtype, complex128, float64
from .restrictions import WATCHED, uses
from .strictness import device_refuses

# Backends register here, by the part of a device's name before the colon.
OPENERS: dict[str, Callable[[str], Backend]] = {}
_opened: dict[str, "Device"] = {}
_natives_of: "Callable[[Device], NativeTable] | None" = None


@final
class Device:
    """Where an array's memory lives. There is one object per device.

    Parameters
    ----------
    name
        ``"cpu"``, ``"cuda"`` (the same as ``"cuda:0"``), ``"cuda:1"`` and so on, or one of the simulated devices
        ``"sim:gpu"``, ``"sim:float32"``, ``"sim:lazy"`` and ``"sim:immutable"``.
        ``"torch:cpu"``, ``"torch:cuda:0"``, ``"torch:mps"``, ``"jax"`` and ``"dask"`` compute with those libraries.
        Every ``device=`` takes a `Device` or its name.

    Examples
    --------
    >>> xp.zeros(2).device == xp.Device("cpu")
    True
    """

    __module__ = "xparray"
    __slots__ = ("_backend", "_ops", "_array_type", "_is_cpu")
    _backend: Backend
    _ops: NativeTable
    _array_type: type
    _is_cpu: bool

    def __new__(cls, name: "str | Device", /) -> "Device":
        if isinstance(name, Device):
            return name
        if not isinstance(name, str):
            raise TypeError(f"device: expected an xp.Device or its name, such as 'cpu', got {name!r}.")
        if name not in _opened:
            opener = OPENERS.get(name.partition(":")[0])
            if opener is None:
                raise unknown_device(name)
            device = object.__new__(cls)
            backend = device._backend = opener(name)
            device._ops, device._array_type = backend.ops, backend.array_type
            device._is_cpu = backend.name == "cpu"
            if _natives_of is not None:
                device._ops = _natives_of(device)
            _opened[name] = _opened.setdefault(backend.name, device)
        return _opened[name]

    def __repr__(self) -> str:
        return f"xparray.Device({self._backend.name!r})"

    def __str__(self) -> str:
        return self._backend.name

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self._backend.name,)


def use_natives(table_of: Callable[[Device], NativeTable] | None) -> None:
    """Give every device, opened or not, another table than its backend's, or with None its backend's again."""
    global _natives_of
    _natives_of = table_of
    for device in list(_opened.values()):
        device._ops = device._backend.ops if table_of is None else table_of(device)


def unknown_device(name: str) -> ValueError:
    return ValueError(
        f"device: there is no device named {name!r}.\n"
        "Use 'cpu', 'cuda', 'cuda:N', 'sim:gpu', 'sim:float32', 'sim:lazy', 'sim:immutable', "
        "'torch:cpu', 'torch:cuda:N', 'torch:mps', 'jax' or 'dask'."
    )


_default: ContextVar[Device | None] = ContextVar("xparray_device", default=None)
chosen_device = _default.get


# The process default once it has been asked for, where a quick path can read it without a call.
PROCESS_DEVICE: list[Device | None] = [None]


def _open_process_device() -> Device:
    try:
        device = PROCESS_DEVICE[0] = Device(os.environ.get("XPARRAY_DEVICE") or "cpu")
    except Exception as error:
        error.add_note("That device was asked for by the environment variable XPARRAY_DEVICE.")
        raise
    return device


@contextmanager
def process_default_device(device: Device) -> Iterator[None]:
    """Make `device` the default of every thread, and of child processes, for a while."""
    before = os.environ.get("XPARRAY_DEVICE")
    os.environ["XPARRAY_DEVICE"] = str(device)
    PROCESS_DEVICE[0] = None
    try:
        with default_device(device):
            yield
    finally:
        os.environ.pop("XPARRAY_DEVICE", None)
        if before is not None:
            os.environ["XPARRAY_DEVICE"] = before
        PROCESS_DEVICE[0] = None


def current_device() -> Device:
    return chosen_device() or PROCESS_DEVICE[0] or _open_process_device()


def as_device(device: Device | str | None) -> Device:
    """Check a ``device=`` argument, where None means the default device."""
    if device is None:
        return chosen_device() or PROCESS_DEVICE[0] or _open_process_device()
    return device if type(device) is Device else Device(device)


@contextmanager
def default_device(device: Device | str) -> Iterator[Device]:
    """Create arrays on `device` inside a ``with`` block, in this thread or task only.

    The process default is ``XPARRAY_DEVICE``, else ``"cpu"``. A GPU is never picked, or given up, silently.

    Examples
    --------
    >>> with xp.default_device("sim:gpu"):
    ...     xp.zeros(2).device
    xparray.Device('sim:gpu')
    """
    chosen = Device(device)
    token = _default.set(chosen)
    try:
        yield chosen
    finally:
        _default.reset(token)


def synchronize(device: Device | str | None = None) -> None:
    """Wait until the work queued on `device` (by default, the default device) has finished."""
    as_device(device)._backend.synchronize()


def dtype_on(function: str, dtype: object, device: Device) -> DType:
    """Check a ``dtype=`` argument, and that `device` has that dtype."""
    checked = dtype if type(dtype) is DType else as_dtype(function, dtype)
    if WATCHED and checked._kind == "c":
        uses("complex")
    if checked in device._backend.supported:
        return checked
    if checked is dtype:
        remedy = "Take the dtype from an input, or from xp.__array_namespace_info__().default_dtypes(device=...)."
        device_refuses(ValueError, function, f"device '{device}' has no {checked._name}.", remedy)
    return within_precision(checked, device)


def within_precision(dtype: DType, device: Device) -> DType:
    """A dtype that we chose ourselves, narrowed to what `device` has."""
    backend = device._backend
    if dtype in backend.supported:
        return dtype
    return backend.default_real if dtype is float64 else backend.default_complex if dtype is complex128 else dtype


def mixed_devices(function: str, a: Device, b: Device) -> ValueError:
    return ValueError(
        f"{function}: the arrays are on different devices, '{a}' and '{b}'.\n"
        "Move one first, y.to_device(x.device), or create it there with device=x.device. "
        "Call code that omits device=, such as SciPy's, inside xp.default_device(x.device)."
    )

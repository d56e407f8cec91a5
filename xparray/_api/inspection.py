"""The inspection namespace."""

from __future__ import annotations

from typing import Any

from .._backends import available_devices
from .._core.devices import Device, as_device, current_device
from .._core.dtypes import BY_NAME, DType, int64
from .._core.shapes import MAX_DIMENSIONS
from .._core.values import this_thread
from .data_types import is_of_kind


class Info:
    """What the namespace can do here and now. Where `device` is None, the default device is meant."""

    def __reduce__(self) -> tuple[Any, ...]:
        return __array_namespace_info__, ()

    def capabilities(self) -> dict[str, Any]:
        """Whether values may decide shapes, which they may not while `jit` traces or on a lazy default device."""
        knows_values = this_thread.recorder is None and not current_device()._backend.lazy
        return {
            "boolean indexing": knows_values,
            "data-dependent shapes": knows_values,
            "max dimensions": MAX_DIMENSIONS,
        }

    def default_device(self) -> Device:
        """The device on which arrays are created when none is given."""
        return current_device()

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """The dtypes used on `device` when none is given."""
        backend = as_device(device)._backend
        return {
            "real floating": backend.default_real,
            "complex floating": backend.default_complex,
            "integral": int64,
            "indexing": int64,
        }

    def devices(self) -> tuple[Device, ...]:
        """The real devices of this machine, and a simulated one while it is the default."""
        real = tuple(map(Device, available_devices()))
        return real if current_device() in real else (*real, current_device())

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The dtypes that `device` has, by name, optionally only those of `kind` (see `isdtype`)."""
        supported = as_device(device)._backend.supported
        kinds = kind if isinstance(kind, tuple) else (kind,)
        if kind is not None and not all(isinstance(each, str) for each in kinds):
            raise TypeError(f"dtypes: kind must be a name such as 'integral', or a tuple of names, got {kind!r}.")
        return {
            name: dtype
            for name, dtype in BY_NAME.items()
            if dtype in supported and (kind is None or True in [is_of_kind("dtypes", dtype, each) for each in kinds])
        }


def __array_namespace_info__() -> Info:
    """An object whose methods tell the namespace's capabilities, devices and dtypes."""
    return Info()

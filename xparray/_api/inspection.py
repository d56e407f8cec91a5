"""The inspection namespace."""

from __future__ import annotations

from typing import Any

from .._backends import available_devices
from .._core.devices import Device, as_device, current_device
from .._core.dtypes import BY_NAME, DType, int64
from .._core.restrictions import WATCHED, as_returned, capability, lacks, uses
from .._core.shapes import MAX_DIMENSIONS
from .._core.values import this_thread
from .data_types import is_of_kind

# `capabilities` takes no device, so it must allow for those that tests put their arrays on.
DEVICES_UNDER_TEST: list[Device] = []


class Info:
    """What the namespace can do here and now. Where `device` is None, the default device is meant."""

    def __reduce__(self) -> tuple[Any, ...]:
        return __array_namespace_info__, ()

    def capabilities(self) -> dict[str, Any]:
        """Whether values may decide shapes.

        They may not while `jit` traces, if `restrict` says so, or if the default device or that of the ``xp_device``
        fixture is lazy.
        """
        is_lazy = any(device._backend.lazy for device in (current_device(), *DEVICES_UNDER_TEST))
        knows_values = this_thread.recorder is None and not is_lazy
        found = {key: knows_values and capability(key) for key in ("boolean indexing", "data-dependent shapes")}
        return {**found} if lacks("max dimensions") else {**found, "max dimensions": MAX_DIMENSIONS}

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
        return as_returned(real if current_device() in real else (*real, current_device()))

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
    if WATCHED:
        uses("__array_namespace_info__")
    return Info()

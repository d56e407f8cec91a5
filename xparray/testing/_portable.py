"""`check_portable`."""

import textwrap
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import xparray as xp

from .. import _backends
from .._backends.simulated import SIMULATED
from .._core import tree
from .._core.devices import within_precision
from .._core.strictness import is_own_file
from ._closeness import differences, require_tolerances


def available_devices() -> tuple[xp.Device, ...]:
    """Every device that works on this machine: the real ones, then the simulated ones.

    Examples
    --------
    >>> [str(device) for device in xp.testing.available_devices()][-3:]
    ['sim:gpu', 'sim:float32', 'sim:lazy']
    """
    return tuple(map(xp.Device, (*_backends.available_devices(), *SIMULATED)))


def _moved(arrays: Any, device: xp.Device) -> Any:
    """A copy of a tree on `device`, in the precision that it has. An array that appears twice is copied once."""
    copies: dict[int, xp.Array] = {}

    def move(leaf: Any) -> Any:
        if isinstance(leaf, xp.Array | np.ndarray) and id(leaf) not in copies:
            host = xp.asarray(leaf, device="cpu")
            copies[id(leaf)] = xp.asarray(host, dtype=within_precision(host.dtype, device), device=device, copy=True)
        return copies.get(id(leaf), leaf)

    return tree.map(move, arrays)


def _failure(error: Exception) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_own_file(frame.filename)]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {error}"


def check_portable(
    f: Callable[..., Any],
    /,
    *args: Any,
    devices: Iterable[xp.Device | str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    as_default: bool = False,
) -> None:
    """Run ``f(*args)`` on each device, eagerly and under `jit`, and raise AssertionError with all that differs.

    Each run gets its own copies of the arrays in `args`. Its result, and what it leaves in those arrays, must agree
    with the eager run on the CPU, as for `assert_close`, and be on its own device.

    Parameters
    ----------
    devices
        By default, `available_devices`.
    as_default
        Each device is the default one during its runs, except ``"sim:gpu"``, which so shows up a forgotten
        ``device=``. Give True to drop that exception, as code that calls SciPy needs.

    Examples
    --------
    >>> xp.testing.check_portable(lambda x: x - xp.mean(x), xp.asarray([1.0, 2.0, 6.0]))
    """
    __tracebackhide__ = True
    if not callable(f):
        raise TypeError(f"check_portable: expected a function, got {type(f).__name__}.")
    require_tolerances("check_portable", rtol, atol)
    chosen = available_devices() if devices is None else [devices] if isinstance(devices, str | xp.Device) else devices
    cpu = xp.Device("cpu")
    runs = [(cpu, False), *[(xp.Device(device), jitted) for device in chosen for jitted in (False, True)]]
    if len(runs) == 1:
        raise ValueError("check_portable: devices is empty.\nName some, or leave it out to use all.")
    has_arrays = any(isinstance(leaf, xp.Array | np.ndarray) for leaf in tree.leaves(args))
    reference = None
    problems: dict[str, list[str]] = {}
    for device, jitted in dict.fromkeys(runs):
        given = _moved(args, device)
        try:
            with xp.default_device(cpu if str(device) == "sim:gpu" and has_arrays and not as_default else device):
                outcome = (xp.jit(f) if jitted else f)(*given), given
        except Exception as error:
            found = [_failure(error)]
        else:
            if (device, jitted) == runs[0]:
                reference = _moved(outcome, cpu)
            found = []
            if reference is not None:
                for name, actual, expected in zip(("result", "args"), outcome, _moved(reference, device)):
                    found += differences(actual, expected, name, rtol, atol)
        if found:
            problems.setdefault("\n".join(found), []).append(f"{device}{' under jit' if jitted else ''}")
    if problems:
        report = [f"on {', '.join(where)}:\n{textwrap.indent(what, '    ')}" for what, where in problems.items()]
        name = getattr(f, "__name__", "the function")
        raise AssertionError("\n".join([f"check_portable: {name} is not portable.", *report]))

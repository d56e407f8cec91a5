"""`check_portable`."""

import functools
import textwrap
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import xparray as xp

from .. import _backends
from .._backends.simulated import SIMULATED
from .._core import tree
from .._core.backend import HostArray
from .._core.devices import within_precision
from .._core.restrictions import narrowed, restricted
from .._core.strictness import is_own_file
from .._tracing.wrappers import require_function
from ._closeness import Measure, differences, largest_finite, require_tolerances
from ._libraries import in_default_dtypes, is_library, unwrapped, wrapped

_NUDGES = 4
# A larger change than this many roundings of the largest input is a discontinuity, which excuses nothing.
_ROUNDINGS_BEFORE_A_JUMP = 1000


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
        return within_precision(leaf, device) if isinstance(leaf, xp.DType) else copies.get(id(leaf), leaf)

    with np.errstate(over="ignore"):
        return tree.map(move, arrays)


def _outcome(
    f: Callable[..., Any], args: Any, device: xp.Device, default: xp.Device, native: bool = False
) -> tuple[Any, Any]:
    """The result of a run, and its arguments afterwards. Python floats become arrays of the device's precision."""
    given = unwrapped(_moved(args, device)) if native else _moved(args, device)
    with xp.default_device(default):
        result, given = wrapped((f(*given), given))
    return tree.map(lambda leaf: xp.asarray(leaf, device=device) if _is_inexact(leaf) else leaf, result), given


def _is_inexact(leaf: Any) -> bool:
    return type(leaf) in (float, complex)


def _floating_values(leaf: Any) -> HostArray | None:
    values = xp.to_numpy(leaf) if isinstance(leaf, xp.Array) else leaf
    return values if isinstance(values, np.ndarray) and values.dtype.kind in "fc" else None


def _rounding_scales(f: Callable[..., Any], args: Any, reference: Any) -> list[list[float]]:
    """How far each leaf of the outcome moves when the inputs' last bits change, in units of epsilon.

    Where terms cancel, that is far more than the leaf's own size, and no device can do better.
    """
    cpu, rng = xp.Device("cpu"), np.random.default_rng(0)
    inputs = [values for values in map(_floating_values, tree.leaves(args)) if values is not None]
    bound = _ROUNDINGS_BEFORE_A_JUMP * max(map(largest_finite, inputs), default=0.0)
    scales = [[0.0] * len(tree.leaves(part)) for part in reference]
    for _ in range(_NUDGES):
        nudged = _moved(args, cpu)
        with np.errstate(all="ignore"):
            for values in map(_floating_values, tree.leaves(nudged)):
                if values is not None:
                    values *= 1 + np.finfo(values.dtype).eps * rng.integers(-1, 2, values.shape)
            try:
                outcome = _outcome(f, nudged, cpu, cpu)
            except Exception:
                continue  # The inputs were on the edge of the function's domain.
            for found, before, after in zip(scales, reference, outcome):
                for at, pair in enumerate(zip(tree.leaves(before), tree.leaves(after))):
                    old, new = map(_floating_values, pair)
                    if old is not None and new is not None and old.shape == new.shape:
                        change = np.abs(new - old) / np.finfo(old.dtype).eps
                        found[at] = float(np.max(change, initial=found[at], where=change <= bound))
    return scales


def _failure(error: Exception) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_own_file(frame.filename)]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {error}"


def check_portable(
    f: Callable[..., Any],
    /,
    *args: Any,
    devices: Iterable[xp.Device | str] | None = None,
    jit: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    as_default: bool = False,
    native: bool = False,
    api_version: str | None = None,
    extensions: Iterable[str] | None = None,
    boolean_indexing: bool | None = None,
    data_dependent_shapes: bool | None = None,
) -> None:
    """Run ``f(*args)`` on each device, eagerly and under `jit`, and raise AssertionError with all that differs.

    Each run gets its own copies of the arrays in `args`. Its result, and what it leaves in those arrays, must agree
    with the eager run on the CPU, as for `assert_close`, and be on its own device.

    Parameters
    ----------
    devices
        By default, `available_devices`. Others run only when named: ``"sim:immutable"``, and the real libraries'
        ``"torch:cpu"``, ``"jax"`` and ``"dask"``.
    jit
        Give False for a function that reads values into Python or has value-dependent shapes by design.
    rtol, atol
        As for `assert_close`. By default `atol` is 8 roundings of the largest expected value, or, if that is more, 8
        times the effect of rounding the inputs, which a few further runs on the CPU measure.
    as_default
        Each device is the default one during its runs, except ``"sim:gpu"``, which so shows up a forgotten
        ``device=``. Give True to drop that exception, as code that calls SciPy needs.
    native
        On the real libraries' devices, give `f` their own arrays rather than xparray's, to test it as their users will
        call it. It must then take its namespace from its arguments, with ``array_api_compat.array_namespace``. Its
        results may have the library's default dtypes, such as JAX's int32.
    api_version, extensions, boolean_indexing, data_dependent_shapes
        What `f` may use, as for `xparray.restrict`.

    Examples
    --------
    >>> xp.testing.check_portable(lambda x: x - xp.mean(x), xp.asarray([1.0, 2.0, 6.0]))
    """
    __tracebackhide__ = True
    require_function("check_portable", f)
    require_tolerances("check_portable", rtol, atol)
    args = wrapped(args)
    restriction = narrowed(api_version, extensions, boolean_indexing, data_dependent_shapes)
    chosen = available_devices() if devices is None else [devices] if isinstance(devices, str | xp.Device) else devices
    cpu = xp.Device("cpu")
    runs = [(xp.Device(device), jitted) for device in chosen for jitted in (False, bool(jit))]
    if not runs:
        raise ValueError("check_portable: devices is empty.\nName some, or leave it out to use all.")
    # Arguments that no device can take are the caller's mistake, not the function's.
    has_arrays = any(isinstance(leaf, xp.Array) for leaf in tree.leaves(_moved(args, cpu)))
    reference = None
    measure = Measure(rtol, atol, scale=0.0)

    @functools.cache
    def scales() -> list[list[float]]:
        with restricted(restriction):
            return _rounding_scales(f, args, reference)

    def compared(
        outcome: tuple[Any, Any], device: xp.Device, scales: Sequence[Sequence[float]] = ((), ())
    ) -> list[str]:
        expected = _moved(reference, device)
        if native and is_library(device):
            expected = in_default_dtypes(expected, outcome, outcome[1])
        parts = zip(("result", "args"), outcome, expected, scales)
        return [line for name, ours, theirs, each in parts for line in differences(ours, theirs, name, measure, each)]

    problems: dict[str, list[str]] = {}
    for device, jitted in dict.fromkeys([(cpu, False), *runs]):
        default = cpu if str(device) == "sim:gpu" and has_arrays and not as_default else device
        try:
            with restricted(restriction), warnings.catch_warnings():
                if api_version is not None:
                    warnings.filterwarnings("error", ".* added in revision", xp.PortabilityWarning)
                outcome = _outcome(xp.jit(f) if jitted else f, args, device, default, native)
        except Exception as error:
            found = [_failure(error)]
        else:
            if (device, jitted) == (cpu, False):
                reference = _moved(outcome, cpu)
            found = [] if reference is None else compared(outcome, device)
            if found and atol is None:
                found = compared(outcome, device, scales())
        if found:
            problems.setdefault("\n".join(found), []).append(f"{device}{' under jit' if jitted else ''}")
    if problems:
        report = [f"on {', '.join(where)}:\n{textwrap.indent(what, '    ')}" for what, where in problems.items()]
        name = getattr(f, "__name__", "the function")
        raise AssertionError("\n".join([f"check_portable: {name} is not portable.", *report]))

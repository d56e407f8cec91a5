"""`assert_close`."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._api.native import from_native
from .._array.array import Array
from .._array.transfer import to_numpy
from .._backends.compat import library_device
from .._core import tree
from .._core.backend import HostArray
from .._core.dtypes import FROM_NUMPY
from ._libraries import wrapped

_RELATIVE_TOLERANCE = {32: 1e-5, 64: 1e-7}
_ROUNDINGS_OF_THE_LARGEST = 8


class Measure(NamedTuple):
    """What must agree, and how well."""

    rtol: float | None
    atol: float | None
    equal_nan: bool = True
    dtype: bool = True
    device: bool = True
    # The size of the numbers whose rounding errors reach the values, where the caller knows it.
    scale: float | None = None


def largest_finite(values: HostArray) -> float:
    return float(np.max(np.abs(values * 1.0), initial=0, where=np.isfinite(values)))


def _mismatches(actual: HostArray, expected: HostArray, measure: Measure) -> tuple[Any, str]:
    """Where the values differ, leaving NaN aside, and by what tolerances."""
    rtol, atol = measure.rtol, measure.atol
    if actual.dtype.kind in "fc":
        info = np.finfo(actual.dtype)
        usual = _RELATIVE_TOLERANCE.get(info.bits, float(info.resolution))
        rtol = usual if rtol is None else rtol
        if atol is None:
            atol = _ROUNDINGS_OF_THE_LARGEST * float(info.eps) * max(largest_finite(expected), measure.scale or 0.0)
            # One huge value must not excuse errors in the ordinary ones.
            atol = min(atol, usual) if measure.scale is None else atol
    if not rtol and not atol:
        return actual != expected, "exactly"
    rtol, atol = rtol or 0.0, atol or 0.0
    return ~np.isclose(actual, expected, rtol, atol), f"within rtol={rtol:.3g}, atol={atol:.3g}"


def _value_difference(actual: HostArray, expected: HostArray, measure: Measure) -> str | None:
    if actual.shape != expected.shape:
        return f"shape is {actual.shape}, expected {expected.shape}"
    with np.errstate(all="ignore"):
        wrong, tolerances = _mismatches(actual, expected, measure)
        if measure.equal_nan:
            wrong = wrong & ~(np.isnan(actual) & np.isnan(expected))
        if not wrong.any():
            return None
        error = np.nan_to_num(np.abs(actual.astype(complex) - expected), nan=np.inf)
    worst = tuple(map(int, np.unravel_index(np.argmax(np.where(wrong, error, -1)), actual.shape)))
    return (
        f"{np.count_nonzero(wrong)} of {actual.size} values do not agree {tolerances}; "
        f"the worst, at {worst}, is {actual[worst]!s}, expected {expected[worst]!s}"
    )


def _paired_leaves(actual: Any, expected: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf of `actual` with its path and what `expected` holds there. Raises ValueError if they do not match."""
    pairs: list[tuple[Any, Any]] = []
    try:
        tree.map(lambda *pair: pairs.append(pair), actual, expected)
    except ValueError as error:
        raise ValueError(str(error).removeprefix("tree.map: ")) from None
    return (("".join(f"[{key!r}]" for key in path), *pair) for path, pair in zip(tree.paths(actual), pairs))


def _leaf_difference(actual: Any, expected: Any, measure: Measure) -> str | None:
    if library_device(actual) or library_device(expected):
        actual, expected, measure = wrapped(actual), wrapped(expected), measure._replace(device=False)
    elif isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray) and actual.dtype in FROM_NUMPY:
        actual = from_native(actual)
    if type(actual) is not Array:
        if isinstance(expected, Array | np.ndarray) or isinstance(actual, np.ndarray):
            return f"expected an xparray array, got {type(actual).__name__}"
        if isinstance(actual, float | complex | np.inexact) and isinstance(expected, int | float | complex | np.number):
            return _value_difference(np.asarray(actual), np.asarray(expected), measure)
        return None if actual == expected else f"got {actual!r}, expected {expected!r}"
    if measure.device and type(expected) is Array and actual.device != expected.device:
        return f"device is '{actual.device}', expected '{expected.device}'"
    wanted = np.asarray(tree.map(lambda leaf: to_numpy(leaf) if type(leaf) is Array else leaf, wrapped(expected)))
    if wanted.dtype.kind not in "biufc":
        return f"got an array, expected {expected!r}"
    found = to_numpy(actual)
    if measure.dtype and hasattr(expected, "dtype") and found.dtype != wanted.dtype:
        return f"dtype is {found.dtype}, expected {wanted.dtype}"
    return _value_difference(found, wanted, measure)


def require_tolerances(function: str, rtol: float | None, atol: float | None) -> None:
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not isinstance(value, Real):
            raise TypeError(f"{function}: {name} must be a number or None, got {value!r}.")
        if value is not None and not value >= 0:
            raise ValueError(f"{function}: {name} must not be negative, got {value!r}.")


def differences(actual: Any, expected: Any, name: str, measure: Measure, scales: Sequence[float] = ()) -> list[str]:
    """One line for each leaf of the tree called `name` that is not as expected. `scales` has one for each leaf."""
    try:
        leaves = _paired_leaves(actual, expected)
    except ValueError as error:
        return [f"{name}: {error}"]
    found = [
        (path, _leaf_difference(ours, theirs, measure._replace(scale=scale)))
        for (path, ours, theirs), scale in zip(leaves, chain(scales, repeat(measure.scale)))
    ]
    return [f"{name}{path}: {difference}" for path, difference in found if difference]


def assert_close(
    actual: Any,
    expected: Any,
    /,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    check_dtype: bool = True,
    check_device: bool = True,
) -> None:
    """Raise AssertionError unless two arrays, or trees of them, agree in dtype, shape, device and values.

    Parameters
    ----------
    actual
        It may hold PyTorch, JAX and Dask arrays, as may `expected`. Their devices are not compared.
    expected
        In place of an xparray array it may hold a NumPy array, which has no device to compare, or Python numbers,
        which have no dtype either. Shapes never broadcast.
    rtol, atol
        Values agree if ``abs(actual - expected) <= atol + rtol * abs(expected)``. `rtol` defaults to 1e-5 in single
        and 1e-7 in double precision, and `atol` to 8 roundings of the largest expected value, but no more than those
        figures; give ``atol=0`` to test tails. Integers and booleans must be equal unless a tolerance is given.

    Examples
    --------
    >>> xp.testing.assert_close(xp.sqrt(xp.asarray([2.0])) ** 2, [2.0])
    >>> xp.testing.assert_close(xp.ones(2), xp.ones(2, device="sim:gpu"))
    Traceback (most recent call last):
    AssertionError: assert_close: actual: device is 'cpu', expected 'sim:gpu'
    """
    __tracebackhide__ = True
    require_tolerances("assert_close", rtol, atol)
    found = differences(actual, expected, "actual", Measure(rtol, atol, equal_nan, check_dtype, check_device))
    if found:
        raise AssertionError("assert_close: " + "\n".join(found))

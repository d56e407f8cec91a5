"""`interp`."""

import math
from collections.abc import Sequence

import xparray as namespace

from .._api.extra.beyond import errstate
from .._array.array import Array
from .._array.dispatch import apply_many, cast
from .._core.devices import current_device
from .._core.dtypes import COMPLEX_OF, NUMERIC, REAL_OF
from .._core.ops import Composite
from .._core.promotion import plain_number
from ._arguments import array_like, floating, widest_float
from ._bisection import stretch_of

# `xp` is NumPy's name for an argument here.
where, isfinite = namespace.where, namespace.isfinite
Numbers = Array | Sequence[float]


def _interp(values: Array, knots: Array, x: Array) -> Array:
    """The line through two knots or more, held level beyond them."""
    if values.dtype._kind == "c":
        real, imag = (_interp(part(values), knots, x) for part in (namespace.real, namespace.imag))
        return cast(real, values.dtype) + cast(imag, values.dtype) * 1j
    # A stretch that has no width or a value that is not finite has no slope. It is level, at the sum of its ends.
    starts, ends, widths = values[:-1], values[1:], namespace.diff(knots)
    is_plain = isfinite(starts) & isfinite(ends) & (widths > 0)
    slopes = (where(is_plain, ends, 0.0) - where(is_plain, starts, 0.0)) / where(is_plain, widths, 1.0)
    with errstate(all="ignore"):
        levels = where(is_plain, starts, starts + ends)

    at = stretch_of(x, knots)
    is_before, is_after = x < knots[0], x >= knots[-1]
    offset = where(is_before | is_after, knots[at], x) - knots[at]
    inside = where((offset == 0) & ~is_plain[at], starts[at], slopes[at] * offset + levels[at])
    return where(is_after, values[-1], where(is_before, values[0], inside))


INTERP = Composite("interp", _interp)


def _unwrapped(values: Array, knots: Array, x: Array, period: float) -> tuple[Array, Array, Array]:
    """The same problem on one period, with a knot beyond each of its ends."""
    order = namespace.argsort(knots % period)
    knots, values = knots[order] % period, values[order]
    knots = namespace.concat([knots[-1:] - period, knots, knots[:1] + period])
    return namespace.concat([values[-1:], values, values[:1]]), knots, where(isfinite(x), x, math.nan) % period


def interp(
    x: Numbers | float,
    xp: Numbers,
    fp: Numbers,
    left: Array | complex | None = None,
    right: Array | complex | None = None,
    period: float | None = None,
) -> Array:
    """The broken line through the points ``(xp, fp)``, evaluated at `x`, as by `numpy.interp`.

    The result has the precision of the floating-point arrays given, and a gradient by each of them.

    Parameters
    ----------
    xp
        Must not decrease, unless there is a `period`. As in NumPy, that is not checked.
    left, right
        The values before the first point and after the last; by default those of the points.
    period
        Treat `x` and `xp` as angles with this period.

    Examples
    --------
    >>> xp.extra.interp(xp.asarray([0.0, 1.5, 9.0]), [1.0, 2.0], [10.0, 20.0])
    Array([10., 15., 20.], dtype=float64)
    """
    arrays = [each for each in (x, xp, fp) if isinstance(each, Array)]
    device = arrays[0].device if arrays else current_device()
    precisions = [REAL_OF[each.dtype] for each in arrays if each.dtype._kind in "fc"]
    real = namespace.result_type(*precisions) if precisions else widest_float(device)
    points, knots = array_like("interp", "x", x, device), array_like("interp", "xp", xp, device)
    # Places given as numbers or integers, such as times, may be too close for single precision.
    exact = namespace.result_type(real, floating(points), floating(knots))
    points, knots = cast(points, exact), cast(knots, exact)
    values = array_like("interp", "fp", fp, device, NUMERIC)
    dtype = COMPLEX_OF[real] if values.dtype._kind == "c" else real
    values = cast(values, namespace.result_type(dtype, exact))
    if knots.ndim != 1 or not knots.size:
        raise ValueError(f"interp: xp must be 1-D and not empty, got shape {knots.shape}.")
    if values.shape != knots.shape:
        raise ValueError(f"interp: fp must have the shape of xp, {knots.shape}, got {values.shape}.")
    if period is not None:
        length = plain_number(period)
        if not isinstance(length, int | float) or not 0 < abs(length) < math.inf:
            raise ValueError(f"interp: period must be a finite number other than 0, got {period!r}.")
        return cast(apply_many(INTERP, _unwrapped(values, knots, points, abs(length))), dtype)

    if knots.size == 1:
        result = namespace.asarray(namespace.broadcast_to(values[0], points.shape), copy=True)
    else:
        result = apply_many(INTERP, (values, knots, points))
    for name, given, is_beyond, end in (("left", left, namespace.less, 0), ("right", right, namespace.greater, -1)):
        if given is not None:
            value = array_like("interp", name, given, device, NUMERIC)
            if value.ndim or (value.dtype._kind == "c" and values.dtype._kind != "c"):
                raise ValueError(f"interp: {name} must be one number of the kind of fp, got {given!r}.")
            result = where(is_beyond(points, knots[end]), cast(value, values.dtype), result)
    return cast(result, dtype)

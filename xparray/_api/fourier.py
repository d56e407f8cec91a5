"""The Fourier transform extension. `xparray.fft` publishes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from .._array.array import Array
from .._array.dispatch import apply, cast
from .._array.operands import accepted, require_array
from .._array.views import along, iota
from .._core import primitives
from .._core.devices import Device, as_device, dtype_on
from .._core.dtypes import COMPLEX_OF, FLOATING, REAL_FLOATING, DType
from .._core.ops import Op
from .._core.restrictions import WATCHED, uses
from .._core.shapes import Shape, as_axes, as_axis, as_int, as_ints, with_size
from .._core.strictness import non_portable
from .creation import zeros
from .elementwise import conj
from .lenient import python_number
from .manipulation import concat, roll
from .searching import where

Norm = Literal["backward", "ortho", "forward"]
Axes = tuple[int, ...]
_OPPOSITE: dict[str | None, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward", None: "forward"}


def _resized(x: Array, axis: int, size: int) -> Array:
    """`x` trimmed, or padded with zeros, at the end of `axis`."""
    missing = size - x.shape[axis]
    if missing > 0:
        return concat([x, zeros(with_size(x.shape, axis, missing), dtype=x._dtype, device=x._device)], axis=axis)
    return along(x, axis, slice(size))


def _checked(function: str, op: Op, x: Array, norm: Norm) -> Array:
    if WATCHED:
        uses("fft")
    require_array(function, x)
    if norm is None:
        non_portable(ValueError, function, "norm must be 'backward', 'ortho' or 'forward', got None.", "Leave it out.")
    elif not isinstance(norm, str) or norm not in _OPPOSITE:
        raise ValueError(f"{function}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}.")
    if x._dtype._kind == "f" and op is not primitives.RFFTN:
        raise TypeError(
            f"{function}: expected a complex floating-point dtype, got {x._dtype._name}.\n"
            f"Cast it first: xp.astype(x, xp.{COMPLEX_OF[x._dtype]._name}). For a real signal, see xp.fft.rfft."
        )
    return accepted(function, x, op.accepts)


def _transform(function: str, op: Op, x: Array, given: Sequence[int | None], axes: Axes, norm: Norm) -> Array:
    shape = x._data.shape
    halved = axes[-1] if op is primitives.IRFFTN else None
    sizes: Shape = ()
    for axis, size in zip(axes, given):
        if size is None:
            size = 2 * (shape[axis] - 1) if axis == halved else shape[axis]
        if size < 1:
            raise ValueError(
                f"{function}: a transform needs at least one point, got {size} along axis {axis} of shape {shape}."
            )
        needed = size // 2 + 1 if axis == halved else size
        if needed != shape[axis]:
            x = _resized(x, axis, needed)
        sizes += (size,)
    return apply(op, x, sizes, axes, norm or "backward")


def _along_one(function: str, op: Op, x: Array, n: int | None, axis: int, norm: Norm) -> Array:
    x = _checked(function, op, x, norm)
    size = None if n is None else as_int(function, "n", n)
    return _transform(function, op, x, (size,), (as_axis(function, axis, x._data.ndim),), norm)


def _listed(values: Any) -> Any:
    return tuple(values) if values is not None and isinstance(values, Sequence) else values


def _along_many(op: Op, x: Array, s: Sequence[int] | None, axes: Sequence[int] | None, norm: Norm) -> Array:
    function = op.name
    x = _checked(function, op, x, norm)
    if s is not None and axes is None:
        non_portable(ValueError, function, "s is given without axes.", "Name the sizes' axes, with axes=.")
        axes = range(-len(s), 0)
    chosen = as_axes(function, None if axes is None else as_ints(function, "axes", _listed(axes)), x.ndim)
    sizes = (-1,) * len(chosen) if s is None else as_ints(function, "s", _listed(s))
    if len(sizes) != len(chosen):
        raise ValueError(f"{function}: s and axes must be equally long, got {s} and {axes}.")
    if not chosen:
        if op in (primitives.RFFTN, primitives.IRFFTN):
            raise ValueError(f"{function}: there must be an axis to transform, got axes={axes} for shape {x.shape}.")
        return +x
    return _transform(function, op, x, [None if size == -1 else size for size in sizes], chosen, norm)


def fft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The discrete Fourier transform of a complex array along `axis`.

    Parameters
    ----------
    n
        The length to which `x` is first trimmed, or padded with zeros.
    norm
        Which direction is divided by the length: ``"backward"``, ``"forward"``, or with ``"ortho"`` both, by its root.

    Examples
    --------
    >>> xp.fft.fft(xp.asarray([1 + 0j, 1]))
    Array([2.+0.j, 0.+0.j], dtype=complex128)
    """
    return _along_one("fft", primitives.FFTN, x, n, axis, norm)


def ifft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `fft`, with the same arguments."""
    return _along_one("ifft", primitives.IFFTN, x, n, axis, norm)


def rfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The ``n // 2 + 1`` terms of non-negative frequency in the transform of a real array. See `fft`."""
    return _along_one("rfft", primitives.RFFTN, x, n, axis, norm)


def irfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `rfft`: a real signal of length `n`, which is by default even, ``2 * (x.shape[axis] - 1)``."""
    return _along_one("irfft", primitives.IRFFTN, x, n, axis, norm)


def hfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The real spectrum of a signal with Hermitian symmetry, of which `x` is the first half. `n` is as for `irfft`."""
    return _along_one(
        "hfft", primitives.IRFFTN, conj(_checked("hfft", primitives.IRFFTN, x, norm)), n, axis, _OPPOSITE[norm]
    )


def ihfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `hfft`: the first ``n // 2 + 1`` samples of the signal whose spectrum is the real `x`."""
    return conj(
        _along_one("ihfft", primitives.RFFTN, _checked("ihfft", primitives.RFFTN, x, norm), n, axis, _OPPOSITE[norm])
    )


def fftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """`fft` along each of `axes`, or along all. `s` needs `axes`, and gives each one's length, or -1 to keep it."""
    return _along_many(primitives.FFTN, x, s, axes, norm)


def ifftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """The inverse of `fftn`, with the same arguments."""
    return _along_many(primitives.IFFTN, x, s, axes, norm)


def rfftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """`rfft` of a real array along the last of `axes`, then `fft` along the others. See `fftn`."""
    return _along_many(primitives.RFFTN, x, s, axes, norm)


def irfftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """The inverse of `rfftn`. `s` gives the result's lengths; the last defaults to an even one, as in `irfft`."""
    return _along_many(primitives.IRFFTN, x, s, axes, norm)


def _frequencies(function: str, n: int, d: float, dtype: DType | None, device: Device | str | None) -> Array:
    if WATCHED:
        uses("fft")
        if dtype is not None:
            uses("dtype of frequencies")
    n, spacing, device = as_int(function, "n", n), python_number(function, "d", d), as_device(device)
    if not isinstance(spacing, int | float):
        raise TypeError(f"{function}: d must be a Python float, got {d!r}.\nConvert it with float().")
    if n < 1 or not spacing:
        raise ValueError(f"{function}: needs n of at least 1 and a spacing other than 0, got n={n} and d={d}.")
    dtype = device._backend.default_real if dtype is None else dtype_on(function, dtype, device)
    if dtype not in REAL_FLOATING.members:
        raise TypeError(f"{function}: expected a real floating-point dtype, got {dtype._name}.")
    cycles = iota(n // 2 + 1 if function == "rfftfreq" else n, device)
    if function == "fftfreq":
        cycles = where(cycles < n - n // 2, cycles, cycles - n)
    return cast(cast(cycles, device._backend.default_real) * (1.0 / (n * spacing)), dtype)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Device | str | None = None) -> Array:
    """The frequency of each term of `fft`, for `n` samples that are `d` apart.

    Examples
    --------
    >>> xp.fft.fftfreq(4, d=0.5)
    Array([ 0. ,  0.5, -1. , -0.5], dtype=float64)
    """
    return _frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Device | str | None = None) -> Array:
    """The frequency of each of the ``n // 2 + 1`` terms of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(function: str, x: Array, axes: int | Sequence[int] | None, direction: int) -> Array:
    if WATCHED:
        uses("fft")
    # The check is all that is wanted: where integers are let through, they keep their dtype.
    accepted(function, x, FLOATING)
    chosen = as_axes(function, _listed(axes), x.ndim)
    return roll(x, tuple(direction * (x.shape[axis] // 2) for axis in chosen), axis=chosen)


def fftshift(x: Array, /, *, axes: int | Sequence[int] | None = None) -> Array:
    """Roll a floating-point spectrum so that zero frequency lies in the middle of `axes`, or of every axis."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: Array, /, *, axes: int | Sequence[int] | None = None) -> Array:
    """The inverse of `fftshift`. The two differ along axes of odd length."""
    return _shifted("ifftshift", x, axes, -1)

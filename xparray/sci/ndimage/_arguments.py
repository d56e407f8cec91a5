"""SciPy's arguments for windows, borders and outputs."""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import xparray as xp
from xparray import Array, DType, extra
from xparray._portable import checks

from ._windows import PadMode, Position, Span, Window, everywhere

Integers = int | Sequence[int]
Modes = str | Sequence[str]
Output = Array | DType | None

# SciPy's name for each border rule, and `extra.pad`'s.
PAD_MODES: dict[str, PadMode] = {
    "reflect": "symmetric",
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
    "grid-mirror": "symmetric",
    "grid-constant": "constant",
    "grid-wrap": "wrap",
}


def array_like(
    function: str, name: str, value: Any, x: Array, kinds: checks.Kinds = checks.REAL, ndim: int | None = None
) -> Array:
    """An array on the device of the input `x`, which may be given as nested lists or a NumPy array."""
    array = checks.array(function, name, checks.array_like(function, name, value, x.device), kinds, ndim=ndim)
    checks.on_device(function, name, array, x.device, "input")
    return array


def element_array(
    function: str, name: str, value: Any, x: Array, count: int, kinds: checks.Kinds = checks.REAL
) -> Array:
    element = array_like(function, name, value, x, kinds, count)
    if not element.size:
        raise ValueError(f"{function}: {name} must not be empty, got shape {element.shape}.")
    return element


def known_values(x: Array) -> list[Any] | None:
    """The flattened values, or None where `jit`, `vmap` or a lazy device hides them."""
    try:
        return xp.to_numpy(xp.reshape(x, (-1,))).tolist()  # type: ignore[no-any-return]
    except (TypeError, ValueError, RuntimeError):
        return None


def _footprint(function: str, footprint: Array) -> tuple[tuple[Position, ...], Array | None]:
    """The positions under a footprint; or, where its values are hidden, all positions and a mask."""
    mask = xp.astype(footprint, xp.bool)
    empty = f"{function}: footprint must have at least one True element."
    flags = known_values(mask)
    if flags is None:
        extra.check(xp.any(mask), empty)
        return everywhere(mask.shape), mask
    if not any(flags):
        raise ValueError(empty)
    return tuple(itertools.compress(everywhere(mask.shape), flags)), None


def outside_value(function: str, cval: Any, x: Array) -> float | Array:
    if isinstance(cval, Array):
        checks.on_device(function, "cval", checks.array(function, "cval", cval, ndim=0), x.device, "input")
        if not (checks.is_floating(x.dtype) or cval.dtype == x.dtype):
            raise TypeError(
                f"{function}: cval must be a number, or an array of the input's {x.dtype}, got {cval.dtype}."
            )
        return cval
    if getattr(cval, "ndim", None) == 0:
        cval = cval.item()
    value = checks.number(function, "cval", cval, None)
    if math.isnan(value) and not checks.is_floating(x.dtype):
        raise ValueError(f"{function}: cval cannot be NaN for an input of {x.dtype}.")
    return cval if isinstance(cval, int) else value


class Layout(NamedTuple):
    """Where a window goes, whatever it holds: its axes, and for each its origin and border rule."""

    function: str
    ndim: int
    axes: Sequence[int]
    origins: Sequence[int]
    modes: Sequence[PadMode]

    @classmethod
    def of(cls, function: str, x: Array, axes: Any, origin: Any, mode: Any) -> "Layout":
        axes = checks.axes(function, "axes", axes, x.ndim)
        origins = [
            checks.integer(function, "origin", n) for n in checks.per_axis(function, "origin", origin, len(axes))
        ]
        names = [
            checks.choice(function, "mode", m, PAD_MODES) for m in checks.per_axis(function, "mode", mode, len(axes))
        ]
        return cls(function, x.ndim, axes, origins, [PAD_MODES[name] for name in names])

    def integers(self, name: str, value: Any, least: int) -> tuple[int, ...]:
        if isinstance(value, Array) and (known := known_values(value)) is not None:
            value = known if value.ndim else known[0]
        given = checks.per_axis(self.function, name, value, len(self.axes))
        return tuple(checks.integer(self.function, name, each, least) for each in given)

    def box(self, sizes: Sequence[int]) -> tuple[Span, ...]:
        return self._replace(origins=[each if n > 1 else 0 for each, n in zip(self.origins, sizes)])._spans(sizes)

    def under_array(self, shape: Sequence[int]) -> tuple[Span, ...]:
        """SciPy lays a box along the axes in the order given, but any other window in the order of the input's."""
        order = sorted(range(len(self.axes)), key=self.axes.__getitem__)
        origins = self.origins if len(order) == self.ndim else [self.origins[at] for at in order]
        return self._replace(axes=sorted(self.axes), origins=origins, modes=[self.modes[at] for at in order])._spans(
            shape
        )

    def _spans(self, sizes: Sequence[int]) -> tuple[Span, ...]:
        for size, origin in zip(sizes, self.origins):
            if not 0 <= size // 2 + origin < size:
                raise ValueError(
                    f"{self.function}: origin must be from {-(size // 2)} to {(size - 1) // 2} for a window of {size}, "
                    f"got {origin}."
                )
        befores = [size // 2 + origin for size, origin in zip(sizes, self.origins)]
        return tuple(map(Span, self.axes, sizes, befores, self.modes))


def checked_window(layout: Layout, x: Array, size: Any, footprint: Any, structure: Any, cval: Any) -> Window:
    function, count = layout.function, len(layout.axes)
    cval = outside_value(function, cval, x)
    if size is not None and footprint is not None:
        warnings.warn(f"{function}: size is ignored because footprint is given.", UserWarning, stacklevel=3)

    positions = mask = None
    if structure is not None:
        structure = element_array(function, "structure", structure, x, count)
        sizes = structure.shape
        positions = everywhere(sizes)
    if footprint is not None:
        footprint = element_array(function, "footprint", footprint, x, count)
        sizes = footprint.shape
        if structure is not None:
            checks.has_shape(function, "structure", structure, sizes)
        positions, mask = _footprint(function, footprint)
    elif structure is None:
        if size is None:
            raise ValueError(f"{function}: one of size, footprint and structure must be given.")
        sizes = layout.integers("size", size, 1)

    if positions is None or (structure is None and mask is None and len(positions) == math.prod(sizes)):
        return Window(layout.box(sizes), cval)
    if mask is not None and structure is None and list(layout.axes) != sorted(layout.axes):
        raise ValueError(f"{function}: axes must be in increasing order with a footprint that jit traces.")
    return Window(layout.under_array(sizes), cval, positions, mask, structure)


def output_dtype(
    function: str, output: Output, x: Array, shape: tuple[int, ...], default: DType, kinds: checks.Kinds = checks.REAL
) -> DType:
    """The dtype of a result of `shape`, on the device of the input `x`."""
    if isinstance(output, Array):
        checks.has_shape(function, "output", output, shape)
        checks.on_device(function, "output", output, x.device, "input")
    dtype = default if output is None else output.dtype if isinstance(output, Array) else output
    if not isinstance(dtype, DType) or not xp.isdtype(dtype, kinds):
        wanted = "real" if kinds == checks.REAL else kinds if isinstance(kinds, str) else "numeric"
        raise TypeError(f"{function}: output must be a {wanted} xparray array or dtype, got {dtype!r}.")
    return dtype


def number_dtypes(
    function: str, output: Output, x: Array, shape: tuple[int, ...], is_complex: bool = False
) -> tuple[DType, DType]:
    """The dtype of a result that is a weighted sum of `x`, and the floating-point one to compute it in."""
    precision = x.dtype if checks.is_floating(x.dtype) else checks.default_float(x.device)
    if is_complex or checks.is_complex(x):
        precision = xp.result_type(precision, xp.complex64)
        dtype = output_dtype(function, output, x, shape, precision, "complex floating")
    else:
        dtype = output_dtype(function, output, x, shape, x.dtype, checks.NUMBERS)
    return dtype, xp.result_type(precision, dtype if checks.is_floating(dtype) else checks.default_float(x.device))


def working_fill(function: str, cval: Any, x: Array, dtype: DType) -> Array:
    """`cval` in the floating-point `dtype` that a routine computes in."""
    if isinstance(cval, Array):
        checks.on_device(function, "cval", checks.array(function, "cval", cval, ndim=0), x.device, "input")
        return xp.astype(cval, dtype)
    return xp.asarray(checks.fitting(function, "cval", cval, dtype, None), dtype=dtype, device=x.device)


def delivered(result: Array, output: Output) -> Array:
    if not isinstance(output, Array):
        return result
    output[...] = result
    return output

"""Grey-scale morphology in n dimensions, with the arguments and the results of `scipy.ndimage`."""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import xparray as xp
from xparray import Array, DType, extra
from xparray._portable import checks
from xparray._portable.checks import Parameter
from xparray._portable.compiling import Kernel

from ._windows import PadMode, Position, Span, Window, converted, extreme_filter

__all__ = [
    "black_tophat",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "morphological_gradient",
    "morphological_laplace",
    "white_tophat",
]

Integers = int | Sequence[int]
Modes = str | Sequence[str]
Output = Array | DType | None

# SciPy's name for each border rule, and `extra.pad`'s.
_PAD_MODES: dict[str, PadMode] = {
    "reflect": "symmetric",
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
    "grid-mirror": "symmetric",
    "grid-constant": "constant",
    "grid-wrap": "wrap",
}


class _Element(NamedTuple):
    """A structuring element: the window of an erosion, and its mirror image for a dilation."""

    eroding: Window
    dilating: Window

    def erode(self, x: Array, dtype: DType) -> Array:
        return extreme_filter(x, self.eroding, False, dtype)

    def dilate(self, x: Array, dtype: DType) -> Array:
        return extreme_filter(x, self.dilating, True, dtype)

    def halfway_dtype(self, x: Array) -> DType:
        """Between two filters, SciPy's booleans keep the whole byte that adding heights left in them."""
        return xp.uint8 if x.dtype == xp.bool and self.eroding.structure is not None else x.dtype

    def open(self, x: Array, dtype: DType) -> Array:
        return self.dilate(self.erode(x, self.halfway_dtype(x)), dtype)

    def close(self, x: Array, dtype: DType) -> Array:
        return self.erode(self.dilate(x, self.halfway_dtype(x)), dtype)


def _combined(operation: Callable[[Array, Array], Array], a: Array, b: Array, dtype: DType) -> Array:
    mixed_floats = a.dtype != b.dtype and (checks.is_floating(a.dtype) or checks.is_floating(b.dtype))
    common = checks.default_float(a.device) if mixed_floats else dtype
    if common == xp.bool:
        return xp.logical_xor(converted(a, common), converted(b, common))
    return converted(operation(converted(a, common), converted(b, common)), dtype)


@Kernel
def _difference(a: Array, b: Array, dtype: DType) -> Array:
    return _combined(xp.subtract, a, b, dtype)


@Kernel
def _laplace(dilated: Array, eroded: Array, x: Array) -> Array:
    dtype = eroded.dtype
    return _difference.eager(_difference.eager(_combined(xp.add, dilated, eroded, dtype), x, dtype), x, dtype)


def _element_array(function: str, name: str, value: Any, x: Array, count: int) -> Array:
    try:
        if not isinstance(value, Array):
            narrow = hasattr(value, "dtype") and str(value.dtype) == "float64"
            value = xp.asarray(value, dtype=checks.default_float(x.device) if narrow else None, device=x.device)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{function}: {name} must be an array or nested lists of numbers.\n{error}") from None
    element = checks.array(function, name, value, ndim=count)
    checks.on_device(function, name, element, x.device, "input")
    if not element.size:
        raise ValueError(f"{function}: {name} must not be empty, got shape {element.shape}.")
    return element


def _footprint(function: str, footprint: Array) -> tuple[tuple[Position, ...], Array | None]:
    """The positions under a footprint; or, where `jit` hides its values, all positions and a mask."""
    everywhere = itertools.product(*map(range, footprint.shape))
    mask = xp.astype(footprint, xp.bool)
    empty = f"{function}: footprint must have at least one True element."
    try:
        flags = xp.to_numpy(xp.reshape(mask, (-1,))).tolist()
    except (TypeError, ValueError, RuntimeError):
        extra.check(xp.any(mask), empty)
        return tuple(everywhere), mask
    if not any(flags):
        raise ValueError(empty)
    return tuple(itertools.compress(everywhere, flags)), None


def _spans(
    function: str, axes: Sequence[int], sizes: Sequence[int], origins: Sequence[int], modes: Sequence[PadMode]
) -> tuple[Span, ...]:
    for size, origin in zip(sizes, origins):
        if not 0 <= size // 2 + origin < size:
            raise ValueError(
                f"{function}: origin must be from {-(size // 2)} to {(size - 1) // 2} for a window of {size}, "
                f"got {origin}."
            )
    return tuple(Span(*each) for each in zip(axes, sizes, [n // 2 + o for n, o in zip(sizes, origins)], modes))


def _mirrored(window: Window) -> Window:
    spans = tuple(span._replace(before=span.size - 1 - span.before) for span in window.spans)
    positions = window.positions and tuple(
        tuple(span.size - 1 - index for span, index in zip(spans, position)) for position in window.positions[::-1]
    )
    mask, structure = (None if each is None else xp.flip(each) for each in (window.mask, window.structure))
    return Window(spans, window.cval, positions, mask, structure)


def _outside_value(function: str, cval: Any, x: Array) -> float | Array:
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


def _window(
    function: str, x: Array, size: Any, footprint: Any, structure: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> Window:
    axes = checks.axes(function, "axes", axes, x.ndim)
    count = len(axes)
    origins = [checks.integer(function, "origin", each) for each in checks.per_axis(function, "origin", origin, count)]
    modes = [
        _PAD_MODES[checks.choice(function, "mode", m, _PAD_MODES)]
        for m in checks.per_axis(function, "mode", mode, count)
    ]
    cval = _outside_value(function, cval, x)
    if size is not None and footprint is not None:
        warnings.warn(f"{function}: size is ignored because footprint is given.", UserWarning, stacklevel=3)

    positions = mask = None
    if structure is not None:
        structure = _element_array(function, "structure", structure, x, count)
        sizes = structure.shape
        positions = tuple(itertools.product(*map(range, sizes)))
    if footprint is not None:
        footprint = _element_array(function, "footprint", footprint, x, count)
        sizes = footprint.shape
        if structure is not None:
            checks.has_shape(function, "structure", structure, sizes)
        positions, mask = _footprint(function, footprint)
    elif structure is None:
        if size is None:
            raise ValueError(f"{function}: one of size, footprint and structure must be given.")
        sizes = tuple(checks.integer(function, "size", n, 1) for n in checks.per_axis(function, "size", size, count))

    if positions is None or (structure is None and mask is None and len(positions) == math.prod(sizes)):
        origins = [each if n > 1 else 0 for each, n in zip(origins, sizes)]
        return Window(_spans(function, axes, sizes, origins, modes), cval)
    if list(axes) != sorted(axes):
        # SciPy lays a box along the axes in the order given, but any other window in the order of the input's.
        if mask is not None and structure is None:
            raise ValueError(f"{function}: axes must be in increasing order with a footprint that jit traces.")
        order = sorted(range(count), key=axes.__getitem__)
        axes, modes = tuple(sorted(axes)), [modes[at] for at in order]
        origins = origins if count == x.ndim else [origins[at] for at in order]
    return Window(_spans(function, axes, sizes, origins, modes), cval, positions, mask, structure)


class _Filter(Protocol):
    def __call__(
        self,
        input: Array,
        size: Integers | None = None,
        footprint: Any = None,
        structure: Any = None,
        output: Output = None,
        mode: Modes = "reflect",
        cval: Parameter = 0.0,
        origin: Integers = 0,
        *,
        axes: Integers | None = None,
    ) -> Array: ...


def _filter(operation: Callable[[_Element, Array, DType], Array]) -> _Filter:
    """The public function for an operation. It has the operation's name and docstring, and SciPy's arguments."""
    function = operation.__name__

    def apply(
        input: Array,
        size: Integers | None = None,
        footprint: Any = None,
        structure: Any = None,
        output: Output = None,
        mode: Modes = "reflect",
        cval: Parameter = 0.0,
        origin: Integers = 0,
        *,
        axes: Integers | None = None,
    ) -> Array:
        x = checks.array(function, "input", input)
        if isinstance(output, Array):
            checks.has_shape(function, "output", output, x.shape)
            checks.on_device(function, "output", output, x.device, "input")
        dtype = x.dtype if output is None else output.dtype if isinstance(output, Array) else output
        if not isinstance(dtype, DType) or not xp.isdtype(dtype, checks.REAL):
            raise TypeError(f"{function}: output must be a real xparray array or dtype, got {dtype!r}.")
        eroding = _window(function, x, size, footprint, structure, mode, cval, origin, axes)
        result = operation(_Element(eroding, _mirrored(eroding)), x, dtype)
        if not isinstance(output, Array):
            return result
        output[...] = result
        return output

    apply.__name__, apply.__qualname__, apply.__doc__ = function, function, operation.__doc__
    return apply


@_filter
def grey_erosion(element: _Element, x: Array, dtype: DType) -> Array:
    """The minimum of `input` (less `structure`) under a window at each element.

    Parameters
    ----------
    input
        A boolean, integer or real array. NaN spreads to every element whose window holds it.
    size
        The window as a box: one length, or one for each filtered axis.
    footprint
        The window as a boolean array or nested lists, with one dimension for each filtered axis.
    structure
        Heights of a non-flat window, of the footprint's shape. Integer arithmetic wraps, as SciPy's does.
    output
        The dtype of the result, or an array to write it to, which may be `input`.
    mode
        How ``a b c d`` continues past its end: ``"reflect"`` (``d c b``), ``"mirror"`` (``c b a``), ``"nearest"``
        (``d d d``), ``"wrap"`` (``a b c``) or ``"constant"``. One for all axes, or one for each.
    cval
        The value outside for ``"constant"``: a number, which is limited to the dtype's range, or a 0-d array.
    origin
        Shifts the window, towards lower indices if positive.
    axes
        The axes to filter; by default all. List them in increasing order with a `footprint` or `structure`, whose
        dimensions follow the input's, as in SciPy.

    Examples
    --------
    >>> from xparray.sci import ndimage
    >>> ndimage.grey_erosion(xp.asarray([5, 3, 8, 9, 7]), size=3)
    Array([3, 3, 3, 7, 7], dtype=int64)
    """
    return element.erode(x, dtype)


@_filter
def grey_dilation(element: _Element, x: Array, dtype: DType) -> Array:
    """The maximum of `input` (plus `structure`) under the mirrored window at each element.

    The arguments are those of `grey_erosion`.
    """
    return element.dilate(x, dtype)


@_filter
def grey_opening(element: _Element, x: Array, dtype: DType) -> Array:
    """An erosion and then a dilation, which removes bright details smaller than the window.

    The arguments are those of `grey_erosion`.
    """
    return element.open(x, dtype)


@_filter
def grey_closing(element: _Element, x: Array, dtype: DType) -> Array:
    """A dilation and then an erosion, which fills dark details smaller than the window.

    The arguments are those of `grey_erosion`.
    """
    return element.close(x, dtype)


@_filter
def white_tophat(element: _Element, x: Array, dtype: DType) -> Array:
    """`input` less its opening: the small bright details, without their background.

    The arguments are those of `grey_erosion`.
    """
    return _difference(x, element.open(x, dtype), dtype)


@_filter
def black_tophat(element: _Element, x: Array, dtype: DType) -> Array:
    """The closing less `input`: the small dark details, without their background.

    The arguments are those of `grey_erosion`.
    """
    return _difference(element.close(x, dtype), x, dtype)


@_filter
def morphological_gradient(element: _Element, x: Array, dtype: DType) -> Array:
    """The dilation less the erosion, which is large at edges.

    The arguments are those of `grey_erosion`.
    """
    return _difference(element.dilate(x, x.dtype), element.erode(x, dtype), dtype)


@_filter
def morphological_laplace(element: _Element, x: Array, dtype: DType) -> Array:
    """The dilation plus the erosion less twice `input`.

    The arguments are those of `grey_erosion`. The result has either sign: give unsigned or boolean input a signed
    `output`.
    """
    if dtype == xp.bool:
        raise TypeError(
            "morphological_laplace: output cannot be boolean, as the result is -1, 0 or 1.\nPass output=xp.int8."
        )
    return _laplace(element.dilate(x, x.dtype), element.erode(x, dtype), x)

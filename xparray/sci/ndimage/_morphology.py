"""Grey-scale morphology."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import xparray as xp
from xparray import Array, DType
from xparray._portable import checks
from xparray._portable.checks import Parameter
from xparray._portable.compiling import Kernel

from ._arguments import Integers, Layout, Modes, Output, checked_window, delivered, output_dtype
from ._extremes import extreme_filter
from ._windows import Window, converted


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
        dtype = output_dtype(function, output, x, x.shape, x.dtype)
        eroding = checked_window(Layout.of(function, x, axes, origin, mode), x, size, footprint, structure, cval)
        return delivered(operation(_Element(eroding, eroding.mirrored()), x, dtype), output)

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

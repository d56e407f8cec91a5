"""Derivatives of the Fourier transforms. Each is linear, and its adjoint is the inverse with the opposite scaling."""

from __future__ import annotations

from ...._array.array import Array
from ...._array.dispatch import apply, cast
from ...._array.views import iota
from ...._core import primitives
from ...._core.dtypes import REAL_OF
from ...._core.shapes import Shape
from ..rules import Step, rule

Axes = tuple[int, ...]
_ADJOINT_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _has_twin(spectrum: Array, size: int, axis: int) -> Array:
    """1 for each term of a half spectrum that also stands for its conjugate, and 0 for the others."""
    frequencies = iota(size // 2 + 1, spectrum._device, axis, spectrum.ndim)
    return cast((frequencies > 0) & (2 * frequencies < size), REAL_OF[spectrum._dtype])


@rule(primitives.FFTN)
def _fftn(g: Array, step: Step, sizes: Shape, axes: Axes, norm: str) -> list[Array]:
    return [apply(primitives.IFFTN, g, sizes, axes, _ADJOINT_NORM[norm])]


@rule(primitives.IFFTN)
def _ifftn(g: Array, step: Step, sizes: Shape, axes: Axes, norm: str) -> list[Array]:
    return [apply(primitives.FFTN, g, sizes, axes, _ADJOINT_NORM[norm])]


@rule(primitives.RFFTN)
def _rfftn(g: Array, step: Step, sizes: Shape, axes: Axes, norm: str) -> list[Array]:
    halved = g * (1.0 - 0.5 * _has_twin(g, sizes[-1], axes[-1]))
    return [apply(primitives.IRFFTN, halved, sizes, axes, _ADJOINT_NORM[norm])]


@rule(primitives.IRFFTN)
def _irfftn(g: Array, step: Step, sizes: Shape, axes: Axes, norm: str) -> list[Array]:
    spectrum = apply(primitives.RFFTN, g, sizes, axes, _ADJOINT_NORM[norm])
    return [spectrum * (1.0 + _has_twin(spectrum, sizes[-1], axes[-1]))]

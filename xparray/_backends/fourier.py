"""Native Fourier transforms, in the spelling that NumPy and CuPy share."""

from functools import partialmethod
from typing import Any

from .._core.backend import Native
from .._core.shapes import Shape


class FourierNatives:
    lib: Any

    def fourier_transform(
        self, x: Native, name: str, sizes: Shape, axes: tuple[int, ...], norm: str, *out: Native
    ) -> Native:
        if len(axes) == 1:
            return getattr(self.lib.fft, name.removesuffix("n"))(x, sizes[0], axes[0], norm, *out)
        return getattr(self.lib.fft, name)(x, sizes, axes, norm, *out)

    def _transform(self, name: str, x: Native, *params: Any) -> Native:
        return self.fourier_transform(x, name, *params)

    fftn = partialmethod(_transform, "fftn")
    ifftn = partialmethod(_transform, "ifftn")
    rfftn = partialmethod(_transform, "rfftn")
    irfftn = partialmethod(_transform, "irfftn")

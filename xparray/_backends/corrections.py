"""Elementwise functions on which both NumPy and CuPy depart from the standard.

None of these reads a value, so none makes a GPU wait.
"""

from typing import Any

import numpy as np

from .._core.backend import Native


class CorrectedNatives:
    lib: Any

    def round(self, x: Native) -> Native:
        return x.copy(order="K") if x.dtype.kind in "iu" else self.lib.rint(x)

    def reciprocal(self, x: Native) -> Native:
        # The standard's special cases are those of a division. NumPy's own change with its version.
        return self.lib.divide(x.dtype.type(1), x) if x.dtype.kind == "c" else self.lib.reciprocal(x)

    def sign(self, x: Native) -> Native:
        if x.dtype.kind != "c":
            return self.lib.sign(x)
        return self.lib.where(self.lib.isnan(x), x.dtype.type(complex(np.nan, np.nan)), self.lib.sign(x))

    def _with_parts(self, z: Native, chosen: Native, real: Native, imag: Native) -> Native:
        """The new array `z`, with the given parts where `chosen`."""
        z = self.lib.asarray(z)
        self.lib.copyto(z.real, real, where=chosen)
        self.lib.copyto(z.imag, imag, where=chosen)
        return z

    def expm1(self, x: Native) -> Native:
        lib = self.lib
        if x.dtype.kind != "c":
            return lib.expm1(x)
        # Elsewhere nothing cancels, and `exp` has the right special cases.
        near = (lib.abs(x.real) < 1) & lib.isfinite(x.imag)
        a, b = lib.where(near, x.real, 0), lib.where(near, x.imag, 0)
        real = lib.expm1(a) * lib.cos(b) - 2 * lib.square(lib.sin(b / 2)) + 0.0  # the standard takes -0 to +0
        return self._with_parts(lib.exp(x) - 1, near, real, lib.exp(a) * lib.sin(b))

    def log1p(self, x: Native) -> Native:
        lib = self.lib
        if x.dtype.kind != "c":
            return lib.log1p(x)
        near = (lib.abs(x.real) < 0.5) & (lib.abs(x.imag) < 0.5)
        a, b = lib.where(near, x.real, 0), lib.where(near, x.imag, 0)
        # Adding 1 + 0j would turn an imaginary part of -0 into +0, and cross the branch cut.
        far = lib.log(x - complex(-1, 0))
        return self._with_parts(far, near, lib.log1p(a * (2 + a) + b * b) / 2, lib.arctan2(b, 1 + a))

    # At infinity, C gives the vanishing part the sign of sin(2b), and the standard that of b.

    def tanh(self, x: Native) -> Native:
        lib = self.lib
        result = lib.tanh(x)
        if x.dtype.kind != "c":
            return result
        return self._with_parts(result, lib.isinf(x.real), result.real, lib.copysign(result.imag, x.imag))

    def tan(self, x: Native) -> Native:
        lib = self.lib
        result = lib.tan(x)
        if x.dtype.kind != "c":
            return result
        return self._with_parts(result, lib.isinf(x.imag), lib.copysign(result.real, x.real), result.imag)

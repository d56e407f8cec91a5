"""Where JAX departs from the CPU. Its arrays may be tracers of its own transforms."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

from ..._core import dtypes
from ..._core.backend import Backend, HostArray, NativeFunction
from ..._core.devices import unknown_device
from ..._core.dtypes import DType
from ..._core.shapes import Shape
from ..linalg import failure
from .backend import CompatBackend, Held
from .natives import StandardNatives

_SINGLE_PRECISION = dtypes.ANY.members - {dtypes.float64, dtypes.complex128}


def _integer_power(base: Any, exponent: Any) -> Any:
    """JAX's own reads only the lowest six bits of the exponent."""

    def step(bit: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        result, square = state
        return jnp.where((exponent >> bit.astype(exponent.dtype)) & 1, result * square, result), square * square

    ones = jnp.ones(jnp.broadcast_shapes(base.shape, exponent.shape), base.dtype)
    return jax.lax.fori_loop(0, 8 * exponent.dtype.itemsize, step, (ones, base))[0]


def _exact_at_powers(logarithm: NativeFunction, base: float) -> NativeFunction:
    """JAX scales the natural logarithm, which puts log2(8) just below 3."""

    def native(x: Any) -> Any:
        result = logarithm(x)
        if jnp.iscomplexobj(x):
            return result
        whole = jnp.round(result)
        is_power = jnp.isfinite(result) & (base**whole == x)
        return result + jax.lax.stop_gradient(jnp.where(is_power, whole - result, 0.0))

    return staticmethod(jax.jit(native))


def _first_position(extreme: NativeFunction) -> NativeFunction:
    """An enclosing `jax.jit` would compile JAX's own search without 64-bit types, and fail."""

    def native(x: Any, axis: int, keepdims: bool) -> Any:
        x = jax.lax.stop_gradient(x)
        found = (x == extreme(x, axis, keepdims=True)) | jnp.isnan(x)
        position = jax.lax.argmax(found, axis, jnp.int32 if x.shape[axis] <= 2**31 else jnp.int64)
        return jnp.expand_dims(position, axis) if keepdims else position

    return staticmethod(jax.jit(native, static_argnums=(1, 2)))


def _with_symmetric_tangent(x: Any) -> Any:
    """JAX's rules for a Hermitian matrix assume one, though the values come from one triangle."""
    mean = (x + x.mT.conj()) / 2
    return jax.lax.stop_gradient(x) + jnp.where(jnp.isfinite(mean), mean - jax.lax.stop_gradient(mean), 0)


class JaxNatives(StandardNatives):
    argmax, argmin = _first_position(jnp.max), _first_position(jnp.min)
    log2, log10 = _exact_at_powers(jnp.log2, 2.0), _exact_at_powers(jnp.log10, 10.0)
    integer_power: Any = staticmethod(jax.jit(_integer_power))
    erf, erfc = staticmethod(jax.scipy.special.erf), staticmethod(jax.scipy.special.erfc)
    stop_gradient: Any = staticmethod(jax.lax.stop_gradient)

    def from_host(self, host: HostArray) -> Any:
        # A table that is cached while JAX traces must outlive that trace.
        with jax.ensure_compile_time_eval():
            return jnp.asarray(host)

    def from_parts(self, real: Any, imag: Any) -> Any:
        return jax.lax.complex(real, imag)

    def may_be_true(self, x: Any) -> bool:
        return isinstance(x, jax.core.Tracer) or bool(self.to_host(x).any())

    def require(self, holds: Any, error: Exception) -> None:
        def check(flags: Any) -> None:
            if not self.to_host(flags).all():
                raise error

        if isinstance(holds, jax.core.Tracer):
            jax.debug.callback(check, jnp.all(holds))
        else:
            check(holds)

    def with_part(self, x: Any, key: tuple[Any, ...], value: Any) -> Any:
        return value if value.shape == x.shape else x.at[key].set(value)

    def combined_at(self, how: str, x: Any, rows: Any, value: Any) -> Any:
        return getattr(x.at[rows], how)(value)

    def _check_window(self, function: str, x: Any, starts: Sequence[Any], sizes: Shape) -> None:
        # JAX would move the window until it fits.
        error = IndexError(f"{function}: a window of shape {sizes} is out of bounds for shape {x.shape}.")
        for start, size, whole in zip(starts, sizes, x.shape):
            self.require((start >= 0) & (start <= whole - size), error)

    def dynamic_slice(self, x: Any, *arguments: Any) -> Any:
        self._check_window("dynamic_slice", x, arguments[:-1], arguments[-1])
        return jax.lax.dynamic_slice(x, arguments[:-1], arguments[-1])

    def dynamic_update_slice(self, x: Any, update: Any, *starts: Any) -> Any:
        self._check_window("dynamic_update_slice", x, starts, update.shape)
        return jax.lax.dynamic_update_slice(x, update, starts)

    def factor(self, name: str, *operands: Any, **options: Any) -> Any:
        # JAX would average a matrix with its transpose, and gives NaNs or infinities where LAPACK fails.
        if name in ("cholesky", "eigh", "eigvalsh"):
            options["symmetrize_input"] = False
            if isinstance(operands[0], jax.core.Tracer):
                operands = (_with_symmetric_tangent(operands[0]),)
        result = super().factor(name, *operands, **options)
        x = jax.lax.stop_gradient(operands[0])
        if name in ("inv", "solve"):
            self.require(jnp.linalg.slogdet(x).sign != 0, failure(name))
        elif name == "cholesky":
            self.require(~jnp.isnan(result).any((-2, -1)) | jnp.isnan(x).any((-2, -1)), failure(name))
        return result


class JaxBackend(CompatBackend):
    """Has float64 when JAX's own setting says so. It always has 64-bit integers, which indices and seeds need."""

    def settings(self) -> AbstractContextManager[Any]:
        block: AbstractContextManager[Any] = jax.enable_x64(True)
        return block

    @property
    def supported(self) -> frozenset[DType]:  # type: ignore[override]
        return dtypes.ANY.members if jax.config.jax_enable_x64 else _SINGLE_PRECISION

    @property
    def default_real(self) -> DType:  # type: ignore[override]
        return dtypes.float64 if jax.config.jax_enable_x64 else dtypes.float32

    @property
    def default_complex(self) -> DType:  # type: ignore[override]
        return dtypes.COMPLEX_OF[self.default_real]

    def wrap(self, native: Any) -> Held:
        data = super().wrap(native)
        # A weakly typed array would take the dtype of whatever it met.
        return Held(jax.lax.convert_element_type(native, native.dtype), data.dtype) if native.weak_type else data

    def for_caller(self, data: Held) -> Any:
        own = jax.dtypes.canonicalize_dtype(data.dtype._numpy)
        return data.native if own == data.dtype._numpy else jax.lax.convert_element_type(data.native, own)

    def has_values(self, data: Held) -> bool:
        return not isinstance(data.native, jax.core.Tracer)

    def dlpack_device(self) -> tuple[int, int]:
        kind, index = self.full((), False, dtypes.bool_._numpy).native.__dlpack_device__()
        return int(kind), index

    def synchronize(self) -> None:
        jax.block_until_ready(jax.live_arrays())


def open_device(name: str) -> Backend:
    if name != "jax":
        raise unknown_device(name)
    return JaxBackend(name, JaxNatives(jnp))

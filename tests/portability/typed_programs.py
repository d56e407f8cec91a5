"""What mypy must accept and refuse. Each refusal is named by an ignore comment, which mypy reports if it is unused."""

from typing import Any, assert_type

import array_api_strict
import numpy as np
from numpy.typing import NDArray

import xparray
from xparray.typing import Array, ArrayNamespace


def standardize(x: Array) -> Array:
    xp = x.__array_namespace__()
    _, values, _ = xp.linalg.svd(x, full_matrices=False)
    x[0, ...] += xp.finfo(x.dtype).eps * xp.pi
    spread = xp.std(x, axis=0, correction=1) + xp.unique_counts(values).values[x.shape[0] - 1]
    return xp.where(x == 0, 0.0, (x - xp.mean(x, axis=0, keepdims=True)) / spread)


def mistaken(xp: ArrayNamespace, x: Array) -> None:
    xp.concatenate([x, x])  # type: ignore[attr-defined]
    xp.linalg.norm(x)  # type: ignore[attr-defined]
    xp.sum(x).item()  # type: ignore[attr-defined]
    x.astype(xp.float32)  # type: ignore[attr-defined]
    xp.std(x, ddof=1)  # type: ignore[call-arg]
    xp.sum(x, 0)  # type: ignore[call-arg]
    xp.reshape(x, [2, 2])  # type: ignore[arg-type]
    len(x)  # type: ignore[arg-type]


mistaken(xparray, xparray.ones(2))
host: NDArray[Any] = np.ones((2, 2))
standardize(host)
standardize(array_api_strict.ones((2, 2)))
standardize([1.0])  # type: ignore[arg-type]


def loss(w: xparray.Array, *, rate: float) -> xparray.Array:
    return xparray.sum(w) * rate


class Model:
    @xparray.jit
    def step(self, w: xparray.Array) -> xparray.Array:
        return w


w = xparray.ones(2)
assert_type(xparray.jit(loss)(w, rate=1.0), xparray.Array)
assert_type(xparray.value_and_grad(loss)(w, rate=1.0), tuple[Any, Any])
assert_type(Model().step(w), xparray.Array)
Model().step("w")  # type: ignore[arg-type]
xparray.jit(loss)(w, rate="fast")  # type: ignore[arg-type]
xparray.grad(loss)(w)  # type: ignore[call-arg]
xparray.jit(xparray.grad(loss))("w", rate=1.0)  # type: ignore[arg-type]
xparray.value_and_grad(loss)(w, speed=1.0, rate=1.0)  # type: ignore[call-arg]
xparray.jacobian(loss)(w, rate="fast")  # type: ignore[arg-type]
xparray.custom_vjp(loss)(w, rate="fast")  # type: ignore[arg-type]
xparray.vjp(xparray.sin, w)
xparray.vjp(xparray.sin, "w")  # type: ignore[arg-type]
xparray.hessian(loss)(w, rate="fast")  # type: ignore[arg-type]
xparray.custom_jvp(loss)(w, rate="fast")  # type: ignore[arg-type]
xparray.vmap(loss)("w", rate=1.0)  # type: ignore[arg-type]
xparray.remat(loss)(w, rate="fast")  # type: ignore[arg-type]

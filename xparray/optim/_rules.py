"""The update rules. They are PyTorch's, with moments that are flushed to zero before they become subnormal."""

from __future__ import annotations

import math
from typing import Any, Unpack

import xparray as xp
from xparray import Array
from xparray._portable.checks import flag, setting

from ._optimizer import Arrays, Optimizer, Options


def _flushed(moment: Array) -> Array:
    """Arithmetic on subnormal numbers is many times slower, and rounding keeps a decaying moment among them for good.

    The limit leaves room for the products with the learning rate.
    """
    limits = xp.finfo(moment.dtype)
    tiny = xp.abs(moment) < limits.smallest_normal / limits.eps
    if not xp.extra.is_tracing():
        return xp.where(tiny, 0.0, moment)
    return moment - xp.stop_gradient(xp.where(tiny, moment, 0.0))  # the same, and keeps the derivative at 0


def _average_square(average: Array, grad: Array, decay: float) -> Array:
    new = decay * average + (1 - decay) * grad * grad
    return xp.where(new < xp.finfo(new.dtype).smallest_normal, 0.0, new)


def _decayed(grad: Array, parameter: Array, weight_decay: float) -> Array:
    return grad + weight_decay * parameter if weight_decay else grad


def _bias_correction(beta: float, step: Array) -> Array:
    """``1 - beta**step``, without cancellation."""
    return -xp.expm1(step * math.log(beta)) if beta else xp.ones_like(step)


class SGD(Optimizer):
    """Stochastic gradient descent. See `Optimizer` for the keywords that all optimizers take. ::

        g = grad + weight_decay * p
        b = momentum * b + (1 - dampening) * g      (b = g in the first step)
        p -= lr * (g + momentum * b if nesterov else b)

    Examples
    --------
    >>> params = {"w": xp.asarray([1.0, 2.0])}
    >>> xp.optim.SGD(params, lr=0.5).step(params, {"w": xp.asarray([1.0, 1.0])})
    >>> params["w"]
    Array([0.5, 1.5], dtype=float64)
    """

    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool

    def __init__(
        self,
        params: Any,
        lr: Array | float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        **options: Unpack[Options],
    ) -> None:
        settings = {
            "momentum": setting("SGD", "momentum", momentum),
            "dampening": setting("SGD", "dampening", dampening, "[0, 1]"),
            "weight_decay": setting("SGD", "weight_decay", weight_decay),
            "nesterov": flag("SGD", "nesterov", nesterov),
        }
        if nesterov and (dampening or not momentum):
            raise ValueError("SGD: nesterov needs a momentum above 0 and no dampening.")
        super().__init__(params, lr, settings, options)

    def _state_kinds(self) -> list[str]:
        return ["momentum_buffer"] if self.momentum else []

    def _ignores_zero_gradients(self) -> bool:
        return not (self.momentum or self.weight_decay)

    def _coefficients(self, lr: Array, step: Array, counters: Arrays) -> Arrays:
        if not self.dampening:
            return {"lr": lr}
        return {"lr": lr, "gain": xp.where(step == 1.0, step, 1 - self.dampening)}

    def _update(self, parameter: Array, grad: Array, state: Arrays, scalars: Arrays) -> Array:
        grad = _decayed(grad, parameter, self.weight_decay)
        if self.momentum:
            added = scalars["gain"] * grad if self.dampening else grad
            buffer = state["momentum_buffer"] = _flushed(self.momentum * state["momentum_buffer"] + added)
            grad = grad + self.momentum * buffer if self.nesterov else buffer
        return parameter - scalars["lr"] * grad


class RMSprop(Optimizer):
    """Steps divided by the gradient's recent size. See `Optimizer` for the keywords that all optimizers take. ::

        g = grad + weight_decay * p
        s = alpha * s + (1 - alpha) * g**2
        m = mean_alpha * m + (1 - mean_alpha) * g
        v = max(s - m**2, 0) if centered else s
        b = momentum * b + g / (sqrt(v + eps) if eps_inside_root else sqrt(v) + eps)
        p -= lr * b

    `mean_alpha` defaults to `alpha`, which gives PyTorch's rule.
    """

    alpha: float
    eps: float
    weight_decay: float
    momentum: float
    centered: bool
    mean_alpha: float
    eps_inside_root: bool

    def __init__(
        self,
        params: Any,
        lr: Array | float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        mean_alpha: float | None = None,
        eps_inside_root: bool = False,
        **options: Unpack[Options],
    ) -> None:
        settings = {
            "alpha": setting("RMSprop", "alpha", alpha, "[0, 1)"),
            "eps": setting("RMSprop", "eps", eps),
            "weight_decay": setting("RMSprop", "weight_decay", weight_decay),
            "momentum": setting("RMSprop", "momentum", momentum),
            "centered": flag("RMSprop", "centered", centered),
            "mean_alpha": setting("RMSprop", "mean_alpha", alpha if mean_alpha is None else mean_alpha, "[0, 1)"),
            "eps_inside_root": flag("RMSprop", "eps_inside_root", eps_inside_root),
        }
        if mean_alpha is not None and not centered:
            raise ValueError("RMSprop: mean_alpha has no effect unless centered=True.")
        super().__init__(params, lr, settings, options)

    def _state_kinds(self) -> list[str]:
        return ["square_avg"] + ["grad_avg"] * self.centered + ["momentum_buffer"] * bool(self.momentum)

    def _update(self, parameter: Array, grad: Array, state: Arrays, scalars: Arrays) -> Array:
        grad = _decayed(grad, parameter, self.weight_decay)
        variance = state["square_avg"] = _average_square(state["square_avg"], grad, self.alpha)
        if self.centered:
            mean = state["grad_avg"] = _flushed(self.mean_alpha * state["grad_avg"] + (1 - self.mean_alpha) * grad)
            variance = variance - mean * mean
            variance = xp.where(variance <= 0.0, 0.0, variance)  # unlike maximum, this shields the root's pole
        change = grad / (xp.sqrt(variance + self.eps) if self.eps_inside_root else xp.sqrt(variance) + self.eps)
        if self.momentum:
            change = state["momentum_buffer"] = _flushed(self.momentum * state["momentum_buffer"] + change)
        return parameter - scalars["lr"] * change


class Adam(Optimizer):
    """Adaptive moment estimation. See `Optimizer` for the keywords that all optimizers take. ::

        g = grad + weight_decay * p
        m = betas[0] * m + (1 - betas[0]) * g
        v = betas[1] * v + (1 - betas[1]) * g**2      (with `amsgrad`, the largest v so far is used below)
        p -= lr * m / (1 - betas[0]**t) / (sqrt(v / (1 - betas[1]**t)) + eps)

    With `nesterov` it is PyTorch's `NAdam`, whose momentum rises from half of ``betas[0]`` at a rate set by
    `momentum_decay`. With ``momentum_decay=None`` the momentum is ``betas[0]`` throughout, as in Optax.
    """

    betas: tuple[float, float]
    eps: float
    weight_decay: float
    amsgrad: bool
    nesterov: bool
    momentum_decay: float | None
    _decouples_decay = False

    def __init__(
        self,
        params: Any,
        lr: Array | float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        nesterov: bool = False,
        momentum_decay: float | None = 4e-3,
        **options: Unpack[Options],
    ) -> None:
        name = type(self).__name__
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise ValueError(f"{name}: betas must be a pair of numbers, got {betas!r}.")
        settings = {
            "betas": tuple(setting(name, f"betas[{at}]", beta, "[0, 1)") for at, beta in enumerate(betas)),
            "eps": setting(name, "eps", eps),
            "weight_decay": setting(name, "weight_decay", weight_decay),
            "amsgrad": flag(name, "amsgrad", amsgrad),
            "nesterov": flag(name, "nesterov", nesterov),
            "momentum_decay": None if momentum_decay is None else setting(name, "momentum_decay", momentum_decay),
        }
        super().__init__(params, lr, settings, options)

    def _state_kinds(self) -> list[str]:
        return ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * self.amsgrad

    def _start_counters(self, zeros: Array) -> Arrays:
        if not self.nesterov:
            return {"step": zeros}
        return {"step": zeros, "mu_product": xp.ones_like(zeros, dtype=self._lr.dtype)}

    def _momentum(self, step: Array) -> Array:
        if self.momentum_decay is None:
            return xp.full_like(step, self.betas[0])
        return self.betas[0] * (1.0 - 0.5 * 0.96 ** (step * self.momentum_decay))

    def _coefficients(self, lr: Array, step: Array, counters: Arrays) -> Arrays:
        # Multiplying the fraction through by the root of the bias correction spares each element a division.
        root = xp.sqrt(_bias_correction(self.betas[1], step))
        found = {"eps": self.eps * root}
        if self._decouples_decay and self.weight_decay:
            found["shrink"] = 1.0 - lr * self.weight_decay
        if not self.nesterov:
            return found | {"mean": lr * root / _bias_correction(self.betas[0], step)}
        now, following = self._momentum(step), self._momentum(step + 1.0)
        product = counters["mu_product"] = _flushed(counters["mu_product"] * now)
        found["grad"] = lr * root * (1.0 - now) / (1.0 - product)
        return found | {"mean": lr * root * following / (1.0 - product * following)}

    def _update(self, parameter: Array, grad: Array, state: Arrays, scalars: Arrays) -> Array:
        if "shrink" in scalars:
            parameter = parameter * scalars["shrink"]
        else:
            grad = _decayed(grad, parameter, self.weight_decay)
        mean = state["exp_avg"] = _flushed(self.betas[0] * state["exp_avg"] + (1 - self.betas[0]) * grad)
        square = state["exp_avg_sq"] = _average_square(state["exp_avg_sq"], grad, self.betas[1])
        if self.amsgrad:
            square = state["max_exp_avg_sq"] = xp.maximum(state["max_exp_avg_sq"], square)
        change = scalars["mean"] * mean + scalars["grad"] * grad if self.nesterov else scalars["mean"] * mean
        return parameter - change / (xp.sqrt(square) + scalars["eps"])


class AdamW(Adam):
    """`Adam` whose weight decay bypasses the moments: each step begins with ``p *= 1 - lr * weight_decay``."""

    _decouples_decay = True

    def __init__(
        self,
        params: Any,
        lr: Array | float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        nesterov: bool = False,
        momentum_decay: float | None = 4e-3,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, nesterov=nesterov, momentum_decay=momentum_decay, **options
        )

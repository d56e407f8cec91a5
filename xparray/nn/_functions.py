"""Activations and losses."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

import xparray as xp
from xparray import Array, extra
from xparray._portable import checks

Reduction: TypeAlias = Literal["mean", "sum", "none"]
Activation: TypeAlias = str | Callable[[Array], Array]


def relu(input: Array) -> Array:
    """``max(input, 0)``. The gradient at 0 is 0, and NaN stays NaN."""
    return xp.where(checks.real("relu", "input", input) <= 0.0, 0.0, input)


def leaky_relu(input: Array, negative_slope: float = 0.01) -> Array:
    """`input` where it is positive, and ``negative_slope * input`` elsewhere."""
    slope = checks.setting("leaky_relu", "negative_slope", negative_slope, "(-inf, inf)")
    return xp.where(checks.real("leaky_relu", "input", input) > 0.0, input, input * slope)


def sigmoid(input: Array) -> Array:
    """``1 / (1 + exp(-input))``, accurate in both tails."""
    negative = checks.real("sigmoid", "input", input) < 0.0
    small = xp.exp(xp.where(negative, input, -input))
    return xp.where(negative, small, 1.0) / (1.0 + small)


def tanh(input: Array) -> Array:
    """The hyperbolic tangent."""
    return xp.tanh(checks.real("tanh", "input", input))


def gelu(input: Array, approximate: str = "none") -> Array:
    """`input` times the normal distribution function at it. ``approximate="tanh"`` gives the form that GPT-2 uses."""
    x = checks.real("gelu", "input", input)
    if checks.choice("gelu", "approximate", approximate, ("none", "tanh")) == "none":
        return 0.5 * x * (1.0 + extra.erf(x * math.sqrt(0.5)))
    return 0.5 * x * (1.0 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def silu(input: Array) -> Array:
    """``input * sigmoid(input)``."""
    return checks.real("silu", "input", input) * sigmoid(input)


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": tanh,
    "sigmoid": sigmoid,
    "relu": relu,
    "leaky_relu": leaky_relu,
}
FEED_FORWARD = _ACTIVATIONS | {"gelu": gelu, "silu": silu}


def activation(
    function: str, name: str, value: Activation, named: Mapping[str, Callable[[Array], Array]] = _ACTIVATIONS
) -> Callable[[Array], Array]:
    """The function that a constructor's argument is or names."""
    if callable(value) and not isinstance(value, type):
        return value
    if not isinstance(value, str) or value not in named:
        raise ValueError(f"{function}: {name} must be a function or one of {list(named)}, got {value!r}.")
    return named[value]


def _has_entries(function: str, x: Array, dim: int) -> bool:
    """Check an input and its axis, and say whether there is anything to reduce along it."""
    checks.real(function, "input", x)
    if isinstance(dim, bool) or not isinstance(dim, int | numbers.Integral) or not -x.ndim <= dim < x.ndim:
        raise ValueError(f"{function}: dim={dim!r} is not an axis of an input of shape {x.shape}.")
    return x.shape[dim] > 0


def _largest(x: Array, dim: int) -> Array:
    """The maximum, for shifts and scalings that cancel and so need no gradient."""
    return xp.max(xp.stop_gradient(x), axis=dim, keepdims=True)


def softmax(input: Array, dim: int = -1) -> Array:
    """``exp(input)`` scaled to sum to 1 along `dim`, without overflow.

    Examples
    --------
    >>> xp.nn.softmax(xp.asarray([1e4, 1e4]))
    Array([0.5, 0.5], dtype=float64)
    """
    if not _has_entries("softmax", input, dim):
        return +input
    weights = xp.exp(input - _largest(input, dim))
    return weights / xp.sum(weights, axis=dim, keepdims=True)


def log_softmax(input: Array, dim: int = -1) -> Array:
    """The logarithm of `softmax`, finite even where that is 0."""
    if not _has_entries("log_softmax", input, dim):
        return +input
    shifted = input - _largest(input, dim)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=dim, keepdims=True))


def normalize(input: Array, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Array:
    """`input` divided by its `p`-norm along `dim`, or by `eps` where that is larger."""
    p, eps = checks.setting("normalize", "p", p, "[1, inf]"), checks.setting("normalize", "eps", eps)
    if not _has_entries("normalize", input, dim):
        return +input
    return input / xp.maximum(norm(input, p, dim), eps)


def norm(x: Array, p: float, dim: int) -> Array:
    """The `p`-norm, keeping `dim`. Powers of the entries cannot overflow, and the gradient at zero is zero."""
    sizes = xp.abs(x)
    if p == math.inf:
        return xp.max(sizes, axis=dim, keepdims=True)
    scale = _largest(sizes, dim)
    is_zero = scale == 0.0
    unit = xp.where(is_zero | (scale == math.inf), 1.0, scale)
    powers = xp.square(x / unit) if p == 2 else (sizes / unit) ** p
    total = xp.where(is_zero, 1.0, xp.sum(powers, axis=dim, keepdims=True))
    return scale * (xp.sqrt(total) if p == 2 else total ** (1 / p))


def _reduced(function: str, losses: Array, reduction: Reduction, weights: Array | None = None) -> Array:
    if reduction == "none":
        return losses
    if reduction == "sum":
        return xp.sum(losses)
    if reduction != "mean":
        raise ValueError(f"{function}: reduction must be 'mean', 'sum' or 'none', got {reduction!r}.")
    if weights is None:
        return xp.sum(losses) / (losses.size or math.nan)
    total = xp.sum(weights)
    return xp.sum(losses) / xp.where(total == 0.0, math.nan, total)


def _require_pairs(function: str, input: Array, target: Array) -> None:
    if checks.real(function, "input", input).shape != checks.real(function, "target", target).shape:
        raise ValueError(
            f"{function}: input has shape {input.shape} and target {target.shape}.\n"
            "Reshape one: broadcasting them would compare the wrong pairs."
        )


def mse_loss(input: Array, target: Array, *, reduction: Reduction = "mean") -> Array:
    """The squared difference of two arrays of the same shape: its ``"mean"``, its ``"sum"``, or ``"none"``."""
    _require_pairs("mse_loss", input, target)
    return _reduced("mse_loss", xp.square(input - target), reduction)


def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: Array | None = None,
) -> Array:
    """The cross-entropy of ``sigmoid(input)`` against the probabilities `target`, without overflow.

    `weight` multiplies each loss, and `pos_weight` the part of it that is for a target of 1. Both broadcast to the
    shape that `input` and `target` share. ``"mean"`` divides by the number of elements.

    Examples
    --------
    >>> xp.nn.binary_cross_entropy_with_logits(xp.asarray([1e4, -1e4]), xp.asarray([1.0, 1.0]))
    Array(5000., dtype=float64)
    """
    function = "binary_cross_entropy_with_logits"
    _require_pairs(function, input, target)

    def weighted(x: Array, name: str, factor: Array | None) -> Array:
        if factor is None:
            return x
        checks.broadcasts_to(function, name, checks.array(function, name, factor), input.shape)
        return x * xp.astype(factor, x.dtype, copy=False)

    # -log(sigmoid(x)) and -log(1 - sigmoid(x)). Both take the same side at 0, so the derivatives are right there.
    negative = input < 0.0
    tail = xp.log1p(xp.exp(xp.where(negative, input, -input)))
    if_one, if_zero = tail - xp.where(negative, input, 0.0), tail + xp.where(negative, 0.0, input)
    losses = weighted(target * if_one, "pos_weight", pos_weight) + (1.0 - target) * if_zero
    return _reduced(function, weighted(losses, "weight", weight), reduction)


def cross_entropy(
    logits: Array,
    labels: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Array:
    """The negative log-probability that ``softmax(logits)`` gives to `labels`.

    Parameters
    ----------
    logits
        Shape (N, C), (N, C, H, W) or any (N, C, ...); or (C,) for one sample.
    labels
        Integers, with the shape of `logits` less C. One outside ``range(C)`` raises ValueError, under `jit` too.
    weight
        Shape (C,): multiplies the loss of each class.
    ignore_index
        A label whose samples have no loss, no weight and no gradient.
    reduction
        ``"mean"`` divides by the sum of the samples' weights, and is NaN if that is zero.

    Examples
    --------
    >>> xp.nn.cross_entropy(xp.asarray([[1e4, 0.0], [0.0, 0.0]]), xp.asarray([1, -100]))
    Array(10000., dtype=float64)
    """
    checks.real("cross_entropy", "logits", logits)
    if isinstance(labels, Array) and labels.shape == logits.shape and xp.isdtype(labels.dtype, "real floating"):
        raise TypeError(
            "cross_entropy: labels must be class numbers, not one-hot rows or probabilities.\n"
            "Use xp.argmax(labels, axis=1), or write -xp.sum(labels * nn.log_softmax(logits, 1), axis=1)."
        )
    labels = xp.astype(checks.array("cross_entropy", "labels", labels, "integral"), xp.int64, copy=False)
    ignore_index = checks.integer("cross_entropy", "ignore_index", ignore_index, -(2**63))
    axis = 1 if logits.ndim > 1 else 0
    if not logits.ndim or not logits.shape[axis] or labels.shape != logits.shape[:axis] + logits.shape[axis + 1 :]:
        raise ValueError(
            f"cross_entropy: logits of shape {logits.shape} do not go with labels of shape {labels.shape}.\n"
            "Use logits (N, C, ...) and labels (N, ...): the classes are axis 1."
        )
    classes = logits.shape[axis]
    counted = labels != ignore_index
    labels = xp.where(counted, labels, 0)
    extra.check(
        xp.all((labels >= 0) & (labels < classes)),
        f"cross_entropy: a label is out of range. Labels must be from 0 to {classes - 1}, or {ignore_index} to ignore.",
    )
    weights = xp.astype(counted, logits.dtype)
    if weight is not None:
        checks.has_shape("cross_entropy", "weight", checks.real("cross_entropy", "weight", weight), (classes,))
        weights = weights * xp.astype(weight, logits.dtype, copy=False)[labels]
    # A mask, unlike a gather, fuses with the softmax in both directions.
    each_class = xp.reshape(xp.arange(classes, device=logits.device), (classes,) + (1,) * (labels.ndim - axis))
    is_label = xp.expand_dims(xp.where(counted, labels, -1), axis=axis) == each_class
    logits = xp.where(xp.expand_dims(counted, axis=axis), logits, 0.0)  # padding may be -inf or NaN throughout
    losses = xp.sum(xp.where(is_label, -log_softmax(logits, axis), 0.0), axis=axis)
    return _reduced("cross_entropy", losses * weights, reduction, weights)

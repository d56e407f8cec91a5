"""Feed-forward layers and containers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import xparray as xp
from xparray import Array, Device, DType
from xparray._portable import checks
from xparray.random import Generator

from . import _functions as functions
from ._arguments import Initializer, Rng, features
from ._functions import FEED_FORWARD, Activation
from ._module import Module


def affine(x: Array, weight: Array, bias: Array | None) -> Array:
    """``x @ weight.T + bias``, as one matrix product however many leading axes `x` has."""
    if x.ndim == 2:
        y = x @ weight.T
    else:
        rows = xp.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        y = xp.reshape(rows @ weight.T, x.shape[:-1] + weight.shape[:1])
    return y if bias is None else y + bias


def dropped(x: Array, p: float, rng: Generator) -> Array:
    if x.device != rng.device:
        raise ValueError(
            f"Dropout: the input is on '{x.device}' and the layer's generator on '{rng.device}'.\n"
            "Give this layer device= too, or move the whole model: model.to_device(x.device)."
        )
    kept = rng.random(x.shape, xp.float32) >= p
    return xp.where(kept, x * (1 / (1 - p) if p < 1 else 0.0), 0.0)


class Linear(Module):
    """``input @ weight.T + bias`` over the last axis. `weight` has shape (out_features, in_features).

    Examples
    --------
    >>> xp.nn.Linear(3, 2, rng=0)(xp.ones((5, 3))).shape
    (5, 2)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        rng: Rng = None,
    ) -> None:
        self.in_features = checks.integer("Linear", "in_features", in_features, 1)
        self.out_features = checks.integer("Linear", "out_features", out_features, 1)
        bias = checks.flag("Linear", "bias", bias)
        make = Initializer("Linear", rng, dtype, device)
        self.weight = make.uniform((out_features, in_features), in_features)
        self.bias = make.uniform((out_features,), in_features) if bias else None

    def forward(self, input: Array) -> Array:
        return affine(features("Linear", input, self.in_features), self.weight, self.bias)


class Dropout(Module):
    """In training, zeroes each element with probability `p` and scales the others by ``1 / (1 - p)``.

    It draws from a generator of its own, spawned from `rng`, which checkpoints save. It has no use for `dtype`.
    Copies of it get streams of their own when they are put into one model.
    """

    def __init__(
        self, p: float = 0.5, *, rng: Rng = None, dtype: DType | None = None, device: Device | str | None = None
    ) -> None:
        self.p = checks.setting("Dropout", "p", p, "[0, 1]")
        self.rng = Initializer("Dropout", rng, dtype, device).generator()

    def forward(self, input: Array) -> Array:
        checks.real("Dropout", "input", input)
        return dropped(input, self.p, self.rng) if self.training and self.p else input


class Dendritic(Module):
    """Units that each have several branches and a soma.

    Unit ``u`` gives ``soma_activation(sum(soma_weight[u] * branch[u]) + soma_bias[u])``, where
    ``branch[u] = branch_activation(branch_weight[u] @ input + branch_bias[u])``. `branch_weight` has shape
    (out_features, branches, in_features). An activation is a function or the name of one in `nn`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        branches: int,
        branch_activation: Activation = "leaky_relu",
        soma_activation: Activation = "leaky_relu",
        bias: bool = True,
        *,
        rng: Rng = None,
        dtype: DType | None = None,
        device: Device | str | None = None,
    ) -> None:
        self.in_features = checks.integer("Dendritic", "in_features", in_features, 1)
        self.out_features = checks.integer("Dendritic", "out_features", out_features, 1)
        self.branches = checks.integer("Dendritic", "branches", branches, 1)
        self.branch_activation = functions.activation("Dendritic", "branch_activation", branch_activation, FEED_FORWARD)
        self.soma_activation = functions.activation("Dendritic", "soma_activation", soma_activation, FEED_FORWARD)
        bias = checks.flag("Dendritic", "bias", bias)
        make = Initializer("Dendritic", rng, dtype, device)
        self.branch_weight = make.uniform((out_features, branches, in_features), in_features)
        self.branch_bias = make.uniform((out_features, branches), in_features) if bias else None
        self.soma_weight = make.uniform((out_features, branches), branches)
        self.soma_bias = make.uniform((out_features,), branches) if bias else None

    def forward(self, input: Array) -> Array:
        x = features("Dendritic", input, self.in_features)
        flat = affine(x, xp.reshape(self.branch_weight, (-1, self.in_features)), None)
        branches = xp.reshape(flat, x.shape[:-1] + self.soma_weight.shape)
        if self.branch_bias is not None:
            branches = branches + self.branch_bias
        soma = xp.sum(self.branch_activation(branches) * self.soma_weight, axis=-1)
        return self.soma_activation(soma if self.soma_bias is None else soma + self.soma_bias)


class Sequential(Module):
    """Applies modules and plain functions in turn. They are named "0", "1", ..., or by the keys of one dict.

    Examples
    --------
    >>> model = xp.nn.Sequential(xp.nn.Linear(3, 4, bias=False), xp.nn.relu, xp.nn.Linear(4, 1))
    >>> list(model.state_dict())
    ['0.weight', '2.weight', '2.bias']
    """

    def __init__(self, *layers: Callable[..., Any] | Mapping[str, Callable[..., Any]]) -> None:
        first = layers[0] if len(layers) == 1 else None
        named = first if isinstance(first, Mapping) else {str(at): layer for at, layer in enumerate(layers)}
        for name, layer in named.items():
            if not isinstance(name, str) or "." in name or hasattr(type(self), name):
                raise ValueError(f"Sequential: {name!r} cannot name a layer.")
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(f"Sequential: layer {name} must be a module or a function, got {layer!r}.")
            setattr(self, name, layer)
        self._order = tuple(named)

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._order)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            part, names = Sequential(), self._order[index]
            # Filled directly, so that taking a slice cannot change a layer's stream.
            vars(part).update({name: getattr(self, name) for name in names}, _order=names)
            return part
        return getattr(self, self._order[index])

    def __setitem__(self, index: int, layer: Callable[..., Any]) -> None:
        setattr(self, self._order[index], layer)

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class MLP(Sequential):
    """`Linear` layers through `sizes`, with `activation` and, if `dropout` is not 0, a `Dropout` between each two.

    Examples
    --------
    >>> xp.nn.MLP([64, 32, 10], rng=0)(xp.ones((5, 64))).shape
    (5, 10)
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation = "relu",
        dropout: float = 0.0,
        bias: bool = True,
        *,
        rng: Rng = None,
        dtype: DType | None = None,
        device: Device | str | None = None,
    ) -> None:
        if not isinstance(sizes, Sequence) or len(sizes) < 2:
            raise ValueError(
                f"MLP: sizes must list the input, hidden and output sizes, as [64, 32, 10], got {sizes!r}."
            )
        sizes = [checks.integer("MLP", "each of sizes", size, 1) for size in sizes]
        between = functions.activation("MLP", "activation", activation, FEED_FORWARD)
        checks.setting("MLP", "dropout", dropout, "[0, 1]")
        make = Initializer("MLP", rng, dtype, device)
        layers: list[Callable[..., Any]] = []
        for inputs, outputs in itertools.pairwise(sizes):
            if layers:
                layers += [between, Dropout(dropout, rng=make.rng, device=device)] if dropout else [between]
            layers.append(Linear(inputs, outputs, bias, device, dtype, rng=make.rng))
        super().__init__(*layers)


class ReLU(Module):
    """`relu` as a module."""

    def forward(self, input: Array) -> Array:
        return functions.relu(input)


class LeakyReLU(Module):
    """`leaky_relu` as a module."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = checks.setting("LeakyReLU", "negative_slope", negative_slope, "(-inf, inf)")

    def forward(self, input: Array) -> Array:
        return functions.leaky_relu(input, self.negative_slope)


class Sigmoid(Module):
    """`sigmoid` as a module."""

    def forward(self, input: Array) -> Array:
        return functions.sigmoid(input)


class Tanh(Module):
    """`tanh` as a module."""

    def forward(self, input: Array) -> Array:
        return functions.tanh(input)


class GELU(Module):
    """`gelu` as a module."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = checks.choice("GELU", "approximate", approximate, ("none", "tanh"))

    def forward(self, input: Array) -> Array:
        return functions.gelu(input, self.approximate)


class SiLU(Module):
    """`silu` as a module."""

    def forward(self, input: Array) -> Array:
        return functions.silu(input)


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, both included, into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim = checks.integer("Flatten", "start_dim", start_dim)
        self.end_dim = checks.integer("Flatten", "end_dim", end_dim)

    def forward(self, input: Array) -> Array:
        shape = checks.array("Flatten", "input", input, checks.NUMBERS).shape or (1,)
        start, end = (dim + len(shape) if dim < 0 else dim for dim in (self.start_dim, self.end_dim))
        if not 0 <= start <= end < len(shape):
            raise ValueError(
                f"Flatten: an input of shape {input.shape} has no axes from {self.start_dim} to {self.end_dim}."
            )
        return xp.reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))

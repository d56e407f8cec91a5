"""Recurrent cells, and stacks of them that run over sequences. Gates are in PyTorch's order.

Inside, each sample is a column: a state is (hidden_size, N). BLAS multiplies a large matrix by a narrow one much
faster with the large one on the left, and each gate is then one block of memory.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple

import xparray as xp
from xparray import Array, Device, DType
from xparray._portable import checks, loops

from ._arguments import Initializer, Rng, features
from ._functions import Activation, activation
from ._layers import dropped
from ._module import Module

State = tuple[Array, ...]  # the hidden state, then an LSTM's cell state

# Up to this many tokens, products with one-hot columns beat a gather and the scatter that is its gradient.
_SMALL_VOCABULARY = 512


class _Weights(NamedTuple):
    weight_ih: Array
    weight_hh: Array
    bias_ih: Array | None
    bias_hh: Array | None


def _gates(x: Array, count: int) -> list[Array]:
    size = x.shape[0] // count
    return [x[at * size : (at + 1) * size, :] for at in range(count)]


def _opening(gate: Array) -> Array:
    """The sigmoid at half the cost. Its error is absolute rather than relative, which is all that a gate needs."""
    return 0.5 * xp.tanh(0.5 * gate) + 0.5


def _columns(x: Array) -> Array:
    """From any shape (..., features) to (features, samples)."""
    return xp.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])).T


def _rows(columns: Array, leading: tuple[int, ...]) -> Array:
    return xp.reshape(columns.T, (*leading, columns.shape[0]))


def _plus_bias(columns: Array, bias: Array | None) -> Array:
    return columns if bias is None else columns + bias[:, None]


class _Recurrent(Module):
    """What cells and sequence layers share. A subclass gives the equations of one step."""

    _gate_count: ClassVar[int] = 1
    _state_count: ClassVar[int] = 1

    def _set_sizes(self, input_size: int, hidden_size: int, bias: bool) -> None:
        name = type(self).__name__
        self.input_size = checks.integer(name, "input_size", input_size, 1)
        self.hidden_size = checks.integer(name, "hidden_size", hidden_size, 1)
        self.bias = checks.flag(name, "bias", bias)

    def _add_weights(self, make: Initializer, inputs: int, suffix: str = "") -> None:
        rows = self._gate_count * self.hidden_size
        for name, shape in zip(_Weights._fields, ((rows, inputs), (rows, self.hidden_size), (rows,), (rows,))):
            wanted = self.bias or name.startswith("weight")
            setattr(self, name + suffix, make.uniform(shape, self.hidden_size) if wanted else None)

    def _weights(self, suffix: str = "") -> _Weights:
        return _Weights(*[getattr(self, name + suffix) for name in _Weights._fields])

    def _leading_shape(self, x: Any) -> tuple[int, ...]:
        """Check tokens or rows of features. Gives the shape without the features."""
        name = type(self).__name__
        if isinstance(x, Array) and xp.isdtype(x.dtype, "integral"):
            return x.shape
        return features(name, x, self.input_size).shape[:-1]

    def _input_bias(self, weights: _Weights) -> Array | None:
        # Added once for a whole sequence, rather than at each step.
        return None if weights.bias_ih is None or weights.bias_hh is None else weights.bias_ih + weights.bias_hh

    def _project(self, x: Array, weights: _Weights) -> Array:
        """The part of the gates that does not depend on the state, with a column for each token or row of `x`."""
        bias = self._input_bias(weights)
        if not xp.isdtype(x.dtype, "integral"):
            return _plus_bias(weights.weight_ih @ _columns(x), bias)
        tokens = xp.reshape(checks.indices_below(type(self).__name__, "tokens", x, self.input_size), (x.size,))
        if self.input_size > _SMALL_VOCABULARY:
            return _plus_bias(xp.take(weights.weight_ih, tokens, axis=1), bias)
        one_hot = xp.arange(self.input_size, device=x.device)[:, None] == tokens
        return _plus_bias(weights.weight_ih @ xp.astype(one_hot, weights.weight_ih.dtype), bias)

    def _step(self, projected: Array, state: State, weights: _Weights) -> State:
        raise NotImplementedError

    def _initial(self, hx: Any, shape: tuple[int, ...], like: Array) -> State:
        name = type(self).__name__
        if hx is None:
            return (xp.zeros(shape, dtype=like.dtype, device=like.device),) * self._state_count
        if self._state_count == 2 and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError(f"{name}: hx must be a pair (h, c), got {type(hx).__name__}.")
        state = tuple(hx) if self._state_count == 2 else (hx,)
        for part in state:
            checks.has_shape(name, "hx", checks.real(name, "hx", part), shape)
        return state


class _Elman(_Recurrent):
    nonlinearity: Activation

    def _step(self, projected: Array, state: State, weights: _Weights) -> State:
        function = activation(type(self).__name__, "nonlinearity", self.nonlinearity)
        total = projected + weights.weight_hh @ state[0]
        # A function of the user's may work along the features, which it expects last.
        return (function(total) if isinstance(self.nonlinearity, str) else function(total.T).T,)


class _Gated(_Recurrent):
    _gate_count = 3

    def _input_bias(self, weights: _Weights) -> Array | None:
        return weights.bias_ih  # the reset gate scales the other one

    def _step(self, projected: Array, state: State, weights: _Weights) -> State:
        reset_x, update_x, new_x = _gates(projected, 3)
        reset_h, update_h, new_h = _gates(_plus_bias(weights.weight_hh @ state[0], weights.bias_hh), 3)
        new = xp.tanh(new_x + _opening(reset_x + reset_h) * new_h)
        return (new + _opening(update_x + update_h) * (state[0] - new),)


class _LongShortTerm(_Recurrent):
    _gate_count = 4
    _state_count = 2

    def _step(self, projected: Array, state: State, weights: _Weights) -> State:
        admit, forget, new, emit = _gates(projected + weights.weight_hh @ state[0], 4)
        cell = _opening(forget) * state[1] + _opening(admit) * xp.tanh(new)
        return _opening(emit) * xp.tanh(cell), cell


class _Cell(_Recurrent):
    weight_ih: Array
    weight_hh: Array
    bias_ih: Array | None
    bias_hh: Array | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        rng: Rng = None,
    ) -> None:
        self._set_sizes(input_size, hidden_size, bias)
        self._add_weights(Initializer(type(self).__name__, rng, dtype, device), self.input_size)

    def forward(self, input: Array, hx: Any = None) -> Any:
        """The next state. `input` is (N, input_size), or (N,) integer tokens that stand for one-hot rows.

        `hx` is (N, hidden_size), and zeros by default. N may be left out of both.
        """
        weights, leading = self._weights(), self._leading_shape(input)
        state = self._initial(hx, (*leading, self.hidden_size), weights.weight_hh)
        state = self._step(self._project(input, weights), tuple(map(_columns, state)), weights)
        state = tuple(_rows(part, leading) for part in state)
        return state if self._state_count == 2 else state[0]


class RNNCell(_Elman, _Cell):
    """``nonlinearity(input @ weight_ih.T + bias_ih + hx @ weight_hh.T + bias_hh)``.

    `nonlinearity` is ``"tanh"``, ``"sigmoid"``, ``"relu"``, ``"leaky_relu"`` or a function.

    Examples
    --------
    >>> xp.nn.RNNCell(26, 8, rng=0)(xp.asarray([7, 4, 11])).shape
    (3, 8)
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Activation = "tanh",
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        rng: Rng = None,
    ) -> None:
        activation("RNNCell", "nonlinearity", nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype, rng=rng)
        self.nonlinearity = nonlinearity


class GRUCell(_Gated, _Cell):
    """One step of a gated recurrent unit. The weights stack the reset, update and new gates."""


class LSTMCell(_LongShortTerm, _Cell):
    """One step of an LSTM, on a state ``(h, c)``. The weights stack the input, forget, cell and output gates."""


class _Stack(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        rng: Rng = None,
        dtype: DType | None = None,
        device: Device | str | None = None,
    ) -> None:
        name = type(self).__name__
        self._set_sizes(input_size, hidden_size, bias)
        self.num_layers = checks.integer(name, "num_layers", num_layers, 1)
        self.batch_first = checks.flag(name, "batch_first", batch_first)
        self.dropout = checks.setting(name, "dropout", dropout, "[0, 1]")
        self.bidirectional = checks.flag(name, "bidirectional", bidirectional)
        make = Initializer(name, rng, dtype, device)
        for layer in range(self.num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                self._add_weights(make, len(suffixes) * self.hidden_size if layer else self.input_size, suffix)
        if self.dropout:
            self.rng = make.generator()

    def _suffixes(self, layer: int) -> tuple[str, ...]:
        return (f"_l{layer}", f"_l{layer}_reverse")[: 1 + self.bidirectional]

    def forward(self, input: Array, hx: Any = None, lengths: Any = None) -> tuple[Array, Any]:
        """Run over sequences. Gives the last layer's output at each step, and every layer's final state.

        Parameters
        ----------
        input
            Shape (L, N, input_size), or (L, N) integer tokens that stand for one-hot rows. With `batch_first`, N comes
            first here and in the output. N may be left out everywhere.
        hx
            Shape (num_layers * directions, N, hidden_size), and zeros by default. An LSTM takes a pair of them.
        lengths
            N integers from 0 to L. Past its length a sequence's input is not read, its output is zero, and its state
            stays as it is.
        """
        leading = self._leading_shape(input)
        if len(leading) not in (1, 2):
            raise ValueError(
                f"{type(self).__name__}: the input must be (L, N, input_size), or (L, N) integer tokens, got shape "
                f"{input.shape}."
            )
        swap = self.batch_first and len(leading) == 2
        x = xp.moveaxis(input, 0, 1) if swap else input
        leading = x.shape[: len(leading)]
        shape = (self.num_layers * (1 + self.bidirectional), *leading[1:], self.hidden_size)
        initial = zip(*map(xp.unstack, self._initial(hx, shape, self._weights("_l0").weight_hh)))
        valid = None
        if lengths is not None:
            valid = self._valid_steps(lengths, leading, x.device)
            x = xp.where(valid[..., 0] if x.ndim == len(leading) else valid, x, 0)
        finals = []
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout:
                x = dropped(x, self.dropout, self.rng)
            runs = [
                self._run(x, next(initial), self._weights(suffix), valid, bool(backwards))
                for backwards, suffix in enumerate(self._suffixes(layer))
            ]
            x = xp.concat([output for output, _ in runs], axis=-1) if self.bidirectional else runs[0][0]
            finals += [state for _, state in runs]
        final = tuple(xp.stack(parts) for parts in zip(*finals))
        return xp.moveaxis(x, 0, 1) if swap else x, final if self._state_count == 2 else final[0]

    def _valid_steps(self, lengths: Any, leading: tuple[int, ...], device: Device) -> Array:
        """A mask of shape (L, N, 1)."""
        name, steps = type(self).__name__, leading[0]
        given = checks.array(name, "lengths", xp.asarray(lengths, device=device), "integral")
        checks.has_shape(name, "lengths", given, leading[1:], ", one for each sequence")
        given = checks.indices_below(name, "lengths", given, steps + 1)
        return xp.reshape(xp.arange(steps, device=device), (steps,) + (1,) * len(leading)) < given[..., None]

    def _run(
        self, x: Array, state: State, weights: _Weights, valid: Array | None, backwards: bool
    ) -> tuple[Array, State]:
        """One layer in one direction."""

        def step(_: loops.Scalar, state: State, projected: Array, is_valid: loops.Scalar = True) -> tuple[State, State]:
            state = loops.chosen(is_valid, self._step(projected, state, weights), state)
            return state, state[:1]

        steps, batch, projected = x.shape[0], state[0].shape[:-1], self._project(x, weights)
        if not steps:
            return _rows(projected[: self.hidden_size, :], (0, *batch)), state
        by_step = xp.moveaxis(xp.reshape(projected, (projected.shape[0], steps, math.prod(batch))), 1, 0)
        xs = [by_step] if valid is None else [by_step, valid[..., 0]]
        state, (output,) = loops.scan(step, tuple(map(_columns, state)), steps, xs, backwards)
        output = xp.reshape(output.mT, (steps, *batch, self.hidden_size))
        return output if valid is None else xp.where(valid, output, 0.0), tuple(_rows(part, batch) for part in state)


class RNN(_Elman, _Stack):
    """Stacked `RNNCell` layers over sequences, with `dropout` between them. See `forward` for the shapes."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Activation = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        rng: Rng = None,
        dtype: DType | None = None,
        device: Device | str | None = None,
    ) -> None:
        activation("RNN", "nonlinearity", nonlinearity)
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *options, rng=rng, dtype=dtype, device=device)
        self.nonlinearity = nonlinearity


class GRU(_Gated, _Stack):
    """Stacked `GRUCell` layers over sequences, with `dropout` between them. See `forward` for the shapes."""


class LSTM(_LongShortTerm, _Stack):
    """Stacked `LSTMCell` layers over sequences, with `dropout` between them. See `forward` for the shapes.

    Examples
    --------
    >>> output, (h, c) = xp.nn.LSTM(3, 8, num_layers=2, rng=0)(xp.ones((5, 4, 3)), lengths=[5, 2, 3, 1])
    >>> output.shape, h.shape
    ((5, 4, 8), (2, 4, 8))
    """

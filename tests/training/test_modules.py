import copy
import dataclasses
import math
import pickle

import numpy as np
import pytest

import xparray as xp
from tests.training.support import DEVICES, assert_close, host, normal, snapshot
from xparray import nn, optim


class Tied(nn.Module):
    """A language model with tied weights, a buffer, dropout and a list of layers."""

    def __init__(self, **options):
        self.table = nn.Embedding(6, 4, **options)
        self.blocks = [nn.LayerNorm(4, **options), nn.Dropout(0.25, **options)]
        self.head = nn.Linear(4, 6, **options)
        self.head.weight = self.table.weight
        self.register_buffer("calls", xp.zeros_like(self.head.bias[0]))

    def forward(self, tokens):
        self.calls += 1.0
        x = self.table(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def train_step(model, opt, tokens):
    loss, grads = xp.value_and_grad(lambda m: nn.cross_entropy(m(tokens), tokens))(model)
    opt.step(model, grads)
    return loss


def trained(step, device="cpu", dtype=None):
    model = Tied(rng=0, device=device, dtype=dtype)
    opt = optim.Adam(model, 0.05)
    losses = [host(step(model, opt, xp.arange(size, device=device))) for size in (6, 6, 6, 1)]
    return np.concatenate([losses, host(model.head.weight).ravel(), [host(model.calls)]])


@pytest.mark.parametrize("device", DEVICES[1:])
def test_one_source_trains_on_every_device(device):
    assert_close(trained(train_step, device, xp.float32), trained(train_step, "cpu", xp.float32), 1e-6)


def test_jitted_training_is_eager_training_even_with_a_short_last_batch():
    eager = trained(train_step)
    assert_close(trained(xp.jit(train_step)), eager)
    assert eager[-1] == 4


def test_leaves_are_arrays_and_gradients_are_modules():
    model = nn.MLP([2, 3, 1], bias=False, rng=0)
    assert [leaf.shape for leaf in xp.tree.leaves(model)] == [(3, 2), (1, 3)]
    grads = xp.grad(lambda m: xp.sum(m(xp.ones(2))))(model)
    moved = xp.tree.map(lambda p, g: p - g, model, grads)
    assert type(moved) is nn.MLP and moved[0].bias is None and len(moved[1:]) == 2
    assert_close(moved[2].weight, model[2].weight - grads[2].weight)


def test_dataclass_modules():
    @dataclasses.dataclass
    class Power(nn.Module):
        base: xp.Array
        exponent: int = 2

        def forward(self):
            return self.base**self.exponent

    assert float(xp.grad(lambda m: m())(Power(xp.asarray(3.0))).base) == 6


def test_state_dict_and_parameters():
    model = Tied(rng=0)
    names = ["table.weight", "blocks.0.weight", "blocks.0.bias", "head.weight", "head.bias", "calls"]
    assert list(model.state_dict()) == names
    assert [name for name, _ in model.named_parameters()] == [*names[:3], "head.bias"]
    assert "Linear(in_features=4, out_features=6, weight=float64[6, 4], bias=float64[6])" in repr(model)
    assert [line[:4] for line in repr(nn.MLP([1, 1, 1])).splitlines()[1:-1]] == ["  0=", "  1=", "  2="]


def test_load_state_dict_converts_and_keeps_ties():
    model, source = Tied(rng=0, device="sim:float32"), Tied(rng=1)
    model.load_state_dict({name: host(array) for name, array in source.state_dict().items()})
    assert model.head.weight is model.table.weight and model.head.weight.dtype == xp.float32
    assert_close(model.head.weight, source.head.weight, 1e-6)
    assert model.head.load_state_dict({"bias": xp.ones(6), "other": 0}, strict=False) == (["weight"], ["other"])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"calls": xp.ones(2)}, ValueError, "calls has shape"),
        ({"calls": xp.asarray(1j)}, TypeError, "calls has dtype"),
        ({"calls": "one"}, TypeError, "calls cannot be read"),
        ({"extra": xp.ones(2)}, ValueError, "unexpected keys .'extra'"),
        ({"head.weight": xp.ones((6, 4))}, ValueError, "tied"),
    ],
)
def test_a_bad_state_dict_changes_nothing(changes, error, message):
    model = Tied(rng=0)
    before = snapshot(model)
    with pytest.raises(error, match=message):
        model.load_state_dict(Tied(rng=1).state_dict() | changes)
    assert snapshot(model) == before


def test_a_tied_weight_is_updated_once_by_the_sum():
    model, tokens = Tied(rng=0).eval(), xp.arange(6)
    untied = xp.tree.map(lambda leaf: xp.asarray(leaf, copy=True), model)
    grads = xp.grad(lambda m: nn.cross_entropy(m(tokens), tokens))(untied)
    train_step(model, optim.SGD(model, 0.5), tokens)
    assert_close(model.table.weight, untied.table.weight - 0.5 * (grads.table.weight + grads.head.weight))


def test_frozen_parameters_and_buffers_are_not_trained():
    model = Tied(rng=0)
    opt = optim.AdamW(model, 0.1, weight_decay=0.5)
    model.table.freeze()
    model.freeze("blocks.0.bias")
    grads = xp.grad(lambda m: xp.sum(m(xp.arange(6))))(model)
    assert list(grads.state_dict()) == ["blocks.0.weight", "head.bias"]

    def changed():
        before = {name: host(array) for name, array in model.state_dict().items()}
        opt.step(model, xp.tree.map(lambda x: xp.ones_like(x) if x.dtype == xp.float64 else None, model))
        return [name for name, array in model.state_dict().items() if (host(array) != before[name]).any()]

    assert changed() == ["blocks.0.weight", "head.bias"]
    model.unfreeze()
    assert changed() == list(model.state_dict())[:-1]
    with pytest.raises(ValueError, match="no parameter 'tab'"):
        model.freeze("tab")


def test_to_device_keeps_ties_and_is_all_or_nothing():
    model = Tied(rng=0)
    head = model.head
    with pytest.raises(ValueError, match="no float64"):
        model.to_device("sim:float32")
    assert {str(leaf.device) for leaf in xp.tree.leaves(model)} == {"cpu"}
    assert model.to_device("sim:gpu").head is head and head.weight is model.table.weight
    assert {str(leaf.device) for leaf in xp.tree.leaves(model)} == {"sim:gpu"}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copies_train_alike_and_apart(duplicate):
    model = Tied(rng=0)
    original = model, optim.Adam(model, schedule=optim.Warmup(3)), nn.MLP([1, 1, 1])
    copied = duplicate(original)
    assert float(train_step(*copied[:2], xp.arange(6))) == float(train_step(*original[:2], xp.arange(6)))
    assert snapshot(copied) == snapshot(original)
    assert b"nn._" not in pickle.dumps(original) and b"optim._" not in pickle.dumps(original)


def test_dropout():
    layer, x = nn.Dropout(0.25, rng=0), xp.ones(4000)
    call = xp.jit(lambda layer, x: layer(x))
    first, second = host(call(layer, x)), host(call(layer, x))
    assert set(first) == {0, 1 / 0.75} and abs(first.mean() - 1) < 0.03 and (first != second).any()
    assert (host(call(layer.eval(), x)) == 1).all()
    assert not host(nn.Dropout(1.0)(x)).any()
    stack = nn.GRU(2, 3, 2, dropout=0.5, rng=0)
    assert snapshot(stack(normal(4, 2))) != snapshot(stack(normal(4, 2)))
    assert snapshot(stack.eval()(normal(4, 2))) == snapshot(stack(normal(4, 2)))


def test_dendritic_against_loops():
    layer, x = nn.Dendritic(3, 2, 4, "tanh", nn.sigmoid, rng=0), normal(5, 3)
    w, b, soma, soma_bias = map(host, layer.parameters())
    expected = [
        [1 / (1 + math.exp(-soma_bias[u] - sum(soma[u, k] * math.tanh(w[u, k] @ row + b[u, k]) for k in range(4))))
         for u in range(2)]
        for row in host(x)
    ]  # fmt: skip
    assert_close(layer(x), expected)
    nudged = xp.tree.map(lambda p: p + 1e-7, layer)
    slope = sum(float(xp.sum(g)) for g in xp.tree.leaves(xp.grad(lambda m: xp.sum(m(x)))(layer)))
    assert slope == pytest.approx(float(xp.sum(nudged(x) - layer(x))) / 1e-7, rel=1e-5)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "relu", "leaky_relu"])
def test_rnn_cell_takes_tokens_for_one_hot_rows(name):
    cell, tokens, h = nn.RNNCell(5, 3, nonlinearity=name, rng=0), xp.asarray([4, 0], dtype=xp.uint8), normal(2, 3)
    rows = xp.take(xp.eye(5), tokens, axis=0)
    expected = getattr(nn, name)(rows @ cell.weight_ih.T + cell.bias_ih + h @ cell.weight_hh.T + cell.bias_hh)
    assert_close(cell(tokens, h), expected)
    assert_close(cell(rows, h), expected)


@pytest.mark.parametrize("vocabulary", [5, 600])
@pytest.mark.parametrize("layer", [nn.GRUCell, nn.LSTM])
def test_tokens_give_the_gradient_of_one_hot_rows(layer, vocabulary):
    model, tokens = layer(vocabulary, 3, rng=0), xp.asarray([[vocabulary - 1, 0], [2, 0]])
    gradient = xp.value_and_grad(lambda m, x: xp.sum(xp.tree.leaves(m(x))[0] ** 2))
    rows = xp.astype(tokens[..., None] == xp.arange(vocabulary), xp.float64)
    for ours, other in zip(xp.tree.leaves(gradient(model, tokens)), xp.tree.leaves(gradient(model, rows))):
        assert_close(ours, other)


def test_a_nonlinearity_of_ones_own_gets_the_features_last():
    output, _ = nn.RNN(2, 3, nonlinearity=nn.softmax, rng=0)(normal(4, 5, 2))
    assert_close(xp.sum(output, axis=-1), np.ones((4, 5)))


def every_layer(device):
    """The loss and the clipped, scheduled, lazy update of a model that uses each kind of layer."""
    options = {"rng": 0, "dtype": xp.float32, "device": device}
    model = nn.Module()
    model.table = nn.Embedding(7, 3, 0, sparse=True, **options)
    model.stack = nn.LSTM(3, 2, 2, dropout=0.2, bidirectional=True, **options)
    model.cells = [nn.RNNCell(7, 4, nonlinearity="leaky_relu", **options), nn.GRUCell(4, 4, **options)]
    model.head = nn.Sequential(nn.LayerNorm(4, **options), nn.Dendritic(4, 7, 2, **options), nn.normalize)
    opt = optim.RMSprop(model, eps=1e-2, centered=True, lazy=True, skip_nonfinite=True, schedule=optim.Warmup(2))

    def loss(m, tokens):
        output, _ = m.stack(m.table(tokens), lengths=[2, 1])
        logits = m.head(m.cells[1](output[0, ...], m.cells[0](tokens[1, :])))
        return nn.cross_entropy(logits, tokens[0, :], xp.ones(7, dtype=xp.float32, device=device))

    def step(model, opt, tokens):
        value, grads = nn.value_and_grad(loss)(model, tokens)
        opt.step(model, optim.clip_by_global_norm(grads, 0.1))
        return value

    return step, model, opt, xp.asarray([[1, 6], [6, 0]], device=device)


@pytest.mark.parametrize(
    ("device", "wrap"),
    [*[(device, lambda f: f) for device in DEVICES[1:]], ("sim:float32", xp.jit), ("sim:lazy", xp.jit)],
)
def test_every_layer_trains_on_every_device(device, wrap):
    (step, *ours), (reference_step, *reference) = every_layer(device), every_layer("cpu")
    step = wrap(step)
    for _ in range(2):
        assert_close(step(*ours), reference_step(*reference), 1e-5)
    for name, array in reference[0].state_dict().items():
        assert_close(ours[0].state_dict()[name], array, 1e-5)


def test_padding_is_never_read():
    layer, lengths = nn.LSTM(3, 2, batch_first=True, rng=0), xp.asarray([2, 0, 3])
    tokens = xp.asarray([[1, 2, -1], [9, 9, 9], [0, 2, 2]])
    rows = xp.where(
        ((tokens < 0) | (tokens > 2))[..., None], xp.nan, xp.astype(tokens[..., None] == xp.arange(3), xp.float64)
    )
    run = xp.value_and_grad(
        lambda m, x: (lambda y, state: (xp.sum(y), (y, state)))(*m(x, lengths=lengths)), has_aux=True
    )
    from_tokens = xp.jit(run)(layer, tokens)
    for ours, other in zip(xp.tree.leaves(from_tokens), xp.tree.leaves(run(layer, rows))):
        assert np.isfinite(host(other)).all()
        assert_close(ours, other)
    output, (h, _) = from_tokens[0][1]
    assert not host(output)[1].any() and not host(h)[0, 1].any()
    assert_close(h[0, 0, :], output[0, 1, :])


def test_empty_batches_and_sequences():
    assert nn.MLP([3, 4, 2])(xp.ones((0, 3))).shape == (0, 2)
    assert nn.Embedding(3, 2)(xp.zeros((0, 4), dtype=xp.int64)).shape == (0, 4, 2)
    assert nn.GRU(3, 2)(xp.ones((0, 4, 3)))[0].shape == (0, 4, 2)
    assert nn.GRU(3, 2)(xp.ones((4, 0, 3)))[0].shape == (4, 0, 2)
    assert nn.softmax(xp.ones((2, 0))).shape == (2, 0)
    assert float(nn.cross_entropy(xp.ones((0, 3)), xp.zeros(0, dtype=xp.int64), reduction="sum")) == 0


def test_cross_entropy_in_float32_extremes():
    logits = xp.asarray([[1e4, -1e4, -xp.inf]], dtype=xp.float32)
    loss, grad = xp.value_and_grad(nn.cross_entropy)(logits, xp.asarray([1], dtype=xp.uint8))
    assert float(loss) == 2e4 and host(grad).tolist() == [[1, -1, 0]]
    loss, grad = xp.value_and_grad(nn.cross_entropy)(logits, xp.asarray([-100]))
    assert math.isnan(float(loss)) and not host(grad).any()
    assert_close(nn.normalize(xp.asarray([[3e30, 4e30]], dtype=xp.float32)), [[0.6, 0.8]], 1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["eager", "jit"])
def test_a_bad_label_stops_the_step_before_any_update(wrap):
    model = nn.Linear(2, 3, rng=0)
    opt = optim.SGD(model, 0.1)
    step = wrap(lambda m, opt, y: opt.step(m, xp.grad(lambda m: nn.cross_entropy(m(xp.ones((1, 2))), y))(m)))
    step(model, opt, xp.asarray([2]))
    before = snapshot((model, opt))
    for label in (3, -1):
        with pytest.raises(ValueError, match="label is out of range"):
            step(model, opt, xp.asarray([label]))
    assert snapshot((model, opt)) == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Linear(0, 2), ValueError, "in_features must be at least 1"),
        (lambda: nn.Linear(2, 2.0), TypeError, "out_features must be an integer"),
        (lambda: nn.Linear(2, 2, dtype=xp.int32), TypeError, "dtype"),
        (lambda: nn.Linear(2, 2, rng=np.random.default_rng(0)), TypeError, "rng must be"),
        (lambda: nn.Linear(2, 2)(xp.ones(3)), ValueError, "last axis must have size 2"),
        (lambda: nn.Linear(2, 2)(np.ones(2)), TypeError, "xp.asarray"),
        (lambda: nn.Embedding(2, 2)(xp.asarray([-1])), ValueError, "from 0 to 1"),
        (lambda: nn.Embedding(2, 2)(xp.ones(1)), TypeError, "integral"),
        (lambda: nn.Embedding(2, 2, 2), ValueError, "padding_idx"),
        (lambda: nn.Dropout(1.5), ValueError, "p must be in"),
        (lambda: nn.Dropout(0.5)(xp.ones(1, device="sim:gpu")), ValueError, "model.to_device"),
        (lambda: nn.LayerNorm(3, bias=xp.float32), TypeError, "bias must be True or False"),
        (lambda: nn.cross_entropy(xp.ones((2, 2)), xp.eye(2)), TypeError, "not one-hot"),
        (lambda: nn.LayerNorm(3)(xp.ones((3, 1))), ValueError, "must end in"),
        (lambda: nn.Sequential(nn.ReLU), TypeError, "layer 0"),
        (lambda: nn.MLP([3]), ValueError, "sizes"),
        (lambda: nn.RNN(2, 2, nonlinearity="gelu"), ValueError, "nonlinearity"),
        (lambda: nn.RNNCell(2, 2)(xp.asarray([2])), ValueError, "tokens must be from 0 to 1"),
        (lambda: nn.GRUCell(2, 2)(xp.ones((3, 2)), xp.ones((1, 2))), ValueError, "hx must have shape"),
        (lambda: nn.LSTM(2, 2)(xp.ones((3, 2)), xp.ones((1, 2))), TypeError, "pair"),
        (lambda: nn.GRU(2, 2)(xp.ones(2)), ValueError, "input must be"),
        (lambda: nn.GRU(2, 2)(xp.ones((3, 1, 2)), lengths=[4]), ValueError, "from 0 to 3"),
        (lambda: nn.GRU(2, 2)(xp.ones((3, 1, 2)), lengths=[1, 1]), ValueError, "one for each sequence"),
        (lambda: nn.softmax(xp.ones(2), 1), ValueError, "dim=1"),
        (lambda: nn.mse_loss(xp.ones((2, 1)), xp.ones(2)), ValueError, "wrong pairs"),
        (lambda: nn.mse_loss(xp.ones(2), xp.ones(2), reduction="max"), ValueError, "reduction"),
        (lambda: nn.cross_entropy(xp.ones((2, 3)), xp.arange(3)), ValueError, "classes are axis 1"),
        (lambda: nn.cross_entropy(xp.ones((2, 3)), xp.arange(2), xp.ones(2)), ValueError, "weight must have shape"),
        (lambda: nn.Module()(), NotImplementedError, "forward"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("padding", [-xp.inf, xp.inf, xp.nan])
def test_an_ignored_sample_has_no_gradient_whatever_its_logits(padding):
    logits, labels = xp.asarray([[0.0, 0.0], [padding, padding]]), xp.asarray([1, -100])
    gradient = xp.grad(nn.cross_entropy)
    for function in (gradient, xp.jit(gradient)):
        xp.testing.assert_close(function(logits, labels), xp.asarray([[0.5, -0.5], [0.0, 0.0]]))

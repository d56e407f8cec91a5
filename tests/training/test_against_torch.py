"""Outputs, gradients and optimizer trajectories in float64, against PyTorch."""

import numpy as np
import pytest

import xparray as xp
from tests.training.reference import compare, tensor, torch
from tests.training.support import assert_close, host, normal
from xparray import nn, optim

TOKENS = xp.asarray([[1, 0, 4], [4, 4, 2]])
LAYERS = [
    ("Linear", (3, 4), [normal(5, 3)]),
    ("Linear", (3, 4, False), [normal(2, 5, 3)]),
    ("Linear", (3, 4), [normal(3)]),
    ("Embedding", (5, 3), [TOKENS]),
    ("Embedding", (5, 3, -1), [TOKENS]),
    ("LayerNorm", (3,), [normal(5, 3)]),
    ("LayerNorm", ((5, 3), 1e-2, True, False), [normal(2, 5, 3)]),
    ("LayerNorm", (3, 1e-5, False), [normal(3)]),
    ("LeakyReLU", (0.2,), [normal(3)]),
    ("RNNCell", (3, 4), [normal(2, 3), normal(2, 4)]),
    ("RNNCell", (3, 4, False, "relu"), [normal(3), normal(4)]),
    ("GRUCell", (3, 4), [normal(2, 3), normal(2, 4)]),
    ("LSTMCell", (3, 4), [normal(2, 3), (normal(2, 4), normal(2, 4, seed=2))]),
    ("RNN", (3, 4, 2, "relu"), [normal(6, 2, 3)]),
    ("RNN", (3, 4), [normal(6, 3), normal(1, 4)]),
    ("GRU", (3, 4, 2, True, True, 0.0, True), [normal(2, 6, 3), normal(4, 2, 4)]),
    ("GRU", (3, 4, 1, False), [normal(1, 1, 3)]),
    ("LSTM", (3, 4, 2), [normal(6, 2, 3), (normal(2, 2, 4), normal(2, 2, 4, seed=2))]),
    ("LSTM", (3, 4, 1, True, True), [normal(6, 3)]),
]


@pytest.mark.parametrize(("name", "arguments", "inputs"), LAYERS)
def test_layers(name, arguments, inputs):
    torch.manual_seed(0)
    compare(getattr(nn, name)(*arguments), getattr(torch.nn, name)(*arguments), *inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_load(dtype):
    ours, theirs = nn.Linear(3, 2), torch.nn.Linear(3, 2, dtype=dtype)
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours.weight, theirs.weight.double(), 0)


def test_mlp():
    layers = torch.nn.Linear(3, 5), torch.nn.ReLU(), torch.nn.Dropout(0.5), torch.nn.Linear(5, 2)
    compare(nn.MLP([3, 5, 2], dropout=0.5).eval(), torch.nn.Sequential(*layers).eval(), normal(4, 3))


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_lengths_are_packed_sequences(name):
    lengths, utils = [3, 6, 1], torch.nn.utils.rnn

    class Ours(getattr(nn, name)):
        def forward(self, x):
            return super().forward(x, lengths=lengths)

    class Theirs(getattr(torch.nn, name)):
        def forward(self, x):
            output, state = super().forward(utils.pack_padded_sequence(x, lengths, enforce_sorted=False))
            return utils.pad_packed_sequence(output)[0], state

    compare(Ours(3, 4, 2, bidirectional=True), Theirs(3, 4, 2, bidirectional=True), normal(6, 3, 3))


@pytest.mark.parametrize(
    ("name", "options"),
    [("relu", {}), ("leaky_relu", {}), ("sigmoid", {}), ("tanh", {}), ("softmax", {"dim": 0}),
     ("log_softmax", {"dim": -1}), ("normalize", {}), ("normalize", {"p": 1, "dim": 0}), ("normalize", {"p": 3}),
     ("normalize", {"eps": 2.0})],
)  # fmt: skip
def test_functions(name, options):
    x = xp.concat([normal(3, 4), xp.asarray([[0.0, 0.0, 0.0, 0.0], [1e4, -1e4, 0.0, 40.0]])])
    compare(lambda x: getattr(nn, name)(x, **options), lambda x: getattr(torch.nn.functional, name)(x, **options), x)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(7, 4), (1, 4), (2, 4, 3, 5), (4,)])
def test_losses(shape, reduction):
    functional = torch.nn.functional
    labels = xp.asarray(np.random.default_rng(0).integers(4, size=shape[:1] + shape[2:] if len(shape) > 1 else ()))
    weight = xp.asarray([0.5, 2.0, 0.0, 1.5])
    for scale, weights, ignored in [(1.0, None, -100), (1e4, weight, 1)]:
        options = {"ignore_index": ignored, "reduction": reduction}
        their_weights = None if weights is None else torch.tensor(host(weights))
        compare(
            lambda x, y: nn.cross_entropy(x, y, weights, **options),  # noqa: B023
            lambda x, y: functional.cross_entropy(x, y, their_weights, **options),  # noqa: B023
            normal(*shape) * scale,
            labels,
        )
    compare(
        lambda x, y: nn.mse_loss(x, y, reduction=reduction),
        lambda x, y: functional.mse_loss(x, y, reduction=reduction),
        normal(*shape),
        normal(*shape, seed=3),
    )


@pytest.mark.parametrize("name", ["Linear", "Embedding", "GRUCell", "LSTM"])
def test_initialisation(name):
    torch.manual_seed(0)
    sizes = 100, 400 if name == "Linear" else 64
    ours, theirs = getattr(nn, name)(*sizes, rng=0), getattr(torch.nn, name)(*sizes).state_dict()
    for key, array in ours.state_dict().items():
        assert host(array).std() == pytest.approx(host(theirs[key]).std(), rel=0.15)
        assert abs(host(array)).max() == pytest.approx(
            abs(host(theirs[key])).max(), rel=0.3 if name == "Embedding" else 0.03
        )


OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "centered": True, "momentum": 0.5, "weight_decay": 0.1, "eps": 1e-3}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.9), "weight_decay": 0.1, "amsgrad": True, "eps": 1e-3}),
    ("Adam", {"nesterov": True, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"nesterov": True}),
]


@pytest.fixture
def double_by_default():
    """PyTorch keeps NAdam's product of momenta in its default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_100_steps(name, options, double_by_default):
    params = [normal(3, 2), normal(seed=1), normal(2, seed=2) + 1j * normal(2, seed=3)]
    tensors = [tensor(each) for each in params]
    ours = getattr(optim, name)(params, lr=0.01, **options)
    if name != "SGD" and options.get("nesterov"):
        theirs = torch.optim.NAdam(
            tensors, 0.01, weight_decay=ours.weight_decay, decoupled_weight_decay=name == "AdamW"
        )
    else:
        theirs = getattr(torch.optim, name)(tensors, lr=0.01, **options)
    for step in range(100):
        grads = [each + normal(*each.shape, seed=step) for each in params]
        for each in tensors:
            each.grad = each.detach() + torch.tensor(host(normal(*each.shape, seed=step)))
        if step % 7 == 0:
            grads[1] = tensors[1].grad = None
        ours.step(params, grads)
        theirs.step()
    for each, reference in zip(params, tensors):
        assert_close(each, reference)


def test_100_lazy_steps_are_sparse_adam():
    """`SparseAdam` leaves the bias correction out of `eps`, unlike PyTorch's own `Adam`, so `eps` is tiny here."""
    ours, theirs = nn.Embedding(20, 3, sparse=True), torch.nn.Embedding(20, 3, sparse=True).double()
    ours.load_state_dict(theirs.state_dict())
    opt = optim.Adam(ours, 0.01, eps=1e-30, lazy=True, schedule=optim.StepDecay(30, 0.5))
    their_opt = torch.optim.SparseAdam(theirs.parameters(), 0.01, eps=1e-30)
    schedule = torch.optim.lr_scheduler.StepLR(their_opt, 30, 0.5)
    for tokens in xp.unstack(xp.random.default_rng(0).integers(20, size=(100, 6))):
        opt.step(ours, nn.value_and_grad(lambda m, x: xp.sum(xp.sin(m(x))))(ours, tokens)[1])
        their_opt.zero_grad()
        theirs(tensor(tokens)).sin().sum().backward()
        their_opt.step()
        schedule.step()
    assert_close(ours.weight, theirs.weight)


def test_100_jitted_training_steps():
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4)).double()
    model = nn.MLP([3, 8, 4], "tanh")
    model.load_state_dict(theirs.state_dict())
    opt, their_opt = (
        optim.AdamW(model, 0.02, schedule=optim.CosineDecay(100)),
        torch.optim.AdamW(theirs.parameters(), 0.02),
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(their_opt, 100)
    x, y = normal(9, 3), xp.arange(9) % 4

    @xp.jit
    def step(model, opt, x, y):
        loss, grads = xp.value_and_grad(lambda m: nn.cross_entropy(m(x), y))(model)
        opt.step(model, grads)
        return loss

    for _ in range(100):
        their_opt.zero_grad()
        loss = torch.nn.functional.cross_entropy(theirs(tensor(x)), tensor(y))
        loss.backward()
        their_opt.step()
        schedule.step()
        assert_close(step(model, opt, x, y), loss)
    for name, reference in theirs.state_dict().items():
        assert_close(model.state_dict()[name], reference)

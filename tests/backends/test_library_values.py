"""On PyTorch, JAX and Dask, the namespace and everything written against it give the CPU's answers.

Each table is sampled, most thinly for JAX, which compiles each op for each shape. LIBRARY_TESTS=all runs every row.
"""

import inspect
import os

import numpy as np
import pytest

import xparray as xp
from conformance.extension_cases import CASES
from tests.backends.support import GRADIENT_ROWS, check_gradient, check_values
from tests.sci.routines import ROUTINES
from xparray import nn, optim

EVERYTHING = os.environ.get("LIBRARY_TESTS") == "all"


def sampled(device, rows, step):
    return list(rows)[:: 1 if EVERYTHING else step // {"jax": 1, "dask": 2, "torch:cpu": 5}[device]]


def assert_as_on_the_cpu(device, function, rtol=1e-9):
    """`function` makes its own arrays, on the default device."""
    expected = xp.tree.leaves(function())
    with xp.default_device(device):
        actual = xp.tree.leaves(function())
    for got, right in zip(actual, expected, strict=True):
        if type(right) is xp.Array:
            assert (str(got.device), got.dtype, got.shape) == (device, right.dtype, right.shape)
            got, right = xp.to_numpy(got), xp.to_numpy(right)
        if np.asarray(right).dtype.kind in "fc":
            np.testing.assert_allclose(got, right, rtol=rtol, atol=1e-12)
        else:
            np.testing.assert_array_equal(got, right)


def test_functions(device, subtests):
    for name in sampled(device, CASES, 30):
        with subtests.test(name):
            check_values(device, name, examples=10 if EVERYTHING else 2)


def test_powers_and_their_logarithms_are_exact(device):
    def results():
        bytes_ = xp.asarray([3, 2, 0], dtype=xp.uint8) ** xp.asarray([200, 64, 128], dtype=xp.uint8)
        logs = xp.log2(xp.asarray([8.0, 0.0, xp.inf])), xp.log10(xp.asarray([1e15, 1e-3, 1.0]))
        return bytes_, 3 ** xp.asarray([70, 2**40 + 1]), xp.asarray(0j) ** 0, [xp.floor(each) for each in logs]

    with np.errstate(divide="ignore"):
        assert_as_on_the_cpu(device, results)


def test_gradients(device, subtests):
    for name, kind in sampled(device, GRADIENT_ROWS, 140):
        with subtests.test(name):
            check_gradient(device, name, kind)


def test_sci(device, subtests):
    for name in sampled(device, ROUTINES, 40):
        with subtests.test(name):
            routine = ROUTINES[name]
            assert_as_on_the_cpu(device, lambda f=routine: f(*f.arrays(device=None)), rtol=1e-6)


def test_special(device, subtests):
    # Some take thousands of ops.
    for name in xp.special.__all__ if EVERYTHING else ["erf", "logsumexp"]:
        function = getattr(xp.special, name)
        count = sum(each.default is each.empty for each in inspect.signature(function).parameters.values())
        with subtests.test(name):
            assert_as_on_the_cpu(device, lambda f=function, n=count: f(*[xp.asarray([0.0, 0.25, 3.0, -40.5])] * n))


DRAWS = {
    "integers": lambda rng: rng.integers(-5, 2**40, 4),
    "random": lambda rng: rng.random(4),
    "normal": lambda rng: rng.normal(1.0, 2.0, 4),
    "permutation": lambda rng: rng.permutation(4),
    "choice": lambda rng: rng.choice(4, 3, p=xp.asarray([0.1, 0.2, 0.3, 0.4])),
    "exponential": lambda rng: rng.exponential(2.0, 4),
    "categorical": lambda rng: rng.categorical(xp.asarray([0.0, 1.0, 2.0]), 4),
    "multivariate_normal": lambda rng: rng.multivariate_normal(xp.zeros(2), xp.eye(2), 4),
    "gamma": lambda rng: rng.gamma(0.5, 2.0, 4),
    "beta": lambda rng: rng.beta(0.5, 2.0, 4),
    "poisson": lambda rng: rng.poisson(30.0, 4),
    "binomial": lambda rng: rng.binomial(100, 0.25, 4),
}


def test_a_seed_gives_the_same_numbers(device, subtests):
    for name in sampled(device, DRAWS, 15):
        with subtests.test(name):
            assert_as_on_the_cpu(device, lambda draw=DRAWS[name]: draw(xp.random.default_rng(7)))


# Each model takes a 2 by 2 array to another.
TRAINING = {
    "MLP": (lambda: nn.MLP([2, 2, 2], rng=0), optim.Adam),
    "LayerNorm": (lambda: nn.LayerNorm(2), optim.RMSprop),
    "Dropout": (lambda: nn.Sequential(nn.Linear(2, 2, rng=0), nn.Dropout(rng=1)), optim.AdamW),
    "Embedding": (lambda: nn.Sequential(lambda x: xp.argmax(x, axis=0), nn.Embedding(2, 2, rng=0)), optim.SGD),
    "Dendritic": (lambda: nn.Dendritic(2, 2, 2, rng=0), optim.SGD),
    "GRU": (lambda: nn.Sequential(nn.GRU(2, 2, rng=0), lambda pair: pair[0]), optim.SGD),
    "LSTM": (lambda: nn.Sequential(nn.LSTM(2, 2, rng=0), lambda pair: pair[0]), optim.SGD),
}


@pytest.mark.parametrize("transform", [lambda f: f, xp.jit], ids=["eager", "jit"])
def test_training(device, transform, subtests):
    def step(model, optimizer, x, labels):
        loss, gradient = nn.value_and_grad(lambda model: nn.cross_entropy(model(x), labels))(model)
        optimizer.step(model, gradient)
        return loss

    def train(build, rule):
        model, take = build(), transform(step)
        optimizer = rule(model, lr=0.1)
        return [take(model, optimizer, xp.eye(2), xp.arange(2)) for _ in range(2)], model.state_dict()

    for name in sampled(device, TRAINING, 20):
        with subtests.test(name):
            assert_as_on_the_cpu(device, lambda row=TRAINING[name]: train(*row))


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_pytorch_has_the_wide_unsigned_integers(torch, dtype):
    top = int(np.iinfo(dtype).max)
    values = np.array([0, 1, 3, 63, 64, top // 2, top // 2 + 1, top // 2 + 2, top - 1, top], dtype)

    def results():
        x = xp.asarray(values)
        a, b = x[:, None], x[None, :]
        ordered = [xp.sort(x[::-1]), xp.argmax(x), xp.min(x), xp.searchsorted(x, x), xp.maximum(a, b), a < b]
        with np.errstate(all="ignore"):
            return *ordered, a + b, a * b, a // b, a % b, a**b, a >> b, a << b, xp.sign(x), abs(x), xp.sum(x)

    assert_as_on_the_cpu("torch:cpu", results)

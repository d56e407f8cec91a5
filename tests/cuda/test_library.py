"""Gradients and the routines built on the namespace, on a GPU that is not the default device, against the CPU."""

import inspect

import numpy as np
import pytest

import xparray as xp
from tests.cuda.support import ON_GPU, against_eager, assert_same, compare, require_double
from xparray import checkpoint, extra, nn, optim, random, sci, special

RNG = np.random.default_rng(0)
MATRIX, POINTS, LABELS = RNG.uniform(0.1, 0.9, (6, 6)), RNG.normal(size=(6, 3)), np.array([0, 2, 1, 1, 0, 2])


def gradients(a, x, labels):
    def loss(a, x):
        y = xp.tanh(xp.linalg.solve(a, x))
        y[1:, 0] *= xp.abs(xp.fft.fft(xp.astype(x[1:, 1], xp.complex128)))
        return xp.sum(xp.where(y > 0, y, y * y)) + xp.max(xp.take(xp.sort(x, axis=0), labels, axis=0))

    return xp.value_and_grad(loss, argnums=(0, 1))(a, x), xp.jacobian(xp.cumulative_prod)(x[0, :])


def transforms(a, x, labels):
    def step(carry, row):
        carry = xp.cond(row[0] > 0, lambda: xp.sin(carry + row), lambda: carry)
        return carry, xp.argmax(carry)

    def loss(x):
        shrunk = xp.while_loop(lambda y: xp.sum(y * y) > 1, lambda y: y / 2, x)
        return xp.sum(xp.scan(step, x[0, :], xp.remat(xp.tanh)(shrunk))[0])

    called = extra.callback(np.cos, a, a)
    return xp.grad(loss)(x), xp.jvp(loss, (x,), (x,)), xp.vmap(xp.sort)(x), xp.vmap(lambda i: a[i, i])(labels), called


def extras(a, x, labels):
    extra.check(a > 0, "positive")
    padded = extra.pad(x, 2, mode="reflect")
    scattered = extra.index_add(a, labels, a), extra.index_set(x, labels[:3], 1.0)
    return padded, scattered, extra.einsum("ii,ij->j", a, x), extra.bincount(labels, length=4), extra.erfc(x)


def numerical(a, x, labels):
    ordered = extra.top_k(a, 2, axis=0), extra.quantile(a, [0.2, 0.7], 1), extra.index_min(a, labels, x[:, :1])
    counted = extra.histogram(x, 3), extra.histogram(x, [-1.0, 0.0, 2.0]), extra.interp(x, [-1.0, 1.0], a[0, :2])
    return ordered, counted, extra.solve_triangular(a, x, lower=True), extra.lstsq(x, a)


def special_functions(a, x, labels):
    def call(function):
        needed = [each.name for each in inspect.signature(function).parameters.values() if each.default is each.empty]
        return function(*[labels if name == "n" else (a, a.mT)[at % 2] for at, name in enumerate(needed)])

    return [call(getattr(special, name)) for name in special.__all__]


def random_numbers(a, x, labels):
    rng = random.default_rng(7, device=a.device)
    return rng.random(5), rng.normal(size=(2, 3)), rng.integers(0, 10, 7), rng.permutation(x), rng.choice(6, 3)


def training(a, x, labels):
    def loss(models):
        features = models["recurrent"](xp.stack([x, x * 2]))[0][-1, ...] + models["table"](labels)
        return nn.cross_entropy(models["head"](features), labels)

    with xp.default_device(a.device):
        table = nn.Embedding(3, 4, sparse=True, rng=0)
        models = {"recurrent": nn.LSTM(3, 4, rng=0), "table": table, "head": nn.MLP([4, 5, 3], dropout=0.2, rng=0)}
    optimizer = optim.Adam(models, lr=0.1)

    def step(models, optimizer):
        value, grads = nn.value_and_grad(loss)(models)
        optimizer.step(models, grads)
        return value

    return step(models, optimizer), xp.jit(step)(models, optimizer), models


def science(a, x, labels):
    times = xp.linspace(0, 1, 3, device=a.device)
    return (
        sci.cluster.dbscan(x, 1.5, 2),
        sci.imaging.flat_field(a[None, ...] + 1, a, a + 2),
        sci.imaging.gaussian_heatmap(a[:, :2] * 5, (5, 6), 1.0),
        sci.integrate.odeint(lambda t, y: -y, x, times),
        sci.inverse.landweber(a, x[:, 0], iterations=5),
        sci.nbody.leapfrog(x, x / 2, a[0, :], 0.01, 2),
        sci.ndimage.grey_opening(a, 3),
        [sci.ndimage.gaussian_filter(a, 1), sci.ndimage.correlate(a, x), sci.ndimage.median_filter(a, 6)],
        sci.ndimage.map_coordinates(a, x.mT[:2, :] + 2, order=1, mode="mirror"),
        sci.ndimage.center_of_mass(a, sci.ndimage.label(a > 0.6)[0], [1, 2]),
        sci.spatial.nearest(x, x + 0.5, 2),
        sci.stats.standardize(x),
    )


TRACEABLE = [gradients, transforms, extras, numerical, special_functions, random_numbers]


@pytest.fixture
def last_gpu(cupy):
    """It is not the current one, if there are several. The double sees to it that no other is given work."""
    index, log = cupy.cuda.runtime.getDeviceCount() - 1, [] if ON_GPU else require_double().runtime.log
    log.clear()
    with cupy.cuda.Device(0):
        yield f"cuda:{index}"
    assert {entry.device for entry in log} <= {index}


@pytest.mark.parametrize("program", [*TRACEABLE, training, science])
def test_eagerly(last_gpu, program):
    compare(program, MATRIX, POINTS, LABELS, device=last_gpu, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("program", TRACEABLE)
def test_under_jit(last_gpu, program):
    against_eager(program, MATRIX, POINTS, LABELS, device=last_gpu, rtol=1e-9, atol=1e-12)


def test_a_checkpoint_moves_between_devices(cupy, tmp_path):
    path, model = tmp_path / "model.safetensors", nn.Linear(3, 2, rng=1, device="cuda")
    checkpoint.save(path, model)
    on_cpu = checkpoint.load(path, nn.Linear(3, 2, rng=2))
    assert_same(model, on_cpu)
    assert_same(checkpoint.load(path, nn.Linear(3, 2, rng=3, device="cuda")), on_cpu)

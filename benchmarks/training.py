"""Training steps beside PyTorch and JAX, and random numbers beside NumPy. All steps are float32.

Run as ``python -m benchmarks.training [mlp] [cnn] [lstm] [adam] [rows] [subnormals] [random]``.
"""

import sys
import time
from functools import partial

import numpy as np

import xparray as xp
from benchmarks.timing import medians, print_table
from xparray import nn, optim

LR = 1e-3
SETTLE = 0.15  # long enough for OpenBLAS's and OpenMP's idle threads to stop spinning


def compare_training(label, model, loss, torch_model, torch_loss, jax_loss, x, y):
    """Time a forward pass, a backward pass and Adam, from the same weights, after checking that the losses agree."""
    import jax
    import torch

    weights = {name: tensor.numpy().copy() for name, tensor in torch_model.state_dict().items()}
    model.load_state_dict(weights)
    opt, torch_opt = optim.Adam(model, LR), torch.optim.Adam(torch_model.parameters(), LR)
    torch_batch, jax_batch = (torch.tensor(x), torch.tensor(y)), (jax.numpy.asarray(x), jax.numpy.asarray(y))

    @xp.jit
    def step(model, opt, x, y):
        value, grads = xp.value_and_grad(loss)(model, x, y)
        opt.step(model, grads)
        return value

    def torch_step():
        torch_opt.zero_grad()
        value = torch_loss(torch_model, *torch_batch)
        value.backward()
        torch_opt.step()
        return value.detach()

    @partial(jax.jit, donate_argnums=0)
    def jax_update(state, x, y):
        params, m, v, t = state
        value, grads = jax.value_and_grad(jax_loss)(params, x, y)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
        rate, root = LR / (1 - 0.9**t), jax.numpy.sqrt(1 - 0.999**t)
        params = jax.tree.map(lambda p, m, v: p - rate * m / (jax.numpy.sqrt(v) / root + 1e-8), params, m, v)
        return (params, m, v, t + 1), value

    makers = jax.numpy.array, jax.numpy.zeros_like, jax.numpy.zeros_like
    trained = {name: weights[name] for name, _ in torch_model.named_parameters()}
    jax_state = (*[jax.tree.map(make, trained) for make in makers], jax.numpy.float32(1))

    def jax_step():
        nonlocal jax_state
        jax_state, value = jax.block_until_ready(jax_update(jax_state, *jax_batch))
        return value

    steps = {"xparray": partial(step, model, opt, xp.asarray(x), xp.asarray(y))}
    steps |= {"torch": torch_step, "jax": jax_step}
    first_call, losses = {}, {}
    for name, function in steps.items():
        start = time.perf_counter()
        function()
        first_call[name] = time.perf_counter() - start
        losses[name] = [float(function()) for _ in range(3)]
        np.testing.assert_allclose(losses[name], losses["xparray"], rtol=1e-3)
    ours, by_torch, by_jax = (1e3 * each for each in medians(steps, seconds=0.1, settle=SETTLE).values())
    print_table(
        ["Step", "xparray, ms", "PyTorch eager, ms", "jax.jit, ms", "/ PyTorch", "/ JAX", "First call, s", "JAX's, s"],
        [[label, ours, by_torch, by_jax, ours / by_torch, ours / by_jax, first_call["xparray"], first_call["jax"]]],
    )


def jax_cross_entropy(logits, labels):
    import jax

    return -jax.numpy.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()


def mlp():
    import jax
    import torch
    from torch.nn import Linear, ReLU

    def jax_loss(p, x, y):
        for layer in "02":
            x = jax.nn.relu(x @ p[f"{layer}.weight"].T + p[f"{layer}.bias"])
        return jax_cross_entropy(x @ p["4.weight"].T + p["4.bias"], y)

    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    compare_training(
        "MLP 784-512-512-10, batch 128",
        nn.MLP([784, 512, 512, 10], dtype=xp.float32),
        lambda model, x, y: nn.cross_entropy(model(x), y),
        torch.nn.Sequential(Linear(784, 512), ReLU(), Linear(512, 512), ReLU(), Linear(512, 10)),
        lambda model, x, y: torch.nn.functional.cross_entropy(model(x), y),
        jax_loss,
        rng.standard_normal((128, 784), np.float32),
        rng.integers(10, size=128),
    )


def conv(*arguments, bias=True):
    return "Conv2d", *arguments, 1, 1, bias


def normed(before, after, stride=1):
    return conv(before, after, 3, stride, 1, bias=False), ("BatchNorm2d", after), RELU


RELU, POOL, FLAT = ("ReLU",), ("MaxPool2d", 2), ("Flatten",)
# The shape of an image, and each layer's name and arguments.
CNNS = {
    "16-32, pooled": (
        (1, 28, 28),
        [conv(1, 16, 3, 1, 1), RELU, POOL, conv(16, 32, 3, 1, 1), RELU, POOL, FLAT, ("Linear", 1568, 10)],
    ),
    "32-64-128, batch norm": (
        (3, 32, 32),
        [*normed(3, 32), POOL, *normed(32, 64), POOL, *normed(64, 128), POOL, FLAT, ("Linear", 2048, 10)],
    ),
    "32-64-64, batch norm, strided": (
        (1, 28, 28),
        [*normed(1, 32, 2), *normed(32, 64, 2), *normed(64, 64), ("AdaptiveAvgPool2d", 1), FLAT, ("Linear", 64, 10)],
    ),
}


def jax_cnn_loss(layers, p, x, y):
    """It keeps no running statistics, which is a little less work."""
    import jax

    for at, (name, *arguments) in enumerate(layers):
        weight, bias = p.get(f"{at}.weight"), p.get(f"{at}.bias")
        match name:
            case "Conv2d":
                x = jax.lax.conv_general_dilated(x, weight, [arguments[3]] * 2, [[arguments[4]] * 2] * 2)
            case "BatchNorm2d":
                x = jax.nn.standardize(x, (0, 2, 3)) * weight[:, None, None]
            case "ReLU":
                x = jax.nn.relu(x)
            case "MaxPool2d":
                x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, *[(1, 1, *arguments * 2)] * 2, "VALID")
            case "AdaptiveAvgPool2d":
                x = x.mean((2, 3))
            case "Flatten":
                x = x.reshape(len(x), -1)
            case "Linear":
                x = x @ weight.T
        if bias is not None:
            x += bias.reshape(-1, *[1] * (x.ndim - 2))
    return jax_cross_entropy(x, y)


def cnn(batch=64):
    import torch

    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    for label, (image, layers) in CNNS.items():
        ours, theirs = (
            library.Sequential(*[getattr(library, name)(*arguments) for name, *arguments in layers])
            for library in (nn, torch.nn)
        )
        compare_training(
            f"CNN {label}, batch {batch} of {' x '.join(map(str, image))}",
            xp.tree.map(lambda leaf: xp.astype(leaf, xp.float32) if leaf.dtype == xp.float64 else leaf, ours),
            lambda model, x, y: nn.cross_entropy(model(x), y),
            theirs,
            lambda model, x, y: torch.nn.functional.cross_entropy(model(x), y),
            partial(jax_cnn_loss, layers),
            rng.standard_normal((batch, *image), np.float32),
            rng.integers(10, size=batch),
        )


def lstm(inputs=128, hidden=256, length=64, batch=32):
    import jax
    import torch

    def jax_loss(p, x, y):
        def cell(state, projected):
            i, f, g, o = jax.numpy.split(projected + state[0] @ p["lstm.weight_hh_l0"].T, 4, axis=1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jax.numpy.tanh(g)
            h = jax.nn.sigmoid(o) * jax.numpy.tanh(c)
            return (h, c), h

        projected = x @ p["lstm.weight_ih_l0"].T + p["lstm.bias_ih_l0"] + p["lstm.bias_hh_l0"]
        output = jax.lax.scan(cell, (jax.numpy.zeros((batch, hidden)),) * 2, projected)[1]
        return jax_cross_entropy(output.reshape(-1, hidden) @ p["head.weight"].T + p["head.bias"], y)

    model = nn.Module()
    model.lstm, model.head = nn.LSTM(inputs, hidden, dtype=xp.float32), nn.Linear(hidden, inputs, dtype=xp.float32)
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    compare_training(
        f"LSTM {inputs}-{hidden}-{inputs}, {length} steps, batch {batch}",
        model,
        lambda m, x, y: nn.cross_entropy(m.head(xp.reshape(m.lstm(x)[0], (-1, hidden))), y),
        torch.nn.ModuleDict({"lstm": torch.nn.LSTM(inputs, hidden), "head": torch.nn.Linear(hidden, inputs)}),
        lambda m, x, y: torch.nn.functional.cross_entropy(m.head(m.lstm(x)[0].reshape(-1, hidden)), y),
        jax_loss,
        rng.standard_normal((length, batch, inputs), np.float32),
        rng.integers(inputs, size=length * batch),
    )


@xp.jit
def update(opt, params, grads):
    opt.step(params, grads)


def adam(size=10**7):
    import torch

    start, grad = np.random.default_rng(0).standard_normal((2, size), np.float32)
    ours, theirs = xp.asarray(start, copy=True), torch.tensor(start, requires_grad=True)
    theirs.grad = torch.tensor(grad)
    steps = {
        "xparray": partial(update, optim.Adam(ours, LR), ours, xp.asarray(grad)),
        "torch": torch.optim.Adam([theirs], LR, fused=True).step,
    }
    for function in [*steps.values()] * 2:
        function()
    np.testing.assert_allclose(xp.to_numpy(ours), theirs.detach().numpy(), atol=1e-6)
    times = medians(steps, settle=SETTLE)
    print_table(
        ["Step", "xparray, ms", "PyTorch fused, ms", "/ PyTorch"],
        [[f"Adam, {size:,} parameters", *(1e3 * each for each in times.values()), times["xparray"] / times["torch"]]],
    )


def rows(width=16, batch=256, bag=4):
    """A whole step on bags of embeddings, with lazy Adam. Each call draws new rows, so they are not in the cache."""

    @xp.jit
    def step(model, opt, rng):
        tokens = rng.integers(model.table.num_embeddings, size=(batch, bag))
        loss, grads = nn.value_and_grad(
            lambda m: nn.cross_entropy(m.head(xp.sum(m.table(tokens), axis=1)), tokens[:, 0] % 10)
        )(model)
        opt.step(model, grads)
        return loss

    steps = {}
    for count in (10**4, 10**6, 10**7):
        model = nn.Module()
        model.table = nn.Embedding(count, width, sparse=True, rng=0, dtype=xp.float32)
        model.head = nn.Linear(width, 10, rng=0, dtype=xp.float32)
        opt = optim.Adam(model, LR, lazy=True)
        for moment in xp.tree.leaves(opt.state):
            moment[...] = 0.0  # has the operating system map the memory now, as a long run would have
        steps[count] = partial(step, model, opt, xp.random.default_rng(0))
        assert np.isfinite(float(steps[count]()))
    times = medians(steps)
    print_table([f"Rows of {width}", f"Step on {batch * bag}, ms"], [[f"{n:,}", 1e3 * t] for n, t in times.items()])


def subnormals(size=10**5):
    """Adam with ordinary gradients, and after they have been zero for long enough that the moments underflow."""
    steps = {}
    for name, grad in (("Ordinary gradients", 1.0), ("Moments decayed to nothing", 0.0)):
        params = xp.ones(size, dtype=xp.float32)
        opt = optim.Adam(params, LR, betas=(0.9, 0.9))
        update(opt, params, xp.ones_like(params))
        steps[name] = partial(update, opt, params, xp.full_like(params, grad))
        for _ in range(1000):
            steps[name]()
    print_table([f"Adam, {size:,} parameters", "ms"], [[name, 1e3 * each] for name, each in medians(steps).items()])


def categorical(rng, namespace, size):
    """From `size` logits. NumPy has no such draw, so it takes the usual way round."""
    logits = namespace.broadcast_to(namespace.linspace(0, 2, 10), (size // 10, 10))
    return rng.categorical(logits) if namespace is xp else np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)


def random(sizes=(10**5, 10**6, 3 * 10**6)):
    ours, theirs = xp.random.default_rng(0), np.random.default_rng(0)
    draws = {
        "random": lambda rng, _, size: rng.random(size),
        "random, float32": lambda rng, namespace, size: rng.random(size, namespace.float32),
        "normal": lambda rng, _, size: rng.normal(size=size),
        "standard_normal, float32": lambda rng, namespace, size: rng.standard_normal(size, namespace.float32),
        "integers(1000)": lambda rng, _, size: rng.integers(1000, size=size),
        "integers(10**15)": lambda rng, _, size: rng.integers(10**15, size=size),
        "exponential": lambda rng, _, size: rng.exponential(size=size),
        "gamma(0.5)": lambda rng, _, size: rng.gamma(0.5, size=size),
        "gamma(2.5)": lambda rng, _, size: rng.gamma(2.5, size=size),
        "beta(2, 3)": lambda rng, _, size: rng.beta(2, 3, size),
        "poisson(4)": lambda rng, _, size: rng.poisson(4, size),
        "poisson(100)": lambda rng, _, size: rng.poisson(100, size),
        "binomial(10, 0.3)": lambda rng, _, size: rng.binomial(10, 0.3, size),
        "binomial(1000, 0.3)": lambda rng, _, size: rng.binomial(1000, 0.3, size),
        "multivariate_normal of 4": lambda rng, _, size: rng.multivariate_normal([0] * 4, np.eye(4) + 1, size // 4),
        "categorical of 10": categorical,
    }
    table = []
    for name, draw in draws.items():
        ratios = []
        for size in sizes:
            pair = {"xparray": partial(draw, ours, xp, size), "numpy": partial(draw, theirs, np, size)}
            np.testing.assert_allclose(xp.to_numpy(pair["xparray"]()).std(), pair["numpy"]().std(), rtol=3e-2)
            times = medians(pair, rounds=3)
            ratios.append(times["xparray"] / times["numpy"])
        table.append([name, *ratios, *(1e3 * each for each in times.values())])
    print_table(["Draw", *(f"{size:,}: / NumPy" for size in sizes), f"{sizes[-1]:,}: ms", "NumPy's, ms"], table)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mlp, cnn, lstm, adam, rows, subnormals, random)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
        print(flush=True)

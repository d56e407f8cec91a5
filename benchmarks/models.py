"""`xp.jit` beside jax.jit and PyTorch on real models, which matrix products rule.

    python -m benchmarks.models [CASE ...] [--peers [jax] [torch] [compile] [onnx]]
    python -m benchmarks.models minilm_loss_grad
    python -m benchmarks.models --costs

The cases are those of `networks`. A name that ends in `_grad` times the gradient of a loss. `compile` is torch.compile,
which takes up to a minute for each case, and `onnx` is ONNX Runtime, on MiniLM alone (it needs onnx and onnxruntime).
JAX takes over a minute to compile `lstm_loss`. `--costs` measures first calls, and the memory of long attention.
"""

import argparse
import io
import math
import subprocess
import sys
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np

import xparray as xp
from benchmarks import networks
from benchmarks.timing import geometric_mean, medians, print_table


def converted(convert, *trees):
    return xp.tree.map(convert, trees)


def with_xparray(f, params, inputs, is_gradient):
    f = partial(f, xp)
    return partial(xp.jit(xp.grad(f) if is_gradient else f), *converted(xp.asarray, params, *inputs))


def with_jax(f, params, inputs, is_gradient):
    import jax

    f, arrays = partial(f, jax.numpy), converted(jax.numpy.asarray, params, *inputs)
    compiled = jax.jit(jax.grad(f) if is_gradient else f)
    return lambda: jax.block_until_ready(compiled(*arrays))


def with_torch(f, params, inputs, is_gradient, compiles=False):
    import array_api_compat.torch
    import torch

    f, (params, *inputs) = partial(f, array_api_compat.torch), converted(torch.from_numpy, params, *inputs)
    f = torch.compile(f) if compiles else f
    if not is_gradient:
        return torch.inference_mode()(partial(f, params, *inputs))
    weights = [each.requires_grad_() for each in params.values()]
    return lambda: dict(zip(params, torch.autograd.grad(f(params, *inputs), weights)))


def with_onnx(f, params, inputs, is_gradient):
    if f is not networks.minilm:
        return None
    import array_api_compat.torch
    import onnxruntime
    import torch

    weights, arrays = converted(torch.from_numpy, params, inputs)
    module, file, names = torch.nn.Module(), io.BytesIO(), ["ids", "mask"]
    module.forward = lambda ids, mask: f(array_api_compat.torch, weights, ids, mask)
    torch.onnx.register_custom_op_symbolic("aten::mT", lambda g, x: g.op("Transpose", x, perm_i=[0, 1, 3, 2]), 17)
    torch.onnx.export(module, arrays, file, input_names=names, opset_version=17, dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    return lambda: session.run(None, dict(zip(names, inputs)))[0]


PEERS = {
    "jax": ("jax.jit", with_jax),
    "torch": ("PyTorch", with_torch),
    "compile": ("torch.compile", partial(with_torch, compiles=True)),
    "onnx": ("ONNX Runtime", with_onnx),
}


def assert_agrees(result, expected):
    """Errors are measured against the largest element of all, as some gradients are zero but for rounding."""
    if isinstance(expected, dict):
        result, expected = [result[name] for name in expected], list(expected.values())
    actual, wanted = ([np.asarray(leaf) for leaf in xp.tree.leaves(each)] for each in (result, expected))
    scale = max(np.abs(each).max() for each in wanted)
    for a, b in zip(actual, wanted, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape) and np.abs(a - b).max() <= 1e-4 * scale


def timed(name, peers):
    f, params, inputs = networks.case(name.removesuffix("_grad"))
    is_gradient = name.endswith("_grad")
    makers = [("xp.jit", with_xparray), *[PEERS[peer] for peer in peers]]
    contenders = {label: call for label, make in makers if (call := make(f, params, inputs, is_gradient))}
    expected = contenders[makers[-1][0]]() if is_gradient else f(np, params, *inputs)
    for call in contenders.values():
        assert_agrees(call(), expected)
    return medians(contenders, rounds=3, seconds=0.05, settle=0.05)


def compare(names, peers):
    labels = ["xp.jit", *[PEERS[peer][0] for peer in peers]]
    rows, ratios = [], []
    for name in names:
        times = timed(name, peers)
        ratio = min(times.get("jax.jit", math.inf), times.get("PyTorch", math.inf)) / times["xp.jit"]
        ratios += [] if name.endswith("_grad") else [ratio]
        rows.append([name, *[1e3 * times[label] if label in times else "" for label in labels], f"{ratio:.2f}x"])
    if ratios:
        rows.append(["geometric mean, without gradients", *[""] * len(labels), f"{geometric_mean(ratios):.2f}x"])
    print_table(["case", *[f"{label}, ms" for label in labels], "over the better of jax.jit and PyTorch"], rows)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def first_training_step():
    f, params, inputs = networks.case("minilm_loss")

    def step(params, *inputs):
        loss, gradients = xp.value_and_grad(partial(f, xp))(params, *inputs)
        return loss, xp.tree.map(lambda weight, gradient: weight - 1e-3 * gradient, params, gradients)

    print(seconds(partial(xp.jit(step), *converted(xp.asarray, params, *inputs))))


def new_lengths():
    f, params, (ids, mask) = networks.case("minilm_8x128")
    jitted, (params,) = xp.jit(partial(f, xp)), converted(xp.asarray, params)
    inputs = [converted(xp.asarray, ids[:1, :n].copy(), mask[:1, :n].copy()) for n in (16, 23, 30, 37, 44, 51, 58)]
    return float(np.median([seconds(partial(jitted, params, *each)) for each in inputs][1:]))


def attention_memory(positions):
    """The peak of what one call allocates, its result included."""
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 4, positions, 64), np.float32)

    def causal(xp, q, k, v):
        return networks.attention(xp, q, k, v, xp.arange(positions) <= xp.arange(positions)[-q.shape[2] :, None])

    jitted = xp.jit(causal)
    jitted.explain(np, q, k, v)
    tracemalloc.start()
    result = jitted(np, q, k, v)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_agrees(result[:, -64:], causal(np, q[:, :, -64:], k, v))
    return f"{peak / 1e6:.1f} MB, {seconds(partial(jitted, np, q, k, v)):.2f} s"


def costs():
    step = float(subprocess.check_output([sys.executable, "-m", "benchmarks.models", "--first-call"]))
    rows = [["first call of a MiniLM training step in a new process", f"{step:.2f} s"]]
    rows.append(["first call of MiniLM at a new sequence length", f"{new_lengths():.3f} s"])
    rows += [[f"attention of 4 heads over {n:,} positions", attention_memory(n)] for n in (4096, 8192, 16384)]
    print_table(["cost", "measured"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=networks.CASES)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["jax", "torch"])
    parser.add_argument("--costs", action="store_true")
    parser.add_argument("--first-call", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch")
    warnings.filterwarnings("ignore", "jit: .* unrolls")  # The LSTM is a Python loop for every peer.
    if options.first_call:
        first_training_step()
    elif options.costs:
        costs()
    else:
        compare(options.cases, options.peers)

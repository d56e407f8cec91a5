"""Gradients of the floating-point workloads: `jit(grad)` against JAX, and plain `grad` against HIPS autograd.

    python -m benchmarks.gradients [jit | plain | tape] [workload ...]

Each program's outputs are weighted by a fixed random array and summed, and the sum is differentiated by every input.
"""

import sys
import time
import tracemalloc
import types

import numpy as np

import xparray as xp
from benchmarks.timing import geometric_mean, medians, print_table
from benchmarks.workloads import WORKLOADS

FLOATING = [name for name in WORKLOADS if name != "normalize_images"]


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def weighted(namespace, program):
    # The weights are arguments, so that no compiler can fold them into its code.
    def loss(inputs, weights):
        first, *rest = (namespace.sum(y * w) for y, w in zip(as_tuple(program(namespace, *inputs)), weights))
        return sum(rest, first)

    return loss


def problem(name):
    program, make_inputs = WORKLOADS[name]
    rng = np.random.default_rng(0)
    inputs = make_inputs(rng)
    weights = [rng.standard_normal(y.shape).astype(y.dtype) for y in as_tuple(program(np, *inputs))]
    return program, inputs, weights


def ours(program, inputs, weights, wrap):
    gradient = wrap(xp.grad(weighted(xp, program)))
    arguments = xp.tree.map(xp.asarray, (inputs, weights))
    return lambda: gradient(*arguments)


def with_jax(program, inputs, weights):
    import jax

    jax.config.update("jax_enable_x64", True)
    gradient = jax.jit(jax.grad(weighted(jax.numpy, program)))
    arguments = jax.device_put((inputs, weights))
    return lambda: jax.block_until_ready(gradient(*arguments))


def with_autograd(program, inputs, weights):
    import autograd
    import autograd.numpy as anp

    names = ("sin", "cos", "sqrt", "exp", "tanh", "sum", "mean", "max", "clip", "where")
    namespace = types.SimpleNamespace(asin=anp.arcsin, **{name: getattr(anp, name) for name in names})
    gradient = autograd.grad(weighted(namespace, program))
    return lambda: gradient(inputs, weights)


def check(name, found, expected):
    """Compare in the 2-norm: in single precision, a few elements lie on the other side of a tie or a threshold."""
    for actual, wanted in zip(found, expected, strict=True):
        actual, wanted = np.asarray(actual), np.asarray(wanted)
        error = np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)
        if actual.shape != wanted.shape or not error < (1e-3 if actual.dtype == np.float32 else 1e-9):
            raise AssertionError(f"{name}: the gradient differs from JAX's by {error:.1e} of its norm")


def compare(names, label, wrap, peer_label, peer, rounds):
    rows = []
    for name in names:
        given = problem(name)
        contenders = {label: ours(*given, wrap), peer_label: peer(*given)}
        expected = (contenders[peer_label] if peer is with_jax else with_jax(*given))()
        for contender, gradient in contenders.items():
            check(f"{name}, {contender}", gradient(), expected)
        times = medians(contenders, rounds=rounds, settle=0.02)
        rows.append([name, 1e3 * times[label], 1e3 * times[peer_label], times[peer_label] / times[label]])
    rows.append(["geometric mean", "", "", geometric_mean(row[-1] for row in rows)])
    print_table(["Program", f"{label}, ms", f"{peer_label}, ms", "Speed-up"], rows)
    print()


def long_tape(length=100_000):
    def chain(x):
        for _ in range(length):
            x = xp.sin(x)
        return xp.sum(x)

    x = xp.ones(16)
    start = time.perf_counter()
    xp.grad(chain)(x)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    xp.grad(chain)(x)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(f"A tape of {length:,} ops: {seconds:.2f} s, {peak / 1e6:.0f} MB at the peak, {held / 1e6:.2f} MB afterwards")


def main(words):
    names = [word for word in words if word in FLOATING] or FLOATING
    parts = [word for word in words if word not in FLOATING] or ["jit", "plain", "tape"]
    if not set(parts) <= {"jit", "plain", "tape"}:
        sys.exit(f"{__doc__}\nThe workloads are {', '.join(FLOATING)}.")
    if "jit" in parts:
        compare(names, "jit(grad)", xp.jit, "JAX", with_jax, rounds=5)
    if "plain" in parts:
        compare(names, "grad", lambda f: f, "autograd", with_autograd, rounds=3)
    if "tape" in parts:
        long_tape()


if __name__ == "__main__":
    main(sys.argv[1:])

"""`xp.jit` beside NumPy, jax.jit and torch.compile on the yardstick programs.

    python -m benchmarks.jit [--chart docs/images/jit.png] [PROGRAM ...] [--more] [--fortran] [--peers [jax] [torch]]
    python -m benchmarks.jit --costs

`--more` runs the programs of `more_workloads` instead, and `--fortran` passes inputs in Fortran order.
`--costs` measures first calls, a cached call, memory, and how compile time grows with a trace's length.
"""

import argparse
import importlib.util
import subprocess
import sys
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np

import xparray as xp
from benchmarks.more_workloads import MORE_WORKLOADS
from benchmarks.timing import geometric_mean, medians, print_table
from benchmarks.workloads import WORKLOADS, nbody


def with_jax(function, inputs):
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled, arrays = jax.jit(partial(function, jax.numpy)), [jax.numpy.asarray(each) for each in inputs]
    return lambda: jax.block_until_ready(compiled(*arrays))


def with_torch(function, inputs):
    import array_api_compat.torch
    import torch

    compiled, arrays = torch.compile(function), [torch.from_numpy(each) for each in inputs]
    return lambda: compiled(array_api_compat.torch, *arrays)


def with_xparray(function, inputs):
    return partial(xp.jit(partial(function, xp)), *map(xp.asarray, inputs))


def assert_agrees(result, expected):
    for actual, wanted in zip(*[each if isinstance(each, tuple) else (each,) for each in (result, expected)]):
        tolerance = 1e-4 if wanted.dtype == np.float32 else 1e-9
        assert np.asarray(actual).dtype == wanted.dtype
        np.testing.assert_allclose(np.asarray(actual), wanted, rtol=tolerance, atol=tolerance)


def compare(names, peers, order):
    makers = {"xp.jit": with_xparray}
    for label, package, maker in (("jax.jit", "jax", with_jax), ("torch.compile", "torch", with_torch)):
        if package in peers and importlib.util.find_spec(package):
            makers[label] = maker
    times = {}
    for name in names:
        function, make_inputs = (WORKLOADS | MORE_WORKLOADS)[name]
        inputs = [np.asarray(each, order=order) for each in make_inputs(np.random.default_rng(0))]
        contenders = {"NumPy": partial(function, np, *inputs)}
        contenders |= {label: maker(function, inputs) for label, maker in makers.items()}
        expected = contenders["NumPy"]()
        for label in makers:
            assert_agrees(contenders[label](), expected)
        times[name] = medians(contenders, rounds=5, seconds=0.05, settle=0.06)
    others = [label for label in times[names[0]] if label != "xp.jit"]
    speedups = {label: [row[label] / row["xp.jit"] for row in times.values()] for label in others}
    rows = []
    for name, row in times.items():
        ours = row["xp.jit"]
        rows.append([name, 1e3 * ours, *[f"{1e3 * row[label]:.3g} ({row[label] / ours:.2f}x)" for label in others]])
    rows.append(["geometric mean", "", *[f"{geometric_mean(speedups[label]):.2f}x" for label in others]])
    print_table(["program", "xp.jit, ms", *[f"{label}, ms (over xp.jit)" for label in others]], rows)
    return times


def draw(times, path):
    import matplotlib

    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 5.5), layout="constrained")
    labels = [label for label in next(iter(times.values())) if label != "NumPy"]
    for position, label in enumerate(labels):
        speedups = np.array([row["NumPy"] / row[label] for row in times.values()])
        axes.barh(np.arange(len(times)) + 0.27 * (position - 1), speedups - 1, 0.27, left=1, label=label)
    axes.set(xscale="log", xlabel="times NumPy's speed (longer is faster)", yticks=range(len(times)), yticklabels=times)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=90)


def first_call(name):
    function, make_inputs = WORKLOADS[name]
    call = with_xparray(function, make_inputs(np.random.default_rng(0)))
    start = time.perf_counter()
    call()
    print(time.perf_counter() - start)


def recurrence(x, steps):
    for step in range(steps):
        x = x * 0.999 + xp.abs(x) * (step * 1e-9)
    return x


def costs():
    rows = []
    for name in WORKLOADS:
        command = [sys.executable, "-m", "benchmarks.jit", "--first-call", name]
        rows.append([f"first call of {name} in a new process", f"{float(subprocess.check_output(command)):.2f} s"])
    one_op, x = xp.jit(lambda x: x + 1.0), xp.ones(16)
    one_op(x)
    rows.append(["cached call of `x + 1.0` on 16 elements", f"{1e6 * medians({'': partial(one_op, x)})['']:.1f} us"])
    positions, masses = np.random.default_rng(0).random((20_000, 3)), np.ones(20_000)
    tracemalloc.start()
    xp.jit(nbody)(np, positions, masses)
    rows.append(["peak extra memory of nbody at N = 20,000", f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB"])
    tracemalloc.stop()
    warnings.filterwarnings("ignore", "jit: .* unrolls")
    for ops in (10_000, 100_000):
        start = time.perf_counter()
        xp.jit(recurrence)(x, ops // 4)
        rows.append([f"first call of a {ops:,}-op trace", f"{time.perf_counter() - start:.1f} s"])
    print_table(["cost", "measured"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--more", action="store_true")
    parser.add_argument("--chart")
    parser.add_argument("--fortran", action="store_true")
    parser.add_argument("--peers", nargs="*", default=["jax", "torch"])
    parser.add_argument("--costs", action="store_true")
    parser.add_argument("--first-call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch")
    if options.first_call:
        first_call(options.first_call)
    elif options.costs:
        costs()
    else:
        programs = options.programs or list(MORE_WORKLOADS if options.more else WORKLOADS)
        measured = compare(programs, options.peers, "F" if options.fortran else "C")
        if options.chart:
            draw(measured, options.chart)

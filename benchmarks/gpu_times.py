"""The jobs of `benchmarks.gpu` that take times. Each result is first checked against xparray's on the CPU."""

import functools
import math
import time
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

import xparray as xp
from benchmarks.gpu_programs import LOOPING, PROGRAMS
from benchmarks.timing import medians
from xparray._backends.cupy import find_gpus
from xparray._compiler.cuda.target import CudaTarget

# Waiting for the GPU takes about as long as a small call, so it is done once for many.
SECONDS_PER_WAIT, MAX_CALLS_PER_WAIT = 0.005, 100
FLOW = SimpleNamespace(**vars(xp.extra) | vars(xp))

# x and y are float64 of shape (16,), a is float64 of shape (4, 4), and mask is bool of shape (16,).
SMALL_CALLS = [
    "x + y",
    "x * 2.0",
    "x < y",
    "xp.exp(x)",
    "xp.where(mask, x, y)",
    "xp.clip(x, 0.2, 0.8)",
    "xp.sum(a, axis=0)",
    "xp.mean(x)",
    "a @ a",
    "x[2:9]",
    "xp.reshape(x, (4, 4))",
    "xp.stack([x, y])",
    "xp.astype(x, xp.float32)",
    "xp.zeros((4, 4))",
    "xp.linalg.vector_norm(x)",
    "xp.sort(x)",
]


def check(result, expected, to_numpy=lambda x: xp.to_numpy(xp.asarray(x))):
    for got, wanted in zip(
        map(to_numpy, xp.tree.leaves(result)), map(xp.to_numpy, xp.tree.leaves(expected)), strict=True
    ):
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4 * np.abs(wanted).max())
        else:
            np.testing.assert_array_equal(got, wanted)


def seconds_per_call(contenders, wait=lambda result: xp.synchronize("cuda")):
    def finished(function, calls):
        for _ in range(calls):
            result = function()
        wait(result)

    start = time.perf_counter()
    finished(next(iter(contenders.values())), 1)
    calls = min(MAX_CALLS_PER_WAIT, math.ceil(SECONDS_PER_WAIT / (time.perf_counter() - start)))
    times = medians({name: partial(finished, each, calls) for name, each in contenders.items()}, 5, SECONDS_PER_WAIT)
    return {name: seconds / calls for name, seconds in times.items()}


def over_programs(worker, measure, names=PROGRAMS):
    """A step for each program, in which `measure` gets the function, its NumPy inputs and the right result."""

    def step(name):
        function, make_inputs = PROGRAMS[name]
        inputs = make_inputs(np.random.default_rng(0))
        if worker.job.on_double:
            from tests.cuda.support import shrunk

            inputs = [shrunk(x) % 19 if x.dtype.kind == "i" else shrunk(x) for x in inputs]
        expected = function(xp, FLOW, *[xp.asarray(x, device="cpu") for x in inputs])
        return measure(function, inputs, expected)

    worker.run({name: partial(step, name) for name in names})


def _cupy_flow(cupy):
    def while_loop(condition, body, state):
        while condition(state):
            state = body(state)
        return state

    def scattered(ufunc, x, places, values):
        x = x.copy()
        ufunc.at(x, places, values)
        return x

    return SimpleNamespace(
        while_loop=while_loop,
        fori_loop=lambda start, stop, body, state: functools.reduce(lambda s, i: body(i, s), range(start, stop), state),
        index_add=partial(scattered, cupy.add),
        index_max=partial(scattered, cupy.maximum),
    )


def _eagerly(cupy, function, inputs, expected):
    natives = [cupy.asarray(x) for x in inputs]
    contenders = {"eager": partial(function, xp, FLOW, *map(xp.asarray, natives))}
    raw, notes = partial(function, cupy, _cupy_flow(cupy), *natives), {}
    with xp.default_device("cuda"):
        check(contenders["eager"](), expected)
        try:
            result = raw()
            contenders["CuPy"] = raw
            check(result, expected)
        except Exception as error:
            notes["CuPy's error"] = repr(error)
        return seconds_per_call(contenders) | notes | {"elements": sum(map(np.size, inputs))}


def eager(worker):
    over_programs(worker, partial(_eagerly, find_gpus()[0]))


def small_calls(worker):
    cupy = find_gpus()[0]

    def step(call):
        x, y = np.random.default_rng(0).random((2, 16))
        host = {"x": x, "y": y, "a": x.reshape(4, 4), "mask": x < y}

        def bound(text, namespace, convert):
            return eval(f"lambda: {text}", {name: convert(each) for name, each in host.items()} | {"xp": namespace})

        expected = bound(call, xp, xp.asarray)()
        with xp.default_device("cuda"):
            ours = bound(call, xp, partial(xp.asarray, device="cuda"))
            check(ours(), expected)
            return seconds_per_call({"eager": ours, "CuPy": bound(call.replace("vector_", ""), cupy, cupy.asarray)})

    worker.run({call: partial(step, call) for call in SMALL_CALLS})


def _jitted(cupy, function, inputs, expected):
    first_launches, starter = {}, CudaTarget._starter

    def noting_starter(target, kernel, positions):
        start = starter(target, kernel, positions)

        def noted(operands):
            first_launches.setdefault(start, (operands, sum(operands[at].nbytes for at in positions)))
            start(operands)

        return noted

    def compiled():
        call = partial(xp.jit(partial(function, xp, FLOW)), *[xp.asarray(x, device="cuda") for x in inputs])
        check(call(), expected)
        return call

    with xp.default_device("cuda"):
        times = seconds_per_call({"jit": compiled()})
        with mock.patch.object(CudaTarget, "_starter", noting_starter):
            compiled()
    kernels = [
        (size, seconds_per_call({"alone": partial(start, operands)})["alone"])
        for start, (operands, size) in first_launches.items()
    ]
    return times | {"kernels": kernels, "bandwidth": peak_bandwidth(cupy)}


def peak_bandwidth(cupy):
    """In bytes a second. The memory moves data on both edges of its clock."""
    kilohertz = cupy.cuda.runtime.deviceGetAttribute(cupy.cuda.runtime.cudaDevAttrMemoryClockRate, 0)
    bits = cupy.cuda.runtime.deviceGetAttribute(cupy.cuda.runtime.cudaDevAttrGlobalMemoryBusWidth, 0)
    return 2 * 1000 * kilohertz * bits / 8


def jit(worker):
    over_programs(worker, partial(_jitted, find_gpus()[0]))


# The peers. Neither cupy.fuse nor torch.compile keeps a loop a loop.

_STRAIGHT = [name for name in PROGRAMS if name not in LOOPING]


def cupy_fuse(worker):
    cupy = find_gpus()[0]

    def measure(function, inputs, expected):
        call = partial(cupy.fuse(lambda *arrays: function(cupy, None, *arrays)), *map(cupy.asarray, inputs))
        check(call(), expected)
        return seconds_per_call({"cupy.fuse": call})

    over_programs(worker, measure, _STRAIGHT)


def torch_compile(worker):
    import array_api_compat.torch
    import torch

    device = torch.device("cpu" if worker.job.on_double else "cuda")
    torch.empty(0, device=device)  # a build without CUDA says so here
    flow = SimpleNamespace(
        index_add=lambda x, places, values: x.index_add(0, places, values),
        index_max=lambda x, places, values: x.scatter_reduce(0, places, values, "amax"),
    )

    def measure(function, inputs, expected):
        torch.compiler.reset()  # programs share a wrapper's code, which it would give up compiling after a few
        arrays = [torch.from_numpy(x).to(device) for x in inputs]
        call = partial(torch.compile(function, dynamic=False), array_api_compat.torch, flow, *arrays)
        check(call(), expected, lambda x: x.numpy(force=True))
        return seconds_per_call({"torch.compile": call}, lambda _: torch.get_device_module(device).synchronize())

    over_programs(worker, measure, _STRAIGHT)


def jax_jit(worker):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # as the others multiply
    device = jax.devices("cpu" if worker.job.on_double else "gpu")[0]
    flow = SimpleNamespace(
        **vars(jax.lax),
        index_add=lambda x, places, values: x.at[places].add(values),
        index_max=lambda x, places, values: x.at[places].max(values),
    )

    def measure(function, inputs, expected):
        call = partial(jax.jit(partial(function, jax.numpy, flow)), *jax.device_put(inputs, device))
        check(call(), expected, np.asarray)
        return seconds_per_call({"jax.jit": call}, jax.block_until_ready)

    over_programs(worker, measure)

"""Everything that needs a real GPU: the conformance tests, the comparison with the CPU, and the times beside CuPy's.

python -m benchmarks.gpu [--only tests | --only times]
"""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import xparray as xp
from benchmarks.timing import medians, print_table
from benchmarks.workloads import WORKLOADS
from xparray._backends.cupy import describe_cuda, find_gpus

# xparray's eager time over CuPy's, at most.
LARGE_TARGET, SMALL_TARGET = 1.05, 1.3
LARGE_FROM = 2**10  # elements in a program's inputs
# Waiting for the GPU takes about as long as a small call, so it is done once for many.
CALLS_PER_WAIT = 50
PROGRAM_COLUMNS = ["program", "CuPy (ms)", "eager (ms)", "eager / CuPy", "target", "cupy.fuse (ms)", "jit (ms)"]
SUITES = {
    "conformance": ("conformance", {"XPARRAY_DEVICE": "cuda"}),
    "conformance under jit": ("conformance", {"XPARRAY_DEVICE": "cuda", "CONFORMANCE_JIT": "1"}),
    "GPU against CPU": ("tests/cuda", {"XPARRAY_DEVICE": "cpu", "XPARRAY_TEST_GPU": "1"}),
}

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


def failed_suites():
    failed = []
    for name, (folder, variables) in SUITES.items():
        print(f"\n{name}", flush=True)
        command = [sys.executable, "-m", "pytest", "-q", folder]
        if subprocess.call(command, cwd=Path(__file__).parents[1], env=os.environ | variables):
            failed.append(name)
    return failed


def on_host(result):
    return [xp.to_numpy(xp.asarray(part)) for part in xp.tree.leaves(result)]


def check(name, result, expected):
    for got, wanted in zip(on_host(result), on_host(expected), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5 * np.abs(wanted).max(), err_msg=name)


def seconds_per_call(contenders, calls):
    def finished(function):
        for _ in range(calls):
            function()
        xp.synchronize("cuda")

    expected = contenders["cupy"]()
    for name, function in contenders.items():
        check(name, function(), expected)
    times = medians({name: partial(finished, function) for name, function in contenders.items()})
    return {name: seconds / calls for name, seconds in times.items()}


def verdict(ratio, target):
    return f"{'met' if ratio <= target else 'MISSED'} ({target})"


def fused_by_cupy(cupy, function, natives):
    """The call of `function` under cupy.fuse, or None if that cannot run it."""
    try:
        call = partial(cupy.fuse(lambda *arrays: function(cupy, *arrays)), *natives)
        check("cupy.fuse", call(), function(cupy, *natives))
    except Exception:  # it refuses most views and reductions, each in another way
        return None
    return call


def program_row(cupy, name, function, inputs):
    natives = [cupy.asarray(x) for x in inputs]
    arrays = [xp.asarray(x) for x in natives]
    contenders = {
        "cupy": partial(function, cupy, *natives),
        "eager": partial(function, xp, *arrays),
        "jit": partial(xp.jit(partial(function, xp)), *arrays),
    }
    if fused := fused_by_cupy(cupy, function, natives):
        contenders["fuse"] = fused
    times = {key: 1e3 * seconds for key, seconds in seconds_per_call(contenders, -(-CALLS_PER_WAIT // 5)).items()}
    ratio, target = (
        times["eager"] / times["cupy"],
        LARGE_TARGET if sum(map(np.size, inputs)) >= LARGE_FROM else SMALL_TARGET,
    )
    return name, times["cupy"], times["eager"], ratio, verdict(ratio, target), times.get("fuse", "cannot"), times["jit"]


def small_call_rows(cupy):
    x, y = np.random.default_rng(0).random((2, 16))
    natives = {
        name: cupy.asarray(values) for name, values in {"x": x, "y": y, "a": x.reshape(4, 4), "mask": x < y}.items()
    }
    arrays = {name: xp.asarray(native) for name, native in natives.items()}
    for call in SMALL_CALLS:
        in_cupy = call.replace("vector_norm", "norm")
        contenders = {
            "cupy": eval(f"lambda: {in_cupy}", natives | {"xp": cupy}),
            "eager": eval(f"lambda: {call}", arrays | {"xp": xp}),
        }
        with xp.default_device("cuda"):
            times = seconds_per_call(contenders, CALLS_PER_WAIT)
        ratio = times["eager"] / times["cupy"]
        yield f"`{call}`", 1e6 * times["cupy"], 1e6 * times["eager"], ratio, verdict(ratio, SMALL_TARGET)


def print_times(cupy):
    print()
    print_table(["call", "CuPy (us)", "xparray (us)", "ratio", "target"], small_call_rows(cupy))
    print()
    rng = np.random.default_rng(0)
    print_table(PROGRAM_COLUMNS, [program_row(cupy, name, f, make(rng)) for name, (f, make) in WORKLOADS.items()])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["tests", "times"])
    only = parser.parse_args().only
    try:
        cupy, _ = find_gpus()
    except RuntimeError as error:
        print(f"Skipped: nothing ran, because {error}")
        return 0
    for label, text in describe_cuda()[1]:
        print(f"{label}: {text}")
    failed = [] if only == "times" else failed_suites()
    if only != "tests":
        print_times(cupy)
    if only != "times":
        print(f"\nFailed: {', '.join(failed)}." if failed else "\nAll tests passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

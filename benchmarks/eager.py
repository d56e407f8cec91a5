"""What xparray costs over NumPy without `jit`: per call, on whole workloads, and to import.

    python -m benchmarks.eager [calls] [workloads] [import]

array-api-strict is timed too, if it is installed.
"""

import argparse
import importlib
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial

import numpy as np

import xparray
from benchmarks.timing import geometric_mean, medians, print_table
from benchmarks.workloads import SMALL_CALLS, WORKLOADS

# Common in real programs, and not part of the target.
OTHER_CALLS = ["x * 2", "x ** 2", "x[3]", "a[:, 1:3]", "x += y", "x[3] = 1.0", "xp.where(mask, x, 0.0)"]
BATCH = 200  # calls in one timed loop, so that the timer's own call is not measured


def namespaces():
    found = {"NumPy": np, "xparray": xparray}
    if importlib.util.find_spec("array_api_strict"):
        found["strict"] = importlib.import_module("array_api_strict")
    return found


def check(label, actual, expected):
    for got, right in zip(*(each if isinstance(each, tuple) else (each,) for each in (actual, expected)), strict=True):
        got = got if isinstance(got, np.generic) else np.from_dlpack(got)
        np.testing.assert_allclose(got, right, rtol=1e-6, err_msg=label, strict=True)


def small_operands(xp):
    rng = np.random.default_rng(0)
    values = {"x": rng.random(16), "y": rng.random(16), "a": rng.random((4, 4)), "mask": rng.random(16) < 0.5}
    return {"xp": xp} | {name: xp.asarray(value) for name, value in values.items()}


def outcome(call, xp):
    """The value of an expression, or `x` after a statement."""
    scope = small_operands(xp)
    exec(call if "= " in call else f"x = {call}", scope)
    return scope["x"]


def time_call(call):
    loops = {}
    for name, xp in namespaces().items():
        check(call, outcome(call, xp), outcome(call, np))
        setup = "xp, x, y, a, mask = operands.values()"
        loops[name] = partial(timeit.Timer(call, setup, globals={"operands": small_operands(xp)}).timeit, BATCH)
    return {name: seconds / BATCH for name, seconds in medians(loops, rounds=9, seconds=0.004).items()}


def time_workload(label):
    function, make_inputs = WORKLOADS[label]
    inputs = make_inputs(np.random.default_rng(0))
    runs = {name: partial(function, xp, *map(xp.asarray, inputs)) for name, xp in (("NumPy", np), ("xparray", xparray))}
    check(label, runs["xparray"](), runs["NumPy"]())
    return medians(runs, rounds=5)


def report(title, unit, scale, times):
    """Print NumPy's time in `unit`, and each peer's as a multiple of it."""
    peers = list(next(iter(times.values())))[1:]
    rows = [
        [label, row["NumPy"] * scale, *(row[peer] / row["NumPy"] for peer in peers)] for label, row in times.items()
    ]
    if len(rows) > 1:
        rows.append(["geometric mean", "", *map(geometric_mean, list(zip(*rows))[2:])])
    print_table([title, f"NumPy, {unit}", *(f"{peer} / NumPy" for peer in peers)], rows)
    print()


def calls():
    for title, chosen in (("Call", SMALL_CALLS), ("Other call", OTHER_CALLS)):
        report(title, "µs", 1e6, {f"`{call}`": time_call(call) for call in chosen})


def workloads():
    report("Workload", "ms", 1e3, {label: time_workload(label) for label in WORKLOADS})


def time_import(module, cache):
    program = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    # Both get a bytecode cache, as installed packages have, whatever this shell's settings.
    settings = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", program], env=settings))


def imports():
    with tempfile.TemporaryDirectory() as cache:
        time_import("xparray", cache)
        rounds = [[time_import(module, cache) for module in ("numpy", "xparray")] for _ in range(9)]
    report("Start", "ms", 1e3, {"`import`": dict(zip(("NumPy", "xparray"), map(statistics.median, zip(*rounds))))})


def main():
    parts = {"calls": calls, "workloads": workloads, "import": imports}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(parts)}; by default all")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}")
    for name in chosen:
        parts[name]()


if __name__ == "__main__":
    main()

"""What xparray costs over NumPy without `jit`: per call, on whole workloads, and to import.

    python -m benchmarks.eager [calls] [workloads] [import] [--only TEXT ...] [--all]

array-api-strict is timed too, if it is installed, on the calls that it can run.
"""

import argparse
import ast
import contextlib
import importlib
import importlib.util
import math
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial

import numpy as np

import xparray
from benchmarks.calls import CALLS, in_numpy, operands
from benchmarks.timing import geometric_mean, medians, print_table
from benchmarks.workloads import WORKLOADS

ROUNDS = 25
TURN = 0.0005  # seconds in one timed loop: short enough that most are not interrupted
WORST = 15
# Their values are not set, or are objects or words of each library's own.
UNCOMPARED = ("empty", "repr(", "__array_namespace_", "__dlpack__")


def namespaces():
    found = {"NumPy": np, "xparray": xparray}
    if importlib.util.find_spec("array_api_strict"):
        found["strict"] = importlib.import_module("array_api_strict")
    return found


def check(label, actual, expected):
    if isinstance(expected, tuple | list):
        for got, right in zip(actual, expected, strict=True):
            check(label, got, right)
    elif isinstance(expected, np.dtype):
        assert repr(actual).endswith(f".{expected}"), label
    elif isinstance(actual, xparray.Device):
        assert str(actual) == expected, label
    elif hasattr(actual, "__dlpack__"):
        np.testing.assert_allclose(np.from_dlpack(actual), expected, rtol=1e-6, atol=1e-12, err_msg=label, strict=True)
    else:
        assert actual == expected, label


def outcome(call, xp):
    """The value of an expression, or of the array that a statement writes to."""
    scope = operands(xp)
    if isinstance(ast.parse(call).body[0], ast.Expr):
        return eval(call, scope)
    exec(call, scope)
    return scope[call[0]]


def check_call(call):
    actual, expected = outcome(call, xparray), outcome(in_numpy(call), np)
    if "unique_values" in call:
        expected.sort()  # NumPy's come in no set order
    if "linalg.eig(" in call or "linalg.eigvals(" in call:
        expected = np.complex128(expected) if "vals" in call else [np.complex128(part) for part in expected]
    if not any(word in call for word in UNCOMPARED):
        check(call, actual, expected)


def timed_loop(call, xp):
    """A function that gives the seconds per call in one short loop. The operands are its local variables."""
    scope = operands(xp)
    timer = timeit.Timer(call, f"{', '.join(scope)} = operands", globals={"operands": scope.values()})
    count = max(5, math.ceil(TURN * 5 / min(timer.repeat(3, 5))))
    return lambda: timer.timeit(count) / count


def time_calls(chosen):
    """Seconds per call in each namespace: the least of many turns, which are spread over the whole run."""
    loops = {}
    for call in chosen:
        check_call(call)
        loops[call] = {"NumPy": timed_loop(in_numpy(call), np), "xparray": timed_loop(call, xparray)}
        if strict := namespaces().get("strict"):
            with contextlib.suppress(AttributeError, IndexError, TypeError, ValueError):
                loops[call]["strict"] = timed_loop(call, strict)
    times = {call: dict.fromkeys(peers, math.inf) for call, peers in loops.items()}
    for _ in range(ROUNDS):
        for call, peers in loops.items():
            for name, loop in peers.items():
                times[call][name] = min(times[call][name], loop())
    return times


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


def calls(only=(), every_row=False):
    families = {
        family: [call for call in members if not only or family in only or any(text in call for text in only)]
        for family, members in CALLS.items()
    }
    times = time_calls([call for members in families.values() for call in members])
    if not times:
        sys.exit(f"No family or call matches {only}. The families are: {', '.join(CALLS)}.")

    def ratios(members, peer):
        return [times[call][peer] / times[call]["NumPy"] for call in members if peer in times[call]]

    def summary(title, members):
        ours, strict = ratios(members, "xparray"), ratios(members, "strict")
        return [title, len(members), geometric_mean(ours), max(ours), geometric_mean(strict) if strict else ""]

    worst = sorted(times, key=lambda call: ratios([call], "xparray"), reverse=True)
    print_table(
        ["Call", "NumPy, µs", "xparray / NumPy"],
        [
            [f"`{call}`".replace("|", r"\|"), times[call]["NumPy"] * 1e6, *ratios([call], "xparray")]
            for call in (times if every_row else worst[:WORST])
        ],
    )
    print()
    print_table(
        ["Family", "Calls", "xparray / NumPy, geometric mean", "Worst", "array-api-strict / NumPy"],
        [summary(title, members) for title, members in (families | {"all": list(times)}).items() if members],
    )
    print()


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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help="any of calls, workloads and import; by default all")
    parser.add_argument("--only", nargs="+", default=(), metavar="TEXT", help="families, or text that calls contain")
    parser.add_argument("--all", action="store_true", help="list every call, and not only the slowest")
    options = parser.parse_args()
    parts = {"calls": partial(calls, options.only, options.all), "workloads": workloads, "import": imports}
    chosen = options.parts or (["calls"] if options.only else list(parts))
    if unknown := set(chosen) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}")
    for name in chosen:
        parts[name]()


if __name__ == "__main__":
    main()

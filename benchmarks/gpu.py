"""Everything that needs a real GPU, in ten minutes and one report: the tests, then the times beside other libraries'.

python -m benchmarks.gpu [--only tests|times] [--select PATTERN] [--seconds N] [--report FILE] [--double]
"""

import argparse
import contextlib
import importlib.util
import os
import pkgutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xparray as xp
from benchmarks.gpu_jobs import Job, Outcome, supervise
from benchmarks.gpu_report import failures, report
from xparray._backends.cupy import describe_cuda, find_gpus

# Tests spend their time compiling, so several processes share the GPU. Each takes memory there for its context.
PROCESSES_PER_SUITE = min(4, max(1, (os.cpu_count() or 1) // 4))
TESTS_WEIGHT = 220
MIN_PATIENCE = 20  # seconds; a step counts as hung after this, or a third of its stage's time if that is more
REHEARSAL = "**This is a rehearsal on CuPy's test double. Nothing ran on a GPU, and no time means anything.**"
# Title, function in `gpu_times`, the package that it needs, and its weight in sharing out the time that is left.
TIMINGS = [
    ("small calls", "small_calls", "xparray", 20),
    ("eager", "eager", "xparray", 70),
    ("jit", "jit", "xparray", 80),
    ("cupy.fuse", "cupy_fuse", "xparray", 30),
    ("jax.jit", "jax_jit", "jax", 50),
    ("torch.compile", "torch_compile", "torch", 110),
]


def _variables(**settings):
    """The caller's own settings must not turn one job into another."""
    plain = {"XPARRAY_DEVICE": "cpu", "XPARRAY_TEST_GPU": "", "CONFORMANCE_JIT": "", "PYTEST_ADDOPTS": ""}
    return tuple((plain | settings).items())


def suite_jobs(on_double):
    suites = [
        # These tests bring in the double themselves, unless they are told to use the GPU.
        ("GPU against CPU", "tests/cuda", "cupy", _variables(XPARRAY_TEST_GPU="" if on_double else "1"), False),
        ("conformance", "conformance", None, _variables(XPARRAY_DEVICE="cuda"), on_double),
        (
            "conformance under jit",
            "conformance",
            None,
            _variables(XPARRAY_DEVICE="cuda", CONFORMANCE_JIT="1"),
            on_double,
        ),
    ]
    return [
        Job(title, "benchmarks.gpu_tests:run", (folder, fixture, share, PROCESSES_PER_SUITE), *settings)
        for title, folder, fixture, *settings in suites
        for share in range(PROCESSES_PER_SUITE)
    ]


def stages(only, on_double):
    """Pairs of a weight and of jobs that run at once. Whatever takes times has the GPU to itself."""
    found = [] if only == "times" else [(TESTS_WEIGHT, suite_jobs(on_double))]
    for title, function, package, weight in TIMINGS:
        if only != "tests" and importlib.util.find_spec(package):
            found.append((weight, [Job(title, f"benchmarks.gpu_times:{function}", (), _variables(), on_double)]))
    return found


def run_stage(jobs, deadline):
    """The outcomes by title, of which several jobs may share one."""
    outcomes = {job.title: Outcome({}, {}, []) for job in jobs}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ThreadPoolExecutor(len(jobs)) as threads:
        running = [threads.submit(supervise, job, Path(folder, f"{at}.jsonl"), deadline) for at, job in enumerate(jobs)]
        for job, future in zip(jobs, running):
            total, own = outcomes[job.title], future.result()
            total.values.update(own.values)
            total.errors.update(own.errors)
            total.unreached.extend(own.unreached)
    return outcomes


def describe_machine(on_double):
    with pkgutil.resolve_name("tests.cuda.double:installed")() if on_double else contextlib.nullcontext():
        find_gpus()
        lines = [f"xparray: {xp.__version__}", *(f"{label}: {text}" for label, text in describe_cuda()[1])]
    return [REHEARSAL, *lines] if on_double else lines


def main(arguments=None):
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["tests", "times"])
    parser.add_argument("--select", default="", metavar="PATTERN", help="run only the tests and programs that match")
    parser.add_argument("--seconds", type=float, default=570, help="the time for everything (default: %(default)s)")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), help="(default: %(default)s)")
    parser.add_argument("--double", action="store_true", help="rehearse on CuPy's test double, with tiny inputs")
    options = parser.parse_args(arguments)
    try:
        machine = describe_machine(options.double)
    except RuntimeError as error:
        print(f"Skipped: nothing ran, because {error}")
        return 0
    outcomes, waiting = {}, stages(options.only, options.double)
    options.report.write_text(report(outcomes, [*machine, "The run has not ended."]))
    while waiting:
        total = sum(weight for weight, _ in waiting)
        (weight, jobs), now = waiting.pop(0), time.monotonic()
        print(f"{now - start:4.0f} s: {', '.join(dict.fromkeys(job.title for job in jobs))}", flush=True)
        deadline = now + (start + options.seconds - now) * weight / total
        patience = max(MIN_PATIENCE, (deadline - now) / 3)
        outcomes |= run_stage([job._replace(select=options.select, patience=patience) for job in jobs], deadline)
        state = "has not ended" if waiting else f"took {time.monotonic() - start:.0f} s"
        options.report.write_text(report(outcomes, [*machine, f"The run {state}."]))
    failed, unreached = len(failures(outcomes)), sum(len(outcome.unreached) for outcome in outcomes.values())
    print(f"{failed} failed, and {unreached} were not reached in time. See {options.report}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

"""The Markdown report of `benchmarks.gpu`, from the outcomes of its jobs by title."""

import collections

from benchmarks.gpu_jobs import Outcome
from benchmarks.timing import geometric_mean, table_text

PEERS = ("cupy.fuse", "torch.compile", "jax.jit")
# xparray's eager time over CuPy's, at most.
LARGE_TARGET, SMALL_TARGET = 1.05, 1.3
LARGE_FROM = 2**10  # elements in a program's inputs
_ERROR_LENGTH = 3000
_NOT_RUN = Outcome({}, {}, [])


def failures(outcomes):
    """xparray's own. What goes wrong in a peer is only noted."""
    ours = {title: outcome for title, outcome in outcomes.items() if title not in PEERS}
    return {f"{title}: {name}": error for title, outcome in ours.items() for name, error in outcome.errors.items()}


def _failures(outcomes):
    found = failures(outcomes)
    yield f"## Failures: {len(found)}"
    for name, error in found.items():
        yield f"### {name}\n\n````\n{error[-_ERROR_LENGTH:].strip()}\n````"


def _coverage(outcomes):
    def row(title, outcome):
        skipped = list(outcome.values.values()).count("skipped")
        unreached = f"{len(outcome.unreached)}, from `{outcome.unreached[0]}`" if outcome.unreached else 0
        return title, len(outcome.values) - skipped, len(outcome.errors), skipped, unreached

    yield "## What ran"
    yield table_text(
        ["job", "passed", "failed", "skipped", "not reached in time"], map(row, outcomes, outcomes.values())
    )


def _beside_cupy(times, target):
    if not {"eager", "CuPy"} <= times.keys():
        return "", ""
    ratio = times["eager"] / times["CuPy"]
    return ratio, f"{'met' if ratio <= target else 'MISSED'} ({target})"


def _programs(outcomes):
    programs = collections.defaultdict(dict)
    for title in ("eager", "jit", *PEERS):
        values, errors, _ = outcomes.get(title, _NOT_RUN)
        for name, times in (values | {name: {title: "failed"} for name in errors if name != "starting"}).items():
            programs[name] |= times
    columns = ["CuPy", "eager", "jit", *PEERS]

    def row(name, times):
        numbers = {key: seconds for key, seconds in times.items() if isinstance(seconds, float)}
        cells = [1e3 * numbers[key] if key in numbers else times.get(key, "") for key in columns]
        target = LARGE_TARGET if times.get("elements", 0) >= LARGE_FROM else SMALL_TARGET
        return name, *cells, *_beside_cupy(numbers, target)

    yield "## Programs, in milliseconds"
    yield table_text(["program", *columns, "eager / CuPy", "target"], map(row, programs, programs.values()))
    for peer in ("CuPy", *PEERS):
        pairs = [(times.get(peer), times.get("jit")) for times in programs.values()]
        if ratios := [theirs / ours for theirs, ours in pairs if type(theirs) is type(ours) is float]:
            yield f"`jit` has {geometric_mean(ratios):.3g} times the speed of {peer}, over {len(ratios)} programs."


def _kernels(outcomes):
    yield "## Kernels and memory bandwidth"
    yield (
        "Each kernel of `jit` is timed alone, and each array that it is given counts once, in full. A share can exceed "
        "100% if the arrays fit in the cache or are touched only in part. A low one may mean that arithmetic, or for a "
        "small kernel the launch, takes the time."
    )
    yield table_text(
        ["program", "kernel", "MB", "microseconds", "GB/s", "share of the peak"],
        [
            (
                name,
                number,
                size / 1e6,
                1e6 * seconds,
                round(size / seconds / 1e9),
                f"{size / seconds / times['bandwidth']:.0%}" if times["bandwidth"] else "unknown",
            )
            for name, times in outcomes.get("jit", _NOT_RUN).values.items()
            for number, (size, seconds) in enumerate(times["kernels"], 1)
        ],
    )


def _small_calls(outcomes):
    yield "## Small calls, in microseconds"
    yield table_text(
        ["call", "CuPy", "xparray", "ratio", "target"],
        [
            (f"`{call}`", 1e6 * times["CuPy"], 1e6 * times["eager"], *_beside_cupy(times, SMALL_TARGET))
            for call, times in outcomes.get("small calls", _NOT_RUN).values.items()
        ],
    )


def _peers(outcomes):
    eager = outcomes.get("eager", _NOT_RUN).values
    errors = {"CuPy": {name: times["CuPy's error"] for name, times in eager.items() if "CuPy's error" in times}}
    errors |= {peer: outcomes.get(peer, _NOT_RUN).errors for peer in PEERS}
    yield "## What peers could not run, or got wrong"
    yield "\n".join(
        f"- {peer}, {name}: `{' '.join(error.replace('`', '').split())[-200:]}`"
        for peer, found in errors.items()
        for name, error in found.items()
    )


def report(outcomes, machine):
    """`machine` is lines that describe it."""
    sections = [_failures, _coverage, *[_programs, _kernels, _small_calls, _peers] * ("eager" in outcomes)]
    parts = [part for section in sections for part in section(outcomes)]
    return "\n\n".join(["# xparray on CUDA", "\n".join(f"- {line}" for line in machine), *parts]) + "\n"

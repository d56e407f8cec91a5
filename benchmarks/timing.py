"""The one way that the benchmarks time things: peers take turns in one process, and medians are reported."""

import math
import statistics
import time


def medians(contenders, rounds=7, seconds=0.02, settle=0.0):
    """Seconds per call for each named function.

    In each round every contender is called once to warm up, then for at least `seconds`. `settle` is a pause before
    each turn, in which the previous contender's threads stop spinning.
    """
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            time.sleep(settle)
            start = time.perf_counter()
            function()
            calls = max(1, math.ceil(seconds / (time.perf_counter() - start)))
            start = time.perf_counter()
            for _ in range(calls):
                function()
            samples[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(times) for name, times in samples.items()}


def geometric_mean(values):
    return statistics.geometric_mean(values)


def table_text(header, rows):
    """A Markdown table, ready for the docs."""
    return "\n".join(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        for row in (header, ["---"] * len(header), *rows)
    )


def print_table(header, rows):
    print(table_text(header, rows))

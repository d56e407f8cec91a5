"""`xparray.special`, called eagerly, against `scipy.special`. The target is at most twice its time on large arrays."""

import argparse
from functools import partial

import numpy as np
import scipy.special

import xparray as xp
from benchmarks.timing import medians, print_table

COLUMNS = 1000


def call_of(name, size, dtype):
    """Typical arguments and options for one function."""
    rng = np.random.default_rng(0)
    shape = (size // COLUMNS, COLUMNS)
    if name in ("logit", "entr", "xlogy", "rel_entr"):
        return [
            rng.uniform(0.001, 0.999, shape).astype(dtype) for _ in range(1 if name in ("logit", "entr") else 2)
        ], {}
    return [rng.normal(0, 2, shape).astype(dtype)], {"axis": -1} if "max" in name or name == "logsumexp" else {}


def time_ratio(name, size, dtype, rounds):
    arrays, options = call_of(name, size, dtype)
    ours = partial(getattr(xp.special, name), *map(xp.asarray, arrays), **options)
    theirs = partial(getattr(scipy.special, name), *arrays, **options)
    xp.testing.assert_close(ours(), theirs())
    times = medians({"ours": ours, "theirs": theirs}, rounds=rounds, seconds=0.01)
    return times["ours"] / times["theirs"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000], help="multiples of 1000")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    settings = [(size, dtype) for size in options.sizes for dtype in ("float64", "float32")]
    rows = [[name, *[time_ratio(name, *each, options.rounds) for each in settings]] for name in xp.special.__all__]
    print("Time as a multiple of SciPy's")
    print_table(["function", *[f"{size:,} {dtype}" for size, dtype in settings]], rows)


if __name__ == "__main__":
    main()

"""`xparray.special`, called eagerly, against `scipy.special`: its speed, or its accuracy into the tails."""

import argparse
import time
from functools import partial

import numpy as np
import scipy.special

import xparray as xp
from benchmarks.special_cases import TRUTH, samples, true_values, ulp_errors
from benchmarks.timing import geometric_mean, medians, print_table

COLUMNS = 1000
NAMES = [name for name in xp.special.__all__ if name != "digamma"]
CHANCE, SHAPE, SIGNED = (0.001, 0.999), (0.1, 30), (-6, 6)
# The interval of each argument, where there is not just one that is `SIGNED`.
TYPICAL = {
    **dict.fromkeys(["logit", "entr", "ndtri", "erfinv"], (CHANCE,)),
    **dict.fromkeys(["xlogy", "xlog1py", "rel_entr"], (CHANCE, CHANCE)),
    **dict.fromkeys(["gammaln", "gamma", "psi", "i0", "i0e", "i1", "i1e"], (SHAPE,)),
    **dict.fromkeys(["betaln", "gammainc", "gammaincc", "chdtr", "chdtrc", "polygamma"], (SHAPE, SHAPE)),
    **dict.fromkeys(["betainc", "betaincc"], (SHAPE, SHAPE, CHANCE)),
    "stdtr": ((1, 50), SIGNED),
    "stdtrit": ((1, 50), CHANCE),
}


def errors(name, dtype, count):
    """The worst error of ours, uncompiled or compiled, and of SciPy's. Results out of the normal range are left out."""
    arguments, info = samples(name, dtype, count), np.finfo(dtype)
    truth = np.array(true_values(name, arguments))
    normal = (np.abs(truth) >= float(info.tiny)) & (np.abs(truth) <= float(info.max))
    arguments, truth = [each[normal] for each in arguments], truth[normal]
    function = getattr(xp.special, name)
    ours = [ulp_errors(xp.to_numpy(run(*map(xp.asarray, arguments))), truth) for run in (function, xp.jit(function))]
    with np.errstate(all="ignore"):
        theirs = getattr(scipy.special, name)(*arguments).astype(dtype)
    return float(np.max(ours)), float(np.max(ulp_errors(theirs, truth)))


def speeds(name, size, dtype, rounds):
    """The seconds of the first call, and the speed of later ones as a multiple of SciPy's."""
    rng, shape = np.random.default_rng(0), (size // COLUMNS, COLUMNS)
    arrays = [rng.uniform(*interval, shape).astype(dtype) for interval in TYPICAL.get(name, [SIGNED])]
    if name == "polygamma":
        arrays[0] = np.ceil(arrays[0] / 10)
    options = {} if name in TRUTH else {"axis": -1}
    ours = partial(getattr(xp.special, name), *map(xp.asarray, arrays), **options)
    theirs = partial(getattr(scipy.special, name), *arrays, **options)
    start = time.perf_counter()
    found = xp.to_numpy(ours())
    first = time.perf_counter() - start
    tolerance = 1e4 * np.finfo(dtype).eps if dtype == "float64" else 1e-5
    # Some of SciPy's float32 routines are less accurate than that.
    expected = theirs.func(*[each.astype("float64") for each in arrays], **options)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 10)
    times = medians({"ours": ours, "theirs": theirs}, rounds=rounds, seconds=0.01)
    return first, times["theirs"] / times["ours"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help="the functions; by default all")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 200_000], help="multiples of 1000")
    parser.add_argument("--dtypes", nargs="+", choices=["float64", "float32"], default=["float64", "float32"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--accuracy", action="store_true", help="measure errors against mpmath instead of times")
    options = parser.parse_args()
    if any(size < 1 or size % COLUMNS for size in options.sizes):
        parser.error(f"--sizes must be positive multiples of {COLUMNS}")
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no such functions: {sorted(unknown)}")
    if options.accuracy:
        print("Largest error in ULP")
        header = [f"{dtype}, {whose}" for dtype in options.dtypes for whose in ("xparray", "SciPy")]
        names = [name for name in options.names if name in TRUTH]
        rows = [[name, *[error for dtype in options.dtypes for error in errors(name, dtype, 200)]] for name in names]
    else:
        print("Speed as a multiple of SciPy's")
        settings = [(size, dtype) for size in options.sizes for dtype in options.dtypes]
        header = [*[f"{size:,} {dtype}" for size, dtype in settings], "Slowest first call, s"]
        rows = []
        for name in options.names:
            firsts, ratios = zip(*[speeds(name, *each, options.rounds) for each in settings])
            rows.append([name, *ratios, max(firsts)])
        rows.append(["Geometric mean", *map(geometric_mean, list(zip(*rows))[1:])])
    print_table(["function", *header], rows)


if __name__ == "__main__":
    main()

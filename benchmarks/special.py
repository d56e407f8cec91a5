"""`xparray.special`, called eagerly, against `scipy.special`.

The targets are at most twice its time on large arrays, and its accuracy into the tails.
"""

import argparse
import math
from functools import partial

import mpmath
import numpy as np
import scipy.special

import xparray as xp
from benchmarks.timing import medians, print_table

COLUMNS = 1000
DTYPES = (np.float64, np.float32)
TRUTH = {
    "expit": lambda x: 1 / (1 + mpmath.exp(-x)),
    "log_expit": lambda x: -mpmath.log1p(mpmath.exp(-x)),
    "logit": lambda x: mpmath.log(x / (1 - x)),
    "entr": lambda x: -x * mpmath.log(x),
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "ndtr": mpmath.ncdf,
    "xlogy": lambda x, y: x * mpmath.log(y),
    "rel_entr": lambda x, y: x * mpmath.log(x / y),
}
BINARY = ("xlogy", "rel_entr")


def samples(name, dtype, count=60):
    """Arguments from the whole domain, tails and cancellations included."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    tiny = np.exp(rng.uniform(math.log(info.smallest_subnormal), 0, count))
    huge = np.exp(rng.uniform(0, math.log(info.max / 1e4), count))
    close = np.exp(rng.uniform(math.log(info.eps), -1, count)) * rng.choice([-1, 1], count)
    positive = np.concatenate([tiny, huge, 1 + close, rng.uniform(0, 4, count)])
    if name in BINARY:
        other = np.concatenate([rng.permutation(positive), positive * (1 + np.tile(close, 4))])
        return np.tile(positive, 2).astype(dtype), other.astype(dtype)
    if name == "logit":
        return (np.concatenate([tiny, 1 - abs(close), 0.5 + close, rng.uniform(0, 1, count)]).astype(dtype),)
    if name == "entr":
        return (positive.astype(dtype),)
    reach = -math.log(info.tiny) if "expit" in name else math.sqrt(-2 * math.log(info.tiny))
    return (np.concatenate([tiny, -tiny, rng.uniform(-reach, reach, 2 * count), rng.normal(size=count)]).astype(dtype),)


def true_values(name, arguments):
    with mpmath.workdps(40):
        return [TRUTH[name](*map(mpmath.mpf, map(float, row))) for row in zip(*arguments)]


def worst_ulp(found, truth):
    """The largest error, in units of the spacing of floating-point numbers at the true value."""
    spacings = np.spacing(np.abs(np.array([float(each) for each in truth])).astype(found.dtype))
    rows = zip(found.tolist(), truth, spacings.tolist())
    return float(np.max([float(abs(value - true) / spacing) for value, true, spacing in rows]))


def errors(name, dtype, count):
    """The worst error of ours, uncompiled or compiled, and of SciPy's. Results that underflow are left out."""
    arguments = samples(name, dtype, count)
    truth = np.array(true_values(name, arguments))
    normal = np.abs(truth) >= float(np.finfo(dtype).tiny)
    arguments, truth = [each[normal] for each in arguments], truth[normal]
    function = getattr(xp.special, name)
    ours = [xp.to_numpy(run(*map(xp.asarray, arguments))) for run in (function, xp.jit(function))]
    return max(worst_ulp(each, truth) for each in ours), worst_ulp(getattr(scipy.special, name)(*arguments), truth)


def call_of(name, size, dtype):
    """Typical arguments and options for one function."""
    rng = np.random.default_rng(0)
    shape = (size // COLUMNS, COLUMNS)
    if name in ("logit", "entr", *BINARY):
        return [rng.uniform(0.001, 0.999, shape).astype(dtype) for _ in range(1 + (name in BINARY))], {}
    return [rng.normal(0, 2, shape).astype(dtype)], {} if name in TRUTH else {"axis": -1}


def time_ratio(name, size, dtype, rounds):
    arrays, options = call_of(name, size, dtype)
    ours = partial(getattr(xp.special, name), *map(xp.asarray, arrays), **options)
    theirs = partial(getattr(scipy.special, name), *arrays, **options)
    xp.testing.assert_close(ours(), theirs())
    times = medians({"ours": ours, "theirs": theirs}, rounds=rounds, seconds=0.01)
    return times["ours"] / times["theirs"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000, 1_000_000], help="multiples of 1000")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--accuracy", action="store_true", help="measure errors against mpmath instead of times")
    options = parser.parse_args()
    if any(size < 1 or size % COLUMNS for size in options.sizes):
        parser.error(f"--sizes must be positive multiples of {COLUMNS}")
    if options.accuracy:
        print("Largest error in ULP")
        header = [f"{dtype.__name__}, {whose}" for dtype in DTYPES for whose in ("xparray", "SciPy")]
        rows = [[name, *[error for dtype in DTYPES for error in errors(name, dtype, 1000)]] for name in sorted(TRUTH)]
    else:
        print("Time as a multiple of SciPy's")
        settings = [(size, dtype) for size in options.sizes for dtype in DTYPES]
        header = [f"{size:,} {dtype.__name__}" for size, dtype in settings]
        rows = [[name, *[time_ratio(name, *each, options.rounds) for each in settings]] for name in xp.special.__all__]
    print_table(["function", *header], rows)


if __name__ == "__main__":
    main()

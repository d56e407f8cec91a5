"""The routines of `extra` and `sci.ndimage` beside NumPy's and SciPy's. Every result is checked against theirs.

Run as ``python -m benchmarks.toolbox [extra] [linear] [images]``. Calls are eager, or inside `jit` with ``--jit``.
``--only TEXT`` keeps the cases whose names hold the text.
"""

import argparse
import time

import numpy as np
import scipy.linalg
import scipy.ndimage

import xparray as xp
from benchmarks.timing import geometric_mean, medians, print_table
from xparray import extra
from xparray.sci import ndimage

COUNT, SIDE = 2_000_000, 1500
RNG = np.random.default_rng(0)


def numpy_top_k(x, k):
    found = np.argpartition(x, -k)[..., -k:]
    found = np.take_along_axis(found, np.argsort(-np.take_along_axis(x, found, -1)), -1)
    return np.take_along_axis(x, found, -1), found


def numpy_index_max(x, indices, values):
    x = x.copy()
    np.maximum.at(x, indices, values)
    return x


def scipy_solve_triangular(a, b, **options):
    return scipy.linalg.solve_triangular(a, b, check_finite=False, **options)


def extras():
    """Each case is a name, our function, theirs, arrays, and other arguments."""
    x, knots = RNG.standard_normal(COUNT), np.sort(RNG.standard_normal(1000))
    rows = x.reshape(2000, -1)
    yield "`top_k`, 100 of 2,000,000", lambda x: extra.top_k(x, 100), lambda x: numpy_top_k(x, 100), [x], {}
    yield "`top_k`, 10 in each of 2,000 rows", lambda x: extra.top_k(x, 10), lambda x: numpy_top_k(x, 10), [rows], {}
    yield "`median`", extra.median, np.median, [x], {}
    yield "`median`, int16", extra.median, np.median, [np.int16(1000 * x)], {}
    yield "`median` of 1,000 columns", extra.median, np.median, [rows], {"axis": 0}
    yield "`median` of rows of 10", extra.median, np.median, [x.reshape(-1, 10)], {"axis": 1}
    yield "`quantile`, three", extra.quantile, np.quantile, [x], {"q": (0.1, 0.5, 0.9)}
    yield "`histogram`, 100 bins", extra.histogram, np.histogram, [x], {"bins": 100}
    yield "`histogram`, 500,000 values", extra.histogram, np.histogram, [x[:500_000]], {"bins": 100}
    yield "`histogram`, 1,000 edges", extra.histogram, np.histogram, [x, knots], {}
    yield "`interp`, 1,000 knots", extra.interp, np.interp, [x, knots, np.sin(knots)], {}
    yield "`interp`, sorted points", extra.interp, np.interp, [np.sort(x), knots, np.sin(knots)], {}
    yield "`index_max`", extra.index_max, numpy_index_max, [knots, RNG.integers(1000, size=COUNT), x], {}
    a = RNG.standard_normal((2000, 2000)) + 200 * np.eye(2000)
    for name, b, options in [("", x[:2000], {}), (", lower", x[:2000], {"lower": True}), (", 1,000 columns", rows, {})]:
        yield f"`solve_triangular`, 2,000{name}", extra.solve_triangular, scipy_solve_triangular, [a, b], options
    yield "`lstsq`, 20,000 x 100", extra.lstsq, np.linalg.lstsq, [x.reshape(-1, 100), np.sin(x[:20_000])], {}


def as_in_scipy(name, label, *arrays, **options):
    return f"`{name}`, {label}", getattr(ndimage, name), getattr(scipy.ndimage, name), arrays, options


def pictures():
    return [(255 * RNG.random((SIDE, SIDE))).astype(dtype) for dtype in ("float64", "float32", "uint8")]


def linear():
    for x in pictures():
        for sigma in (2, 8):
            yield as_in_scipy("gaussian_filter", f"{x.dtype}, sigma {sigma}", x, sigma=sigma)
        for size in (5, 41):
            yield as_in_scipy("uniform_filter", f"{x.dtype}, size {size}", x, size=size)
        yield as_in_scipy("correlate", f"{x.dtype}, 3 x 3", x, RNG.random((3, 3)) / 9)
        yield as_in_scipy("convolve", f"{x.dtype}, 9 x 9", x, RNG.random((9, 9)) / 81)
    yield as_in_scipy("gaussian_filter", "a volume, sigma 2", RNG.random((128, 128, 128)), sigma=2)


def images():
    x, single, small = pictures()
    for size, image in [(3, x), (5, small[:700]), (7, single[:300]), (15, small[:100])]:
        yield as_in_scipy("median_filter", f"{image.dtype}, {size} x {size}", image, size=size)
    yield as_in_scipy("median_filter", "a signal, size 101", x.ravel(), size=101)
    turned = np.tensordot([[0.8, 0.6], [-0.6, 0.8]], np.indices(x.shape), 1)
    for order, mode in [(0, "constant"), (1, "reflect")]:
        yield as_in_scipy("map_coordinates", f"order {order}", x, turned, order=order, mode=mode)
    blobs = scipy.ndimage.gaussian_filter(x, 5) > 130
    yield as_in_scipy("label", "blobs", blobs)
    yield as_in_scipy("label", "noise", x > 128)
    labels, count = scipy.ndimage.label(blobs)
    for name in ("sum_labels", "center_of_mass"):
        yield as_in_scipy(name, "blobs", x, labels, np.arange(1, count + 1))


PARTS = {"extra": extras, "linear": linear, "images": images}


def measure(name, ours, theirs, arrays, options, jit):
    wrapped = [xp.asarray(each) for each in arrays]
    run = xp.jit(ours) if jit else ours
    start = time.perf_counter()
    result = run(*wrapped, **options)
    first = time.perf_counter() - start
    expected = theirs(*arrays, **options)
    for got, wanted in zip(xp.tree.leaves(result), expected if type(expected) is tuple else [expected], strict=True):
        tolerance = 1e-5 if got.dtype == xp.float32 else 1e-9
        np.testing.assert_allclose(xp.to_numpy(got), wanted, tolerance, 1e-9, err_msg=name)
    contenders = {"ours": lambda: run(*wrapped, **options), "theirs": lambda: theirs(*arrays, **options)}
    times = medians(contenders, rounds=3, settle=0.15 if "solve" in name or "lstsq" in name else 0)
    return name, 1e3 * times["ours"], 1e3 * times["theirs"], times["theirs"] / times["ours"], round(1e3 * first)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--jit", action="store_true")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    for part in options.parts or PARTS:
        if rows := [measure(*case, options.jit) for case in PARTS[part]() if options.only in case[0]]:
            mean = ["Geometric mean", "", "", geometric_mean(row[3] for row in rows), ""]
            print_table(["Case", "xparray, ms", "Reference, ms", "Times faster", "First call, ms"], [*rows, mean])
            print()


if __name__ == "__main__":
    main()

"""The scientific routines beside SciPy, scikit-learn and NumPy. Every result is checked against the reference.

Run as ``python -m benchmarks.science [morphology] [cdist] [dbscan] [nbody] [ode] [others]``. ``--scale 10`` takes ten
times the pixels, rows or bodies. ``--memory`` (Linux) adds a first call in a new process: its time, with compiling, and
how far it raises the process's peak memory. ``--only TEXT`` keeps the cases whose names hold the text.
"""

import argparse
import functools
import math
import multiprocessing
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.integrate
import scipy.ndimage
from scipy.spatial import distance

import xparray as xp
from benchmarks.timing import medians, print_table
from xparray.sci import cluster, imaging, integrate, nbody, ndimage, spatial, stats

SETTLE = 0.05  # lets the reference's idle threads stop spinning


class Case(NamedTuple):
    """Two ways to one result. They must agree within `tolerance` times its largest entry."""

    ours: Callable
    theirs: Callable
    tolerance: float = 0.0


def same_arguments(ours, theirs, *arrays, tolerance=0.0, **options):
    wrapped = [xp.asarray(each) for each in arrays]
    return Case(lambda: ours(*wrapped, **options), lambda: theirs(*arrays, **options), tolerance)


def normal(*shape, dtype="float64", seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype)


def pixels(*shape, dtype="uint8"):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8).astype(dtype, copy=False)


def morphology(scale):
    side = round(2048 * math.sqrt(scale))

    def case(name, dtype, **window):
        image = pixels(side, side, dtype=dtype)
        return same_arguments(getattr(ndimage, name), getattr(scipy.ndimage, name), image, **window)

    disc = np.hypot(*np.ogrid[-7:8, -7:8]) <= 7
    for dtype in ("uint8", "float32"):
        for name in ("grey_erosion", "white_tophat", "morphological_laplace"):
            for size in (3, 15):
                yield f"`{name}`, {side}², {dtype}, size {size}", functools.partial(case, name, dtype, size=size)
        label = f"`grey_dilation`, {side}², {dtype}"
        yield f"{label}, disc of 15", functools.partial(case, "grey_dilation", dtype, footprint=disc)
        yield f"{label}, 5 x 5 structure", functools.partial(case, "grey_dilation", dtype, structure=pixels(5, 5) // 32)


def cdist(scale):
    rows = 4000 * scale

    def case(dtype, **options):
        a, b = normal(rows, 32, dtype=dtype), normal(4000, 32, dtype=dtype, seed=1)
        return same_arguments(spatial.cdist, distance.cdist, a, b, tolerance=20 * np.finfo(dtype).eps, **options)

    label = f"`cdist`, {rows:,} x 4,000 x 32"
    for metric in ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine"):
        yield f"{label}, {metric}", functools.partial(case, "float64", metric=metric)
    yield f"{label}, minkowski, p = 3", functools.partial(case, "float64", metric="minkowski", p=3)
    yield f"{label}, euclidean, float32", functools.partial(case, "float32")


def dbscan(scale):
    from sklearn.cluster import DBSCAN
    from sklearn.datasets import make_blobs

    def case(count, dimensions, centers, eps, min_samples):
        x = make_blobs(count, dimensions, centers=centers, random_state=0)[0]
        # The same number of neighbours at every scale.
        eps /= scale ** (1 / dimensions)
        return same_arguments(
            cluster.dbscan, lambda x, **o: DBSCAN(**o).fit_predict(x), x, eps=eps, min_samples=min_samples
        )

    cases = [
        (20_000, 16, 10, 3.5, 10),
        (20_000, 16, 1, 3.0, 10),
        (200_000, 2, 10, 0.05, 10),
        (200_000, 2, 10, 0.2, 200),
    ]
    for count, dimensions, centers, eps, min_samples in cases:
        count *= scale
        label = f"`dbscan`, {count:,} x {dimensions}, {centers} blob{'s' * (centers > 1)}, `min_samples={min_samples}`"
        yield label, functools.partial(case, count, dimensions, centers, eps, min_samples)


def broadcast_accelerations(positions, masses, softening):
    def pull(targets):
        offsets = positions - targets[:, None]
        strength = masses * ((offsets * offsets).sum(axis=-1) + softening**2) ** -1.5
        return (offsets * strength[..., None]).sum(axis=1)

    # One block up to 4,096 bodies. Ten times as many would take 100 GB at once.
    return np.concatenate([pull(block) for block in np.array_split(positions, math.ceil(masses.size**2 / 4096**2))])


def gravity(scale):
    count = 4096 * scale

    def case(dtype):
        bodies = normal(count, 3, dtype=dtype), np.abs(normal(count, dtype=dtype, seed=1))
        tolerance = 1000 * np.finfo(dtype).eps
        return same_arguments(
            nbody.accelerations, broadcast_accelerations, *bodies, tolerance=tolerance, softening=0.01
        )

    for dtype in ("float64", "float32"):
        yield f"`accelerations`, N = {count:,}, {dtype}", functools.partial(case, dtype)


def robertson(t, y):
    slow, middle, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [middle - slow, slow - middle - fast, fast]


def van_der_pol(t, y):
    return [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]]


def lorenz(t, y):
    return [10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]


def equations(scale):
    """Compiled, beside LSODA at the same tolerances. `scipy.integrate.odeint` is the quickest way to call that."""

    def case(f, start, end, method, tolerance):
        ours = xp.jit(lambda y0, t: integrate.odeint(lambda t, y: xp.stack(f(t, y)), y0, t, method=method))
        theirs = functools.partial(scipy.integrate.odeint, f, tfirst=True, rtol=1e-6, atol=1e-9, mxstep=100_000)
        return same_arguments(ours, theirs, np.array(start, float), np.array([0.0, end]), tolerance=tolerance)

    yield "`odeint`, stiff, Robertson to 40", functools.partial(case, robertson, [1, 0, 0], 40, "stiff", 1e-5)
    yield "`odeint`, stiff, Van der Pol to 3,000", functools.partial(case, van_der_pol, [2, 0], 3000, "stiff", 1e-3)
    yield "`odeint`, dopri5, Lorenz to 5", functools.partial(case, lorenz, [1, 1, 1], 5, "dopri5", 1e-3)


def others(scale):
    from sklearn.metrics import pairwise
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import StandardScaler

    def flat_field():
        frames, dark = pixels(16 * scale, 1024, 1024, dtype="float32"), normal(1024, 1024, dtype="float32")
        arrays = frames, dark, dark + 200
        return same_arguments(imaging.flat_field, lambda x, d, f: np.clip((x - d) / (f - d), 0, 2), *arrays)

    def normalize():
        def direct(images, mean, std):
            return np.ascontiguousarray(((images.astype(np.float32) / 255 - mean) / std).transpose(0, 3, 1, 2))

        mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        return same_arguments(imaging.normalize, direct, pixels(64 * scale, 224, 224, 3), mean, std)

    def rbf_kernel():
        points = normal(4000 * scale, 32), normal(4000, 32, seed=1)
        return same_arguments(spatial.rbf_kernel, pairwise.rbf_kernel, *points, tolerance=1e-12)

    def nearest():
        return same_arguments(
            lambda queries, points: spatial.nearest(queries, points, 10).distances,
            lambda queries, points: NearestNeighbors().fit(points).kneighbors(queries, 10)[0],
            normal(1000, 128, dtype="float32"),
            normal(50_000 * scale, 128, dtype="float32", seed=1),
            tolerance=1e-5,
        )

    def standardize():
        table = normal(200_000 * scale, 32)
        return same_arguments(stats.standardize, StandardScaler().fit_transform, table, tolerance=1e-12)

    yield f"`flat_field`, {16 * scale} x 1024², float32", flat_field
    yield f"`normalize`, {64 * scale} x 224² x 3", normalize
    yield f"`rbf_kernel`, {4000 * scale:,} x 4,000 x 32", rbf_kernel
    yield f"`nearest`, 10 of {50_000 * scale:,} x 128, 1,000 queries, float32", nearest
    yield f"`standardize`, {200_000 * scale:,} x 32", standardize


PARTS = {
    "morphology": morphology,
    "cdist": cdist,
    "dbscan": dbscan,
    "nbody": gravity,
    "ode": equations,
    "others": others,
}


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def compare(case):
    """Seconds for our call and for the reference's. A slow reference gets its better time of two, or one run."""
    expected, seconds = timed(case.theirs)
    actual = xp.to_numpy(case.ours())
    limit = case.tolerance * max(expected.max(), -float(expected.min()))
    assert actual.shape == expected.shape
    for ours, theirs in zip(np.array_split(actual, 64), np.array_split(expected, 64)):
        assert np.all(np.abs(ours.astype(float) - theirs) <= limit), "the results differ"
    del actual, expected
    if seconds > 0.5:
        seconds = min(seconds, timed(case.theirs)[1]) if seconds < 5 else seconds
        return medians({"ours": case.ours}, rounds=3 if seconds < 20 else 1, settle=SETTLE)["ours"], seconds
    return medians({"ours": case.ours, "theirs": case.theirs}, rounds=3, settle=SETTLE).values()


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def first_call(part, scale, label):
    case = dict(PARTS[part](scale))[label]()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = megabytes("VmRSS")
    _, seconds = timed(case.ours)
    return round(1e3 * seconds), round(megabytes("VmHWM") - before)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")

    def rows():
        for part in options.parts or PARTS:
            for label, make in PARTS[part](options.scale):
                if options.only not in label:
                    continue
                ours, theirs = compare(make())
                row = [label, *(ms if ms < 999 else round(ms) for ms in (1e3 * ours, 1e3 * theirs)), theirs / ours]
                if options.memory:
                    with multiprocessing.get_context("spawn").Pool(1) as process:
                        row += process.apply(first_call, (part, options.scale, label))
                yield row

    header = ["Case", "xparray, ms", "Reference, ms", "Times faster"]
    print_table(header + ["First call, ms", "Memory, MB"] * options.memory, rows())


if __name__ == "__main__":
    main()

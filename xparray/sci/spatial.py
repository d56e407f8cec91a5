"""Distances between points. All come from differences, so close points far from the origin keep their accuracy."""

import math
from typing import NamedTuple

import xparray as xp
from xparray import Array, extra
from xparray._portable import checks
from xparray._portable.checks import Parameter, Progress
from xparray._portable.compiling import Kernel
from xparray._portable.slopes import root

from ._kernels import by_rows, even_blocks, largest, unit_of

__all__ = ["Neighbors", "cdist", "haversine", "nearest", "rbf_kernel", "weighted_l2"]

_METRICS = ("euclidean", "sqeuclidean", "cityblock", "minkowski", "chebyshev", "cosine")
_MINKOWSKI_CASES = {1.0: "cityblock", 2.0: "euclidean", math.inf: "chebyshev"}
# The most distances that `nearest` holds at once, and the most points among them.
_SEARCH_BLOCK = 1 << 23
_SEARCH_POINTS = 1 << 15


class _Metric(NamedTuple):
    name: str
    p: Array | None
    skip_nan: bool


def _squared_length(x: Array) -> Array:
    return xp.sum(x * x, axis=-1)


def _minkowski(offsets: Array, p: Array) -> Array:
    unit = unit_of(xp.abs(offsets), -1)
    scaled = offsets / unit[..., None]

    def power(x: Array, exponent: Array) -> Array:
        return xp.where(x == 0, 0.0, xp.where(x == 0, 1.0, x) ** exponent)

    # Of all orders, only 2 has a second derivative at 0 that is neither 0 nor infinite.
    terms = xp.where((scaled == 0) & (p == 2), scaled * scaled, power(xp.abs(scaled), p))
    return unit * power(xp.sum(terms, axis=-1), 1 / p)


def _direction(x: Array) -> Array:
    """NaN for a row of zeros."""
    x = x / unit_of(xp.abs(x), -1)[..., None]
    squares = _squared_length(x)
    return x / xp.sqrt(xp.where(squares == 0, xp.nan, squares))[..., None]


def _cosine(a: Array, b: Array) -> Array:
    """Half the squared distance between the directions, which unlike ``1 - cos`` is accurate for small angles."""
    distance = 0.5 * _squared_length(_direction(a) - _direction(b))
    return distance if a.shape[-1] else distance + xp.nan


@Kernel
def _distances(xa: Array, xb: Array, metric: _Metric) -> Array:
    return _between(xa[:, None, :], xb[None, :, :], metric)


def _between(a: Array, b: Array, metric: _Metric) -> Array:
    if not metric.skip_nan:
        return _measure(a, b, metric)
    shared = ~xp.isnan(a) & ~xp.isnan(b)
    distance = _measure(xp.where(shared, a, 0.0), xp.where(shared, b, 0.0), metric)
    return xp.where(xp.any(shared, axis=-1), distance, xp.nan)


def _measure(a: Array, b: Array, metric: _Metric) -> Array:
    match metric.name:
        case "euclidean":
            return root(_squared_length(a - b))
        case "sqeuclidean":
            return _squared_length(a - b)
        case "cityblock":
            return xp.sum(xp.abs(a - b), axis=-1)
        case "chebyshev":
            return largest(xp.abs(a - b), -1)
        case "cosine":
            return _cosine(a, b)
    assert metric.p is not None
    return _minkowski(a - b, metric.p)


def _point_sets(function: str, **sets: Array) -> list[Array]:
    columns = {name: checks.array(function, name, x, ndim=2).shape[1] for name, x in sets.items()}
    if len(set(columns.values())) > 1:
        raise ValueError(
            f"{function}: {' and '.join(columns)} must have the same number of columns, "
            f"got {' and '.join(map(str, columns.values()))}."
        )
    return checks.floats(function, **sets)


def _metric(function: str, name: str, p: Parameter | None, skip_nan: bool, like: Array) -> _Metric:
    checks.choice(function, "metric", name, _METRICS)
    if name != "minkowski":
        if p is not None:
            raise ValueError(f"{function}: p applies only to metric='minkowski', got metric={name!r}.")
        return _Metric(name, None, bool(skip_nan))
    if not isinstance(p, Array):
        p = 2.0 if p is None else checks.number(function, "p", p, None)
        if p in _MINKOWSKI_CASES:
            return _Metric(_MINKOWSKI_CASES[p], None, bool(skip_nan))
    return _Metric(name, checks.parameter(function, "p", p, like, "finite and positive"), bool(skip_nan))


def cdist(
    xa: Array, xb: Array, metric: str = "euclidean", *, p: Parameter | None = None, skip_nan: bool = False
) -> Array:
    """The distance from each row of `xa` to each row of `xb`, as `scipy.spatial.distance.cdist` defines it.

    Parameters
    ----------
    xa, xb
        Shapes ``(N, d)`` and ``(M, d)``. The result has shape ``(N, M)``.
    metric
        ``"euclidean"``, ``"sqeuclidean"``, ``"cityblock"``, ``"minkowski"``, ``"chebyshev"`` or ``"cosine"``. The
        cosine distance to a row of zeros is NaN.
    p
        The order of ``"minkowski"``; 2 by default.
    skip_nan
        Measure each pair over only the columns in which neither row has NaN, with no rescaling. A pair with no such
        column gives NaN. Without this, any NaN in a row makes all its distances NaN.

    Examples
    --------
    >>> from xparray.sci import spatial
    >>> ratings = xp.asarray([[5.0, xp.nan, 1.0], [2.0, 4.0, 5.0]])
    >>> spatial.cdist(ratings, ratings, skip_nan=True)
    Array([[0., 5.],
           [5., 0.]], dtype=float64)
    """
    xa, xb = _point_sets("cdist", xa=xa, xb=xb)
    return by_rows(_distances, xb.size, xa, xb, _metric("cdist", metric, p, skip_nan, xa))


@Kernel
def _rbf(x: Array, y: Array, gamma: Array) -> Array:
    return xp.exp(-gamma * _squared_length(x[:, None, :] - y[None, :, :]))


def rbf_kernel(x: Array, y: Array | None = None, gamma: Parameter | None = None) -> Array:
    """The Gaussian kernel ``exp(-gamma * distance**2)`` between the rows of `x` and of `y`.

    As in scikit-learn, `y` defaults to `x`, and `gamma` to one over the number of columns. NaN spreads.

    Examples
    --------
    >>> from xparray.sci import spatial
    >>> spatial.rbf_kernel(xp.asarray([[0.0], [1.0]]))[0, :]
    Array([1.        , 0.36787944], dtype=float64)
    """
    x, y = _point_sets("rbf_kernel", x=x, y=x if y is None else y)
    gamma = 1 / max(1, x.shape[1]) if gamma is None else gamma
    return by_rows(_rbf, y.size, x, y, checks.parameter("rbf_kernel", "gamma", gamma, x, "finite and not negative"))


@Kernel
def _haversine(lat1: Array, lon1: Array, lat2: Array, lon2: Array, radius: Array, unit: float) -> Array:
    north, middle, east = (xp.sin(angle * (unit / 2)) for angle in (lat2 - lat1, lat2 + lat1, lon2 - lon1))
    spread = xp.cos(lat1 * unit) * xp.cos(lat2 * unit)
    # The haversines of the angle and of its supplement. Their sum is 1, but 1 - near would lose antipodes' digits.
    near = north * north + spread * east * east
    far = middle * middle + spread * xp.square(xp.cos((lon2 - lon1) * (unit / 2)))
    return 2 * radius * xp.atan2(root(xp.abs(near)), root(xp.abs(far)))


def haversine(
    lat1: Parameter,
    lon1: Parameter,
    lat2: Parameter,
    lon2: Parameter,
    *,
    radius: Parameter = 1.0,
    degrees: bool = False,
) -> Array:
    """The great-circle distance between points on a sphere, in the unit of `radius`.

    The coordinates are arrays or numbers that broadcast together, in radians unless `degrees` is set. NaN spreads.

    Examples
    --------
    >>> from xparray.sci import spatial
    >>> lat, lon = xp.asarray([48.857]), xp.asarray([2.352])
    >>> xp.round(spatial.haversine(lat, lon, 51.507, -0.128, radius=6371, degrees=True))
    Array([343.], dtype=float64)
    """
    given = {"lat1": lat1, "lon1": lon1, "lat2": lat2, "lon2": lon2}
    arrays = {name: checks.array("haversine", name, x) for name, x in given.items() if isinstance(x, Array)}
    size = math.prod(checks.broadcast("haversine", **arrays))
    arrays = dict(zip(arrays, checks.floats("haversine", **arrays))) if arrays else {}
    like = next(iter(arrays.values())) if arrays else xp.asarray(0.0)
    a, b, c, d = (
        arrays[name] if name in arrays else checks.parameter("haversine", name, x, like, None)
        for name, x in given.items()
    )
    radius = checks.parameter("haversine", "radius", radius, like, "finite and positive")
    return _haversine.sized(size)(a, b, c, d, radius, math.pi / 180 if degrees else 1.0)


@Kernel
def _weighted_l2(x: Array, y: Array, weights: Array) -> Array:
    return root(xp.sum(weights * xp.square(x - y), axis=-1))


def weighted_l2(x: Array, y: Array, weights: Array) -> Array:
    """``sqrt(sum(weights * (x - y)**2))`` over the last axis, as `scipy.spatial.distance.euclidean` with weights.

    The three arrays broadcast together, and the weights must not be negative. NaN in `x` or `y` spreads.

    Examples
    --------
    >>> from xparray.sci import spatial
    >>> spatial.weighted_l2(xp.asarray([[3.0, 2.0]]), xp.zeros(2), xp.asarray([1.0, 4.0]))
    Array([5.], dtype=float64)
    """
    given = {"x": x, "y": y, "weights": weights}
    for name, value in given.items():
        checks.array("weighted_l2", name, value, min_ndim=1)
    size = math.prod(checks.broadcast("weighted_l2", **given))
    x, y, weights = checks.floats("weighted_l2", **given)
    checks.within("weighted_l2", "weights", weights, "finite and not negative")
    return _weighted_l2.sized(size)(x, y, weights)


class Neighbors(NamedTuple):
    """The result of `nearest`: two arrays of shape ``(N, k)``, nearest first."""

    distances: Array
    indices: Array


def _first_in_order(keys: Array, k: int) -> Array:
    return xp.argsort(keys, axis=1, stable=True)[:, :k]


@Kernel
def _smallest(distances: Array, k: int) -> Neighbors:
    """The `k` smallest of each row. They lie in the `k` groups of columns with the smallest minima."""
    rows, columns = distances.shape
    keys = xp.where(xp.isnan(distances), xp.inf, distances)
    width = math.isqrt(columns // k)
    if width < 4:
        indices = _first_in_order(keys, k)
    else:
        groups = -(-columns // width)
        keys = extra.pad(keys, ((0, 0), (0, groups * width - columns)), "constant", constant_values=xp.inf)
        best = xp.sort(_first_in_order(xp.min(xp.reshape(keys, (rows, groups, width)), axis=2), k), axis=1)
        candidates = xp.reshape(best[:, :, None] * width + xp.arange(width, device=keys.device), (rows, k * width))
        order = _first_in_order(xp.take_along_axis(keys, candidates, axis=1), k)
        indices = xp.take_along_axis(candidates, order, axis=1)
    return Neighbors(xp.take_along_axis(distances, indices, axis=1), indices)


def _search(queries: Array, points: Array, runs: list[slice], k: int, metric: _Metric) -> Neighbors:
    """The best of the `k` best in each run of points."""
    found = []
    for run in runs:
        part = points[run, :]
        distances = by_rows(_distances, part.size, queries, part, metric)
        best = _smallest.sized(distances.size)(distances, min(k, part.shape[0]))
        found.append(Neighbors(best.distances, best.indices + run.start))
    if len(found) == 1:
        return found[0]
    distances, indices = (xp.concat(list(column), axis=1) for column in zip(*found))
    best = _smallest.eager(distances, k)
    return Neighbors(best.distances, xp.take_along_axis(indices, best.indices, axis=1))


def _differentiable_search(queries: Array, points: Array, runs: list[slice], k: int, metric: _Metric) -> Neighbors:
    """Measure the chosen pairs again, so that a gradient neither keeps the others nor meets their NaN."""
    indices = _search(*xp.stop_gradient((queries, points)), runs, k, xp.stop_gradient(metric)).indices
    chosen = xp.reshape(xp.take(points, xp.reshape(indices, (-1,)), axis=0), (*indices.shape, points.shape[1]))
    return Neighbors(_between(queries[:, None, :], chosen, metric), indices)


def nearest(
    queries: Array,
    points: Array,
    k: int = 1,
    metric: str = "euclidean",
    *,
    p: Parameter | None = None,
    skip_nan: bool = False,
    progress: Progress | None = None,
) -> Neighbors:
    """The `k` rows of `points` nearest to each row of `queries`, by exact search in blocks of bounded memory.

    Ties go to the lower index, and a NaN distance counts as infinite. `metric`, `p` and `skip_nan` are those of
    `cdist`. ``progress(done, total)`` is told the number of queries answered.

    Examples
    --------
    >>> from xparray.sci import spatial
    >>> spatial.nearest(xp.asarray([[4.0]]), xp.asarray([[0.0], [5.0], [2.0]]), k=2)
    Neighbors(distances=Array([[1., 2.]], dtype=float64), indices=Array([[1, 2]], dtype=int64))
    """
    queries, points = _point_sets("nearest", queries=queries, points=points)
    measure = _metric("nearest", metric, p, skip_nan, queries)
    report = checks.progress("nearest", progress)
    k = checks.integer("nearest", "k", k, 1)
    if k > points.shape[0]:
        raise ValueError(f"nearest: k must be at most the number of points, {points.shape[0]}, got {k}.")
    parts, total = [], queries.shape[0]
    runs = even_blocks(points.shape[0], max(_SEARCH_POINTS, 32 * k))
    search = _differentiable_search if extra.is_tracing() else _search
    for block in even_blocks(total, _SEARCH_BLOCK // runs[0].stop):
        parts.append(search(queries[block, :], points, runs, k, measure))
        report(block.stop, total)
    return Neighbors(*[xp.concat(list(column)) for column in zip(*parts)])

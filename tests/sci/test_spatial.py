import numpy as np
import pytest
from scipy.spatial import distance
from sklearn.metrics import pairwise
from sklearn.neighbors import NearestNeighbors

import xparray as xp
from tests.sci.support import call, close, normal
from xparray.sci import _kernels, spatial

METRICS = [(name, {}) for name in ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "minkowski")]
METRICS += [("minkowski", {"p": p}) for p in (0.5, 1, 3.5, np.inf)]


@pytest.mark.parametrize(("metric", "options"), METRICS)
def test_cdist_equals_scipy(metric, options):
    a, b = normal(7, 5), normal(9, 5, seed=1)
    b[0] = a[0]
    close(call(spatial.cdist, a, b, metric, **options), distance.cdist(a, b, metric, **options))
    a, b = (np.abs(60 * x).astype(np.uint8) for x in (a, b))
    close(call(spatial.cdist, a, b, metric, **options), distance.cdist(a, b, metric, **options))


@pytest.mark.parametrize(("metric", "options"), METRICS)
def test_cdist_over_shared_entries(metric, options):
    a = np.where(normal(8, 4, seed=2) > 0.2, np.nan, normal(8, 4))

    def shared(u, v):
        both = ~np.isnan(u + v)
        return distance.cdist([u[both]], [v[both]], metric, **options)[0, 0] if both.any() else np.nan

    expected = distance.cdist(a, a, shared)
    assert 0 < np.isnan(expected).sum() < 40
    close(call(spatial.cdist, a, a, metric, skip_nan=True, **options), expected)
    gaps = np.isnan(a).any(axis=1)
    assert np.array_equal(np.isnan(call(spatial.cdist, a, a, metric, **options)), gaps[:, None] | gaps)
    gradient = xp.grad(lambda x: spatial.cdist(x, x, metric, skip_nan=True, **options)[0, 0])(xp.asarray(a))
    assert xp.all(xp.isfinite(gradient))


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e4), (np.float64, 1e12)])
def test_close_points_far_from_the_origin(dtype, offset):
    x = (offset + 0.01 * normal(6, 8)).astype(dtype)
    expected = distance.cdist(x, x)
    close(call(spatial.cdist, x, x), expected.astype(dtype), 4 * np.finfo(dtype).eps, 0)
    close(call(spatial.rbf_kernel, x, gamma=500), np.exp(-500 * expected**2).astype(dtype), 20 * np.finfo(dtype).eps)


def test_cosine_of_small_angles_and_of_zero_rows():
    close(
        call(spatial.cdist, np.array([[1.0, 0], [0, 0]]), np.array([[1, 1e-10]]), "cosine"), [[5e-21], [np.nan]], atol=0
    )


def test_a_high_minkowski_order_does_not_overflow():
    x = np.array([[0, 0], [3e4, 1e4]], np.float32)
    close(call(spatial.cdist, x, x, "minkowski", p=50)[0, 1], 3e4, 1e-6)


@pytest.mark.parametrize(("metric", "options"), METRICS)
def test_the_gradient_between_equal_points_is_zero(metric, options):
    x = xp.asarray(normal(1, 3))
    assert not xp.any(xp.grad(lambda x: xp.sum(spatial.cdist(x, x, metric, **options)))(x))


def test_devices_without_fused_reductions_work_in_blocks(monkeypatch):
    monkeypatch.setattr(_kernels, "BLOCK_ELEMENTS", 100)
    a, b = normal(11, 4), normal(8, 4, seed=1)
    with xp.default_device("sim:gpu"):
        close(call(spatial.cdist, a, b), distance.cdist(a, b))


def test_rbf_kernel_equals_scikit_learn():
    a, b = normal(7, 5), normal(9, 5, seed=1)
    close(call(spatial.rbf_kernel, a), pairwise.rbf_kernel(a))
    close(call(spatial.rbf_kernel, a, b, 0.7), pairwise.rbf_kernel(a, b, 0.7))


def test_haversine_equals_scikit_learn():
    points = np.random.default_rng(0).uniform(-1, 1, (12, 2)) * [np.pi / 2, np.pi]
    expected = pairwise.haversine_distances(points)
    lat, lon = points.T
    close(call(spatial.haversine, lat[:, None], lon[:, None], lat, lon), expected)
    lat, lon = np.degrees(points.T)
    close(call(spatial.haversine, lat, lon, lat[0], lon[0], radius=6371, degrees=True), 6371 * expected[0], atol=1e-9)


def test_haversine_keeps_its_digits_near_antipodes():
    close(call(spatial.haversine, 0.0, 0.0, 0.0, np.pi - 1e-9), np.pi - 1e-9, 1e-15, 0)


def test_weighted_l2_equals_scipy():
    a, b, weights = normal(7, 5), normal(9, 5, seed=1), normal(5) ** 2
    close(call(spatial.weighted_l2, a[:, None], b, weights), distance.cdist(a, b, w=weights))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
@pytest.mark.parametrize("k", [1, 7, 301])
def test_nearest_equals_scikit_learn(metric, k, monkeypatch):
    monkeypatch.setattr(spatial, "_SEARCH_BLOCK", 1000)
    monkeypatch.setattr(spatial, "_SEARCH_POINTS", 100)
    queries, points, reports = normal(20, 6), normal(301, 6, seed=1), []
    found = call(spatial.nearest, queries, points, k, metric, progress=lambda *report: reports.append(report))
    distances, indices = NearestNeighbors(metric=metric).fit(points).kneighbors(queries, k)
    np.testing.assert_array_equal(found.indices, indices)
    close(found.distances, distances)
    assert reports == sorted(set(reports)) and reports[-1] == (20, 20) and len(reports) > 1


@pytest.mark.parametrize("transform", [lambda f: f, xp.jit], ids=["eager", "jit"])
def test_a_nan_row_that_is_not_chosen_leaves_the_gradient_of_nearest_alone(transform):
    gradient = xp.grad(lambda *sets: xp.sum(spatial.nearest(*sets).distances), argnums=(0, 1))
    for_queries, for_points = call(transform(gradient), np.array([[3.0, 4.0]]), np.array([[np.nan, 1.0], [0.0, 0.0]]))
    close(for_queries, np.array([[0.6, 0.8]]))
    close(for_points, np.array([[0.0, 0.0], [-0.6, -0.8]]))


@pytest.mark.parametrize("run", [100, 1000])
def test_nearest_breaks_ties_by_index_and_puts_nan_last(run, monkeypatch):
    monkeypatch.setattr(spatial, "_SEARCH_POINTS", run)
    points = np.random.default_rng(0).integers(0, 9, (203, 2)).astype(float)
    points[::3] = np.nan
    queries = points[:6]
    expected = np.argsort(distance.cdist(queries, points), axis=1, kind="stable")[:, :5]
    np.testing.assert_array_equal(call(spatial.nearest, queries, points, 5).indices, expected)

import tracemalloc

import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_digits, make_blobs

import xparray as xp
from tests.sci.support import call, normal
from xparray.sci import _sweep, _tiles, cluster


def assert_same_clustering(x, eps, min_samples):
    expected = DBSCAN(eps=eps, min_samples=min_samples).fit(x)
    labels, core = call(cluster.dbscan, x, eps, min_samples, return_core=True)
    np.testing.assert_array_equal(np.flatnonzero(core), expected.core_sample_indices_)
    np.testing.assert_array_equal(labels, expected.labels_, strict=True)
    return labels


@pytest.mark.parametrize("seed", range(30))
def test_equals_scikit_learn(seed, monkeypatch):
    monkeypatch.setattr(_sweep, "_BLOCK_PAIRS", 1 << 15)
    rng = np.random.default_rng(seed)
    count, dimensions = int(rng.choice([1, 2, 63, 64, 65, 128, 500, 1100])), int(rng.integers(1, 6))
    x = make_blobs(count, dimensions, centers=6, random_state=seed)[0]
    assert_same_clustering(x, 0.2 * dimensions * rng.uniform(0.2, 2), int(rng.choice([1, 2, 5, 12])))


@pytest.mark.parametrize("seed", range(12))
def test_a_large_min_samples_equals_scikit_learn(seed, monkeypatch):
    monkeypatch.setattr(_sweep, "_BLOCK_PAIRS", 1 << 14)
    monkeypatch.setattr(cluster, "_MOST_WAITING", 0)
    x = make_blobs(1500, 2 + seed % 2, centers=7, center_box=(-6, 6), random_state=seed)[0]
    assert_same_clustering(x, 1.0 + 0.3 * (seed % 2), [70, 70, 90, 2000][seed % 4])
    reports = []
    with xp.default_device("sim:gpu"):
        call(cluster.dbscan, x, 1.5, 100, progress=lambda *report: reports.append(report))
    assert reports == sorted(reports) and reports[0][1] < reports[-1][0] == reports[-1][1]


def test_duplicates_and_points_at_exactly_eps():
    grid = np.random.default_rng(0).integers(0, 30, (700, 2))
    assert assert_same_clustering(grid, 1, 5).max() > 5


def test_a_shuffled_chain_is_one_cluster():
    chain = np.random.default_rng(0).permutation(3000)[:, None] * np.array([0.5, 0.25])
    assert not assert_same_clustering(chain, 0.6, 3).any()


def test_far_from_the_origin():
    x = np.round(normal(400, 2) * 64) / 64
    expected = assert_same_clustering(x, 0.2, 5)
    np.testing.assert_array_equal(call(cluster.dbscan, (x + 65536).astype(np.float32), 0.2, 5), expected)


def test_compiled_on_real_data(compiled):
    assert assert_same_clustering(load_digits().data, 20.5, 5).max() > 8


def test_distant_tiles_are_never_paired():
    x = xp.asarray(np.random.default_rng(0).random((8000, 2)))
    tiling = _tiles.tile(x, xp.asarray(0.01**2), 64)
    assert tiling.left.size < 6 * tiling.coordinates.shape[0]


@pytest.mark.parametrize("min_samples", [5, 3000])
def test_memory_does_not_grow_with_the_number_of_neighbours(min_samples, monkeypatch):
    monkeypatch.setattr(cluster, "_MOST_WAITING", 0)
    monkeypatch.setattr(_sweep, "_BLOCK_PAIRS", 1 << 15)
    monkeypatch.setattr(_sweep._new_neighbours, "compile_from", np.inf)
    x = xp.asarray(normal(6000, 2))
    tracemalloc.start()
    labels = cluster.dbscan(x, 100.0, min_samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not xp.any(labels)
    assert peak < 10e6  # the 18 million edges would take 288 MB


@pytest.mark.parametrize(("eps", "min_samples"), [(1.2, 20), (1.5, 100), (2.5, 400), (100, 5)])
def test_boxes_that_are_split_in_batches_equal_scikit_learn(eps, min_samples, monkeypatch):
    monkeypatch.setattr(cluster, "_MOST_WAITING", 0)
    monkeypatch.setattr(cluster, "_TILE_SLOTS", 8)
    monkeypatch.setattr(_tiles, "_MOST_PAIRS", 0)
    x, reports = make_blobs(1100, 3, centers=5, center_box=(-6, 6), random_state=1)[0], []
    assert _tiles.tile(xp.asarray(x), xp.asarray(float(eps**2)), 8).finer
    assert_same_clustering(x, eps, min_samples)
    call(cluster.dbscan, x, eps, min_samples, progress=lambda *report: reports.append(report))
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1]


def test_memory_is_linear_in_the_points_when_all_are_neighbours(monkeypatch):
    monkeypatch.setattr(cluster, "_TILE_SLOTS", 8)
    monkeypatch.setattr(_tiles, "_MOST_PAIRS", 0)
    monkeypatch.setattr(_sweep, "_BLOCK_PAIRS", 1 << 15)
    monkeypatch.setattr(_sweep._new_neighbours, "compile_from", np.inf)
    x = xp.asarray(normal(16_000, 2))
    tracemalloc.start()
    labels = cluster.dbscan(x, 100.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not xp.any(labels)
    assert peak < 10e6  # a list of the two million pairs of tiles would take 34 MB


def test_progress_reaches_the_total(monkeypatch):
    monkeypatch.setattr(_sweep, "_BLOCK_PAIRS", 1 << 14)
    reports = []
    call(cluster.dbscan, normal(600, 2), 0.1, progress=lambda *report: reports.append(report))
    assert len(reports) > 2 and reports == sorted(reports) and reports[-1][0] == reports[-1][1]

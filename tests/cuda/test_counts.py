"""What programs cost on a GPU, in launches, waits, threads and memory. The double counts them without computing."""

from typing import NamedTuple

import numpy as np
import pytest

import xparray as xp
from benchmarks import workloads
from tests.cuda.support import against_eager, assert_same, on_gpu, require_double
from xparray import extra, nn, optim, random
from xparray._compiler.cuda.target import CudaCosts
from xparray.sci import spatial


class Cost(NamedTuple):
    launches: int
    waits: int
    peak: int  # bytes beyond those in use before the call
    threads: list[int]  # of each jitted kernel


@pytest.fixture
def cost(log):
    """Gives the cost of a second call, as the first may compile."""
    double = require_double()
    pool, grids = double.memory.pool, double.modules.grids

    def measure(function, *args):
        function(*args)
        log.clear()
        grids.clear()
        pool.peak = before = pool.used
        function(*args)
        kinds = [entry.kind for entry in log]
        return Cost(kinds.count("launch"), kinds.count("sync"), pool.peak - before, list(grids))

    with double.memory.without_computing():
        yield measure


def array(*shape, dtype=xp.float32):
    return xp.empty(shape, dtype=dtype, device="cuda")


def test_the_pool_knows_its_peak(cost):
    assert cost(lambda: [array(10**9).shape, array(10**10).shape]).peak == 4 * 10**10


def test_a_pairwise_kernel_needs_little_more_than_its_result(cost):
    measured = cost(xp.jit(workloads.rbf_kernel), xp, array(20_000, 64), array(20_000, 64))
    assert 1 <= measured.peak / (4 * 20_000**2) < 1.01


@pytest.mark.parametrize("dimensions", [3, 8])
def test_nbody_needs_memory_linear_in_the_bodies(cost, dimensions):
    positions, masses = array(32_768, dimensions, dtype=xp.float64), array(32_768, dtype=xp.float64)
    measured = cost(xp.jit(workloads.nbody), xp, positions, masses)
    assert measured.peak <= 2 * 8 * positions.size and max(measured.threads) >= 2**17


def pulled(positions):
    gaps = positions[:, None, :] - positions[None, :, :]
    weights = xp.exp(-xp.sum(gaps**2, axis=-1))
    return extra.einsum("ij,ijk->ik", weights, gaps), weights @ positions[:, 0], positions.T @ weights


def test_a_thin_product_does_not_store_a_pairwise_operand(cost):
    measured = cost(xp.jit(pulled), array(4096, 3))
    assert measured.launches == len(measured.threads) and measured.peak < 2**20


def test_thin_products_give_eager_results(cupy, monkeypatch):
    monkeypatch.setattr(CudaCosts, "large", 1000)
    rng = np.random.default_rng(0)
    assert "matmul:" not in against_eager(pulled, x := rng.normal(size=(50, 3)), atol=1e-12).explain(on_gpu(x))
    against_eager(lambda a, b: (a @ a, a @ b), rng.integers(-99, 99, (9, 3, 3), np.int8), np.int32([[7], [8], [9]]))


def softmax(x, axis):
    e = xp.exp(x - xp.max(x, axis=axis, keepdims=True))
    return e / xp.sum(e, axis=axis, keepdims=True)


def layer_norm(x, axis):
    return (x - xp.mean(x, axis=axis, keepdims=True)) / xp.sqrt(xp.var(x, axis=axis, keepdims=True) + 1e-5)


@pytest.mark.parametrize("function", [softmax, layer_norm])
@pytest.mark.parametrize(
    ("shape", "axis", "launches"),
    [
        ((4096, 1000), 1, 1),
        ((10**6, 10), 1, 1),
        ((3, 10**7), 1, 3),
        ((10**8,), 0, 3),
        ((10**6, 64), 0, 3),
        ((64, 10**6), 0, 1),
        ((32, 64, 56, 56), (0, 2, 3), 3),
    ],
)
def test_a_normalisation_fills_the_gpu_with_few_launches(cost, function, shape, axis, launches):
    x = array(*shape)
    measured = cost(xp.jit(function), x, axis)
    assert measured.launches == len(measured.threads) == launches and not measured.waits
    assert min(measured.threads) >= 2**17 and measured.peak < 1.01 * 4 * x.size


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev", "cosine"])
def test_cdist(cost, metric):
    measured = cost(spatial.cdist, array(20_000, 128), array(20_000, 128), metric)
    assert measured.launches == 2 and measured.peak < 1.1 * 4 * 20_000**2


def test_the_pieces_of_a_result_share_a_launch(cost):
    def laplacian(x):
        return sum(xp.roll(x, shift, axis=axis) for shift in (-1, 1) for axis in range(3)) - 6 * x

    assert cost(xp.jit(laplacian), array(256, 256, 256)).launches == 1
    assert cost(xp.jit(xp.concat), [array(1000 + at) for at in range(50)]).launches == 1
    assert cost(xp.jit(lambda parts: xp.concat(parts, axis=1)), [array(9, 2 + at, 7) for at in range(50)]).launches == 1


def test_indices_cost_one_wait(cost):
    def look_up(table, i, j):
        rows = xp.take(table, i, axis=0) + table[i, j][:, None] + extra.dynamic_slice(table, (i[0], j[0]), (1, 1))
        extra.check(xp.all(rows == rows), "NaN")
        table[...] = extra.index_set(extra.index_add(table, j, rows), i[:3], 0.0)

    def walk(table, i, j):
        return xp.scan(lambda total, at: (total + table[at, j[at]], None), table[0, 0], i)[0]

    i, j = (xp.zeros(10, dtype=xp.int64, device="cuda") for _ in range(2))
    for function in (look_up, walk):
        assert cost(xp.jit(function), array(1000, 64), i, j).waits == 1


@pytest.mark.parametrize("update", [extra.index_set, extra.index_add, extra.index_max])
@pytest.mark.parametrize(("dtype", "size"), [(xp.int8, 1), (xp.float32, 4)])
def test_a_scatter_needs_scratch_for_its_indices_only(cost, update, dtype, size):
    x, indices = array(10**9, dtype=dtype), xp.asarray([7], device="cuda")
    assert 0 <= cost(update, x, indices, 1).peak - size * x.size < 2**14


@pytest.mark.parametrize("size", [None, 10, (300, 7), 10**9 + 1])
def test_a_draw_is_two_launches(cost, size):
    measured = cost(random.default_rng(0, device="cuda").standard_normal, size)
    assert 1 <= measured.launches <= 2 and not measured.waits


def test_draws_continue_the_stream_of_the_cpu(cupy):
    def draws(device):
        rng = random.default_rng(3, device=device)
        return [rng.standard_normal(size) for size in (5, 0, (130, 130), None)], rng.counter

    assert_same(draws("cuda"), draws("cpu"), rtol=1e-13)


def test_a_training_step(cost):
    with xp.default_device("cuda"):
        model = nn.MLP([784, 256, 128, 10], rng=0)
        x, labels = xp.zeros((128, 784), dtype=xp.tree.leaves(model)[0].dtype), xp.zeros(128, dtype=xp.int64)

    @xp.jit
    def step(model, optimizer, x, labels):
        loss, grads = nn.value_and_grad(lambda model: nn.cross_entropy(model(x), labels))(model)
        optimizer.step(model, grads)
        return loss

    with np.errstate(all="ignore"):
        measured = cost(step, model, optim.AdamW(model, lr=1e-3), x, labels)
    assert measured.launches <= 18 and measured.waits == 1


def test_a_loop_neither_waits_nor_grows(cost):
    def relax(x):
        return xp.fori_loop(0, 50, lambda _, x: softmax(x + xp.roll(x, 1, axis=0), 1), x)

    measured = cost(xp.jit(relax), array(4096, 1000))
    assert measured.launches <= 51 and not measured.waits and measured.peak < 2.01 * 4 * 4096 * 1000

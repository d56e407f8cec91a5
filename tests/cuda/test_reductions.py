"""Fused reductions on a GPU: each way of dealing them out to threads gives the CPU's values, and assembles."""

import numpy as np
import pytest

import xparray as xp
from tests.cuda.random_reductions import check_reductions
from tests.cuda.support import ON_GPU, against_eager, assemble, on_gpu, small_gpu
from xparray._compiler.cuda import ptx as cuda_ptx

RNG = np.random.default_rng(0)


def softmax(x, axis):
    e = xp.exp(x - xp.max(x, axis=axis, keepdims=True))
    return e / xp.sum(e, axis=axis, keepdims=True)


@pytest.mark.parametrize(
    ("shape", "axis", "layout"),
    [
        ((37, 5), 1, "rows 37, each for a team of 8 threads, reading along"),
        ((5, 100), 1, "rows 5, each for a team of 128 threads, reading along"),
        ((2, 20_011), 1, "rows 2, each for 9 teams of 256 threads, reading along"),
        ((50, 37), 0, "rows 37, each for a team of 16 threads, reading across"),
        ((5003, 3), 0, "rows 3, each for 9 teams of 64 threads, reading across"),
        ((7, 3, 45), (0, 2), "rows 3, each for a team of 256 threads, reading along"),
    ],
)
def test_neighbouring_threads_read_neighbouring_elements(cupy, shape, axis, layout):
    x = RNG.normal(size=shape)
    jitted = against_eager(lambda x: softmax(x, axis), x, rtol=1e-13)
    assert layout in jitted.explain(on_gpu(x))


def test_the_layout_follows_memory_and_not_axes(cupy):
    assert "reading across" in xp.jit(lambda x: xp.sum(x, axis=1)).explain(on_gpu(np.ones((50, 37))).mT)


def every_reduction(x):
    names = ["any", "all"] if x.dtype == xp.bool else ["sum", "max", "min", "argmax", "argmin"]
    return [getattr(xp, name)(x, axis=1) for name in names]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float32", "float64"])
def test_every_reduction(cupy, dtype):
    x = RNG.integers(-100, 100, (3, 300)).astype(dtype)
    if dtype[0] == "f":
        x[1, [77, 200]], x[2, 299] = np.nan, -np.inf
    against_eager(every_reduction, x)


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_teams_and_atomics_assemble(loaded, monkeypatch, tmp_path, capability):
    gpu = cuda_ptx.target_for(capability)
    monkeypatch.setattr(cuda_ptx, "target_for", lambda _: gpu)

    def program(x, i):
        return softmax(x, 1), xp.any(x > 0, axis=0), xp.extra.index_add(x, i, 1.0), xp.astype(x, xp.uint8)

    xp.jit(program).explain(xp.empty((3, 10**5), device="cuda:1"), on_gpu([0, 0], device="cuda:1"))
    assert all(f".target sm_{capability}" in ptx and ".local" not in ptx.split(".entry")[1] for ptx in loaded)
    assert all(any(instruction in ptx for ptx in loaded) for instruction in ("shfl.sync", "bar.sync", "atom."))
    for ptx in loaded:
        assemble(ptx, tmp_path)


def test_a_long_sum_keeps_its_accuracy(cupy):
    x = xp.broadcast_to(on_gpu([[0.1], [np.inf]], np.float32), (2, 10**6))
    with small_gpu():
        total = xp.to_numpy(xp.jit(lambda x: xp.sum(x, axis=1))(x))
    np.testing.assert_allclose(total, [100_000, np.inf], rtol=3e-7)


def test_a_short_product_keeps_its_order(cupy):
    against_eager(xp.prod, np.array([2.0**600, 2.0**-600] * 50))


PROGRAMS = {
    "rows and columns": lambda x: x / xp.sum(x, axis=0) / xp.sum(x, axis=1, keepdims=True) / xp.sum(x),
    "a sum of row results": lambda x: xp.mean(xp.log(xp.sum(xp.exp(x), axis=1))),
    "pairs": lambda x: xp.sqrt(xp.sum((x[:, None, :] - x[None, :, :]) ** 2, axis=-1)),
    "a sum for every piece": lambda x: xp.roll(x, (1, 2), axis=(0, 1)) / xp.sum(x),
    "a costly row": lambda x: x * xp.sin(xp.cos(xp.exp(xp.tanh(x[0, :])))),
    "in place": lambda x: x.__isub__(xp.mean(x * x, axis=1, keepdims=True)),
    "scattered sums": lambda x: xp.extra.index_add(x, xp.argmax(x[:, :9], axis=1), softmax(x, 1)),
    "complex": lambda x: xp.sum(xp.exp(xp.astype(x, xp.complex128) * 1j), axis=1),
    "a gradient": xp.grad(lambda x: xp.sum(softmax(x, 0) ** 2)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_stages(cupy, name):
    with small_gpu():
        against_eager(PROGRAMS[name], RNG.uniform(1, 2, (33, 70)), rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("seed", range(500 if ON_GPU else 20))
def test_random_reductions(cupy, seed):
    with small_gpu():
        check_reductions(seed)

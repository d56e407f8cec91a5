"""Threads, forks, other processors, huge arrays and bounded caches."""

import gc
import os
import platform
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import xparray as xp
from benchmarks import workloads
from tests.compiler.support import assert_same, normal, run_python
from xparray._compiler.cpu import target as cpu
from xparray._compiler.llvm import machine
from xparray._compiler.runtime import memory

REDUCTIONS = """
import hashlib, numpy as np, xparray as xp
x = np.random.default_rng(0).standard_normal((1003, 701)).astype(np.float32)
results = xp.jit(lambda x: (xp.sum(x), xp.sum(x, axis=0), xp.var(x, axis=1), xp.sum(xp.exp(x[:3, :]), axis=1)))(x)
print(hashlib.sha256(b"".join(each.tobytes() for each in results)).hexdigest())
"""


def test_reductions_give_the_same_bits_for_any_thread_count():
    (outcome,) = {run_python("-c", REDUCTIONS, XPARRAY_NUM_THREADS=count) for count in ("1", "2", "7")}
    assert outcome[0] == 0


def test_a_bad_thread_count_is_named():
    status, output = run_python("-c", REDUCTIONS, XPARRAY_NUM_THREADS="many")
    assert status and "XPARRAY_NUM_THREADS must be a positive integer" in output


def test_calls_from_many_threads():
    weights = normal(300, 400)
    f = xp.jit(lambda x: workloads.softmax(xp, x * weights))

    def work(seed):
        x = normal(300, 400, seed=seed)
        for _ in range(5):
            assert_same(f(x), workloads.softmax(xp, x * weights), rtol=1e-12)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(16)))


AFTER_FORK = """
import os, warnings, numpy as np, xparray as xp
warnings.simplefilter("ignore")
x = np.arange(1e6)
f = xp.jit(lambda x: x * 2 + 1)
f(x)
if (child := os.fork()) == 0:
    os._exit(not ((f(x) == x * 2 + 1).all() and (xp.jit(xp.sqrt)(x) == np.sqrt(x)).all()))
print(os.waitpid(child, 0)[1], (f(x) == x * 2 + 1).all())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform has no fork")
def test_calls_after_fork():
    assert run_python("-c", AFTER_FORK, XPARRAY_NUM_THREADS="3") == (0, "0 True\n")


@pytest.mark.skipif(
    platform.machine() != "x86_64" or machine.host().vector_bits < 256, reason="needs an AVX2 processor"
)
@pytest.mark.parametrize("level", ["x86-64", "x86-64-v3"])
def test_random_programs_for_sse2_and_avx2(level):
    outcome = run_python("-m", "tests.compiler.random_programs", "1000", "40", XPARRAY_CPU=level)
    assert outcome == (0, "40 passed, 0 failed\n")


@pytest.mark.parametrize(
    ("other", "register"),
    [
        (machine.Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "", 128, True), ".4s"),
        (machine.Machine("x86_64-unknown-linux-gnu", "x86-64-v4", "", 512, True), "%zmm"),
    ],
)
def test_vector_code_is_emitted_for_other_processors(other, register, monkeypatch):
    sources, kernel_for = [], cpu.kernel_for

    def also_for_other(nest, host):
        sources.append(kernel_for(nest, other).source)
        return kernel_for(nest, host)

    monkeypatch.setattr(cpu, "kernel_for", also_for_other)
    xp.jit(partial(workloads.softmax, xp))(normal(20, 500, dtype="float32"))
    xp.jit(partial(workloads.nbody, xp))(normal(50, 3), normal(50))
    kernels = {f"kernel{position}": source for position, source in enumerate(sources)}
    assert register in machine.assembly_for(machine.module_text(kernels, other), other)


def test_more_than_two_to_the_31_elements():
    size = 2**31 + 1000
    data = np.zeros(size, np.uint8)  # Its pages take no memory until they are written.
    data[-5] = 3
    f = xp.jit(lambda x: (xp.max(x), xp.sum(x[::4099] + 1), x[xp.asarray([size - 5])], xp.arange(size)[-1]))
    assert [each.tolist() for each in f(data)] == [3, -(-size // 4099), [3], size - 1]


def test_an_evicted_kernel_lives_while_a_function_uses_it(monkeypatch):
    monkeypatch.setattr(machine, "_CACHE_SIZE", 1)
    first, x = xp.jit(lambda x: x * x - 17), xp.ones(20)
    first(x)
    xp.jit(lambda x: x / (x - 19))(x)
    gc.collect()
    assert len(machine._kernels) == 1 and xp.all(first(x) == -16)


def test_arguments_are_not_kept_alive():
    f, x = xp.jit(lambda x: x + 1), xp.ones(3)
    f(x)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


class TestRecycledMemory:
    def test_it_is_reused_only_once_nothing_refers_to_it(self):
        f, x = xp.jit(lambda x: x + 1), np.zeros(100_003)
        view, exported = f(x)[5:], np.from_dlpack(f(x))
        address = f(x + 5).ctypes.data
        assert f(x + 7).ctypes.data == address
        assert view.max() == exported.max() == 1

    def test_it_is_bounded(self, monkeypatch):
        monkeypatch.setattr(memory, "_CAPACITY", 1 << 21)
        monkeypatch.setattr(memory, "_recycler", memory._Recycler())
        held = [memory.allocator((size,), xp.uint8)() for size in range(70_000, 1_000_000, 30_000)]
        assert memory._recycler.total <= 1 << 21 < sum(each.size for each in held)


def test_kernels_and_library_calls_give_no_floating_point_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        real, complex_ = xp.jit(lambda x, z: (1 / x, xp.log(z)))(xp.zeros(2), xp.zeros(2, dtype=xp.complex64))
    assert xp.all(xp.isinf(real)) and xp.all(xp.isinf(complex_))

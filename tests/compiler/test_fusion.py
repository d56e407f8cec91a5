"""What fuses. Counts are asserted, so that falling back to library calls cannot pass."""

from functools import partial

import numpy as np
import pytest

import xparray as xp
from benchmarks import workloads
from tests.compiler.support import assert_same, counts, normal, run_both
from xparray._compiler.llvm import machine
from xparray._compiler.llvm.arithmetic import LOWERINGS
from xparray._core.ops import OPS, Family
from xparray._core.primitives import STOP_GRADIENT


def test_every_elementwise_op_has_a_lowering():
    assert {op for op in OPS.values() if op.family is Family.ELEMENTWISE} - {STOP_GRADIENT} <= LOWERINGS.keys()


MOST_KERNELS = {"flat_field": 2, "standardize": 7, "heatmap": 3, "lstm_cell": 3}


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_yardstick(name):
    function, make_inputs = workloads.WORKLOADS[name]
    inputs = make_inputs(np.random.default_rng(0))
    jitted = xp.jit(function)
    kernels, calls, temporaries = counts(jitted, np, *inputs)
    assert kernels <= MOST_KERNELS.get(name, 1) and calls == 0 and temporaries < 3e6
    for actual, expected in zip(xp.tree.leaves(jitted(np, *inputs)), xp.tree.leaves(function(np, *inputs))):
        tolerance = 1e-4 if expected.dtype == np.float32 else 1e-10
        assert actual.dtype == expected.dtype
        assert np.all(np.abs(actual - expected) <= tolerance * (1 + np.abs(expected)))


def layer_norm(x):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.var(x, axis=-1, keepdims=True) + 1e-5)


def with_row_statistics(x):
    total = xp.sum(xp.exp(x), axis=1)
    return x - xp.log(total)[:, None], total


ONE_KERNEL = {
    "slices": lambda x: x[2:, ::2] - x[:-2, 1::2],
    "flip and permute": lambda x: xp.flip(x).T * 2,
    "reshape of a transpose": lambda x: xp.reshape(x.T, (-1,)) + 1,
    "concat": lambda x: xp.concat([x + 1, x[:, :7] * 2], axis=1) - 3,
    "stack": lambda x: xp.stack([x, -x, x * x], axis=-1) + 1,
    "roll": lambda x: xp.roll(x, 1, axis=0) + xp.roll(x, -1, axis=0) + xp.roll(x, 1, axis=1) + xp.roll(x, 5) - 4 * x,
    "sum of a concat": lambda x: xp.sum(xp.concat([x, x * x], axis=1), axis=1),
    "tile and repeat": lambda x: xp.tile(x, (2, 3)) + xp.repeat(xp.repeat(x, 2, axis=0), 3, axis=1),
    "casts": lambda x: xp.astype(xp.astype(x * 10, xp.int16) // 3, xp.float32),
    "triangle": lambda x: xp.tril(x) + xp.eye(40, 60),
    "diagonal": lambda x: xp.linalg.diagonal(x) * 2,
    "several outputs": lambda x: (xp.exp(x) + 1, xp.exp(x) * x),
    "two reductions": lambda x: (xp.sum(x, axis=0), xp.max(x * x, axis=0)),
    "softmax": partial(workloads.softmax, xp),
    "layer norm": layer_norm,
    "row statistics": with_row_statistics,
    "argmax": lambda x: xp.argmax(xp.abs(x), axis=1),
    "argmin of all": lambda x: xp.argmin(x),
    "any and all": lambda x: xp.any(x > 2, axis=1) & xp.all(x > -3, axis=1),
    "prod": lambda x: xp.prod(1 + x / 100, axis=0),
    "norm": lambda x: x / xp.linalg.vector_norm(x, axis=1, keepdims=True),
    "outer axes": lambda x: xp.sum(xp.reshape(x, (8, 5, 60)) ** 2, axis=(0, 2)),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_and_no_temporaries(name):
    x = normal(40, 60)
    assert counts(run_both(ONE_KERNEL[name], x, rtol=1e-13), x) == (1, 0, 0)


def test_a_gather_fuses_beside_its_bounds_check():
    x, i = normal(50, 20), xp.asarray([3, -1, 49, -50, 7])
    jitted = run_both(lambda x, i: xp.take(x * 2, i, axis=0) + 1, x, i)
    assert counts(jitted, x, i)[:2] == (2, 1)
    for bad in (50, -51, 2**62, -(2**63)):
        with pytest.raises(IndexError, match=str(bad)):
            jitted(x, xp.asarray([0, 0, bad, 0, 0]))


def test_common_subexpressions_and_dead_code_are_removed():
    def f(x):
        xp.sort(xp.sin(x))
        return xp.exp(x) + xp.exp(x)

    assert xp.jit(f).explain(normal(9)).splitlines()[:2] == [
        "1 kernel, 0 library calls, 0 bytes of temporaries",
        "kernel -> float64[9]: add, exp",
    ]


def test_explain_says_what_was_not_fused_and_why():
    text = xp.jit(lambda x: xp.acos(xp.fft.rfft(xp.sort(x * 2)))).explain(normal(8))
    assert "stored because a library call reads it" in text
    assert "library call sort: not fused" in text and "library call acos: not fused, as its complex form" in text


def test_temporaries_are_reused():
    def f(x):
        for _ in range(20):
            x = xp.tanh(x @ x)
        return x

    x = normal(32, 32) / 8
    kernels, calls, temporaries = counts(run_both(f, x, rtol=1e-9), x)
    assert (kernels, calls) == (20, 0) and temporaries < 3 * 32 * 32 * 8


@pytest.mark.parametrize("trailing", [(), (3,), (40,)])
def test_a_scatter_joins_what_feeds_it_and_adds_in_the_eager_order(trailing):
    def deposit(grid, places, weights):
        return xp.extra.index_add(grid, xp.astype(xp.abs(places) * 9, xp.int64) % 20, weights * weights + 1)

    args = normal(20, *trailing), normal(5003, seed=1), normal(5003, *trailing, seed=2)
    assert counts(run_both(deposit, *args), *args) == (2, 0, 0)


class TestInPlace:
    @pytest.mark.parametrize("size", [5, 37, 300_001])
    def test_an_update_needs_no_temporary(self, size):
        def step(p, m, g):
            m *= 0.5
            m += g
            p -= m
            return p * m

        arrays = [normal(size, seed=seed) for seed in range(3)]
        assert counts(run_both(step, *arrays), *arrays) == (1, 0, 0)

    def test_a_stencil_does_not_overwrite_what_it_reads(self):
        def smooth(x):
            x[1:-1] = (x[2:] + x[:-2]) / 2

        x = normal(100)
        assert "in place" not in run_both(smooth, x).explain(x)

    def test_a_row_is_written_without_copying_the_rest(self):
        def f(x):
            x[5, :] = x[4, :] * 2

        x = normal(100, 30)
        text = run_both(f, x).explain(x)
        assert "in place" in text and text.count("loops") == 1

    def test_a_scatter_does_not_copy_the_table(self):
        def f(table, rows):
            table[...] = xp.extra.index_add(table, rows, xp.take(table, rows, axis=0))

        table, rows = normal(1000, 8), xp.asarray([1, 5, 1])
        jitted = run_both(f, table, rows)
        assert (
            "[1000, 8], in place: scatter_add" in jitted.explain(table, rows) and counts(jitted, table, rows)[2] < 1000
        )

    def test_filling_an_array_row_by_row_keeps_one_copy(self):
        def f(x):
            history = xp.zeros((50, 100))
            for step in range(50):
                x = x * 0.5 + 1
                history[step, :] = x
            return history

        x = normal(100)
        assert counts(run_both(f, x), x)[2] <= 1.2 * 50 * 100 * 8


def newly_compiled(function, *args):
    before = machine.compiled_count
    result = xp.jit(function)(*args)
    assert_same(result, function(*args), rtol=1e-9)
    return machine.compiled_count - before


def test_a_new_length_or_constant_compiles_nothing():
    newly_compiled(lambda x: layer_norm(x * 0.3), normal(50, 70))
    assert newly_compiled(lambda x: layer_norm(x * 0.7), normal(91, 123)) == 0


@pytest.mark.parametrize(
    "function",
    [
        xp.argmax,
        lambda x: xp.argmin(x[:, None] * x, axis=0),
        lambda x: xp.triu(x[:, None] * x, k=x.size // 2),
        lambda x: xp.arange(x.size, 0, -1),
        lambda x: xp.full(x.shape, x.size),
        lambda x: xp.fft.fftfreq(x.size),
    ],
)
def test_integers_that_follow_the_length_compile_nothing(function):
    newly_compiled(function, normal(200))
    assert newly_compiled(function, normal(214)) == 0


def test_an_unrolled_recurrence_compiles_little():
    def recurrence(x, steps):
        v = x * 0
        for step in range(steps):
            v = v - 0.01 * xp.sin(x) + 1e-3 * (step + 2.5)
            x = x + 0.02 * v
        return x, v

    assert newly_compiled(partial(recurrence, steps=200), normal(64)) <= 5


@pytest.mark.filterwarnings("ignore:.*unrolls a Python loop")
def test_a_long_trace_needs_no_recursion():
    def f(x):
        for _ in range(2500):
            x = xp.flip(x) * 0.5 + 1
        return x

    assert newly_compiled(f, normal(8)) <= 5


def test_indices_are_tested_unless_they_are_in_range_by_construction():
    x, at = xp.arange(5.0), xp.asarray([-9, 2, 127], dtype=xp.int8)
    clipped = xp.jit(lambda x, at: x[xp.clip(at, 0, 3) + 1])
    assert "check_bounds" not in clipped.explain(x, at) and xp.to_numpy(clipped(x, at)).tolist() == [1, 3, 4]
    for unsafe in (lambda at: xp.clip(at, 0, 4) + 1, lambda at: xp.minimum(xp.maximum(at, 0) + 1, 4)):
        with pytest.raises(IndexError):
            xp.jit(lambda x, at, unsafe=unsafe: x[unsafe(at)])(x, at)

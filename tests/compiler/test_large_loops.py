"""Passes that pay only on large arrays: tiles, mirrored axes, cumulative ops, stacks of products, and recomputing."""

import numpy as np
import pytest

import xparray as xp
from benchmarks import workloads
from tests.compiler.support import assert_same, counts, every_pass, normal, run_both

DTYPES = ["uint8", "int16", "float32", "float64"]


def whole_numbers(*shape, dtype="float64", order="C"):
    return xp.asarray(np.random.default_rng(0).integers(0, 9, shape).astype(dtype, order))


@pytest.mark.parametrize("dtype", [*DTYPES, "bool"])
@pytest.mark.parametrize("shape", [(16, 16), (33, 70), (67, 19), (130, 600)])
def test_transposes(dtype, shape):
    a, b = whole_numbers(*shape, dtype=dtype), whole_numbers(*shape[::-1], dtype=dtype)
    with every_pass():
        run_both(lambda a, b: xp.where(a == b.T, a, xp.flip(b.T, axis=1)), a, b)


@pytest.mark.parametrize("rows", [64, 65, 67])
def test_equal_rows_get_equal_sums_in_a_tile_and_after_the_last(rows):
    a, b = xp.tile(normal(1, 40), (rows, 1)), normal(300, 40, seed=1)
    jitted = run_both(lambda a, b: xp.sum((a[:, None, :] - b) ** 2, axis=-1), a, b, rtol=1e-13)
    assert "loops 16 x 300" in jitted.explain(a, b)
    result = jitted(a, b)
    assert xp.all(result == result[:1, :])


class TestFortranOrder:
    def test_results_follow_the_inputs(self):
        x = whole_numbers(300, 200, order="F")
        jitted = xp.jit(workloads.softmax)
        assert "axes are reversed" in jitted.explain(xp, x)
        assert_same(jitted(xp, x), workloads.softmax(xp, x), 1e-13)
        assert xp.to_native(jitted(xp, x)).flags.f_contiguous

    def test_writes_checks_and_library_calls(self):
        def f(x, rows):
            x[1:, ::2] += xp.take(x, rows, axis=0)[:, ::2]
            xp.extra.check(x >= 0, "negative")
            return xp.reshape(x, (-1,)), xp.linalg.slogdet(x[:3, :3]), xp.sum(x), xp.argmax(x, axis=1)

        eager, traced = (whole_numbers(300, 200, order="F") for _ in range(2))
        jitted, row = xp.jit(f), xp.asarray([7])
        assert "axes are reversed" in jitted.explain(traced, row)
        assert_same([jitted(traced, row), traced], [f(eager, row), eager])
        traced[0, 0] = eager[0, 0] = -1.0
        with pytest.raises(ValueError, match="negative"):
            jitted(traced, row)
        assert_same(traced, eager)


class TestScans:
    @pytest.mark.parametrize("dtype", DTYPES)
    @pytest.mark.parametrize("axis", [0, 1, 2])
    def test_a_cumulative_op_fuses_with_its_operand_and_keeps_the_bits(self, dtype, axis):
        x = xp.astype(xp.abs(normal(70, 61, 67)) * 9, xp.DType(dtype))
        jitted = run_both(lambda x: xp.cumulative_sum(x * 3, axis=axis, dtype=x.dtype), x)
        assert counts(jitted, x) == (1, 0, 0)

    @pytest.mark.parametrize("axis", [0, 1])
    def test_in_place(self, axis):
        def f(x):
            x[...] = xp.cumulative_prod(x, axis=axis)

        x = 1 + normal(701, 503) / 100
        assert counts(run_both(f, x), x) == (1, 0, 0)

    def test_a_cumulative_op_of_a_broadcast_row(self):
        run_both(lambda x: xp.cumulative_sum(xp.broadcast_to(x, (900, 500)), axis=0), normal(500))

    def test_a_single_line_is_a_library_call(self):
        assert counts(xp.jit(xp.cumulative_sum), normal(1000))[:2] == (0, 1)


def test_a_stack_of_tiny_products_fuses():
    a, b = normal(3000, 3, 3), normal(3000, 3, 2, seed=1)
    assert counts(run_both(lambda a, b: a @ b + 1, a, b, rtol=1e-14), a, b) == (1, 0, 0)


def test_a_stack_times_one_matrix():
    run_both(lambda a, b: a[:, ::-1, :] @ b.T, normal(20, 30, 8), normal(40, 8), rtol=1e-13)


def test_the_gradient_of_a_pairwise_sum_stores_no_pairs():
    gradient = xp.jit(xp.grad(lambda r, m: xp.sum(workloads.nbody(xp, r, m) ** 2)))
    assert counts(gradient, normal(4096, 3), normal(4096))[2] < 1e6

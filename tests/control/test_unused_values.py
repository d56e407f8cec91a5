"""An infinite slope of a value that is unused, or that `where` drops, stays harmless across the edge of a region."""

import numpy as np
import pytest

import xparray as xp
from tests.control.support import Plain, assert_close, recorded


def repeat_scan(flow, step, carry):
    return flow.scan(lambda c, _: (step(c), None), carry, length=3)[0]


def repeat_in_chunks(flow, step, carry):
    return flow.remat(lambda c: flow.scan(lambda c, _: (step(c), None), c, length=17)[0])(carry)


def repeat_while(flow, step, carry):
    return flow.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, step(c[1])), (xp.asarray(0), carry))[1]


def branch(flow, step, carry):
    return flow.cond(xp.sum(xp.tree.leaves(carry)[0]) > -1, step, lambda c: c, carry)


def nested(flow, step, carry):
    return repeat_scan(flow, lambda c: branch(flow, step, c), carry)


def rematerialised(flow, step, carry):
    return flow.remat(step)(carry)


def where_after(run, x):
    return xp.where(x > 0, run(xp.sqrt, x), 0.0)


def where_inside_of_a_carry(run, x):
    return run(lambda c: xp.where(x > 0, c * c, 1.0), xp.sqrt(x))


def where_inside_of_a_capture(run, x):
    root = xp.sqrt(x)
    return run(lambda c: c + xp.where(x[0] > 0, root[0], 0.0) + xp.where(x[1] > 0, root[1], 0.0), x)


def where_around(run, x):
    return xp.where(x > 0, run(lambda c: c + x, xp.sqrt(x)), 0.0)


def where_after_a_write(run, x):
    def step(c):
        c = xp.asarray(c, copy=True)
        c[:1] = xp.sqrt(c[:1])
        return c

    return xp.where(x > 0, run(step, x), 0.0)


def unused_result(run, x):
    return run(lambda c: (c[0] * x, xp.sqrt(c[1])), (x, x))[0]


def overwritten_carry(run, x):
    return run(lambda c: (c[0] * x, x), (x, xp.sqrt(x) @ xp.eye(2)))[1]


@pytest.mark.parametrize("edge", [repeat_scan, repeat_in_chunks, repeat_while, branch, nested, rematerialised])
@pytest.mark.parametrize(
    "program",
    [
        where_after,
        where_inside_of_a_carry,
        where_inside_of_a_capture,
        where_around,
        where_after_a_write,
        unused_result,
        overwritten_carry,
    ],
)
def test_protection_crosses_an_edge(program, edge):
    def slope(flow):
        return xp.grad(lambda x: xp.sum(program(lambda step, carry: edge(flow, step, carry), x)))

    check(slope, xp.asarray([0.0, 0.5]))


def check(slope, *arguments, run=recorded):
    with np.errstate(all="ignore"):
        expected = slope(Plain)(*arguments)
    assert all(xp.all(xp.isfinite(leaf)) for leaf in xp.tree.leaves(expected))
    assert_close(run(slope(xp))(*arguments), expected)


@pytest.mark.parametrize("run", [recorded, xp.jit])
def test_the_last_carry_may_be_unused(run):
    def slope(flow):
        def f(x, w):  # the carries are 5, 2, 1 and 0
            return xp.sum(flow.scan(lambda c, _: (xp.sqrt(c @ w - 1.0) @ w, c), x, length=3)[1])

        return xp.grad(f, (0, 1))

    check(slope, xp.full((1, 16), 5.0), xp.eye(16), run=run)


@pytest.mark.parametrize("edge", [repeat_scan, repeat_while])
def test_a_carry_may_be_unused_for_several_steps(edge):
    def slope(flow):
        step = lambda c: (c[1], c[2], xp.sqrt(c[2] - 1.0))  # noqa: E731
        return xp.grad(lambda x: edge(flow, step, (x, x, x))[0])

    check(slope, xp.asarray(2.0))
    check(lambda flow: xp.grad(slope(flow)), xp.asarray(2.0))


def test_where_protects_the_rows_that_a_scan_takes_and_gives():
    def slope(flow):
        def f(x):
            total, roots = flow.scan(
                lambda c, row: (c + xp.where(row[0] > 0, row[1], 0.0), xp.sqrt(row[0])), xp.sum(x), (x, xp.log(x))
            )
            return total + xp.sum(xp.where(x > 0, roots, 0.0))

        return xp.grad(f)

    check(slope, xp.asarray([4.0, 0.0, 1.0]), run=xp.jit)


def test_a_branch_may_leave_a_product_unused():
    def slope(flow):
        return xp.grad(lambda x: flow.cond(x[0] > 0, xp.sum, lambda y: x[1] ** 2, xp.sqrt(x) @ xp.eye(2)))

    check(slope, xp.asarray([0.0, 3.0]), run=xp.jit)
    lanes = xp.asarray([[0.0, 3.0], [1.0, 4.0]])
    assert_close(recorded(xp.vmap(slope(xp)))(lanes), xp.asarray([[0.0, 6.0], [0.5, 0.25]]))


def test_a_used_infinite_slope_stays():
    slope = xp.grad(lambda x: xp.sum(xp.scan(lambda c, _: (xp.sqrt(c), c), x, length=2)[1]))
    assert_close(recorded(slope)(xp.asarray([0.0, 4.0])), xp.asarray([xp.inf, 1.25]))

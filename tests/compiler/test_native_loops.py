"""Loops and branches under jit: what they compile to, their errors, and random programs against Python loops."""

import _thread
import threading
import time

import numpy as np
import pytest

import xparray as xp
from tests.compiler.random_loops import check_loops
from tests.compiler.random_programs import assert_identical
from tests.compiler.support import assert_same, counts, normal, run_both
from xparray import extra


def body_of(jitted, *args):
    """The lines of `explain` within the first loop."""
    lines = jitted.explain(*args).splitlines()
    start = next(at for at, line in enumerate(lines) if line.startswith(("loop of", "while loop")))
    end = next((at for at in range(start + 1, len(lines)) if not lines[at].startswith(" ")), len(lines))
    return "\n".join(lines[start:end])


def run_native(function, *args, rtol=0.0):
    """Check the results, and that no Python runs for a step. Gives the description of the loop."""
    body = body_of(run_both(function, *args, rtol=rtol), *args)
    assert "Python" not in body and "library call" not in body
    return body


@pytest.mark.parametrize("seed", range(8))
def test_random_loops(seed):
    check_loops(seed)


@pytest.mark.parametrize("size", [2, 100, 200_000])
def test_carries_that_change_places_are_not_copied(size):
    def waves(u):
        def step(state, _):
            before, now = state
            return (now, 2 * now - before + 0.25 * (xp.roll(now, 1) - now)), now[1]

        return xp.scan(step, (u, -u), length=7)

    assert f"float64[{size}]: copy" not in run_native(waves, normal(size))


def test_cumulative_ops_of_two_elements():
    def running(x):
        return xp.scan(lambda _, m: (None, [xp.cumulative_sum(m, axis=1), xp.cumulative_prod(m, axis=0)]), None, x)[1]

    run_native(running, normal(3, 2, 2))


def test_invariant_work_is_hoisted_and_unused_work_is_dropped():
    def f(x, w):
        def step(state, _):
            return (state[0] * xp.exp(w), xp.sin(state[1]), state[2]), xp.cos(state[0])

        return xp.scan(step, (x, x, w), length=3)[0][0]

    body = run_native(f, normal(100), normal(100, seed=1), rtol=1e-14)
    assert "multiply" in body and not any(name in body for name in ("exp", "sin", "cos", "copy"))


@pytest.mark.parametrize("control", ["while_loop", "cond"])
def test_what_never_runs_cannot_fail(control):
    def f(x, at):
        if control == "cond":
            return xp.cond(at < 3, lambda: x[at], lambda: x[0])
        return xp.while_loop(lambda total: at + total < 3, lambda total: total + x[at], x[0])

    run_both(f, xp.arange(3), xp.asarray(7))


UPDATES = {
    "window": lambda table, i, row: extra.dynamic_update_slice(table, row[None, :], (i, 0)),
    "set": lambda table, i, row: extra.index_set(table, i, row),
    "add": lambda table, i, row: extra.index_add(table, xp.stack([i, i, 0 * i]), row),
    "column": lambda table, i, row: extra.index_add(table, i[None], row[0], axis=1),
    "slice": lambda table, i, row: table.__setitem__((3, ...), row) or table,
    "branch": lambda table, i, row: xp.cond(i % 2 == 0, lambda: extra.index_set(table, i, row), lambda: table),
    "loop": lambda table, i, row: xp.fori_loop(0, i, lambda j, t: extra.index_add(t, j, row), table),
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_of_a_carry_does_not_copy_it(name):
    def fill(table):
        def step(i, state):
            row = state[0][i - 1, :] + 1
            return UPDATES[name](state[0], i, row), state[1] + row

        return xp.fori_loop(1, 9, step, (table, table[0, :]))

    lines = [line for line in run_native(fill, normal(50, 40)).splitlines() if "[50, 40]" in line or "[40, 50]" in line]
    assert lines and all("in place" in line for line in lines)


def test_a_scatter_adds_at_each_of_the_indices_of_a_broadcast_argument():
    def f(x, at):
        return xp.fori_loop(0, 2, lambda i, x: extra.index_add(x, at, 1.0), x)

    result = xp.jit(f)(xp.zeros(3), xp.broadcast_to(xp.asarray(1), (500,)))
    assert_same(result, xp.asarray([0.0, 1000, 0]))


@pytest.mark.parametrize(("shape", "dtype"), [((1, 1), "float64"), ((2, 3, 3), "float32"), ((7, 7), "float64")])
def test_small_linear_algebra_is_inline(shape, dtype):
    def f(matrices):
        def step(_, a):
            side, linalg = a[..., 0, :], xp.linalg
            positive = a @ a.mT + xp.eye(shape[-1], dtype=a.dtype)
            solved = linalg.solve(a, a.mT[..., :2] if shape[-1] > 1 else a)
            return None, (solved, linalg.inv(a), linalg.cholesky(positive), linalg.det(a), *linalg.slogdet(a), side @ a)

        return xp.scan(step, None, matrices)[1]

    run_native(f, normal(3, *shape, dtype=dtype), rtol=1e-11 if dtype == "float64" else 1e-5)


@pytest.mark.parametrize(("shape", "dtype"), [((1,), "float64"), ((3,), "uint8"), ((9, 2), "float32"), ((32,), "f8")])
def test_short_sorts_and_searches_are_inline(shape, dtype):
    def step(_, x):
        sorts = [sort(x, axis=0, descending=down) for sort in (xp.sort, xp.argsort) for down in (False, True)]
        line = xp.sort(xp.reshape(x, (-1,)))
        found = [xp.searchsorted(line, xp.concat([x, x + 1]), side=side) for side in ("left", "right")]
        return None, [*sorts, *found, extra.median(xp.astype(x, xp.float64), axis=0)]

    values = [0, 1, 2, 255] if dtype == "uint8" else [0.0, -0.0, 1, -2, 2, np.inf, -np.inf, np.nan]
    rows = xp.asarray(np.random.default_rng(0).choice(values, (30, *shape)).astype(dtype))
    jitted = xp.jit(lambda rows: xp.scan(step, None, rows)[1])
    assert body_of(jitted, rows).startswith("loop of 30 steps, in native code")
    with np.errstate(all="ignore"):
        for actual, expected in zip(jitted(rows), xp.scan(step, None, rows)[1], strict=True):
            assert_identical(actual, expected)


FAILURES = {
    "gather": lambda x, i: x[i, :],
    "scatter": lambda x, i: extra.index_add(x, -1 - i, 1.0),
    "constant indices": lambda x, i: xp.take(x, xp.asarray([0, 3]), axis=1),
    "window": lambda x, i: extra.dynamic_slice(x, (i, 0), (2, 1)),
    "update": lambda x, i: extra.dynamic_update_slice(x, x[:1, :], (1 - i, 0)),
    "check": lambda x, i: extra.check(i < 2, "too far"),
    "inv": lambda x, i: xp.linalg.inv(xp.where(i == 2, 0.0, x)),
    "solve": lambda x, i: xp.linalg.solve(xp.where(i == 2, 1.0, x), x),
    "cholesky": lambda x, i: xp.linalg.cholesky(xp.where(i == 2, -x, x)),
    "library": lambda x, i: xp.linalg.eigvals(xp.where(i == 2, xp.nan, x)),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_step_that_fails_gives_the_eager_error_and_changes_nothing(name):
    def f(x):
        def step(i, _):
            x[...] *= 2
            FAILURES[name](x, xp.asarray(i))

        xp.fori_loop(0, 5, step, None)

    x = xp.eye(3)
    with pytest.raises((ValueError, IndexError)) as eager:
        f(xp.eye(3))
    with pytest.raises(eager.type) as compiled:
        xp.jit(f)(x)
    assert name in ("gather", "scatter", "constant indices") or str(eager.value) in str(compiled.value)
    assert_same(x, xp.eye(3))


def test_library_calls_see_the_rows_and_carries_of_their_step():
    def f(blocks):
        def inner(pair, row):
            q, r = xp.linalg.qr(pair[1] + row)
            return (xp.sort(pair[1] * q, axis=0), pair[0] + r), xp.fft.rfft(row)

        def outer(pair, block):
            return xp.scan(inner, pair, block, reverse=True)

        return xp.scan(outer, (xp.eye(40), xp.ones((40, 40))), blocks)

    blocks = normal(2, 3, 40)
    body = body_of(run_both(f, blocks, rtol=1e-9), blocks)
    assert "Python" not in body and "library call qr" in body


def test_a_callback_in_a_branch_runs_only_when_taken_and_may_call_compiled_code():
    seen, double = [], xp.jit(lambda x: xp.fori_loop(0, 1, lambda i, x: 2 * x, x))

    def report(i, x):
        seen.append((int(i), float(double(x))))

    def step(i, x):
        xp.cond(i % 400_000 == 0, lambda: extra.callback(report, None, i, x), lambda: None)
        return x + 1

    jitted = xp.jit(lambda x: xp.fori_loop(0, 10**6, step, x))
    assert "run from Python" not in jitted.explain(xp.asarray(0.0))
    assert float(jitted(xp.asarray(0.0))) == 10**6
    assert seen == [(i, 2 * i) for i in range(0, 10**6, 400_000)]


def test_results_do_not_depend_on_which_steps_threads_share():
    def f(x, steps):
        return xp.fori_loop(0, steps, lambda i, x: xp.sin(xp.roll(x, 1)) + xp.mean(x), x)

    x = expected = normal(10_000)
    jitted = xp.jit(f)
    for _ in range(30):
        expected = jitted(expected, 4)
    assert_same(jitted(x, 120), expected)


def test_the_range_of_indices_that_stay_the_same_is_found_before_the_loop():
    def spread(x, sources, targets):
        return xp.fori_loop(0, 3, lambda i, x: extra.index_add(x / 2, targets, xp.take(x, sources) / 4), x)

    body = run_native(spread, normal(50), xp.arange(-50, 50), xp.arange(100) % 7)
    assert "scatter_add, multiply, gather" in body and "max" not in body


def test_few_of_many_small_carries_are_unrolled():
    def decay(*carries):
        return xp.scan(lambda state, _: ([x / 2 for x in state], state), list(carries), length=2)

    body = run_native(decay, *[normal(36, seed=seed) for seed in range(24)])
    assert body.count("unrolled") < 24


def test_the_program_does_not_grow_with_the_steps():
    def summary(steps):
        return counts(xp.jit(lambda x: xp.fori_loop(0, steps, lambda i, x: xp.sin(x), x)), normal(1000))

    assert summary(2) == summary(10**9)


@pytest.mark.parametrize(("size", "step"), [(1, xp.sin), (300_000, xp.sin), (1, lambda x: x), (100, xp.sort)])
def test_ctrl_c_stops_an_endless_loop(size, step):
    @xp.jit
    def spin(x, limit):
        x += 1
        x[...] = xp.while_loop(lambda y: y[0] < limit, step, x)

    x = xp.zeros(size)
    spin(x, xp.asarray(0.0))
    threading.Timer(0.05, _thread.interrupt_main).start()
    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        spin(x, xp.asarray(3.0))
    assert time.perf_counter() - start < 5
    np.testing.assert_array_equal(xp.to_numpy(x), 1)

"""What `scan`, `while_loop`, `fori_loop` and `cond` give and refuse, step by step and recorded."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import xparray as xp
from tests.control.support import Plain, assert_close, recorded, region_of
from xparray import extra

both_ways = pytest.mark.parametrize("run", [lambda f: f, recorded], ids=["eager", "recorded"])
XS = xp.asarray([1.0, 2.0, 3.0])


@dataclass
class Particle:
    position: object
    velocity: object


def all_four(flow, x):
    def step(carry, pair):
        particle = Particle(carry["p"].position + pair[0] * carry["p"].velocity, xp.cos(pair[1]))
        return {"n": carry["n"] + 1, "p": particle}, {"y": particle.position, "nothing": None}

    init = {"n": xp.zeros_like(x[0], dtype=xp.int32), "p": Particle(x[0], x[1])}
    final, ys = flow.scan(step, init, (x, 2 * x), reverse=True)
    grown = flow.while_loop(lambda c: xp.sum(c) < 50, lambda c: 2 * c, x)
    total = flow.fori_loop(1, final["n"], lambda i, c: flow.cond(c > 2, lambda: c * x[0], lambda: c + x[2]), x[0])
    return final, ys["y"], grown, total


@pytest.mark.parametrize("device", ["cpu", "sim:gpu", "sim:lazy", "sim:float32", "sim:immutable"])
def test_every_device_gives_the_plain_answer(device):
    def results(flow, x):
        return all_four(flow, x), xp.grad(lambda x: sum(map(xp.sum, all_four(flow, x)[1:])))(x)

    x = xp.astype(XS, xp.float32)
    expected = results(Plain, x)
    for run in (results, xp.jit(results)) if device in ("cpu", "sim:lazy") else (results,):
        found = run(xp, x.to_device(device))
        assert {str(leaf.device) for leaf in xp.tree.leaves(found)} == {device}
        assert_close(found, expected, 1e-5)


def test_a_body_is_traced_once_and_the_graph_does_not_grow():
    calls, sizes = [], set()

    def step(carry, _):
        calls.append(1)
        return xp.sin(carry), carry

    for length in (2, 100_000):
        slope = xp.grad(lambda x, length=length: xp.sum(xp.scan(step, x, length=length)[1]))
        sizes.add(len(region_of(slope, XS).nodes))
    assert len(calls) == 2 and len(sizes) == 1


@both_ways
def test_zero_steps(run):
    def f(x):
        state = xp.zeros(())

        def step(carry, row):
            state[...] += 1
            return carry + row, (xp.stack([row, row]), row > 0)

        others = xp.fori_loop(3, 1, lambda i, c: c + 1, x), xp.while_loop(lambda c: c[0] > 9, lambda c: c + 1, x)
        return xp.scan(step, x[0], x[:0]), state, others, xp.grad(lambda x: xp.scan(step, x[0], x[:0])[0])(x)

    assert_close(run(f)(XS), [1.0, np.zeros((0, 2)), np.zeros(0, bool), 0.0, XS, XS, np.array([1.0, 0, 0])])


@both_ways
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda x: xp.scan(lambda c, row: (c + row, None), 0.0, xp.astype(x, xp.float32))[0], np.float32(6)),
        (lambda x: xp.scan(lambda c, row: (0.5 * c + row, c), 0, x), (4.25, np.array([0, 1, 2.5]))),
        (lambda x: xp.scan(lambda c, row: (row, None), 0, xp.astype(x, xp.int8))[0], np.int8(3)),
        (lambda x: xp.scan(lambda c, row: ((c[0] + 1, xp.sin(c[1])), 2), (0, 0.0), x), (3, 0.0, np.full(3, 2))),
        (lambda x: xp.fori_loop(0, 3, lambda i, c: c + x[i], 0), 6.0),
        (lambda x: xp.fori_loop(0, 3, lambda i, c: 1, x[0]), 1.0),
        (lambda x: xp.while_loop(lambda c: ~c[0], lambda c: (c[1] > 2, c[1] + x[0]), (False, 0.0)), (True, 4.0)),
        (lambda x: xp.cond(x[0] > 0, lambda: 1.0, lambda: x[1]), 1.0),
        (lambda x: xp.cond(x[0] < 0, lambda: 1, lambda: 2.5), 2.5),
        (lambda x: xp.cond(False, xp.sin, xp.negative, x), -XS),
        (lambda x: xp.scan(lambda c, row: (c + row, None), np.zeros(()), np.arange(3.0))[0], 3.0),
    ],
)
def test_python_numbers_take_the_type_that_the_body_gives_them(run, program, expected):
    assert_close(run(program)(XS), expected)


@both_ways
def test_a_number_follows_the_device_of_what_the_body_closes_over(run):
    (total,) = xp.tree.leaves(
        run(lambda x: xp.while_loop(lambda c: c < 4, lambda c: c + x[0], 0.0))(XS.to_device("sim:gpu"))
    )
    assert (str(total.device), float(total)) == ("sim:gpu", 4.0)


@both_ways
def test_bounds_may_be_arrays_of_any_integer_dtype(run):
    def f(lower, upper):
        return xp.fori_loop(lower, upper, lambda i, c: c + i, xp.zeros((), dtype=xp.int16))

    assert_close(run(f)(xp.asarray(-2, dtype=xp.int8), xp.asarray(5, dtype=xp.int16)), np.int16(7))


@both_ways
def test_a_body_owns_its_arrays(run):
    def f(x):
        init, xs, outer = xp.zeros(2), xp.stack([x[:2], x[1:]]), xp.ones(2)

        def step(carry, row):
            a, b = carry
            a += row
            b += 1
            row *= 0
            return (a, outer), a

        return xp.scan(step, (init, init), xs), init, xs, outer

    final, ys = [np.array([3.0, 5]), np.ones(2)], np.array([[1.0, 2], [3, 5]])
    assert_close(run(f)(XS), [final, ys, np.zeros(2), np.array([[1.0, 2], [2, 3]]), np.ones(2)])


@both_ways
def test_dicts_may_come_back_in_another_order(run):
    def f(x):
        final = xp.fori_loop(0, 2, lambda i, c: {"b": c["b"] * 2, "a": c["a"] + 1}, {"a": x[0], "b": x[1]})
        chosen = xp.cond(x[0] < 0, lambda: {"a": x[0], "b": x[1]}, lambda: {"b": x[0], "a": x[1]})
        return final["a"], final["b"], chosen["a"]

    assert_close(run(f)(XS), [3.0, 8.0, 2.0])


def changing(change):
    return lambda x: xp.scan(lambda c, _: ({"w": [c["w"][0], change(c["w"][1])]}, None), {"w": [x, x]}, length=2)


@both_ways
@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (changing(lambda w: w[:2]), TypeError, r"scan: carry.w.1 changes its shape .* float64\[3\] to float64\[2\]"),
        (changing(lambda w: xp.astype(w, xp.float32)), TypeError, r"carry.w.1 changes its dtype .* to float32\[3\]"),
        (changing(lambda w: w.to_device("sim:gpu")), TypeError, "carry.w.1 changes its device"),
        (changing(lambda w: None), TypeError, "carry.w.1 changes .* from an array to None"),
        (changing(lambda w: (w, w)), TypeError, "carry.w.1 changes .* to the tuple"),
        (lambda x: xp.fori_loop(0, 2, lambda i, c: [*c], (x, x)), TypeError, "structure of the carry .* tuple against"),
        (lambda x: xp.fori_loop(0, 2, lambda i, c: c + x, 0.0), TypeError, "fori_loop: carry changes its shape"),
        (lambda x: xp.while_loop(lambda c: c[0] < 9, lambda c: c[:1], x), TypeError, "while_loop: carry changes"),
        (lambda x: xp.while_loop(lambda c: c < 9, xp.exp, x), ValueError, r"one boolean, got shape \(3,\)"),
        (lambda x: xp.while_loop(lambda c: c[0], xp.exp, x), TypeError, "must be a boolean"),
        (lambda x: xp.cond(x[0], xp.exp, xp.exp, x), TypeError, "pred must be a boolean"),
        (lambda x: xp.cond(True, x, x), TypeError, "expected a function"),
        (lambda x: xp.scan(lambda c, row: c, x, x), TypeError, r"must return the pair \(carry, y\)"),
        (lambda x: xp.scan(lambda c, row: (c, c), x), ValueError, "number of steps is not known"),
        (lambda x: xp.scan(lambda c, row: (c, c), x, (x, x[:2])), ValueError, "xs.1 has 2 steps, but xs.0 has 3"),
        (lambda x: xp.scan(lambda c, row: (c, c), x, x, 4), ValueError, "xs has 3 steps, but length is 4"),
        (lambda x: xp.scan(lambda c, row: (c, c), x, [1.0, 2.0]), ValueError, "xs.0 has no axis"),
        (lambda x: xp.scan(lambda c, row: (c, c), x, length=-1), ValueError, "must not be negative"),
        (lambda x: xp.fori_loop(0, x[0], lambda i, c: c, x), TypeError, "fori_loop.*integer"),
        (lambda x: xp.fori_loop(0, 2.0, lambda i, c: c, x), TypeError, "upper must be an int"),
    ],
)
def test_refusals(run, program, error, message):
    with pytest.raises(error, match=message):
        run(program)(XS)


def test_recorded_branches_must_agree():
    with pytest.raises(TypeError, match=r"cond: result.1 changes its shape from true_fn to false_fn"):
        recorded(lambda x: xp.cond(x[0] > 0, lambda: (x, x), lambda: (x, x[0])))(XS)


def test_a_recorded_body_reads_only_values_that_are_known():
    def f(x, bump):
        size = xp.asarray(2)

        def body(i, carry):
            carry = carry * int(size)
            if bump:
                size[...] += 1
            return carry

        return xp.fori_loop(0, 3, body, x)

    assert_close(recorded(lambda x: f(x, False))(XS), 8 * XS)
    assert_close(f(XS, True), 24 * XS)
    with pytest.raises(ValueError, match="reads the values of an array into Python and also writes"):
        recorded(lambda x: f(x, True))(XS)
    with pytest.raises(ValueError, match=r"traced once.*\nChoose with xp.cond"):
        recorded(lambda x: xp.fori_loop(0, 3, lambda i, c: c if i else -c, x))(XS)


@pytest.mark.parametrize("run", [lambda f: f, xp.jit], ids=["eager", "jit"])
def test_checks_run_in_the_steps_and_branches_that_are_taken(run):
    @run
    def f(x, limit):
        def step(carry, row):
            xp.cond(row > limit, lambda: extra.check(row < 3, "too large"), lambda: None)
            return carry, None

        xp.scan(step, None, x)
        xp.while_loop(lambda c: c > 9, lambda c: extra.dynamic_slice(x, (c + 9,), (1,)).size + c, 0)
        return x

    assert_close(f(XS, xp.asarray(5.0)), XS)
    with pytest.raises(ValueError, match="too large"):
        f(XS, xp.asarray(0.0))


def test_unrolling_thousands_of_steps_warns_once():
    @xp.jit
    def f(x, steps):
        for _ in range(steps):
            y = x + 1.0 * _
        return y

    f(XS, 900)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        f(XS, 2000), f(XS, 2001)
    (warning,) = caught
    assert "xp.scan" in str(warning.message) and "test_flow.py, line" in str(warning.message)


@both_ways
def test_windows(run):
    def f(x, at):
        block = extra.dynamic_slice(x, (at, 1), (2, 2))
        return block, extra.dynamic_update_slice(x, -block, xp.stack([at - 1, at - 1]))

    grid = np.arange(12.0).reshape(3, 4)
    updated = grid.copy()
    updated[:2, :2] = -grid[1:, 1:3]
    assert_close(run(f)(xp.asarray(grid), xp.asarray(1, dtype=xp.int8)), [grid[1:, 1:3], updated])
    for at, function in [(2, "dynamic_slice"), (-1, "dynamic_slice"), (0, "dynamic_update_slice")]:
        with pytest.raises(IndexError, match=f"{function}: .* out of bounds"):
            run(f)(xp.asarray(grid), xp.asarray(at))


def test_windows_refuse_bad_arguments():
    with pytest.raises(IndexError, match="out of bounds"):
        extra.dynamic_slice(XS, (0,), (4,))
    with pytest.raises(ValueError, match="a start and a size for each axis"):
        extra.dynamic_slice(XS, (0, 0), (1,))
    with pytest.raises(TypeError, match="integer"):
        extra.dynamic_slice(XS, (XS[0],), (1,))
    with pytest.raises(TypeError, match="does not promote"):
        extra.dynamic_update_slice(xp.astype(XS, xp.float32), XS, (0,))


def test_outputs_follow_the_type_that_a_number_takes():
    _, ys = xp.scan(lambda total, x: (total + 1j * x, total), 0.0, XS)
    assert_close(ys, xp.asarray([0, 1j, 3j]))


def test_a_traced_test_may_not_write_to_the_carry():
    def goes_on(carry):
        carry[0] += 1
        return carry[0] < 5

    with pytest.raises(ValueError, match="cond writes to carry"):
        xp.jit(lambda x: xp.while_loop(goes_on, lambda c: 2 * c, x))(XS)


def test_long_loops_are_compiled_under_an_outer_transform():
    calls = []

    def step(_, x):
        calls.append(1)
        return x * (1 + 1e-7)

    grow, factor = xp.jit(lambda x: xp.fori_loop(0, 10**7, step, x)), (1 + 1e-7) ** 10**7
    assert_close(xp.grad(grow)(XS[0]), factor, 1e-8)
    assert len(calls) == 1
    counts = xp.vmap(lambda x: xp.while_loop(lambda c: c[0] < 6e6, lambda c: (c[0] + x, c[1] + 1), (x, 1))[1])(XS)
    assert_close(counts, xp.asarray([6_000_000, 3_000_000, 2_000_000]))

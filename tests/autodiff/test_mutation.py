"""Writes under `grad`, the independence of results, and the life of the tape."""

import functools
import gc
import itertools
import re
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xparray as xp
from xparray._tracing import versions

plain_and_jitted = pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["plain", "jit"])


@plain_and_jitted
def test_a_constant_changed_after_use_does_not_change_the_gradient(wrap):
    outside = xp.asarray([2.0, 3.0])

    def f(x):
        inside = xp.asarray([5.0, 7.0])
        y = xp.sum(x * outside * inside)
        outside[...] = 0.0
        inside *= 0.0
        return y

    assert_array_equal(wrap(xp.grad(f))(xp.ones(2)), [10, 21])
    assert_array_equal(outside, [0, 0])


def test_a_numpy_buffer_refilled_after_use_does_not_change_the_gradient():
    buffer = np.zeros(2)

    def f(x):
        total = 0.0
        for value in (1.0, 10.0):
            buffer[:] = value
            total = total + xp.sum(x * xp.asarray(buffer))
        return total

    assert_array_equal(xp.grad(f)(xp.ones(2)), [11, 11])


def test_writes_after_vjp_do_not_change_the_pullback():
    x, scale = xp.asarray([1.0, 2.0]), xp.asarray([3.0, 4.0])
    y, pullback = xp.vjp(lambda a: xp.exp(a * a * scale), x)
    expected = np.array(2 * x * scale * y)
    for array in (x, scale, y, pullback(xp.ones(2))[0]):
        array[...] = 0.0
    assert_allclose(pullback(xp.ones(2))[0], expected)


@plain_and_jitted
def test_writes_reach_the_callers_arrays(wrap):
    def f(state):
        state["x"] *= state["x"]
        state["calls"] += 1
        state["mean"][0] = xp.mean(state["x"])
        return xp.sum(state["x"])

    state = {"x": xp.asarray([1.0, 3.0]), "calls": xp.asarray(0), "mean": xp.zeros(1)}
    assert_array_equal(wrap(xp.grad(f))(state)["x"], [2, 6])
    assert_array_equal([*state["x"], state["calls"], *state["mean"]], [1, 9, 1, 5])


def test_an_inner_write_keeps_the_outer_gradient():
    def outer(x):
        log = xp.zeros(())

        def inner(y):
            log[...] = x * y
            return y

        xp.grad(inner)(x)
        return log

    assert float(xp.grad(outer)(xp.asarray(3.0))) == 6


def test_a_failure_leaves_every_array_as_it_was():
    x, count = xp.ones(2), xp.asarray(0)

    def fails(a):
        a += 1.0
        count[...] = 5
        return a

    def survives(a):
        with pytest.raises(TypeError, match="scalar"):
            xp.grad(fails)(a)
        return xp.sum(a * a)

    with pytest.raises(TypeError, match="scalar"):
        xp.grad(fails)(x)
    assert_array_equal(xp.grad(survives)(x), [2, 2])
    assert_array_equal([*x, count], [1, 1, 0])


@pytest.mark.parametrize("argnums", [0, 1])
@pytest.mark.parametrize(
    "change", [lambda d: d.update(w=d["w"] + 1), lambda d: d.update(new=1), lambda d: d.update(n=2)]
)
def test_changing_an_argument_is_refused(change, argnums):
    w = xp.ones(2)
    argument = {"w": w, "n": 1}
    with pytest.raises(ValueError, match="the function changed"):
        xp.grad(lambda d, x: change(d) or xp.sum(x), argnums)(argument, xp.ones(2))
    assert argument["w"] is w and list(argument) == ["w", "n"] and argument["n"] == 1


def test_writing_to_overlapping_or_read_only_inputs_is_refused():
    def f(a, b):
        a += 1.0
        return xp.sum(a * b)

    x = xp.ones(3)
    with pytest.raises(ValueError, match="shares memory"):
        xp.grad(f)(x[1:], x[:-1])
    with pytest.raises(ValueError, match="read-only"):
        xp.grad(f)(xp.broadcast_to(xp.ones(1), (3,)), x)
    assert_array_equal(x, [1, 1, 1])


@plain_and_jitted
def test_results_are_writable_and_independent(wrap):
    def f(a, b, unused):
        total = xp.sum(a + b)
        return total, (a, a[:1], total, constant, xp.zeros(2))

    inputs, constant = [xp.ones(2), xp.ones(2), xp.ones(2)], xp.ones(2)
    results = xp.tree.leaves(wrap(xp.value_and_grad(f, (0, 1, 2), has_aux=True))(*inputs))
    results += xp.vjp(xp.add, *inputs[:2])[1](constant)
    for first, second in itertools.combinations([*results, *inputs, constant], 2):
        assert not np.shares_memory(first, second)
    for result in results:
        result[...] = 7.0
        result += 1.0
        assert np.all(np.asarray(result) == 8)


def test_a_gradient_through_a_transpose_is_laid_out_like_its_argument():
    x = xp.ones((4, 3))
    assert np.asarray(xp.grad(lambda w: xp.sum(xp.tanh(x @ w.T)))(xp.ones((2, 3)))).flags.c_contiguous


def test_an_array_that_escapes_raises_on_use():
    kept = []
    xp.grad(lambda x: kept.append(x * 2) or xp.sum(x))(xp.ones(2))
    for use in (xp.sin, xp.to_numpy, xp.grad(xp.sum), lambda y: xp.grad(lambda x: xp.sum(x * y))(xp.ones(2))):
        with pytest.raises(RuntimeError, match="after that call ended"):
            use(kept[0])

    def outer(x, use):
        xp.grad(lambda y: kept.append(y * 2) or y)(x)
        return use(kept[-1])

    for use in (xp.sin, lambda y: y, bool, xp.stop_gradient):
        with pytest.raises(RuntimeError, match="after that call ended"):
            xp.grad(outer)(xp.asarray(1.0), use)


def test_threads_have_their_own_tapes():
    meeting, found = threading.Barrier(2), {}
    x = xp.asarray(2.0)

    def f(a, power):
        meeting.wait()
        y = a**power
        meeting.wait()
        return y

    threads = [threading.Thread(target=lambda n=n: found.update({n: float(xp.grad(f)(x, n))})) for n in (2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {2: 4, 3: 12}


def chain(x, length):
    for _ in range(length):
        x = x * 1.0001
    return xp.sum(x)


def test_a_long_tape_needs_no_recursion():
    assert float(xp.grad(chain)(xp.asarray(1.0), 100_000)) == pytest.approx(1.0001**100_000)


def traced_memory(call):
    """The bytes still held after `call`, and the most held during it, with no help from the cycle collector."""
    call()
    gc.disable()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()


def test_the_tape_is_released_even_if_an_array_escapes():
    x, kept = xp.ones(50_000), []

    def f(a):
        for _ in range(20):
            a = xp.sin(a)
        kept.append(xp.sum(a))
        return kept[-1]

    held, peak = traced_memory(lambda: xp.grad(f)(x))
    assert peak > 19 * 400_000 and held < 100_000


def test_the_tape_keeps_only_what_rules_need():
    x = xp.ones(50_000)
    assert traced_memory(lambda: xp.grad(chain)(x, 50))[1] < 5 * 400_000


@pytest.mark.parametrize("cell", [xp.sin, xp.jit(xp.sin)], ids=["plain", "jit"])
def test_filling_an_array_row_by_row_keeps_no_old_versions(cell):
    def f(row):
        rows = xp.zeros((50, 1000))
        for t in range(50):
            rows[t, :] = row = cell(row)
        return xp.sum(rows)

    x = xp.ones(1000)
    assert traced_memory(lambda: xp.grad(f)(x))[1] < 8 * 400_000


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(
    "pick",
    [
        lambda x, t: x[t, :],
        lambda x, t: x[t : t + 2, ::2],
        lambda x, t: xp.take(x.T, xp.asarray([t]), axis=1),
    ],
    ids=["rows", "overlaps", "gathers"],
)
def test_many_slices_make_few_arrays_of_full_size(pick, depth, monkeypatch):
    x, made = xp.ones((41, 4)), []
    natives = x.device._ops
    monkeypatch.setattr(versions, "_FEW_ELEMENTS", 0)

    def counting(native):
        def call(*arguments):
            result = native(*arguments)
            made.append(result.size >= x.size)
            return result

        return call

    for name in ("zeros", "copy", "add", "slice_set", "scatter_add", "concat"):
        monkeypatch.setitem(natives, name, counting(natives[name]))

    def f(a):
        return sum(xp.sum(pick(a, t) ** 2) for t in range(40))

    gradient = xp.grad(f if depth == 1 else lambda a: xp.sum(xp.grad(f)(a)))(x)
    assert float(xp.sum(gradient)) == 320
    assert sum(made) < 10


def shuffled_updates(seed):
    """Writes and reads of an array and of its earlier copies, in a random order."""

    def f(x):
        rng = np.random.default_rng(seed)
        arrays, loss = [x * 1.0], 0.0
        for _ in range(60):
            y, other = arrays[-1], arrays[rng.integers(len(arrays))]
            i, j, kind = map(int, rng.integers(1, (24, 24, 9)))
            at = xp.asarray(rng.integers(24, size=3))
            if kind < 3:
                y[i, :] = xp.sin(other[j, :]) + y[i - 1, ::-1]
            elif kind == 3:
                y[:, i] += xp.tanh(y.T[j, :] * other[i, :])
            elif kind == 4:
                arrays[-1] = (xp.extra.index_add, xp.extra.index_set)[i % 2](y, at, xp.cos(other[:3, :]), axis=0)
            elif kind == 5:
                y[i, :] = xp.tanh(other[j, :i] @ y[:i, :])
            elif kind == 6:
                y[xp.arange(24) == i] = xp.sin(xp.take(y, at, axis=0)[0, :])
            elif kind == 7:
                arrays.insert(int(rng.integers(len(arrays) + 1)), xp.asarray(y, copy=True))
            else:
                loss = loss + xp.mean(xp.sin(other * y))
        return loss + sum(xp.mean(each**2) for each in arrays)

    return f


@pytest.mark.parametrize("seed", range(4))
def test_versions_that_share_a_buffer_give_what_copies_give(seed, monkeypatch):
    f, x = shuffled_updates(seed), xp.asarray(np.random.default_rng(seed).normal(size=(24, 24)))

    def results():
        value, pull = xp.vjp(f, x)
        return [value, *[pull(1.0)[0] for _ in range(3)], xp.grad(lambda a: xp.sum(xp.grad(f)(a) ** 2))(x)]

    monkeypatch.setattr(versions, "_FAR", 3)
    shared = results()
    monkeypatch.setattr(versions, "_FEW_ELEMENTS", x.size)
    for found, expected in zip(shared, results()):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    assert float(shared[0]) == pytest.approx(float(f(x)))
    slope = (f(x * (1 + 1e-7)) - f(x * (1 - 1e-7))) / 2e-7
    assert float(xp.sum(shared[1] * x)) == pytest.approx(float(slope), rel=1e-4)


def by_rows(y, i, x):
    y[i, :] = xp.sin(y[i - 1, :]) + x
    return y


def through_a_transpose(y, i, x):
    y.T[:, i] += xp.sin(y[i - 1, :]) * x
    return y


def from_all_earlier_rows(y, i, x):
    y[i, :] = xp.tanh(xp.ones(i) @ y[:i, :]) + x
    return y


def by_index_set(y, i, x):
    return xp.extra.index_set(y, xp.asarray([i]), xp.sin(y[i - 1 : i, :]) + x, axis=0)


def by_windows(y, i, x):
    return xp.extra.dynamic_update_slice(y, xp.sin(y[i - 1 : i, :]) + x, (xp.asarray(i), 0))


def by_joining(y, i, x):
    return xp.concat([y[:i, :], xp.sin(y[i - 1 : i, :]) + x])


def of_constants(y, i, x):
    y[i, :] = float(i)
    x += xp.sin(y[i, :] * x)
    return y


@pytest.mark.parametrize(
    "write", [by_rows, through_a_transpose, from_all_earlier_rows, by_index_set, by_windows, by_joining, of_constants]
)
def test_repeated_writes_take_linear_memory(write):
    def f(x):
        y = xp.zeros((100, 500))
        for i in range(1, 100):
            y = write(y, i, x)
        return xp.sum(y) + xp.sum(x)

    xp.grad(xp.sum)(xp.ones(1))  # imports the rules
    tracemalloc.start()
    try:
        xp.grad(f)(xp.ones(500))
        assert tracemalloc.get_traced_memory()[1] < 10 * 100 * 500 * 8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("write", [by_rows, through_a_transpose])
def test_repeated_writes_take_linear_memory_under_jit(write):
    def f(x):
        return xp.sum(functools.reduce(lambda y, i: write(y, i, x), range(1, 60), xp.zeros((60, 100))))

    x, jitted = xp.linspace(0.0, 1.0, 100), xp.jit(xp.grad(f))
    assert_allclose(jitted(x), xp.grad(f)(x))
    assert int(re.search(r"(\d+) bytes of temporaries", jitted.explain(x))[1]) < 12 * 60 * 100 * 8


@plain_and_jitted
@pytest.mark.parametrize("f", [xp.cumulative_sum, xp.cumulative_prod, xp.flip, lambda x: x[::-1]])
def test_no_result_has_negative_strides(f, wrap):
    def results(x):
        y, pullback = xp.vjp(lambda a: f(2.0 * a), x)
        return y, pullback(y), xp.grad(lambda a: xp.sum(f(a) * x))(x), xp.jacobian(f)(x)

    for result in xp.tree.leaves(wrap(results)(xp.asarray([1.0, 2.0, 3.0]))):
        assert min(np.asarray(result).strides) > 0

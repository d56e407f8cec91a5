"""A jitted program on a GPU runs on past a failed check, but raises its error before anything can show that."""

import numpy as np
import pytest

import xparray as xp
from tests.cuda.support import against_eager, assert_same, on_gpu
from xparray import extra


def test_gathers_are_checked_before_anything_is_written(cupy):
    def look_up(x, i):
        x += 1
        return x[i] * 2

    jitted = against_eager(look_up, np.arange(5.0), np.array([4, -5, 0]))
    x = on_gpu(np.arange(5.0))
    for wrong in (10**12, 5, -6):
        with pytest.raises(IndexError, match=f"index {wrong} is out of bounds"):
            jitted(x, on_gpu([0, 1, wrong]))
    assert_same(x, xp.arange(5.0))


@pytest.mark.parametrize("update", [extra.index_add, extra.index_set])
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_so_are_scatters(cupy, update, dtype):
    def change(x, i):
        x[...] = update(x, i, xp.astype(i, x.dtype))

    jitted = against_eager(change, np.zeros(50, dtype), np.array([4, -46, 4, 7]))
    x = on_gpu(np.zeros(50, dtype))
    with pytest.raises(IndexError, match="index 50 is out of bounds"):
        jitted(x, on_gpu([0, 1, 2, 50]))
    assert not xp.any(x)


def test_the_first_failure_in_a_loop_is_raised(cupy):
    @xp.jit
    def walk(x, positions):
        def step(total, at):
            extra.check(at != 1, "at 1")
            return total + x[at] + extra.dynamic_slice(x, (at,), (2,))[1], None

        return xp.scan(step, x[0], positions)[0]

    x = on_gpu(np.arange(5.0))
    assert float(walk(x, on_gpu([0, 2, 3]))) == 13
    for positions, error, message in (
        ([0, 1, 9], ValueError, "at 1"),
        ([0, 9, 1], IndexError, "index 9"),
        ([4, 1, 9], IndexError, "dynamic_slice"),
    ):
        with pytest.raises(error, match=message):
            walk(x, on_gpu(positions))


def test_a_bad_index_ends_a_while_loop(cupy):
    search = xp.jit(lambda x, start: xp.while_loop(lambda at: x[at] == 0, lambda at: at + 1, start))
    assert int(search(on_gpu([0, 0, 1]), on_gpu(0))) == 2
    with pytest.raises(IndexError, match="index 3"):
        search(on_gpu([0, 0, 0]), on_gpu(0))


def test_neither_the_host_nor_a_later_error_sees_a_clamped_index(cupy, capsys):
    @xp.jit
    def show(x, i):
        extra.debug_print("{}", x[i])

    for function in (show, xp.jit(lambda x, i: xp.linalg.inv(x[i][:, None]))):
        with pytest.raises(IndexError):
            function(on_gpu([1.0, 0.0]), on_gpu([2]))
    assert not capsys.readouterr().out


def test_a_condition_is_read_on_its_own_gpu(double, log):
    countdown = xp.jit(lambda n: xp.while_loop(lambda n: n > 0, lambda n: n - 1, n))
    n = on_gpu(2, device="cuda:1")
    log.clear()
    countdown(n)
    assert {entry.device for entry in log} == {1}

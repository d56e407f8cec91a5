"""How many traces `jit` keeps, and which."""

import pickle

import numpy as np
import pytest

import xparray as xp

pytestmark = pytest.mark.filterwarnings("ignore:jit.*has been traced")


def traced_sizes(sizes, cache_size):
    traced = []

    @xp.jit(cache_size=cache_size)
    def f(x):
        traced.append(x.size)
        return x + 1

    for size in sizes:
        assert xp.all(f(xp.zeros(size)) == 1)
    return traced


def test_the_trace_that_went_unused_for_longest_is_evicted():
    assert traced_sizes([20, 21, 20, 22, 20, 21], cache_size=2) == [20, 21, 22, 21]


def test_a_function_that_keeps_evicting_its_traces_warns_once():
    sizes = [20, 21, 22] * 8
    with pytest.warns(UserWarning) as caught:
        traced_sizes(sizes, cache_size=2)
    assert ["evicted from its cache of 2" in str(each.message) for each in caught].count(True) == 1
    assert traced_sizes(sizes, cache_size=3) == [20, 21, 22]


def test_shapes_that_never_return_do_not_warn_of_eviction():
    assert len(traced_sizes(range(20, 40), cache_size=2)) == 20


@pytest.mark.parametrize(("size", "error"), [(0, ValueError), (None, TypeError), (1.5, TypeError), (True, TypeError)])
def test_a_bad_cache_size_is_refused(size, error):
    with pytest.raises(error, match="cache_size"):
        xp.jit(xp.sin, cache_size=size)


def test_the_cache_size_survives_pickling():
    assert pickle.loads(pickle.dumps(xp.jit(xp.sin, cache_size=3)))._cache_size == 3


def test_a_function_of_numbers_alone_gives_our_array_for_an_ndarray():
    assert type(xp.jit(lambda n: np.arange(n))(3)) is xp.Array

import copy
import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import xparray as xp
from tests.training.support import DEVICES, host
from xparray.random import _threefry, default_rng


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # Random123's known answers for threefry2x32 with 20 rounds
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_known_answers(counter, key, expected):
    rng = default_rng(0)
    rng.key[...] = xp.asarray(key, dtype=xp.uint32)
    rng.counter[...] = counter[0] << 32 | counter[1]
    assert int(rng.integers(2**64, dtype=xp.uint64)) == expected[0] << 32 | expected[1]


def blocks(seed, count, start=0):
    positions = xp.arange(count, dtype=xp.uint64) + start
    return host(_threefry.bits(default_rng(seed).key, positions)).tolist()


def test_seeds_keep_their_streams():
    assert host(default_rng(0).integers(1000, size=4)).tolist() == [985, 57, 694, 66]
    assert len({blocks(seed, 1)[0] for seed in (0, 1, 2**32, 2**200, [1, 2], [2, 1], [0, 0])}) == 7
    assert float(default_rng().random()) != float(default_rng().random())


def test_uniforms_are_the_leading_bits():
    assert host(default_rng(1).random(50)).tolist() == [(block >> 11) / 2**53 for block in blocks(1, 50)]
    assert host(default_rng(1).random(50, xp.float32)).tolist() == [(block >> 40) / 2**24 for block in blocks(1, 50)]


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-128, 128, xp.int8), (3, 4, xp.uint8), (-7, 2**32 - 8, xp.int64), (0, 2**32, xp.uint32), (5, 10**15, xp.int64),
     (-(2**63), 2**63, xp.int64), (1, 2**64, xp.uint64), (-(2**63), 2**62, xp.int64)],
)  # fmt: skip
def test_integers_against_exact_arithmetic(low, high, dtype):
    wide = [first << 64 | second for first, second in zip(blocks(2, 200), blocks(2, 200, 2**63))]
    expected = [low + (value * (high - low) >> 128) for value in wide]
    drawn = default_rng(2).integers(low, high, 200, dtype)
    assert drawn.dtype == dtype and host(drawn).tolist() == expected
    assert host(default_rng(2).integers(low, high - 1, 200, dtype, endpoint=True)).tolist() == expected
    if high <= 2**63:
        assert host(default_rng(2).integers(xp.asarray(low), high - 1, 200, dtype, True)).tolist() == expected


def draws(rng):
    p = xp.asarray([0.5, 0.0, 0.25, 0.25], dtype=xp.float32, device=rng.device)
    exact = [rng.uniform(-2, 3, (3, 5), dtype=xp.float32), rng.integers(-5, 10**12, 9), rng.permutation(9)]
    exact += [rng.choice(4, 9, p=p), rng.choice(20, 9, replace=False), rng.spawn(2)[1].key]
    return exact, rng.normal(size=99, dtype=xp.float32)


@pytest.mark.parametrize("device", [*DEVICES[1:], "jit"])
def test_same_stream_everywhere(device):
    reference, rng = default_rng(3), default_rng(3, device="cpu" if device == "jit" else device)
    function = xp.jit(draws) if device == "jit" else draws
    for _ in range(2):
        (exact, normals), (expected, expected_normals) = function(rng), draws(reference)
        assert [host(each).tolist() for each in exact] == [host(each).tolist() for each in expected]
        assert {each.device for each in exact} == {rng.device}
        np.testing.assert_array_max_ulp(host(normals), host(expected_normals), 16)


def test_closed_over_generator_advances_under_jit_and_grad():
    rng, reference = default_rng(4), default_rng(4)
    jitted, gradient = xp.jit(lambda: rng.random(5)), xp.grad(lambda x: xp.sum(x * rng.random(5)))
    drawn = [jitted(), gradient(xp.ones(5)), jitted(), rng.random(5)]
    assert host(xp.concat(drawn)).tolist() == host(reference.random(20)).tolist()


@pytest.mark.parametrize("count", [2**14 + 5, 2**20 + 2**16 + 5])
def test_large_draws_continue_the_same_stream(count):
    rng = default_rng(5)
    rng.counter[...] = 2**32 - 1000
    reference = copy.deepcopy(rng)
    expected = xp.concat([reference.random(min(16_000, count - done)) for done in range(0, count, 16_000)])
    assert np.array_equal(host(rng.random(count)), host(expected))
    assert int(rng.counter) == int(reference.counter)


@pytest.mark.parametrize("device", [*DEVICES, "sim:immutable"])
def test_large_draws_with_array_parameters(device):
    high = xp.reshape(xp.arange(1, 4, dtype=xp.float32, device=device), (3, 1))
    drawn = default_rng(5, device=device).uniform(0.0, high, (3, 6000))
    rng = default_rng(5)
    assert np.array_equal(host(drawn), [host(rng.uniform(0, row, 6000, dtype=xp.float32)) for row in (1, 2, 3)])


@pytest.mark.parametrize("dtype", [xp.float32, xp.float64])
def test_distributions(dtype):
    rng = default_rng(6)
    assert stats.kstest(host(rng.uniform(2, 5, 50_000, dtype=dtype)), "uniform", (2, 3)).pvalue > 1e-3
    assert stats.kstest(host(rng.normal(1, 3, 50_000, dtype=dtype)), stats.norm(1, 3).cdf).pvalue > 1e-3
    assert stats.normaltest(host(rng.standard_normal(50_000, dtype))).pvalue > 1e-3


def test_uniform_never_reaches_high():
    assert float(xp.max(default_rng(0).uniform(1.0, 1.0 + 2**-22, 100, dtype=xp.float32))) < 1.0 + 2**-22


def test_array_parameters_broadcast_and_differentiate():
    assert default_rng(0).normal(xp.zeros((2, 1), dtype=xp.float32), xp.ones(3, dtype=xp.float32)).dtype == xp.float32
    assert default_rng(0).uniform(xp.zeros((2, 1)), xp.ones(3)).shape == (2, 3)
    gradient = xp.grad(lambda scale: xp.sum(default_rng(7).normal(0.0, scale)))(xp.ones(4))
    assert host(gradient).tolist() == host(default_rng(7).standard_normal(4)).tolist()


def test_permutations_are_equally_likely():
    rng = default_rng(8)
    counts = Counter(tuple(host(rng.permutation(3))) for _ in range(300))
    assert set(counts) == set(itertools.permutations(range(3)))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3
    table = xp.reshape(xp.arange(12), (2, 6))
    assert np.array_equal(
        host(default_rng(0).permutation(table, -1)), host(table)[:, host(default_rng(0).permutation(6))]
    )


@pytest.mark.parametrize(("available", "count"), [(1, 1), (50, 50), (60, 41), (10**12, 5)])
def test_choice_without_replacement_is_a_fisher_yates_shuffle(available, count):
    for seed in range(5):
        moved = {}
        for turn, target in enumerate(host(default_rng(seed).integers(xp.arange(count), available)).tolist()):
            moved[turn], moved[target] = moved.get(target, target), moved.get(turn, turn)
        assert host(default_rng(seed).choice(available, count, False)).tolist() == [moved[at] for at in range(count)]


def test_weighted_choice():
    rng, p = default_rng(9), [0.0, 0.2, 0.0, 0.7, 0.1, 0.0]
    counts = np.bincount(host(rng.choice(6, 20_000, p=p)), minlength=6)
    assert not counts[::2][:2].any() and not counts[5]
    assert stats.chisquare(counts[[1, 3, 4]], [4000, 14000, 2000]).pvalue > 1e-3
    picks = np.stack([host(rng.choice(6, 3, False, p)) for _ in range(200)])
    assert (np.sort(picks) == [1, 3, 4]).all()
    assert stats.chisquare(np.bincount(picks[:, 0])[[1, 3, 4]], [40, 140, 20]).pvalue > 1e-3


def test_shapes():
    rng = default_rng(0)
    assert rng.random().shape == rng.integers(3).shape == rng.choice([1, 2]).shape == ()
    assert rng.normal(size=(0, 3)).shape == (0, 3)
    assert rng.permutation(0).shape == rng.choice(0, 0).shape == (0,)
    assert rng.choice(xp.ones((2, 5, 3)), (4, 6), axis=1).shape == (2, 4, 6, 3)
    assert rng.spawn(0) == []
    assert rng.choice(3, 2, p=np.full(3, 1 / 3, np.float32)).shape == (2,)


def test_spawned_streams_are_unrelated():
    rng = default_rng(10)
    streams = np.stack([host(each.random(5000)) for each in (*rng.spawn(2), *rng.spawn(2), rng)])
    assert np.abs(np.corrcoef(streams) - np.eye(5)).max() < 0.06


def test_pickle_and_transfer_continue_the_stream():
    rng = default_rng(11)
    rng.random(3)
    stored = pickle.dumps(rng)
    assert b"_generator" not in stored
    assert float(pickle.loads(stored).random()) == float(rng.to_device("sim:gpu").random()) == float(rng.random())
    assert default_rng(rng) is rng


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda rng: default_rng(-1), ValueError, "seed must not be negative"),
        (lambda rng: default_rng(1.5), TypeError, "seed must be an integer"),
        (lambda rng: xp.jit(lambda: default_rng().random())(), RuntimeError, "same in every call"),
        (lambda rng: rng.random((2, -1)), ValueError, "size must not be negative"),
        (lambda rng: rng.random(np.ones(2, int)), TypeError, "size must be an integer"),
        (lambda rng: rng.random(2, xp.int32), TypeError, "dtype must be"),
        (lambda rng: default_rng(0, device="sim:float32").random(2, xp.float64), ValueError, "has no"),
        (lambda rng: rng.uniform(2, 1), ValueError, "high - low"),
        (lambda rng: rng.uniform(-1e308, 1e308), ValueError, "high - low"),
        (lambda rng: rng.normal(0, -1), ValueError, "scale must not be negative"),
        (lambda rng: rng.normal(0, xp.asarray([1.0, -1.0])), ValueError, "scale must not be negative"),
        (lambda rng: rng.normal(xp.zeros(3), 1, 2), ValueError, "do not broadcast"),
        (lambda rng: rng.normal(xp.zeros(3, device="sim:gpu")), ValueError, "generator on 'cpu'"),
        (lambda rng: rng.integers(3, 3), ValueError, "low must be less"),
        (lambda rng: rng.integers(xp.asarray([1, 0])), ValueError, "low must be less"),
        (lambda rng: rng.integers(0, xp.asarray([-(2**63)])), ValueError, "low must be less"),
        (lambda rng: rng.integers(3, endpoint="no"), TypeError, "endpoint must be True or False"),
        (lambda rng: rng.choice(2, 2, [0.0, 1.0]), TypeError, "replace must be True or False"),
        (lambda rng: rng.integers(300, dtype=xp.uint8), ValueError, "do not fit"),
        (lambda rng: rng.integers(2.5), TypeError, "must be an integer"),
        (lambda rng: rng.permutation(xp.ones(3), 1), ValueError, "axis 1"),
        (lambda rng: rng.choice(3, 4, replace=False), ValueError, "cannot take 4 of 3"),
        (lambda rng: rng.choice(0), ValueError, "cannot take 1 of 0"),
        (lambda rng: rng.choice(2, p=[0.5, 0.6]), ValueError, "sum to 1"),
        (lambda rng: rng.choice(2, p=[1.5, -0.5]), ValueError, "negative"),
        (lambda rng: rng.choice(3, p=[0.5, 0.5]), ValueError, "shape"),
        (lambda rng: rng.choice(2, 2, False, [1, 0]), ValueError, "fewer than 2"),
    ],
)
def test_refusals_leave_the_stream_alone(call, error, message):
    rng = default_rng(0)
    with pytest.raises(error, match=message):
        call(rng)
    assert int(rng.counter) == 0

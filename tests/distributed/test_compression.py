import functools

import numpy as np
import pytest

import xparray as xp
from tests.training.support import DEVICES
from xparray.optim.compression import Compressed, EightBit, OneBit

Centered = functools.partial(OneBit, centered=True)
CODECS = [OneBit(8), OneBit(8, centered=True), EightBit(8)]


def round_trip(codec, values, dtype=np.float32):
    return xp.to_numpy(codec.decode(codec.encode(xp.asarray(np.asarray(values, dtype)))))


def one_bit(block, middle=0):
    return np.array([block[(block > middle) == (value > middle)].mean() for value in block])


def centered_bit(block):
    return one_bit(block, (block.max() + block.min()) / 2)


def eight_bit(block):
    step = np.abs(block).max() / 127
    return np.round(block / step) * step


@pytest.mark.parametrize(("kind", "reference"), [(OneBit, one_bit), (Centered, centered_bit), (EightBit, eight_bit)])
@pytest.mark.parametrize(("shape", "block"), [((), 8), ((7,), 512), ((3, 67), 16), ((30,), 3), ((5, 2, 3), "column")])
def test_against_a_plain_loop(kind, reference, shape, block):
    x = np.random.default_rng(0).standard_normal(shape)
    if block == "column":
        expected = np.apply_along_axis(reference, 0, x)
    else:
        expected = np.concat([reference(x.ravel()[at : at + block]) for at in range(0, x.size, block)]).reshape(shape)
    np.testing.assert_allclose(round_trip(kind(block), x, np.float64), expected, rtol=1e-14, strict=True)


def test_signs_are_packed_eight_to_a_byte():
    x = np.random.default_rng(0).standard_normal(1029, np.float32)
    compressed = OneBit().encode(xp.asarray(x))
    np.testing.assert_array_equal(xp.to_numpy(compressed.codes), np.packbits(x > 0, bitorder="little"), strict=True)
    assert compressed.nbytes == 129 + 5 * 8
    assert EightBit().encode(xp.asarray(x)).nbytes == 1029 + 5 * 4


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 0, 0, 0], [0, 0, 0, 0]),
        ([1, 2, 3, 6], [3, 3, 3, 3]),
        ([0, 0, 2, 4], [0, 0, 3, 3]),
        ([0, -0.0, -2, -4], [0, 0, -3, -3]),
        ([0, 2, -8, -8], [1, 1, -8, -8]),
        ([0, -2, 8, 8], [-1, -1, 8, 8]),
    ],
)
def test_zeros_and_one_signed_blocks(values, expected):
    assert round_trip(OneBit(), values).tolist() == expected


@pytest.mark.parametrize("kind", [OneBit, Centered, EightBit])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_ends_of_the_range(kind, dtype):
    limits = np.finfo(dtype)
    sizes = np.repeat(np.array([0, limits.max, limits.smallest_normal, limits.smallest_normal / 4], dtype), 12)
    values = sizes * np.tile(np.array([1, 1, -1], dtype), 16)
    np.testing.assert_allclose(round_trip(kind(12), values, dtype), values, rtol=1e-6)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_block_only_and_not_the_error(codec, bad):
    x, error = xp.linspace(-1, 2, 19), xp.full(19, 0.25)
    x[9] = x[18] = bad
    decoded = xp.to_numpy(codec.decode(codec.encode(x, error)))
    assert np.isnan(decoded[8:]).all() and xp.all(error[8:] == 0.25)
    np.testing.assert_allclose(decoded[:8] + xp.to_numpy(error[:8]), xp.to_numpy(x[:8]) + 0.25)


@pytest.mark.parametrize("codec", [*CODECS, OneBit("column")])
@pytest.mark.parametrize("device", DEVICES)
def test_the_error_is_carried_on_every_device(codec, device):
    x = np.random.default_rng(0).standard_normal((7, 3), np.float32)
    on_device, total = xp.asarray(x, device=device), 0.0
    error = xp.zeros_like(on_device)
    for _ in range(200):
        total = total + codec.decode(codec.encode(on_device, error))
    np.testing.assert_allclose(xp.to_numpy(total + error) / 200, x, atol=1e-5)
    np.testing.assert_allclose(xp.to_numpy(total) / 200, x, atol=0.05)


@pytest.mark.parametrize("codec", [*CODECS, OneBit("column")])
@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_empty_arrays(codec, shape):
    compressed = codec.encode(xp.zeros(shape))
    assert compressed.nbytes == 0 and codec.decode(compressed).shape == shape


@pytest.mark.parametrize("codec", CODECS)
def test_inside_jit_all_is_fused_and_the_same(codec):
    x, errors = xp.sin(xp.arange(1003.0)), [xp.zeros(1003), xp.zeros(1003)]
    encode, decode = xp.jit(lambda codec, x, error: codec.encode(x, error)), xp.jit(codec.decode)
    compressed = encode(codec, x, errors[0])
    assert xp.all(decode(compressed) == codec.decode(codec.encode(x, errors[1]))) and xp.all(errors[0] == errors[1])
    assert " 0 library calls" in encode.explain(codec, x, errors[0])
    assert " 0 library calls" in decode.explain(compressed)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: OneBit(0), ValueError, "at least 1"),
        (lambda: EightBit(2.0), TypeError, "integer"),
        (lambda: OneBit(8, "yes"), TypeError, "True or False"),
        (lambda: OneBit("row"), ValueError, "'column'"),
        (lambda: OneBit().encode(np.ones(3)), TypeError, "xparray array"),
        (lambda: OneBit().encode(xp.arange(3)), TypeError, "real floating"),
        (lambda: OneBit().encode(xp.ones(3), xp.ones(2)), ValueError, "zeros_like"),
        (lambda: OneBit().decode(xp.ones(3)), TypeError, "result of encode"),
        (lambda: OneBit().decode(EightBit().encode(xp.ones(3))), ValueError, "codec that encoded"),
        (lambda: OneBit().decode(Compressed(xp.ones(1, dtype=xp.uint8), xp.ones((1, 2)), (9,))), ValueError, "shape"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()

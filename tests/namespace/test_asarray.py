"""`asarray` on data as people really have it."""

import array
import collections
import ctypes
import decimal
import enum

import numpy as np
import pytest

import xparray as xp

CLEAN = np.arange(12.0).reshape(3, 4) - 5


def assert_holds(x, expected):
    native = xp.to_native(x)
    assert type(native) is np.ndarray
    assert native.flags.aligned and native.dtype.isnative
    assert x.dtype == xp.DType(native.dtype.name)
    np.testing.assert_array_equal(native, expected, strict=True)


def unaligned(values):
    result = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    result[...] = values
    assert not result.flags.aligned
    return result


def read_only(values):
    values.flags.writeable = False
    return values


SHARED = {
    "Fortran order": np.asfortranarray,
    "negative strides": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "matrix": lambda x: x.view(np.matrix),
    "masked, with nothing masked": lambda x: np.ma.masked_array(x, False),
    "memoryview": memoryview,
}
COPIED = {"big-endian": lambda x: x.astype(">f8"), "unaligned": unaligned}


@pytest.mark.parametrize("kind", SHARED | COPIED)
def test_every_layout_gives_the_values_of_a_clean_array(kind):
    source = (SHARED | COPIED)[kind](CLEAN.copy())
    x = xp.asarray(source)
    assert_holds(x, CLEAN)
    assert_holds(xp.sum(x * x, axis=0), (CLEAN * CLEAN).sum(axis=0))
    assert_holds(xp.asarray(source, dtype=xp.int8), CLEAN.astype(np.int8))
    assert np.shares_memory(xp.to_numpy(x), np.asarray(source)) == (kind in SHARED)
    copy = xp.asarray(source, copy=True)
    copy[...] = 0.0
    np.testing.assert_array_equal(np.asarray(source), CLEAN)


@pytest.mark.parametrize("kind", SHARED)
def test_copy_false_shares(kind):
    source = SHARED[kind](CLEAN.copy())
    assert np.shares_memory(xp.to_numpy(xp.asarray(source, copy=False)), np.asarray(source))


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (CLEAN.astype(">f8"), {}, "byte order"),
        (unaligned(CLEAN), {}, "unaligned"),
        (CLEAN, {"dtype": xp.float32}, "dtype"),
        (CLEAN, {"device": "sim:gpu"}, "sim:gpu"),
        (xp.ones(2), {"device": "sim:gpu"}, "device"),
        ([1.0], {}, "list"),
        (1.0, {}, "float"),
        (np.float32(1), {}, "float32"),
    ],
)
def test_copy_false_refuses_to_copy(source, options, cause):
    with pytest.raises(ValueError, match=f"asarray: copy=False, but .*{cause}"):
        xp.asarray(source, copy=False, **options)


def test_read_only_input_stays_read_only():
    for source in (read_only(CLEAN.copy()), np.broadcast_to(CLEAN[0], (3, 4))):
        x = xp.asarray(source)
        with pytest.raises(ValueError, match="read-only"):
            x += 1.0
        with pytest.raises(ValueError, match="read-only"):
            x[0, 0] = 1.0
        assert_holds(x, np.array(source))


def test_a_memory_map_is_written_through(tmp_path):
    np.save(tmp_path / "x.npy", CLEAN)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r+")
    x = xp.asarray(mapped)
    x += 1.0
    mapped.flush()
    assert_holds(x, np.load(tmp_path / "x.npy"))
    assert_holds(x, CLEAN + 1)


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")
def test_the_callers_objects_cannot_reshape_an_array():
    source = CLEAN.copy()
    x = xp.asarray(source)
    for held in (source, np.asarray(x), xp.to_numpy(x), xp.to_native(x)):
        held.shape = (12,)
    assert_holds(x, CLEAN)


class Level(enum.IntEnum):
    HIGH = 3


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b"\x01\xff", np.uint8([1, 255])),
        (bytearray(b"\x01\xff"), np.uint8([1, 255])),
        (array.array("h", [1, -2]), np.int16([1, -2])),
        (array.array("q", [1, -2]), np.int64([1, -2])),
        ((ctypes.c_float * 2)(1, 2), np.float32([1, 2])),
        (np.float32(1.5), np.float32(1.5)),
        (np.True_, np.True_),
        (range(3), np.int64([0, 1, 2])),
        ([range(2), (True, Level.HIGH)], np.int64([[0, 1], [1, 3]])),
        (collections.deque([1, 2.5]), np.float64([1, 2.5])),
        ([[], []], np.empty((2, 0))),
        ([True, False], np.array([True, False])),
        ([1, 2j], np.complex128([1, 2j])),
        ([2**70, 0.5], np.float64([2**70, 0.5])),
        ([np.float32(1), np.float32(2)], np.float32([1, 2])),
        ([np.int8([1, 2]), np.int8([3, 4])], np.int8([[1, 2], [3, 4]])),
        ([np.uint64(2**63 - 1), -1], np.int64([2**63 - 1, -1])),
    ],
)
def test_buffers_scalars_and_sequences(source, expected):
    assert_holds(xp.asarray(source), expected)


def _containing_itself():
    items = []
    items += [items, items]
    return items


MASKED = np.ma.masked_array([1.0, 2.0], [False, True])


@pytest.mark.parametrize(
    ("source", "dtype", "error", "cause"),
    [
        (MASKED, None, ValueError, "masked entries"),
        (MASKED, xp.float32, ValueError, "masked entries"),
        ([MASKED, MASKED], None, ValueError, "masked entries"),
        ([1.0, np.ma.masked], None, ValueError, "masked entries"),
        ([[1, 2], [3]], None, ValueError, "ragged"),
        ([1, [2]], xp.float32, ValueError, "ragged"),
        ([np.ones(2), np.ones(3)], None, ValueError, "ragged"),
        ([xp.ones(2), xp.ones(3)], None, ValueError, "ragged"),
        (_containing_itself(), None, ValueError, "contains itself"),
        (2**63, None, OverflowError, "does not fit int64"),
        ([2**63, -1], None, OverflowError, "does not fit int64"),
        ([np.int64(1), 2**70], None, OverflowError, "does not fit int64"),
        ([300], xp.uint8, OverflowError, "does not fit uint8"),
        (-1, xp.uint64, OverflowError, "does not fit uint64"),
        (10**400, xp.float64, OverflowError, "does not fit float64"),
        ([float("nan")], xp.int32, ValueError, "NaN"),
        ([1j], xp.float64, TypeError, "complex"),
        (np.ones(2, np.float16), None, TypeError, "float16"),
        (np.array([1, None]), None, TypeError, "object"),
        ([1, None], None, TypeError, "object"),
        ("1.5", None, TypeError, "string"),
        (["a"], None, TypeError, "string"),
        (np.array(["a"], "T"), None, TypeError, "string"),
        (["a"], xp.float64, ValueError, "string"),
        (["False"], xp.bool, TypeError, "string"),
        (np.array(["2020"], "M8[D]"), None, TypeError, "datetime"),
        (np.array(["NaT"], "M8[D]"), xp.int64, ValueError, "NaT"),
        (np.zeros(2, [("a", "f8")]), xp.float64, TypeError, "structured"),
        (None, xp.float64, TypeError, "NoneType"),
        ({1, 2}, None, TypeError, "set"),
        (iter([1]), None, TypeError, "iterator"),
        ([1.0], np.float32, TypeError, "xparray dtype"),
        ([xp.ones(1), xp.ones(1, device="sim:gpu")], None, ValueError, "different devices"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_cause(source, dtype, error, cause):
    with pytest.raises(error, match=f"^asarray: .*{cause}"):
        xp.asarray(source, dtype=dtype)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (np.float16([1.5]), np.float32([1.5])),
        (np.longdouble([1.5]), np.float64([1.5])),
        (np.array([1, decimal.Decimal("2.5")]), np.float64([1, 2.5])),
        (np.array(["1.5"]), np.float64([1.5])),
        (np.array(["1970-01-03"], "M8[D]"), np.int64([2])),
        ([1.9, -1.9], np.int8([1, -1])),
        ([0, 2], np.array([False, True])),
        ([2**64 - 1], np.uint64([2**64 - 1])),
        (xp.asarray([1.9]), np.int32([1])),
    ],
)
def test_dtype_asks_for_any_valid_cast(source, expected):
    assert_holds(xp.asarray(source, dtype=xp.DType(expected.dtype.name)), expected)


def test_devices():
    single = CLEAN.astype(np.float32)
    x = xp.asarray(single, device="sim:gpu")
    assert (x.dtype, x.device) == (xp.float32, xp.Device("sim:gpu"))
    assert not np.shares_memory(xp.to_numpy(x), single)
    assert xp.asarray(x) is x
    with xp.default_device("sim:float32"):
        assert xp.asarray(x).device == x.device
        assert [xp.asarray(value).dtype for value in ([1.0], 1j, [])] == [xp.float32, xp.complex64, xp.float32]
        assert_holds(xp.asarray(CLEAN, dtype=xp.float32), single)
        with pytest.raises(ValueError, match="has no float64"):
            xp.asarray(CLEAN)


@pytest.mark.parametrize("device", ["cpu", "sim:lazy"])
def test_lists_of_arrays_are_stacked_on_their_device(device):
    a, b = xp.asarray([1, 2], dtype=xp.float32, device=device)
    x = xp.asarray([[a, b], [0, 0.5]])
    assert x.device == a.device
    assert_holds(x, np.float32([[1, 2], [0, 0.5]]))
    assert_holds(xp.asarray((x, np.ones((2, 2))), dtype=xp.int8), np.int8([[[1, 2], [0, 0]], [[1, 1], [1, 1]]]))


def test_lists_of_traced_arrays():
    def f(x):
        return xp.sum(xp.asarray([x[0] * x[1], 1.0, x[1]]))

    x = xp.asarray([2.0, 3.0])
    assert_holds(xp.grad(f)(x), np.float64([3, 3]))
    assert_holds(xp.jit(f)(x), np.float64(10))


def test_pandas():
    pd = pytest.importorskip("pandas")
    assert_holds(xp.asarray(pd.Series(CLEAN[0], index=[9, 3, 1, 0])), CLEAN[0])
    assert_holds(xp.asarray(pd.DataFrame(CLEAN)), CLEAN)
    assert_holds(xp.asarray(pd.Series([1, 2], dtype="Int32")), np.int32([1, 2]))
    with pytest.raises(TypeError, match="object"):
        xp.asarray(pd.Series(["a"]))


def test_pandas_invents_no_numbers():
    pd = pytest.importorskip("pandas")
    large = pd.Series([2**53 + 1, None], dtype="Int64")
    others = [pd.Series([1, None], dtype=each) for each in ("UInt8", "Float64", "float64", "category", "object")]
    for gappy in (large, large.array, pd.Index(large), large.to_frame(), [large], *others):
        for dtype in (xp.int64, xp.bool):
            with pytest.raises(ValueError, match="missing values"):
                xp.asarray(gappy, dtype=dtype)
    with pytest.raises(ValueError, match="missing values"):
        xp.asarray(large)
    assert_holds(xp.asarray(large, dtype=xp.float64), np.float64([2**53, np.nan]))
    assert_holds(xp.asarray(pd.Series([1, None], dtype="Int64")), np.float64([1, np.nan]))
    assert_holds(xp.asarray(pd.DataFrame({"a": [2**53 + 1], "b": [2.0]}), dtype=xp.int64), np.int64([[2**53 + 1, 2]]))


def test_torch():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(CLEAN)
    xp.asarray(tensor.T, copy=False)[0, 1] = 99.0
    assert tensor[1, 0] == 99
    assert_holds(xp.asarray(torch.tensor([1 + 2j]).conj()), np.complex64([1 - 2j]))
    assert_holds(xp.asarray(torch.ones(1, dtype=torch.bfloat16), dtype=xp.float32), np.float32([1]))
    for name in ("bfloat16", "float16"):
        with pytest.raises(TypeError, match=name):
            xp.asarray(torch.ones(1, dtype=getattr(torch, name)))
    weights = torch.ones(2, requires_grad=True)
    with pytest.warns(UserWarning, match="requires gradients") as caught:
        assert_holds(xp.asarray([weights, weights * 2]), np.float32([[1, 1], [2, 2]]))
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="requires gradients"):
        assert_holds(xp.asarray(xp.from_native(weights), device="cpu"), np.float32([1, 1]))
    with torch.no_grad(), pytest.raises(ValueError, match="read-only"):
        xp.asarray(weights)[0] = 0.0
    with pytest.raises(BufferError, match="detach"):
        xp.from_dlpack(weights)
    assert_holds(xp.asarray(weights.detach()), np.float32([1, 1]))


def test_jax():
    jnp = pytest.importorskip("jax.numpy")
    assert_holds(xp.asarray(jnp.asarray(CLEAN, dtype="float32").T), CLEAN.T.astype(np.float32))
    assert_holds(xp.asarray(jnp.ones(1, dtype="bfloat16"), dtype=xp.float32), np.float32([1]))
    with pytest.raises(TypeError, match="bfloat16"):
        xp.asarray(jnp.ones(1, dtype="bfloat16"))
    with pytest.raises(ValueError, match="read-only"):
        xp.asarray(jnp.arange(2))[0] = 1


@pytest.mark.parametrize(
    ("source", "dtype"),
    [(np.int64(300), xp.uint8), ([[1], [np.int16(-1)]], xp.uint32), ([np.uint64(2**63), np.int8(-1)], None)],
)
def test_numpy_integer_scalars_must_fit_too(source, dtype):
    with pytest.raises(OverflowError, match="asarray: .* does not fit"):
        xp.asarray(source, dtype=dtype)

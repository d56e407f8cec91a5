"""The ways out and back: DLPack, NumPy, printing, pickling and copying."""

import base64
import copy
import pickle

import numpy as np
import pytest

import xparray as xp

DEVICES = ["cpu", "sim:gpu", "sim:float32", "sim:lazy"]


class Producer:
    """Something that offers DLPack and nothing else."""

    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


@pytest.mark.parametrize("convert", [xp.from_dlpack, xp.asarray])
def test_dlpack_shares_unless_asked_to_copy(convert):
    source = np.zeros(3, np.float32)
    shared, copied = convert(Producer(source), copy=False), convert(Producer(source), copy=True)
    source[0] = 1
    assert (float(shared[0]), float(copied[0]), shared.dtype) == (1, 0, xp.float32)


def test_from_dlpack_keeps_the_producers_device():
    with xp.default_device("sim:gpu"):
        assert xp.from_dlpack(np.ones(2)).device == xp.Device("cpu")
    assert xp.from_dlpack(xp.ones(2, device="sim:lazy")).device == xp.Device("sim:lazy")


def test_from_dlpack_refusals():
    with pytest.raises(TypeError, match="from_dlpack: .*float16"):
        xp.from_dlpack(np.ones(2, np.float16))
    with pytest.raises(BufferError, match="from_dlpack: .*byte order"):
        xp.from_dlpack(np.ones(2, ">f8"))
    with pytest.raises(ValueError, match="from_dlpack: copy=False"):
        xp.from_dlpack(np.ones(2), device="sim:gpu", copy=False)


def test_dlpack_with_torch():
    torch = pytest.importorskip("torch")
    x = xp.zeros((2, 3))
    tensor = torch.from_dlpack(x.T)
    tensor[2, 0] = 1
    xp.from_dlpack(tensor)[1, 1] = 2.0
    assert xp.to_numpy(x).tolist() == [[0, 0, 1], [0, 2, 0]]
    assert torch.from_dlpack(xp.sort(xp.arange(3), descending=True)).tolist() == [2, 1, 0]


def test_dlpack_with_jax():
    jnp = pytest.importorskip("jax.numpy")
    assert xp.to_numpy(xp.from_dlpack(jnp.from_dlpack(xp.arange(3, dtype=xp.int32)) + 1)).tolist() == [1, 2, 3]


@pytest.mark.parametrize("device", DEVICES)
def test_explicit_ways_out_work_everywhere_without_a_copy(device):
    x = xp.zeros(4, dtype=xp.int8, device=device)
    assert x.__dlpack_device__() == (1, 0)
    for position, out in enumerate(
        (xp.to_numpy(x), xp.to_native(x), np.from_dlpack(x), np.from_dlpack(x, device="cpu"))
    ):
        assert type(out) is np.ndarray
        out[position] = 1
    assert xp.to_numpy(x).tolist() == [1] * 4


@pytest.mark.parametrize("function", [xp.to_numpy, xp.to_native])
def test_the_ways_out_take_only_arrays(function):
    with pytest.raises(TypeError, match=f"{function.__name__}: .*numpy.ndarray"):
        function(np.ones(2))


def test_repr():
    assert repr(xp.asarray(1.5)) == "Array(1.5, dtype=float64)"
    assert str(xp.eye(2, dtype=xp.int8)) == "Array([[1, 0],\n       [0, 1]], dtype=int8)"
    assert repr(xp.asarray([True], device="sim:lazy")) == "Array([ True], dtype=bool, device='sim:lazy')"
    assert repr(xp.zeros((0, 3))) == "Array([], shape=(0, 3), dtype=float64)"
    assert repr(xp.arange(2000)) == "Array([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,), dtype=int64)"
    assert f"{xp.asarray(1.5):.2f}" == "1.50"
    assert (repr(xp.float32), repr(xp.Device("cpu"))) == ("xparray.float32", "xparray.Device('cpu')")


def pickled(protocol):
    return lambda value: pickle.loads(pickle.dumps(value, protocol))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, pickled(2), pickled(5)])
@pytest.mark.parametrize("device", DEVICES)
def test_clones_are_equal_independent_and_writable(device, clone):
    base = xp.reshape(xp.arange(6, dtype=xp.float32, device=device), (2, 3))
    for x in (base, base.T, base[:, ::-1], base[0, 0], base[:0, :], xp.broadcast_to(base, (2, 2, 3)), base > 1):
        before = xp.to_numpy(x).copy()
        twin = clone(x)
        assert (twin.dtype, twin.device) == (x.dtype, x.device)
        np.testing.assert_array_equal(xp.to_numpy(twin), before, strict=True)
        twin[...] = xp.zeros_like(twin)
        np.testing.assert_array_equal(xp.to_numpy(x), before)
    assert {clone(base.dtype), clone(base.device)} == {base.dtype, base.device}


def test_named_results_pickle_by_public_names():
    x = xp.eye(2)
    factorings = [xp.linalg.eig, xp.linalg.eigh, xp.linalg.qr, xp.linalg.slogdet, xp.linalg.svd]
    for function in (*factorings, xp.unique_all, xp.unique_counts, xp.unique_inverse):
        result = function(x)
        stored = pickle.dumps(result)
        assert b"xparray._" not in stored
        assert type(pickle.loads(stored)) is type(result)
        assert all(xp.all(a == b) for a, b in zip(pickle.loads(stored), result))


def test_everything_public_pickles_by_a_public_name():
    members = [getattr(module, name) for module in (xp, xp.linalg, xp.fft, xp.tree) for name in module.__all__]
    others = [xp.finfo(xp.complex64), xp.iinfo(xp.int8), xp.tree.flatten({"w": [1]})[1]]
    for member in [*filter(callable, members), *others]:
        stored = pickle.dumps(member)
        assert b"xparray._" not in stored
        assert pickle.loads(stored) == member


def test_an_error_of_the_dlpack_producer_passes_through():
    class Failing(Producer):
        def __init__(self):
            self.__dlpack_device__ = lambda: (1, 0)

        def __dlpack__(self, **options):
            raise RuntimeError("out of memory")

    with pytest.raises(RuntimeError, match="out of memory"):
        xp.from_dlpack(Failing())


# `xp.asarray([[1, -2, 3]], dtype=xp.int16, device="sim:gpu")` in format 1. Every release must open it.
FORMAT_1 = base64.b64decode(
    "gASV4QAAAAAAAACMB3hwYXJyYXmUjAVBcnJheZSTlCmBlChLAWgAjAVEVHlwZZSTlIwFaW50MTaUhZRSlGgAjAZEZXZpY2WUk5SMB3NpbTpncHWU"
    "hZRSlIwWbnVtcHkuX2NvcmUubXVsdGlhcnJheZSMDF9yZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5lJOUSwCFlEMBYpSHlFKUKEsBSwFL"
    "A4aUaBGMBWR0eXBllJOUjAJpMpSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRiiUMGAQD+/wMAlHSUYnSUYi4="
)


def test_a_stored_array_still_opens():
    x = pickle.loads(FORMAT_1)
    assert (x.dtype, x.device, xp.to_numpy(x).tolist()) == (xp.int16, xp.Device("sim:gpu"), [[1, -2, 3]])


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="format 2, which needs a newer xparray"):
        pickle.loads(FORMAT_1.replace(b"(K\x01", b"(K\x02", 1))

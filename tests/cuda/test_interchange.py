"""How arrays come from other libraries, and go to them."""

import types

import numpy as np
import pytest

import xparray as xp
from tests.cuda.support import Exporter, address, assert_same, require_double
from xparray._backends.cupy.capsules import READ_ONLY, flags_of


def by_dlpack(array):
    return Exporter(array, "__dlpack__", "__dlpack_device__")


def test_a_cupy_array_is_shared_both_ways(cupy):
    native = cupy.arange(6)[::2]
    for x in (xp.asarray(native), xp.asarray(native, copy=False), xp.from_dlpack(native)):
        assert (str(x.device), address(x)) == ("cuda:0", native.data.ptr)
        assert type(xp.to_native(x)) is cupy.ndarray
    x[1] = 9
    assert native.get().tolist() == [0, 9, 4]
    assert address(xp.asarray(native, copy=True)) != native.data.ptr != address(xp.from_dlpack(native, copy=True))
    assert xp.to_numpy(xp.asarray(native, device="cpu")).tolist() == [0, 9, 4]
    for change in ({"device": "cpu"}, {"dtype": xp.float32}):
        with pytest.raises(ValueError, match="copy=False"):
            xp.asarray(native, copy=False, **change)


def test_a_dtype_outside_the_standard_needs_a_cast(cupy):
    native = cupy.ones(2, np.float16)
    with pytest.raises(TypeError, match="float16"):
        xp.asarray(native)
    assert_same(xp.asarray(native, dtype=xp.float32), xp.ones(2, dtype=xp.float32))


@pytest.mark.parametrize("export", [by_dlpack, lambda array: Exporter(array, "__cuda_array_interface__")])
def test_another_librarys_array_is_shared_on_its_own_gpu(double, export):
    with double.cuda.Device(1):
        native = double.arange(3)
    x = xp.asarray(export(native))
    assert (str(x.device), address(x)) == ("cuda:1", native.data.ptr)


def test_the_host_is_reached_by_explicit_copies_only(cupy):
    host = np.arange(6.0).reshape(2, 3)[:, ::-1]
    x = xp.asarray(host, device="cuda")
    host[0, 0] = -1
    for back in (xp.to_numpy(x), xp.to_numpy(x.to_device("cpu")), np.from_dlpack(x, device="cpu")):
        assert back.tolist() == [[2, 1, 0], [5, 4, 3]]
    assert_same(xp.from_dlpack(host, device="cuda"), xp.asarray(host))
    with pytest.raises(TypeError, match="to_numpy"):
        np.asarray(x)
    with pytest.raises(ValueError, match="copy=False"):
        xp.asarray(host, device="cuda", copy=False)


def test_exports(cupy):
    x = xp.arange(3, device="cuda")
    assert x.__dlpack_device__() == (2, 0)
    assert cupy.from_dlpack(x).data.ptr == address(x) == x.__cuda_array_interface__["data"][0]
    assert cupy.from_dlpack(x, copy=True).data.ptr != address(x)
    assert not hasattr(xp.arange(3), "__cuda_array_interface__")
    for request in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 99)}, {"dl_device": (4, 0)}):
        with pytest.raises(BufferError):
            x.__dlpack__(**request)


def test_an_export_to_another_gpu_copies(double):
    x = xp.arange(3, device="cuda")
    capsule = x.__dlpack__(dl_device=(2, 1))
    assert require_double().arrays.relabel(capsule, 1, 0) == (2, 1)
    with pytest.raises(BufferError, match="needs a copy"):
        x.__dlpack__(dl_device=(2, 1), copy=False)


@pytest.mark.parametrize("version", [None, (1, 0)])
@pytest.mark.parametrize("dtype", [xp.int8, xp.float32, xp.complex128])
def test_negative_strides_are_exported(double, version, dtype):
    x = xp.flip(xp.zeros((2, 6), dtype=dtype, device="cuda"))[:, ::2]
    capsule = x.__dlpack__(max_version=version)
    assert require_double().arrays.exported_strides(capsule)[:] == [-6, -2]


def test_a_flipped_array_is_shared(cupy):
    x = xp.flip(xp.arange(5.0, device="cuda"))
    for exporter in (by_dlpack(x), by_dlpack(xp.to_native(x))):
        shared = xp.from_dlpack(exporter)
        assert address(shared) == address(x) and xp.to_numpy(shared).tolist() == [4, 3, 2, 1, 0]


def test_an_import_may_be_misaligned_for_an_fft(cupy):
    x = xp.from_dlpack(by_dlpack(cupy.arange(6.0)[1:]))
    assert_same(xp.fft.rfft(x), xp.fft.rfft(xp.arange(1.0, 6.0)), atol=1e-13)


def by_read_only_interface(native):
    interface = native.__cuda_array_interface__ | {"data": (native.data.ptr, True)}
    return types.SimpleNamespace(__cuda_array_interface__=interface, owner=native)


def by_read_only_capsule(native):
    def export(**options):
        capsule = native.__dlpack__(**options)
        flags_of(capsule).value |= READ_ONLY
        return capsule

    return types.SimpleNamespace(__dlpack__=export, __dlpack_device__=native.__dlpack_device__)


def by_old_capsule(native):
    """Such a capsule has no flags, so only the other protocol can tell."""
    exporter = by_read_only_interface(native)
    exporter.__dlpack__ = lambda stream: native.__dlpack__(stream=stream)
    exporter.__dlpack_device__ = native.__dlpack_device__
    return exporter


def clear(x):
    x[...] = 0


@pytest.mark.parametrize("export", [by_read_only_interface, by_read_only_capsule, by_old_capsule])
def test_a_read_only_import_stays_so(cupy, export):
    native = cupy.arange(4.0)
    x = xp.asarray(export(native))
    passed_on = by_dlpack(x), Exporter(x, "__cuda_array_interface__"), xp.to_native(x)
    for view in (x, x[1:], xp.reshape(x, (2, 2)).T, *map(xp.asarray, passed_on)):
        for write in (clear, xp.jit(clear), lambda x: x.__iadd__(1), lambda x: x.__setitem__(x > 0, 0)):
            with pytest.raises(ValueError, match="read-only"):
                write(view)
    for copy in (xp.asarray(x, copy=True), xp.from_dlpack(by_dlpack(x + 0)), cupy.from_dlpack(x.__dlpack__())):
        clear(copy)
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)
    assert address(x) == native.data.ptr and native.get().tolist() == [0, 1, 2, 3]


def test_the_read_only_flag_is_numpys():
    host = np.ones(2)
    for host.flags.writeable in (True, False):
        capsule = host.__dlpack__(max_version=(1, 0))
        assert bool(flags_of(capsule).value & READ_ONLY) is not host.flags.writeable

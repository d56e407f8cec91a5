"""Where work runs, on which stream, and how arrays come and go."""

import copy
import pickle
import threading

import numpy as np
import pytest

import xparray as xp
from tests.cuda.support import assert_same, on_gpu, require_double
from xparray._backends.cupy.backend import CupyBackend


def address(x):
    return xp.to_native(x).data.ptr


def steps(log):
    return [(entry.kind, entry.device, entry.stream) for entry in log]


class Exporter:
    """Another library's array, which has just the named protocols."""

    def __init__(self, array, *names):
        self.array, self.names = array, names

    def __getattr__(self, name):
        if name not in self.names:
            raise AttributeError(name)
        return getattr(self.array, name)


def by_dlpack(array):
    return Exporter(array, "__dlpack__", "__dlpack_device__")


def test_devices_are_listed_and_named(double):
    assert [str(device) for device in xp.__array_namespace_info__().devices()] == ["cpu", "cuda:0", "cuda:1"]
    assert xp.Device("cuda") is xp.Device("cuda:0")
    assert xp.zeros(1).device == xp.Device("cpu")
    assert repr(xp.ones(1, device="cuda:1")) == "Array([1.], dtype=float64, device='cuda:1')"


def test_work_runs_on_the_operands_device_and_leaves_the_current_one(double, log):
    x = xp.arange(4.0, device="cuda:1")
    log.clear()
    y = xp.sum(xp.exp(x) @ xp.eye(4, device=x.device) + xp.fft.fftfreq(4, device=x.device))
    assert {entry.device for entry in log} == {xp.to_native(y).device.id} == {1}
    with pytest.raises(IndexError):
        x[on_gpu([9], device="cuda:1")]
    assert double.cuda.runtime.getDevice() == 0
    with double.cuda.Device(1):
        assert xp.to_native(xp.ones(2, device="cuda") * 2).device.id == 0


def test_entering_the_device_is_needed(double, monkeypatch):
    monkeypatch.setattr(CupyBackend, "on_this_gpu", lambda self, function: function)
    assert xp.to_native(xp.ones(2, device="cuda:1")).device.id == 0


def test_a_single_gpu_is_reached_with_no_wrapper(double, monkeypatch):
    monkeypatch.setattr(require_double().runtime, "DEVICE_COUNT", 1)
    assert xp.Device("cuda")._ops["add"] is double.add
    assert float(xp.sum(xp.jit(xp.square)(xp.ones(3, device="cuda") + 1))) == 12


@pytest.mark.parametrize("level", ["raise", "allow"])
def test_devices_do_not_mix(double, level):
    with xp.strictness(level):
        for other in ("cpu", "cuda:1"):
            with pytest.raises(ValueError, match="different devices"):
                xp.ones(2, device="cuda") + xp.ones(2, device=other)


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


def test_copies_and_pickles_stay_on_their_gpu(double):
    x = xp.arange(3, device="cuda:1")
    for other in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert xp.to_native(other).device.id == 1 and address(other) != address(x)
        assert_same(other, xp.arange(3))


def test_a_copy_between_gpus_is_ordered_with_both_streams(double, log):
    x = xp.flip(xp.arange(6, device="cuda:1"))[::2]
    with double.cuda.Device(1):
        theirs = double.cuda.Stream().__enter__()
    with double.cuda.Stream() as ours:
        log.clear()
        y = x.to_device("cuda:0")
    with double.cuda.Device(1):
        theirs.__exit__()
    source, target = (1, theirs.ptr), (0, ours.ptr)
    order = ["launch", "record", "wait", "launch", "record", "wait"]
    assert steps(log) == [(kind, *at) for kind, at in zip(order, [source, source, target, target, target, source])]
    assert log[1].detail is log[2].detail and log[4].detail is log[5].detail
    assert xp.to_native(y).device.id == 0 and xp.to_numpy(y).tolist() == [5, 3, 1]


def test_the_current_stream_takes_all_work(double, log):
    x = xp.ones(3, device="cuda")
    with double.cuda.Stream() as stream:
        log.clear()
        float(xp.sum(x + xp.asarray([1.0, 2.0, 3.0], device="cuda")))
        assert x.__cuda_array_interface__["stream"] == stream.ptr
    assert {entry.stream for entry in log} == {stream.ptr}


def test_a_read_waits_for_the_arrays_own_device(double, log):
    x = xp.ones(3, device="cuda:1")
    log.clear()
    xp.to_numpy(x)
    xp.synchronize("cuda:1")
    assert steps(log) == [("sync", 1, 0)] * 2


@pytest.mark.parametrize("name", [lambda s: s, lambda s: s.ptr, lambda s: Exporter(s, "__cuda_stream__")])
def test_a_transfer_on_a_given_stream(double, log, name):
    stream = double.cuda.Stream()
    log.clear()
    xp.ones(3).to_device("cuda", stream=name(stream))
    order = [("record", 0), ("wait", stream.ptr), ("launch", stream.ptr), ("record", stream.ptr), ("wait", 0)]
    assert [(entry.kind, entry.stream) for entry in log] == order


def test_bad_streams(double):
    for stream, message in (
        (double.cuda.Stream(), "belongs to 'cuda:0'"),
        ("fast", "not a CUDA stream"),
        (-1, "not a"),
    ):
        with pytest.raises(ValueError, match=message):
            xp.ones(3).to_device("cuda:1", stream=stream)


def test_a_consumers_stream_waits_for_an_export(double, log):
    x = xp.ones(3, device="cuda:1")
    log.clear()
    x.__dlpack__(stream=0x77)
    assert steps(log) == [("record", 1, 0), ("wait", 1, 0x77)]


def test_another_thread_enters_the_device_too(double):
    x, results = xp.ones(3, device="cuda:1"), []
    thread = threading.Thread(target=lambda: results.append(xp.jit(xp.negative)(x + x)))
    thread.start()
    thread.join()
    assert_same(results, [xp.full(3, -2.0)])

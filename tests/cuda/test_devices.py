"""Where work runs, and on which stream."""

import copy
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import xparray as xp
from tests.cuda.support import Exporter, address, assert_same, on_gpu, require_double
from xparray._backends.cupy.backend import CupyBackend


def steps(log):
    return [(entry.kind, entry.device, entry.stream) for entry in log]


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
def test_an_upload_on_a_given_stream_waits_for_nothing(double, log, name):
    stream = double.cuda.Stream()
    log.clear()
    uploaded = xp.ones(3).to_device("cuda", stream=name(stream))
    order = [("launch", stream.ptr), ("record", stream.ptr), ("wait", 0)]
    assert [(entry.kind, entry.stream) for entry in log] == order and uploaded.shape == (3,)


def test_a_download_on_a_given_stream_follows_the_work_so_far(double, log):
    x, stream = xp.ones(3, device="cuda"), double.cuda.Stream()
    log.clear()
    assert x.to_device("cuda", stream=stream) is x and not log
    x.to_device("cpu", stream=stream)
    assert steps(log) == [("record", 0, 0), ("wait", 0, stream.ptr), ("sync", 0, stream.ptr)]


@pytest.mark.parametrize("source", ["cpu", "cuda:0"])
def test_a_stream_does_not_get_memory_back_that_queued_work_still_reads(double, log, source):
    with double.cuda.Device(1):
        stream = double.cuda.Stream()
    x = xp.ones(3, device=source)
    part = x.to_device("cuda:1", stream=stream)[1:]
    memory = weakref.ref(xp.to_native(part).base.data.mem)
    log.clear()
    del part
    assert steps(log) == [("record", 1, 0)]
    last_use = log[0].detail
    for last_use.done in (False, True):
        x.to_device("cuda:1", stream=stream)
        assert (memory() is None) is last_use.done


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


@pytest.mark.parametrize(
    "use",
    [
        lambda: xp.zeros(3, device="cuda:1"),
        lambda: xp.ones(3).to_device("cuda:1", stream=0x77).to_device("cpu"),
        lambda: xp.synchronize("cuda:1"),
        lambda: xp.jit(lambda: xp.arange(3, device="cuda:1") * 2)(),
    ],
)
def test_a_thread_that_uses_one_gpu_makes_no_context_on_another(double, use):
    contexts = require_double().runtime.contexts
    contexts.clear()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(use).result()
    assert contexts == {1}


def test_nor_does_one_that_starts_with_an_import(double):
    exporter = Exporter(xp.ones(3, device="cuda:1"), "__dlpack__", "__dlpack_device__")
    test_a_thread_that_uses_one_gpu_makes_no_context_on_another(double, lambda: xp.from_dlpack(exporter))

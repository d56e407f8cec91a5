"""Two devices, a current one and its current stream, and a log of what was queued where."""

import collections
import itertools
import threading
import types
from typing import NamedTuple

DEVICE_COUNT = 2
cudaDevAttrMemoryClockRate, cudaDevAttrGlobalMemoryBusWidth = 36, 37


class Entry(NamedTuple):
    kind: str  # launch, record, wait or sync
    device: int
    stream: int
    detail: object


log = collections.deque(maxlen=10_000)
contexts = set()  # the devices that have been set or given work, each of which takes memory for a context
exported = {}  # the device of each address given out through `__cuda_array_interface__`


class _Current(threading.local):
    def __init__(self):
        self.device = 0
        self.has_context = False
        self.previous = []
        self.streams = [[Stream.null] for _ in range(DEVICE_COUNT)]


def note(kind, detail=None, stream=None):
    setDevice(current.device)
    log.append(Entry(kind, current.device, (stream or get_current_stream()).ptr, detail))


def getDevice():
    return current.device


def setDevice(device):
    if not 0 <= device < DEVICE_COUNT:
        raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    current.device, current.has_context = device, True
    contexts.add(device)


def ctxGetCurrent():
    return 0x100 + current.device if current.has_context else 0


def getDeviceCount():
    return DEVICE_COUNT


def getDeviceProperties(device):
    return {"name": b"test double", "totalGlobalMem": 2**33, "major": 8 + device, "minor": 0}


def deviceGetAttribute(attrib, device):
    return {cudaDevAttrMemoryClockRate: 1_215_000, cudaDevAttrGlobalMemoryBusWidth: 5120}[attrib]  # an A100's


def pointerGetAttributes(ptr):
    return types.SimpleNamespace(device=exported[ptr])


def driverGetVersion():
    return 12090


def get_current_stream(device_id=-1):
    return current.streams[current.device if device_id == -1 else device_id][-1]


class Device:
    __hash__ = None

    def __init__(self, device=None):
        self.id = current.device if device is None else int(device)

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        previous = current.device
        if self.id != previous:
            setDevice(self.id)
        current.previous.append(previous)
        return self

    def __exit__(self, *args):
        setDevice(current.previous.pop())

    @property
    def compute_capability(self):
        with self:
            return "{major}{minor}".format(**getDeviceProperties(self.id))

    def synchronize(self):
        with self:
            note("sync", "device")


class Event:
    done = True  # a test can hold work back


class Stream:
    _pointers = itertools.count(0x1000, 0x10)

    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.device_id = (0, -1) if null else (next(self._pointers), current.device)

    @classmethod
    def from_external(cls, obj):
        stream = cls(null=True)
        _, stream.ptr = obj.__cuda_stream__()
        return stream

    def __cuda_stream__(self):
        return 0, self.ptr

    def _check_device(self):
        if self.device_id not in (-1, current.device):
            raise RuntimeError(f"The stream of device {self.device_id} does not match the current device.")

    def __enter__(self):
        self._check_device()
        current.streams[current.device].append(self)
        return self

    def __exit__(self, *args):
        current.streams[current.device].pop()

    def record(self, event=None):
        self._check_device()
        event = event or Event()
        note("record", event, self)
        return event

    def wait_event(self, event):
        note("wait", event, self)

    def synchronize(self):
        note("sync", "stream", self)


Stream.null = Stream(null=True)
current = _Current()

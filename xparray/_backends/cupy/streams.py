"""Which GPU is current, and how a transfer on a stream of the caller's choice is ordered with the current stream."""

import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from ..._core.backend import Native

# During a transfer on a chosen stream, the stream that was current, on which the program computes.
_computing: ContextVar[Any] = ContextVar("computing", default=None)


def entered(cupy: Any, index: int) -> AbstractContextManager[Any]:
    """A block in which GPU `index` is current. It stays so in a thread that had not used any."""
    # Going back to GPU 0, which is only the default there, would make a context on it.
    if not cupy.cuda.driver.ctxGetCurrent():
        cupy.cuda.runtime.setDevice(index)
    return cupy.cuda.Device(index)  # type: ignore[no-any-return]


class Transfers:
    """One GPU's transfers on chosen streams. A copy waits only for what it reads, so it can overlap other work."""

    def __init__(self, cupy: Any, index: int) -> None:
        self._cupy, self._index = cupy, index
        self._still_in_use: deque[tuple[Any, Any]] = deque()  # the event after its last use, and the memory

    @contextmanager
    def on(self, stream: Any) -> Iterator[None]:
        with entered(self._cupy, self._index):
            chosen = self._as_stream(stream)
            self.release_memory()
            token = _computing.set(self._cupy.cuda.get_current_stream())
            try:
                with chosen:
                    yield
            finally:
                _computing.reset(token)

    def before_download(self) -> None:
        if (computing := _computing.get()) is not None:
            self._cupy.cuda.get_current_stream().wait_event(computing.record())

    def after_arrival(self, data: Native) -> None:
        if (computing := _computing.get()) is not None:
            computing.wait_event(self._cupy.cuda.get_current_stream().record())
            weakref.finalize(data, self._hold, data.data, computing).atexit = False

    def _hold(self, memory: Any, computing: Any) -> None:
        # CuPy's pool would give the memory straight to the next copy on its stream, under work that still reads it.
        with entered(self._cupy, self._index):
            self._still_in_use.append((computing.record(), memory))

    def release_memory(self) -> None:
        # The garbage collector and other threads may add and take entries meanwhile.
        with suppress(IndexError):
            for _ in range(len(self._still_in_use)):
                entry = self._still_in_use.popleft()
                if not entry[0].done:
                    self._still_in_use.append(entry)

    def _as_stream(self, stream: Any) -> Any:
        streams = self._cupy.cuda.Stream
        if isinstance(stream, streams):
            if stream.device_id not in (-1, self._index):
                raise ValueError(
                    f"to_device: the stream belongs to 'cuda:{stream.device_id}', not to 'cuda:{self._index}'.\n"
                    "Pass a stream of the target GPU, or of the source for a copy to the host."
                )
            return stream
        if type(stream) is int and stream >= 0:
            return streams.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
        if hasattr(stream, "__cuda_stream__"):
            return streams.from_external(stream)
        raise ValueError(
            f"to_device: {stream!r} is not a CUDA stream.\n"
            "Pass a cupy.cuda.Stream, an object that has __cuda_stream__, or a stream's handle as an int."
        )

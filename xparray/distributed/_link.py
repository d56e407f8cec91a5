"""`Link`: every message between ranks.

Each collective opens with a roll call of fixed size, so ranks that disagree find out before any data moves. Data goes
point to point, which keeps what a rank sends known and bounded whichever algorithms the MPI library prefers.
"""

import contextlib
import hashlib
import itertools
import os
import pickle
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

import xparray as xp
from xparray import Array, Device

from . import _faults
from ._launch import is_cuda_aware, load_mpi

T = TypeVar("T")
Facts = dict[str, str]

_SPIN_SECONDS = 0.005
# Before MPI 4 a count is a C int, and Open MPI aborts the job on a message of 2 GiB.
_PIECE_BYTES = 1 << 30
_CPU = Device("cpu")
_yield_core = getattr(os, "sched_yield", lambda: None)
_connected: list["Link"] = []


class Parcel(NamedTuple):
    """A vector, or this rank's part of one. Rank ``r`` owns the entries from ``bounds[r]`` to ``bounds[r + 1]``."""

    data: Array
    bounds: Sequence[int]


def refuse_tracing(function: str) -> None:
    if xp.extra.is_tracing():
        raise RuntimeError(
            f"{function}: ranks cannot communicate under xp.jit or xp.grad.\n"
            "Return the arrays from the traced function, such as the gradients, and make this call outside it."
        )


def _difference(function: str, calls: list[tuple[str, Facts]]) -> Exception:
    first, facts = calls[0]
    for rank, (other, _) in enumerate(calls):
        if other != first:
            return RuntimeError(
                f"{function}: rank 0 called {first}, but rank {rank} called {other}.\n"
                "Every rank must make the same collective calls in the same order."
            )
    rank, others = next((rank, others) for rank, (_, others) in enumerate(calls) if others != facts)
    found = [
        f"{key} is {facts.get(key, 'missing')} on rank 0 and {others.get(key, 'missing')} on rank {rank}"
        for key in facts | others
        if facts.get(key) != others.get(key)
    ]
    more = f"; and {len(found) - 3} more" if len(found) > 3 else ""
    return ValueError(f"{function}: the ranks differ: {'; '.join(found[:3])}{more}.\nMake them the same on every rank.")


def _pieces(vector: Any) -> list[Any]:
    """Views of a native vector that each fit in a message. An empty one has none."""
    length = _PIECE_BYTES // vector.itemsize
    return [vector[start : start + length] for start in range(0, vector.size, length)]


def _where_held(buffer: Any) -> contextlib.AbstractContextManager[Any]:
    """A block in which the GPU that holds a native array, if any does, is current. CUDA-aware MPI relies on that."""
    return contextlib.nullcontext() if isinstance(buffer, np.ndarray) else buffer.device


def _wait_until(is_done: Callable[[], bool]) -> None:
    start = time.monotonic()
    while not is_done():
        waited = time.monotonic() - start
        if waited < _SPIN_SECONDS:
            _yield_core()
        else:  # another rank is busy, perhaps for long and on this core
            time.sleep(min(waited / 100, 0.01))


class _Swap(NamedTuple):
    """Native vectors on one device, of which one is to be sent and the other received."""

    outgoing: Any
    target: int
    incoming: Any
    source: int


class _RollCall:
    """Adds up a count over the ranks, and finds whether all gave the same facts."""

    def __init__(self, link: "Link", function: str, facts: Facts, count: int) -> None:
        digest = hashlib.blake2b(repr((function, sorted(facts.items()))).encode(), digest_size=6).digest()
        marks = [int.from_bytes(digest[at : at + 2]) for at in (0, 2, 4)]
        self._link = link
        self._sums = np.array([count, *marks, *[mark * mark for mark in marks]], np.int64)
        self._request = link.comm.Iallreduce(link.mpi.IN_PLACE, self._sums)

    def is_over(self) -> bool:
        return bool(self._request.Test())

    def result(self) -> int | None:
        """The total count, or None if the facts differ."""
        _wait_until(self.is_over)
        total, *sums = self._sums.tolist()
        # Numbers are all equal just if their variance is zero.
        agreed = all(plain * plain == self._link.size * squares for plain, squares in zip(sums[:3], sums[3:]))
        return total if agreed else None


def _take_leave() -> bool:
    calls = [_RollCall(link, "exit", {}, 0) for link in _connected]
    # A rank that waits in one world never answers in another, so the calls are taken in the order in which they end.
    while calls:
        _wait_until(lambda: any(call.is_over() for call in calls))
        ended = next(call for call in calls if call.is_over())
        if ended.result() is None:
            return False
        calls.remove(ended)
    return True


class Link:
    """The connection to the other ranks of a communicator. None stands for a process that is alone."""

    def __init__(self, comm: Any) -> None:
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self.bytes_sent = 0
        # Starting after this rank spreads the load, as no two ranks then begin with the same peer.
        self._peers = [(self.rank + offset) % self.size for offset in range(1, self.size)]
        if comm is not None and load_mpi().COMM_WORLD.Get_size() > 1:
            _faults.watch(_take_leave)
        if self._peers:
            self.mpi = load_mpi()
            self.cuda_aware = is_cuda_aware(self.mpi)
            self.comm = comm.Dup()  # so that the program's own messages cannot be taken for ours
            _connected.append(self)

    @contextlib.contextmanager
    def committed(self) -> Iterator[None]:
        """A block that the other ranks wait for. An exception in it ends the job, even if the caller would catch it."""
        try:
            yield
        except BaseException as error:
            if not self._peers:
                raise
            try:
                traceback.print_exc()
            finally:
                _faults.abort(f"failed with {type(error).__name__} in the middle of a collective")

    def meet(self, function: str, facts: Facts, count: int = 0) -> int:
        """Wait for every rank, and give the sum of their counts. If calls or facts differ, every rank raises."""
        if not self._peers:
            return count
        with self.committed():
            total = _RollCall(self, function, facts, count).result()
            if total is not None:
                return total
            calls = self.gather((function, facts))
        raise _difference(function, calls)

    def any(self, flags: list[bool]) -> list[bool]:
        """For each flag, whether any rank has set it."""
        if not self._peers:
            return flags
        bits = np.packbits(np.array(flags, bool))
        self._wait([self.comm.Iallreduce(self.mpi.IN_PLACE, piece, self.mpi.BOR) for piece in _pieces(bits)])
        return [bool(bit) for bit in np.unpackbits(bits, count=len(flags))]

    # Python objects

    def scatter(self, objects: Sequence[T]) -> list[T]:
        """Send each rank its entry of `objects`, and give what each sent here."""
        requests = [each for peer in self._peers for each in self._send_bytes(pickle.dumps(objects[peer]), peer)]
        found = list(objects)
        for peer in reversed(self._peers):
            found[peer] = pickle.loads(self._receive_bytes(peer))
        self._wait(requests)
        return found

    def gather(self, own: T) -> list[T]:
        """Every rank's object, passed round a ring."""
        found = [own] * self.size
        message: bytes | bytearray = pickle.dumps(own) if self._peers else b""
        for origin in reversed(self._peers):
            requests = self._send_bytes(message, self._peers[0])
            message = self._receive_bytes(self._peers[-1])
            found[origin] = pickle.loads(message)
            self._wait(requests)
        return found

    # Vectors

    def broadcast(self, vector: Array, root: int) -> Array:
        """The vector that `root` gives. The others give one of the same size and dtype."""
        if self.rank == root:
            self._broadcast(self._outgoing(vector), root)
            self.bytes_sent += xp.to_native(vector).nbytes
            return vector
        found, buffer = self._incoming(vector.shape, vector)
        self._broadcast(buffer, root)
        return found.to_device(vector.device)

    def push(self, parcels: list[Parcel], widths: list[int]) -> list[Array]:
        """Send each rank its part of whole vectors. Gives for each a matrix of that width, with a row from each peer.

        The end of a row is left unset if the width is more than this rank's part.
        """
        swaps, results = [], []
        for (vector, bounds), width in zip(parcels, widths):
            found, rows = self._incoming((len(self._peers), width), vector)
            results.append(found)
            whole, own = self._outgoing(vector), bounds[self.rank + 1] - bounds[self.rank]
            for row, peer in enumerate(self._peers):
                swaps.append(_Swap(whole[bounds[peer] : bounds[peer + 1]], peer, rows[row, :own], peer))
        self._exchange(swaps)
        return [found.to_device(parcel.data.device) for found, parcel in zip(results, parcels)]

    def pull(self, parcels: list[Parcel]) -> list[Array]:
        """Whole vectors, from each rank's part of them. A ring makes a rank send each part once at most."""
        results, parts = [], []
        for own, bounds in parcels:
            found, whole = self._incoming((bounds[-1],), own)
            found[bounds[self.rank] : bounds[self.rank + 1]] = own.to_device(found.device)
            xp.synchronize(found.device)
            results.append(found)
            parts.append([whole[start:stop] for start, stop in itertools.pairwise(bounds)])
        for origin in reversed(self._peers):
            passed_on = (origin + 1) % self.size
            self._exchange([_Swap(each[passed_on], self._peers[0], each[origin], self._peers[-1]) for each in parts])
        return [found.to_device(parcel.data.device) for found, parcel in zip(results, parcels)]

    def _reachable(self, device: Device) -> Device:
        """`device` if MPI can use its memory, else the host."""
        return device if self.cuda_aware and str(device).startswith("cuda") else _CPU

    def _outgoing(self, vector: Array) -> Any:
        reachable = vector.to_device(self._reachable(vector.device))
        if not xp.to_native(reachable).flags.c_contiguous:
            reachable = xp.asarray(reachable, copy=True)
        xp.synchronize(vector.device)  # MPI knows nothing of streams
        return xp.to_native(reachable)

    def _incoming(self, shape: tuple[int, ...], like: Array) -> tuple[Array, Any]:
        found = xp.empty(shape, dtype=like.dtype, device=self._reachable(like.device))
        xp.synchronize(found.device)  # queued work may still use memory that has just been recycled
        return found, xp.to_native(found)

    def _broadcast(self, buffer: Any, root: int) -> None:
        with _where_held(buffer):
            for piece in _pieces(buffer):
                self._wait([self.comm.Ibcast([piece, self.mpi.BYTE], root)])

    def _exchange(self, swaps: list[_Swap]) -> None:
        # Messages from one rank to another are matched in the order in which they are posted.
        posted = []
        for outgoing, target, incoming, source in swaps:
            with _where_held(incoming):
                requests = [self.comm.Irecv([piece, self.mpi.BYTE], source) for piece in _pieces(incoming)]
                posted.append(requests + [self._send(piece, target) for piece in _pieces(outgoing)])
        for swap, requests in zip(swaps, posted):
            with _where_held(swap.incoming):
                self._wait(requests)

    def _send(self, piece: Any, target: int) -> Any:
        self.bytes_sent += piece.nbytes
        return self.comm.Isend([piece, self.mpi.BYTE], target)

    def _send_bytes(self, message: bytes | bytearray, target: int) -> list[Any]:
        """The receiver does not know the length, so the last piece is always short, if need be empty."""
        view, starts = memoryview(message), range(0, len(message) + 1, _PIECE_BYTES)
        return [self._send(view[start : start + _PIECE_BYTES], target) for start in starts]

    def _receive_bytes(self, source: int) -> bytearray:
        message = piece = self._receive_piece(source)
        while len(piece) == _PIECE_BYTES:
            piece = self._receive_piece(source)
            message += piece
        return message

    def _receive_piece(self, source: int) -> bytearray:
        status = self.mpi.Status()
        while not self.comm.Iprobe(source, status=status):
            _yield_core()
        piece = bytearray(status.Get_count(self.mpi.BYTE))
        self._wait([self.comm.Irecv([piece, self.mpi.BYTE], source)])
        return piece

    def _wait(self, requests: list[Any]) -> None:
        # MPI's own wait holds the core, which a rank that shares it needs, and cannot be interrupted.
        while requests and not self.mpi.Request.Testall(requests):
            _yield_core()

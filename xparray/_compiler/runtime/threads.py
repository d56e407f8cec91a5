"""The pool of native threads that runs kernels without the GIL. `launcher` and `workers` have their code."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..._core.process import STACK_BYTES, with_large_stacks
from ..llvm import machine
from . import detours, launcher, pacing, workers

_TURNS_PER_YIELD, _TURNS_BEFORE_SLEEP = 64, 4096
_MAX_WORKERS = 255
_MAX_STACKS = 1024  # a caller waits if so many others are in kernels

# Words of the pool. Those that announce a job share a cache line; each worker has two, from `workers` on.
_WORDS = {"owned": 0, "count": 1, "door": 8, "job": 9, "pointers": 10, "watch": 11, "workers": 16}
# How many threads share the job, and a line for each with its next task and the end of its share.
_WORDS |= {"threads": 12, "cursors": _WORDS["workers"] + 2 * (_MAX_WORKERS + 1)}
# These outlast a fork.
_LASTING = _WORDS["cursors"] + 8 * (_MAX_WORKERS + 1)
_WORDS |= {"main_thread": _LASTING, "forks": _LASTING + 1, "last_tick": _LASTING + 2, "stacks": _LASTING + 16}

LOOP_ROUTINES = ("run_job", "steps_alone", "detour")  # what a native loop calls
_FORK_MESSAGE = b"jit: a signal handler forked during this call, and the child has none of the threads that ran it."


@cache
def thread_count() -> int:
    """``XPARRAY_NUM_THREADS``, else the cores that this process may use."""
    given = os.environ.get("XPARRAY_NUM_THREADS")
    if not given:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, _MAX_WORKERS + 1)
    if not given.strip().isdecimal() or int(given) < 1:
        raise ValueError(f"XPARRAY_NUM_THREADS must be a positive integer, got {given!r}.")
    return min(int(given), _MAX_WORKERS + 1)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _imported_addresses() -> dict[str, int]:
    if sys.platform == "win32":
        give_way, get_time = ctypes.windll.kernel32.SwitchToThread, ctypes.cdll.ucrtbase._timespec64_get
    else:
        give_way, get_time = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).timespec_get
    python = ctypes.pythonapi
    functions = {
        "give_way": give_way,
        "get_time": get_time,
        "acquire": python.PyThread_acquire_lock,
        "release": python.PyThread_release_lock,
        "thread_id": python.PyThread_get_thread_ident,
        "allocate": python.PyMem_RawMalloc,
        "drop_gil": python.PyEval_SaveThread,
        "take_gil": python.PyEval_RestoreThread,
        "check_signals": python.PyErr_CheckSignals,
        "call_python": python.PyObject_CallNoArgs,
        "forget": python.Py_DecRef,
        "raise_error": python.PyErr_SetString,
        "fork_message": _FORK_MESSAGE,
    }
    return {name: _address(function) for name, function in functions.items()} | {"error_type": id(RuntimeError)}


class Pool:
    def __init__(self) -> None:
        words = np.zeros(_WORDS["stacks"] + _MAX_STACKS + 8, np.uint64)
        self._words = words[-words.ctypes.data % 64 // 8 :]  # starts a cache line
        self._words[_WORDS["main_thread"]] = threading.main_thread().ident or 0
        self._is_started = False
        addresses = {name: self._word_address(word) for name, word in _WORDS.items()} | _imported_addresses()
        text = (launcher.TEXT + workers.TEXT + pacing.TEXT + detours.TEXT).format(
            **{name: f"inttoptr (i64 {address} to ptr)" for name, address in addresses.items()},
            patience=_TURNS_BEFORE_SLEEP,
            turns_per_yield=_TURNS_PER_YIELD,
            pause="call void @llvm.x86.sse2.pause()" if machine.host().triple.startswith("x86") else "",
            job_words=launcher.JOB_WORDS,
            tuple_items=tuple.__basicsize__,
            array_data=object.__basicsize__,
            thread_type=f"i{8 * ctypes.sizeof(ctypes.c_ulong)}",
            stack_count=_MAX_STACKS,
            stack_bytes=STACK_BYTES,
            # Windows allows no other stack, and lets every thread's own grow as far as the main thread's.
            switches_stacks="false" if sys.platform == "win32" else "true",
        )
        self._launch, self._work, *self.for_loops = machine.load(text, ["launch", "work", *LOOP_ROUTINES])
        self.launch: Callable[[int, tuple[Any, ...]], None]
        self.launch = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)(self._launch.address)
        # Workers outlive the interpreter's shutdown, so their code and words must too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _word_address(self, word: int) -> int:
        return int(self._words.ctypes.data) + 8 * word

    def _forget_workers(self) -> None:
        self._words[:_LASTING] = 0
        self._words[_WORDS["main_thread"]] = threading.get_ident()
        self._words[_WORDS["forks"]] += 1
        self._is_started = False

    def launch_with_workers(self, table: int, arrays: tuple[Any, ...]) -> None:
        if not self._is_started:
            machine.exclusive(with_large_stacks)(self._start_workers)
        self.launch(table, arrays)

    def _start_workers(self) -> None:
        pointer = ctypes.c_void_p
        new_lock = ctypes.PYFUNCTYPE(pointer)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, pointer, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
        start = ctypes.PYFUNCTYPE(ctypes.c_long, pointer, pointer)(("PyThread_start_new_thread", ctypes.pythonapi))
        for worker in range(0 if self._is_started else thread_count() - 1):
            word = _WORDS["workers"] + 2 * worker
            lock = self._words[word + 1] = new_lock()
            acquire(lock, 1)
            if start(self._work.address, self._word_address(word)) == -1:
                break
            self._words[_WORDS["count"]] = worker + 1
        self._is_started = True


# The inner cache makes one pool however many threads ask at once, and the outer spares later calls the wait.
@cache
@machine.exclusive
@cache
def pool() -> Pool:
    return Pool()

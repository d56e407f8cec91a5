"""Keeps imports and native libraries sound through what can befall a process: signals, forks and small stacks."""

import _thread
import atexit
import importlib
import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")

# What a main thread usually has. Only the pages that are touched take memory.
STACK_BYTES = 8 << 20


class _ThreadState(threading.local):
    is_sheltered = False

    def __init__(self) -> None:
        self.held: list[_thread.RLock] = []


_this_thread = _ThreadState()
_registry_lock = threading.RLock()
# Its own lock comes first, so that none is added once `_take_all_locks` has begun on the rest.
_registry = [weakref.ref(_registry_lock)]
_loaded: dict[str, ModuleType] = {}


def fork_safe_lock() -> _thread.RLock:
    """A lock that `fork` waits for, so that a child never inherits the middle of another thread's work."""
    lock = threading.RLock()
    with _registry_lock:
        _registry[:] = [*[each for each in _registry if each() is not None], weakref.ref(lock)]
    return lock


def _take_all_locks() -> None:
    """Waits for one lock at a time while holding no other, so the order in which threads take them does not matter."""
    held, wanted = _this_thread.held, _registry_lock
    while True:
        wanted.acquire()
        held.append(wanted)
        for reference in _registry:
            wanted = reference() or _registry_lock
            if not wanted.acquire(blocking=False):
                break
            held.append(wanted)
        else:
            return
        _release_all_locks()


def _release_all_locks() -> None:
    while _this_thread.held:
        _this_thread.held.pop().release()


_stack_size_lock = fork_safe_lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all_locks, after_in_parent=_release_all_locks, after_in_child=_release_all_locks)


@atexit.register
def _wait_for_sheltered_work() -> None:
    """A library must not be unloaded under a call that its interrupted caller left running."""
    _take_all_locks()
    _release_all_locks()


def with_large_stacks(start: Callable[[], T]) -> T:
    """Call `start`. The threads that it starts get `STACK_BYTES`, whatever `threading.stack_size` was set to."""
    with _stack_size_lock:
        chosen = threading.stack_size(STACK_BYTES)
        try:
            return start()
        finally:
            threading.stack_size(chosen)


def _started(function: Callable[[], None]) -> bool:
    try:
        _thread.start_new_thread(function, ())
    except RuntimeError:  # Python is shutting down, or the process may have no more threads.
        return False
    return True


def sheltered(function: Callable[[], T]) -> T:
    """``function()``, on a thread that has a large stack and runs no signal handler.

    Ctrl-C ends the wait at once, while the function goes on to its end.
    """
    if _this_thread.is_sheltered:
        return function()
    results: list[T] = []
    errors: list[BaseException] = []
    running = threading.Lock()

    def run() -> None:
        _this_thread.is_sheltered = True
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)
        finally:
            running.release()

    running.acquire()
    if not with_large_stacks(partial(_started, run)):
        return function()
    # A signal that another thread received does not end a wait.
    while not running.acquire(timeout=0.05):
        pass
    if errors:
        raise errors.pop()
    return results[0]


def load(name: str) -> ModuleType:
    """Import a module that was left until its first use. Neither Ctrl-C nor `fork` can leave it half imported."""

    def whole() -> None:
        with fork_safe_lock():
            _loaded[name] = importlib.import_module(name)

    if name not in _loaded:
        if name in sys.modules:
            # This thread may be the one that is importing it, which another would wait for in vain.
            return importlib.import_module(name)
        sheltered(whole)
    return _loaded[name]

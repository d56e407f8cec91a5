"""Ends the whole job when one rank fails, since the others would wait for it for ever."""

import atexit
import contextlib
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from ._launch import is_launched, load_mpi


def abort(reason: str) -> NoReturn:
    try:
        world = load_mpi().COMM_WORLD
        with contextlib.suppress(Exception):
            sys.stderr.write(f"xparray.distributed: rank {world.Get_rank()} {reason}. Ending the job.\n")
            sys.stderr.flush()
            sys.stdout.flush()
        time.sleep(0.2)  # the launcher drops output that it has not yet passed on
        world.Abort(1)
    finally:
        os._exit(1)


@atexit.register
def _end_job_before_init() -> None:
    """MPICH's launcher overlooks a failing status from a rank that never joined, but ends the job on a signal."""
    if getattr(sys, "last_value", None) is not None and is_launched():
        with contextlib.suppress(Exception):
            sys.stderr.flush()
            sys.stdout.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


@functools.cache
def watch(take_leave: Callable[[], bool]) -> None:
    """Abort on an uncaught exception, and at exit if `take_leave` finds that other ranks still need this one."""
    process = os.getpid()
    show, show_in_thread = sys.excepthook, threading.excepthook

    def in_job() -> bool:
        return os.getpid() == process and not load_mpi().Is_finalized()  # a forked child inherits the hooks

    def fail(kind: type[BaseException]) -> None:
        if in_job() and not issubclass(kind, SystemExit):
            abort(f"failed with {kind.__name__}")

    def on_exception(kind: type[BaseException], *details: Any) -> None:
        try:
            show(kind, *details)
        finally:
            fail(kind)

    def on_exception_in_thread(details: threading.ExceptHookArgs) -> None:
        try:
            show_in_thread(details)
        finally:
            fail(details.exc_type)

    def on_exit() -> None:
        # This tells of an uncaught exception even if the program has replaced `sys.excepthook`.
        if (uncaught := getattr(sys, "last_value", None)) is not None:
            fail(type(uncaught))
        try:
            if in_job() and not take_leave():
                abort("has exited while other ranks wait for it in a collective")
        except BaseException as error:
            fail(type(error))

    sys.excepthook, threading.excepthook = on_exception, on_exception_in_thread
    atexit.unregister(_end_job_before_init)
    atexit.register(on_exit)

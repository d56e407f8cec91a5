"""The launcher and its pool of native threads. Both run as compiled code, without the GIL.

A job is one kernel over a list of tasks. Whoever is free claims the next task, the caller included, so a worker that
wakes late or is kept off its core by BLAS delays nothing. Between jobs a worker yields for a moment and then sleeps.
One caller at a time owns the pool; any other runs its tasks alone, with the same results.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

_YIELDS_BEFORE_SLEEP = 200
_MAX_WORKERS = 255

# Words of the pool. Those that threads contend for have a cache line each; each worker has two, from `workers` on.
_WORDS = {"owned": 0, "count": 1, "job": 2, "pointers": 3, "unclaimed": 8, "unfinished": 16, "workers": 24}

# A table is the number of operands and of jobs, then per job: kernel, params, bounds, words per task, tasks, threaded.
JOB_WORDS = 6

_RUNTIME = """
define internal void @run_task(ptr %job, ptr %pointers, i64 %task) nounwind {{
  %kernel = load ptr, ptr %job
  %params.at = getelementptr i64, ptr %job, i64 1
  %params = load ptr, ptr %params.at
  %bounds.at = getelementptr i64, ptr %job, i64 2
  %all = load ptr, ptr %bounds.at
  %words.at = getelementptr i64, ptr %job, i64 3
  %words = load i64, ptr %words.at
  %skip = mul i64 %words, %task
  %bounds = getelementptr i64, ptr %all, i64 %skip
  call void %kernel(ptr %pointers, ptr %params, ptr %bounds)
  ret void
}}

; Runs one task of the current job, if one is left. The job is read after the claim, which keeps it from ending.
define internal i1 @help() nounwind {{
entry:
  br label %look
look:
  %left = load atomic i64, ptr {unclaimed} acquire, align 8
  %some = icmp sgt i64 %left, 0
  br i1 %some, label %claim, label %none
claim:
  %fewer = sub i64 %left, 1
  %pair = cmpxchg ptr {unclaimed}, i64 %left, i64 %fewer acq_rel acquire
  %won = extractvalue {{i64, i1}} %pair, 1
  br i1 %won, label %run, label %look
run:
  %job = load ptr, ptr {job}
  %pointers = load ptr, ptr {pointers}
  %tasks.at = getelementptr i64, ptr %job, i64 4
  %tasks = load i64, ptr %tasks.at
  %task = sub i64 %tasks, %left
  call void @run_task(ptr %job, ptr %pointers, i64 %task)
  %old = atomicrmw sub ptr {unfinished}, i64 1 acq_rel
  ret i1 true
none:
  ret i1 false
}}

define void @work(ptr %asleep) nounwind {{
entry:
  %lock.at = getelementptr i64, ptr %asleep, i64 1
  %lock = load ptr, ptr %lock.at
  br label %look
look:
  %idle = phi i64 [0, %entry], [0, %look], [%longer, %wait], [0, %sleep]
  %helped = call i1 @help()
  br i1 %helped, label %look, label %wait
wait:
  call void {give_way}()
  %longer = add i64 %idle, 1
  %tired = icmp sgt i64 %longer, {patience}
  br i1 %tired, label %sleep, label %look
sleep:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %woken = call i32 {acquire}(ptr %lock, i32 1)
  br label %look
}}

define internal void @share(ptr %job, ptr %pointers, i64 %tasks, i64 %count) nounwind {{
entry:
  store ptr %job, ptr {job}
  store ptr %pointers, ptr {pointers}
  store atomic i64 %tasks, ptr {unfinished} monotonic, align 8
  store atomic i64 %tasks, ptr {unclaimed} seq_cst, align 8
  br label %next
next:
  %worker = phi i64 [0, %entry], [%following, %woken]
  %asleep = getelementptr [2 x i64], ptr {workers}, i64 %worker
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %sleeps = icmp ne i64 %was, 0
  br i1 %sleeps, label %wake, label %woken
wake:
  %lock.at = getelementptr i64, ptr %asleep, i64 1
  %lock = load ptr, ptr %lock.at
  call void {release}(ptr %lock)
  br label %woken
woken:
  %following = add i64 %worker, 1
  %exists = icmp slt i64 %following, %count
  %busy = add i64 %following, 1
  %needed = icmp slt i64 %busy, %tasks
  %more = and i1 %exists, %needed
  br i1 %more, label %next, label %take
take:
  %helped = call i1 @help()
  br i1 %helped, label %take, label %check
check:
  %open = load atomic i64, ptr {unfinished} acquire, align 8
  %done = icmp eq i64 %open, 0
  br i1 %done, label %end, label %wait
wait:
  call void {give_way}()
  br label %check
end:
  store atomic i64 0, ptr {owned} release, align 8
  ret void
}}

; `%arrays` is a Python tuple of NumPy arrays, whose first field after the object header is the data pointer.
define void @launch(ptr %table, ptr %arrays) nounwind {{
entry:
  %operands = load i64, ptr %table
  %jobs.at = getelementptr i64, ptr %table, i64 1
  %jobs = load i64, ptr %jobs.at
  %first = getelementptr i64, ptr %table, i64 2
  %pointers = alloca ptr, i64 %operands
  %items = getelementptr i8, ptr %arrays, i64 {tuple_items}
  br label %unpack
unpack:
  %operand = phi i64 [0, %entry], [%next.operand, %unpack]
  %array.at = getelementptr ptr, ptr %items, i64 %operand
  %array = load ptr, ptr %array.at
  %data.at = getelementptr i8, ptr %array, i64 {array_data}
  %data = load ptr, ptr %data.at
  %pointer = getelementptr ptr, ptr %pointers, i64 %operand
  store ptr %data, ptr %pointer
  %next.operand = add i64 %operand, 1
  %more.operands = icmp slt i64 %next.operand, %operands
  br i1 %more.operands, label %unpack, label %start
start:
  %number = phi i64 [0, %unpack], [%next.number, %finish]
  %job = getelementptr [{job_words} x i64], ptr %first, i64 %number
  %tasks.at = getelementptr i64, ptr %job, i64 4
  %tasks = load i64, ptr %tasks.at
  %threaded.at = getelementptr i64, ptr %job, i64 5
  %threaded = load i64, ptr %threaded.at
  %count = load atomic i64, ptr {count} acquire, align 8
  %helpers = mul i64 %count, %threaded
  %worthwhile = icmp sgt i64 %helpers, 0
  br i1 %worthwhile, label %ask, label %alone
ask:
  %taken = atomicrmw xchg ptr {owned}, i64 1 acquire
  %ours = icmp eq i64 %taken, 0
  br i1 %ours, label %together, label %alone
together:
  call void @share(ptr %job, ptr %pointers, i64 %tasks, i64 %count)
  br label %finish
alone:
  %task = phi i64 [0, %start], [0, %ask], [%next.task, %alone]
  call void @run_task(ptr %job, ptr %pointers, i64 %task)
  %next.task = add i64 %task, 1
  %more.tasks = icmp slt i64 %next.task, %tasks
  br i1 %more.tasks, label %alone, label %finish
finish:
  %next.number = add i64 %number, 1
  %more.jobs = icmp slt i64 %next.number, %jobs
  br i1 %more.jobs, label %start, label %end
end:
  ret void
}}
"""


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


class Pool:
    def __init__(self) -> None:
        from ..llvm import machine

        self._words = np.zeros(_WORDS["workers"] + 2 * _MAX_WORKERS, np.int64)
        self._lock = threading.Lock()
        self._is_started = False
        give_way = ctypes.windll.kernel32.SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield  # type: ignore[attr-defined,unused-ignore]
        addresses = {name: self._word_address(word) for name, word in _WORDS.items()} | {
            "give_way": _address(give_way),
            "acquire": _address(ctypes.pythonapi.PyThread_acquire_lock),
            "release": _address(ctypes.pythonapi.PyThread_release_lock),
        }
        text = _RUNTIME.format(
            **{name: f"inttoptr (i64 {address} to ptr)" for name, address in addresses.items()},
            patience=_YIELDS_BEFORE_SLEEP,
            job_words=JOB_WORDS,
            tuple_items=tuple.__basicsize__,
            array_data=object.__basicsize__,
        )
        self._launch, self._work = machine.load(text, ["launch", "work"])
        self.launch: Callable[[int, tuple[Any, ...]], None]
        self.launch = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)(self._launch.address)
        # Workers outlive the interpreter's shutdown, so their code and words must too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _word_address(self, word: int) -> int:
        return int(self._words.ctypes.data) + 8 * word

    def _forget_workers(self) -> None:
        self._words[:] = 0
        self._lock, self._is_started = threading.Lock(), False

    def launch_with_workers(self, table: int, arrays: tuple[Any, ...]) -> None:
        if not self._is_started:
            self._start_workers()
        self.launch(table, arrays)

    def _start_workers(self) -> None:
        pointer = ctypes.c_void_p
        new_lock = ctypes.PYFUNCTYPE(pointer)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, pointer, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
        start = ctypes.PYFUNCTYPE(ctypes.c_long, pointer, pointer)(("PyThread_start_new_thread", ctypes.pythonapi))
        with self._lock:
            for worker in range(0 if self._is_started else thread_count() - 1):
                word = _WORDS["workers"] + 2 * worker
                lock = self._words[word + 1] = new_lock()
                acquire(lock, 1)
                if start(self._work.address, self._word_address(word)) == -1:
                    break
                self._words[_WORDS["count"]] = worker + 1
            self._is_started = True


@cache
def pool() -> Pool:
    return Pool()

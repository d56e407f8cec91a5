"""What can befall a process that compiles. ``python -m tests.compiler.mishaps NAME [ROUNDS]`` runs one."""

import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np

import xparray as xp


def distinct(number):
    """A function whose kernel no other number gives."""

    def function(x):
        for digit in f"{number:b}":
            x = x * x if digit == "1" else x + x
        return x

    return function


def is_right(jitted, number):
    x = xp.linspace(0, 0.5, 40)
    return xp.all(jitted(x) == distinct(number)(x))


def was_interrupted(after, function, *args):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, after)
        function(*args)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        return True
    return False


def megabytes(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def ctrl_c_while_compiling(rounds=30):
    # Python drops an interrupt that meets a weak reference's callback, and prints it.
    sys.unraisablehook = lambda unraisable: None
    interrupts = 0
    for number in range(1, rounds):
        f = xp.jit(distinct(number))
        interrupts += was_interrupted(0.05 if number == 1 else number % 30 * 2e-4 + 1e-4, is_right, f, number)
        assert is_right(f, number)
        gc.collect(1)
    assert interrupts


def ctrl_c_in_kernels_that_would_take_hours():
    def pairs(x):
        return xp.sin(x[:, None] - x)

    def total(count):
        return xp.sum(xp.sin(xp.arange(count, dtype=xp.float64)))

    def update(x):
        x += xp.sum(pairs(x), axis=1)

    x = xp.ones(3_000_000)
    for function, argument in (lambda x: xp.max(pairs(x), axis=0), x), (total, 10**13), (update, x):
        f = xp.jit(function)
        f.explain(argument)
        assert was_interrupted(0.02, f, argument)
        assert xp.all(x == 1)
    assert xp.all(xp.jit(xp.sqrt)(x) == 1)


def fork_during_another_threads_first_call():
    warnings.simplefilter("ignore", DeprecationWarning)

    def first_calls():
        assert xp.all(xp.jit(xp.grad(lambda x: xp.sum(xp.special.expit(x))))(xp.zeros(200_000)) == 0.25)

    thread = threading.Thread(target=first_calls)
    thread.start()
    children = []
    while thread.is_alive() and len(children) < 4:
        time.sleep(0.003)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            first_calls()
            os._exit(0)
        children.append(child)
    assert {os.waitpid(child, 0)[1] for child in children} == {0}


def a_thread_with_a_small_stack():
    def rows(x):
        a, b, c = xp.exp(x), xp.sin(x), xp.tanh(x)
        return sum(each / xp.sum(each, axis=1, keepdims=True) for each in (a, b, c))

    x, results = xp.reshape(xp.linspace(0.1, 1, 16 * 8000), (16, 8000)), []
    threading.stack_size(1 << 16)
    thread = threading.Thread(target=lambda: results.append(xp.jit(rows)(x)))
    thread.start()
    thread.join()
    np.testing.assert_allclose(results[0], rows(x), rtol=1e-12)
    assert threading.stack_size() == 1 << 16


def many_kernels_are_small_and_can_be_dropped_at_once(rounds=60):
    from xparray._compiler.llvm import machine

    machine._CACHE_SIZE = 1
    assert is_right(xp.jit(distinct(1)), 1)
    before = megabytes("VmRSS")
    functions = {number: xp.jit(distinct(number)) for number in range(2, rounds)}
    assert all(is_right(f, number) for number, f in functions.items())
    assert megabytes("VmRSS") - before < 0.15 * rounds
    kept = functions[20]
    functions["cycle"] = functions
    del functions
    gc.collect()
    assert all(is_right(xp.jit(distinct(number)), number) for number in range(2, 12))
    assert is_right(kept, 20) and len(machine._engines) <= 5


def idle_blocks_give_way_when_memory_runs_out():
    import resource

    def zeros(megabytes):
        return xp.broadcast_to(xp.zeros(1, dtype=xp.uint8), (megabytes << 20,))

    add = xp.jit(lambda x: x + 1)
    for function, size in (add, 100), (add, 260), (xp.jit(xp.sort), 20):
        function.explain(zeros(size))
        idle = [add(zeros(90)) for _ in range(3)]
        del idle
        _, hard = limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (int(megabytes("VmSize") + 10) << 20, hard))
        assert function(zeros(size)).size == size << 20
        resource.setrlimit(resource.RLIMIT_AS, limits)
    resource.setrlimit(resource.RLIMIT_AS, (int(megabytes("VmSize") + 200) << 20, hard))
    assert len([add(zeros(size)) for size in (50, 55, 60)]) == 3
    assert xp.empty(170 << 20, dtype=xp.uint8).size


ALL = [
    ctrl_c_while_compiling,
    ctrl_c_in_kernels_that_would_take_hours,
    fork_during_another_threads_first_call,
    a_thread_with_a_small_stack,
    many_kernels_are_small_and_can_be_dropped_at_once,
    idle_blocks_give_way_when_memory_runs_out,
]

if __name__ == "__main__":
    faulthandler.enable()
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))

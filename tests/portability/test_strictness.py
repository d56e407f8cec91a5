import asyncio
import os
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest

import xparray as xp


def assigned(ns, table):
    table[ns.asarray([1, 0]), ns.asarray([0, 0])] = 9
    return table


TOLERATED = {
    "int with float": lambda ns, table: table + ns.ones(3),
    "bool with number": lambda ns, table: (table > 2) * table,
    "Python float with int": lambda ns, table: table * 0.5,
    "floating function": lambda ns, table: ns.sqrt(table),
    "division": lambda ns, table: table / 2,
    "array with slice": lambda ns, table: table[:, ns.asarray([2, 0])],
    "assignment through arrays": assigned,
    "fewer indices": lambda ns, table: table[1],
    "iteration": lambda ns, table: list(table),
    "slice past the end": lambda ns, table: table[:, 1:9],
    "array as fill value": lambda ns, table: ns.full(2, table[1, 1]),
    "built-in dtype": lambda ns, table: ns.astype(table, float),
    "sum of bools": lambda ns, table: ns.sum(table > 1),
    "NumPy scalar": lambda ns, table: table * np.int8(2),
}


def table_in(namespace):
    return namespace.reshape(namespace.arange(6), (2, 3))


def halved():
    return xp.arange(2) * 0.5


def is_refused():
    try:
        halved()
    except TypeError:
        return True
    return False


@pytest.mark.parametrize("run", [lambda f: f, xp.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("use", TOLERATED)
def test_levels(use, run):
    expected, function = TOLERATED[use](np, table_in(np)), run(TOLERATED[use])
    with xp.strictness("allow"):
        xp.testing.assert_close(function(xp, table_in(xp)), expected)
    with xp.strictness("warn"), pytest.warns(xp.PortabilityWarning) as caught:
        xp.testing.assert_close(function(xp, table_in(xp)), expected)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises((TypeError, IndexError)) as refusal:
        function(xp, table_in(xp))
    assert str(refusal.value) == str(caught[0].message)


def test_a_warning_is_the_callers_so_filters_select_by_module():
    with xp.strictness("warn"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", category=xp.PortabilityWarning, module="another_module")
        halved()
        assert not caught
        warnings.filterwarnings("always", category=xp.PortabilityWarning, module=__name__)
        halved()
    assert [warning.lineno for warning in caught] == [halved.__code__.co_firstlineno + 1]


def test_a_trace_made_while_lenient_is_not_reused_inside_another():
    inner = xp.jit(lambda x: x * 0.5)
    with xp.strictness("allow"):
        inner(xp.arange(2))
    for outer in (xp.jit(lambda x: inner(x)), lambda x: xp.grad(lambda y: xp.sum(y * inner(x)))(xp.ones(2))):
        with pytest.raises(TypeError, match="no common dtype"):
            outer(xp.arange(2))


def test_threads_keep_their_own_level():
    both_inside, refused = threading.Barrier(2), {}

    def work(level):
        with xp.strictness(level):
            both_inside.wait()
            refused[level] = is_refused()
            both_inside.wait()

    threads = [threading.Thread(target=work, args=(level,)) for level in ("raise", "allow")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert refused == {"raise": True, "allow": False}


def test_tasks_keep_their_own_level():
    async def work(level):
        with xp.strictness(level):
            await asyncio.sleep(0)
            return is_refused()

    async def both():
        return await asyncio.gather(work("raise"), work("allow"))

    assert asyncio.run(both()) == [True, False]


def test_the_level_is_restored_after_an_error():
    with pytest.raises(KeyError), xp.strictness("allow"):
        raise KeyError
    assert is_refused()
    with pytest.raises(ValueError, match="strictness: level must be"), xp.strictness("audit"):
        pass


@pytest.mark.parametrize(("level", "printed"), [("warn", "<string>:1: PortabilityWarning"), ("lax", "must be 'raise'")])
def test_the_process_default(level, printed):
    command = [sys.executable, "-c", "import xparray as xp; xp.arange(2) * 0.5"]
    done = subprocess.run(command, env=os.environ | {"XPARRAY_STRICTNESS": level}, capture_output=True, text=True)
    assert printed in done.stderr
    assert bool(done.returncode) == (level == "lax")

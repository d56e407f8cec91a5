"""The default device, and what clients rely on at every strictness level."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xparray as xp


def device_name():
    return str(xp.zeros((1,)).device)


def test_default_device_nests_and_is_restored_after_an_error():
    with xp.default_device("sim:gpu"):
        with pytest.raises(KeyError), xp.default_device(xp.Device("sim:lazy")):
            raise KeyError(device_name())
        assert device_name() == "sim:gpu"
    assert device_name() == "cpu"


def test_each_thread_has_its_own_default_device():
    names = ["sim:gpu", "sim:lazy"]
    both_inside = threading.Barrier(2)

    def work(name):
        with xp.default_device(name):
            both_inside.wait()
            seen = device_name()
            both_inside.wait()
        return seen

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, names)) == names


def test_each_task_has_its_own_default_device():
    async def work(name):
        with xp.default_device(name):
            await asyncio.sleep(0)
            return device_name()

    async def both():
        return await asyncio.gather(work("sim:gpu"), work("sim:lazy"))

    assert asyncio.run(both()) == ["sim:gpu", "sim:lazy"]


@pytest.mark.parametrize("name", ["gpu", "cpu:0", "sim:", "sim:tpu"])
def test_unknown_devices_are_refused(name):
    with pytest.raises(ValueError, match=f"no device named '{name}'"):
        xp.zeros(1, device=name)
    with pytest.raises(ValueError, match="no device named"):
        xp.synchronize(name)


def test_a_fresh_process_reads_the_environment_and_loads_no_heavy_library():
    program = "import sys, xparray as xp; print(xp.ones(2).device, {'cupy', 'llvmlite'} & set(sys.modules))"
    settings = os.environ | {"XPARRAY_DEVICE": "sim:gpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", program], env=settings, text=True) == "sim:gpu set()\n"


class One:
    def __index__(self):
        return 1


@pytest.mark.parametrize("level", ["raise", "warn", "allow"])
def test_what_clients_need_at_every_strictness_level(level):
    with xp.strictness(level):
        x = xp.asarray(np.arange(4), dtype=xp.float64)
        x[x > 2.5], x[0], x[1:3] = 7.0, 9.0, xp.ones(2)
        x *= 2
        assert [float(element) for element in x] == [18, 2, 2, 14]
        assert np.shares_memory(np.asarray(x), xp.to_numpy(x))
        assert type(np.float64(2) * x) is xp.Array
        assert [float(x[index]) for index in (One(), np.int8(3), xp.asarray(0))] == [2, 14, 18]
        assert x[One() : np.int64(3)].shape == (2,)
        with pytest.raises(TypeError, match="xp.to_numpy"):
            np.asarray(x.to_device("sim:gpu"))
        if level == "raise":
            with pytest.raises(TypeError, match="ufunc"):
                np.exp(x)
        with pytest.raises(ValueError, match="different devices"):
            x + x.to_device("sim:gpu")
        with pytest.raises(Exception, match="numpy.asarray"):
            xp.jit(np.asarray)(x)


def test_names_that_clients_would_call_in_numpys_way_are_absent():
    for name in ("put_along_axis", "bincount", "median", "convolve", "roots", "lstsq", "float16"):
        assert not hasattr(xp, name) and not hasattr(xp.linalg, name)


def test_numpys_names_point_to_the_standards():
    with pytest.raises(AttributeError, match=r"'concatenate'.*\nUse xp.concat\."):
        _ = xp.concatenate


def test_probing_for_iteration_does_not_warn():
    matrix = xp.ones((2, 2))
    assert not np.iterable(matrix)
    with xp.strictness("warn"):
        assert np.iterable(matrix)
        with pytest.warns(xp.PortabilityWarning, match="xp.unstack"):
            assert len(list(matrix)) == 2

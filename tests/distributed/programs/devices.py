"""Arrays that are not on the CPU. The argument is "simulated", "gpu", or "double" for CuPy's test double."""

import contextlib
import sys
import types

import numpy as np

import xparray as xp
from xparray import optim
from xparray.distributed import DataParallel

from .common import assert_close, assert_same_everywhere, normal, run, world


class Spy:
    """Notes which kinds of array MPI is given, and checks that the GPU that holds one is current."""

    def __init__(self, comm):
        self.comm, self.kinds, self.gpu = comm, set(), None

    def __getattr__(self, name):
        def call(first, *rest, **named):
            if isinstance(first, list) and hasattr(first[0], "dtype"):
                self.kinds.add("host" if isinstance(first[0], np.ndarray) else "device")
                if not isinstance(first[0], np.ndarray):
                    self.gpu = first[0].device.id
                    self.check_gpu()
            return getattr(self.comm, name)(first, *rest, **named)

        return call

    def check_gpu(self):
        assert self.gpu is None or sys.modules["cupy"].cuda.runtime.getDevice() == self.gpu

    def Testall(self, requests):
        self.check_gpu()
        is_over = mpi.Request.Testall(requests)
        self.gpu = None if is_over else self.gpu
        return is_over


spy = world._link.comm = Spy(world._link.comm)
mpi = world._link.mpi
world._link.mpi = types.SimpleNamespace(**vars(mpi) | {"Request": spy})


def trained(device, compression, sharded):
    def values(*shape):
        return normal(world.rank, *shape, dtype=np.float32, device=device)

    params = {"w": values(30, 21), "table": values(9, 2)}
    opt = optim.SGD(params, lr=0.5, momentum=0.5, lazy=True, skip_nonfinite=True)
    trainer = DataParallel(opt, compression, sharded)
    rows = optim.RowGrad(xp.asarray([8, world.rank], device=device), values(2, 2))
    for _ in range(2):
        assert xp.to_numpy(trainer.step(params, {"w": values(30, 21), "table": rows}))
    assert_same_everywhere(params)
    found = [params, world.mean(values(5))]
    assert {leaf.device for leaf in xp.tree.leaves(found)} == {xp.Device(device)}
    return found


def check(device, cuda_aware, given_to_mpi, modes):
    for mode in modes:
        expected = trained("cpu", *mode)
        world._link.cuda_aware, spy.kinds = cuda_aware, set()
        assert_close(trained(device, *mode), expected, 1e-5)
        assert spy.kinds == {given_to_mpi}


def simulated_devices_are_staged():
    check("sim:gpu", True, "host", [(None, False)])
    check("sim:lazy", False, "host", [("1bit", True)])
    check("sim:float32", False, "host", [(None, False)])


def cuda_arrays_are_staged_unless_mpi_takes_them():
    takes_them = world._link.cuda_aware or sys.argv[1] == "double"
    xp.synchronize("cuda:0")  # which stays current
    last_gpu = xp.__array_namespace_info__().devices()[-1]
    check(last_gpu, False, "host", [("1bit", False)])
    if takes_them:
        check(last_gpu, True, "device", [("1bit", False), (None, True)])


with contextlib.ExitStack() as stack:
    if sys.argv[1] == "double":
        from tests.cuda.double import installed

        stack.enter_context(installed())
    run(simulated_devices_are_staged if sys.argv[1] == "simulated" else cuda_arrays_are_staged_unless_mpi_takes_them)

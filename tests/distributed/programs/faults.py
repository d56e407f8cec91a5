"""The last rank fails in the way that the argument names, while the others need it."""

import contextlib
import os
import signal
import sys
import threading
import time

import xparray as xp
from xparray import distributed, optim

world, fault = distributed.init(), sys.argv[1]
params = {"w": xp.zeros(2 + (fault == "shapes" and world.rank))}
print(f"process {os.getpid()} started\n", end="", flush=True)
world.mean(0)
if fault == "exit from a group":
    from mpi4py import MPI

    world = distributed.init(MPI.COMM_WORLD.Split(0))
trainer = distributed.DataParallel(optim.SGD(params), world=world)


def fail(*arguments):
    raise ArithmeticError("the planted fault")


if world.rank == world.size - 1:
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault.startswith("exit"):
        sys.exit()
    elif fault == "thread":
        threading.Thread(target=fail).start()
    elif fault == "caught":
        world._link.pull = fail
        with contextlib.suppress(ArithmeticError):
            trainer.step(params, params)
    else:
        if fault == "own hook":
            sys.excepthook = sys.__excepthook__
        fail()
elif fault != "own hook":
    trainer.step(params, params)
time.sleep(3600)

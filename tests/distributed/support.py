"""Starts real MPI jobs on this machine, over shared memory and loopback."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TIME_LIMIT = 600  # only a hang reaches it

ENVIRONMENT = {
    "XPARRAY_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XPARRAY_DEVICE": "cpu",
    "PYTHONPATH": str(ROOT),
    "UCX_TLS": "self,sm",
}


@functools.cache
def _launcher():
    found = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if found is None or importlib.util.find_spec("mpi4py") is None:
        return None
    if "HYDRA" in subprocess.run([found, "--version"], capture_output=True, text=True).stdout:
        return [found, "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
    return [found, "--oversubscribe"]  # Open MPI


def launch(ranks, *arguments, cwd=ROOT):
    """Run Python with these arguments under mpiexec, or without it if `ranks` is None. Gives status and output."""
    if ranks is not None and _launcher() is None:
        pytest.skip("needs mpi4py and mpiexec: pip install mpi4py mpich")
    command = [*([] if ranks is None else [*_launcher(), "-n", ranks]), sys.executable, *arguments]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), cwd=cwd, env=os.environ | ENVIRONMENT, text=True, **streams) as job:
        try:
            output = job.communicate(timeout=TIME_LIMIT)[0]
        finally:
            job.terminate()  # mpiexec passes this on to its ranks
    return job.returncode, output


def run_checks(ranks, program, *arguments):
    """Run a module of `programs`. Starting a job is slow, so each makes many checks."""
    status, output = launch(ranks, "-m", f"tests.distributed.programs.{program}", *arguments)
    assert status == 0, output
    assert "all checks passed" in output

"""Real MPI jobs. The checks that their ranks make are in `programs`."""

import importlib.util
import os
import re
import shutil
import time

import pytest

from tests.distributed.support import ROOT, launch, run_checks
from xparray import checkpoint, distributed, optim, zeros
from xparray.testing import available_devices


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_training(ranks, tmp_path):
    run_checks(ranks, "training", tmp_path)
    if ranks > 1:
        params = {"w": zeros(9)}
        trainer = distributed.DataParallel(optim.Adam(params), "1bit", sharded=True)
        with pytest.raises(ValueError, match=f"saved by {ranks} ranks, but this job has 1"):
            trainer.load(tmp_path / "interrupted", params)
        with pytest.raises(ValueError, match="Nothing was changed"):
            checkpoint.load(next(tmp_path.glob("interrupted/*rank-1-*")), {"tree": params, "trainer": trainer})


@pytest.mark.parametrize("ranks", [2, 3])
def test_collectives(ranks):
    run_checks(ranks, "collectives")


def test_large_messages_go_in_pieces():
    run_checks(3, "pieces")


@pytest.mark.parametrize("ranks", [2, 4])
def test_traffic(ranks):
    run_checks(ranks, "traffic")


@pytest.mark.parametrize("ranks", [2, 4])
def test_digits(ranks, tmp_path):
    pytest.importorskip("sklearn")
    run_checks(ranks, "digits", tmp_path)


def test_the_example_runs_and_resumes_without_mpiexec(tmp_path):
    pytest.importorskip("sklearn")
    reports = []
    for options in (["--epochs", 20], ["--epochs", 20, "--resume"]):
        status, output = launch(None, ROOT / "examples" / "data_parallel.py", *options, cwd=tmp_path)
        assert status == 0, output
        reports.append(output.splitlines())
    assert reports[1] == reports[0][-1:]
    assert float(re.search(r"accuracy (\S+)% on 1 rank", reports[1][0])[1]) >= 96


@pytest.mark.parametrize("kind", ["simulated", "double", "gpu"])
def test_devices(kind):
    if kind == "double" and not (importlib.util.find_spec("cupy") and shutil.which("g++")):
        pytest.skip("CuPy's test double needs CuPy and g++")
    if kind == "gpu" and not any(str(device).startswith("cuda") for device in available_devices()):
        pytest.skip("needs a GPU")
    run_checks(2, "devices", kind)


def is_running(process):
    try:
        os.kill(process, 0)
        with open(f"/proc/{process}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


@pytest.mark.parametrize(
    ("ranks", "fault", "message"),
    [
        (4, "exception", "the planted fault.*rank 3 failed with ArithmeticError"),
        (4, "kill", ""),
        (2, "own hook", "rank 1 failed with ArithmeticError"),
        (2, "thread", "the planted fault.*rank 1 failed"),
        (2, "caught", "the planted fault.*in the middle of a collective"),
        (2, "exit", "rank 1 has exited while other ranks wait"),
        (2, "exit from a group", "rank 1 has exited while other ranks wait"),
        (2, "shapes", r"'w' is float64\[2\] on rank 0 and float64\[3\] on rank 1"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(ranks, fault, message):
    status, output = launch(ranks, "-m", "tests.distributed.programs.faults", fault)
    assert status != 0 and re.search(message, output, re.DOTALL), output
    processes = list(map(int, re.findall(r"process (\d+) started", output)))
    assert len(processes) == ranks
    deadline = time.monotonic() + 60
    while any(map(is_running, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("imports", ["os", "os, mpi4py.MPI"])
def test_an_exception_before_init_ends_the_job(imports):
    rank = "int(os.environ.get('PMI_RANK') or os.environ['PMIX_RANK'])"
    status, output = launch(
        2, "-c", f"import {imports}; from xparray import distributed; 1 / {rank}; distributed.init()"
    )
    assert status != 0 and "ZeroDivisionError" in output, output

"""The GPU benchmark's own code, on the double and on tiny inputs. No time that it reports here means anything."""

import os
import signal
import time
from unittest import mock

import numpy as np
import pytest

from benchmarks import gpu, gpu_times
from benchmarks.gpu_jobs import Job, Journal, Outcome, Worker, supervise
from benchmarks.gpu_report import report
from tests.cuda.support import require_double


def mishaps(worker):
    """A job whose steps go wrong in each way. Those that go right give their process's id."""

    def spoil_the_gpu():
        mock.patch("cupy.cuda.Device.synchronize", side_effect=RuntimeError).start()
        raise RuntimeError("cudaErrorIllegalAddress")

    steps = {"first": os.getpid, "raises": lambda: 1 / 0, "second": os.getpid, "spoils": spoil_the_gpu}
    worker.run(steps | {"last": os.getpid})


def test_only_an_error_that_sticks_takes_a_new_process(tmp_path):
    require_double()
    values, errors, unreached = supervise(Job("", f"{__name__}:mishaps", on_double=True), tmp_path / "log", soon())
    assert values["first"] == values["second"] != values["last"] and not unreached
    assert "ZeroDivisionError" in errors["raises"] and "cudaErrorIllegalAddress" in errors["spoils"]


def deaths(worker):
    def hang():
        worker.job = worker.job._replace(patience=0.01)
        worker.watch()
        time.sleep(60)

    worker.run({"crashes": lambda: os.kill(os.getpid(), signal.SIGKILL), "hangs": hang, "last": os.getpid})


def soon():
    return time.monotonic() + 120


def test_a_job_goes_on_after_a_crash_and_a_hang(tmp_path):
    values, errors, _ = supervise(Job("", f"{__name__}:deaths"), tmp_path / "log", soon())
    assert list(values) == ["last"] and "status -9" in errors["crashes"] and "in hang" in errors["hangs"]


@pytest.mark.parametrize(("seconds", "reason"), [(120, "No module named"), (0, "time ran out")])
def test_a_job_that_does_not_start_has_failed(tmp_path, seconds, reason):
    outcome = supervise(Job("", "benchmarks.absent:run"), tmp_path / "log", time.monotonic() + seconds)
    assert reason in outcome.errors["starting"]


def test_failed_tests_and_files_are_reported(tmp_path):
    (tmp_path / "test_broken.py").write_text("import absent")
    (tmp_path / "test_some.py").write_text("import os\ndef test_crash(): os._exit(3)\ndef test_fine(): pass")
    variables = (("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1"), ("PYTEST_ADDOPTS", f"--rootdir={tmp_path}"))
    job = Job("", "benchmarks.gpu_tests:run", (str(tmp_path), None, 0, 1), variables)
    values, errors, _ = supervise(job, tmp_path / "log", soon())
    assert values == {"test_some.py::test_fine": "passed"}
    assert errors.keys() == {"test_broken.py", "test_some.py::test_crash"}


def test_the_command_writes_its_report(tmp_path, monkeypatch):
    require_double()
    monkeypatch.setattr(gpu, "TIMINGS", [each for each in gpu.TIMINGS if each[0] in ("eager", "jit")])
    assert gpu.main(["--double", "--only=times", "--select=^gather", f"--report={tmp_path / 'report.md'}"]) == 0
    text = (tmp_path / "report.md").read_text()
    assert text.index("Nothing ran on a GPU") < text.index("Failures: 0") < text.index("| gather | ")
    assert "| gather | 1 | " in text.partition("bandwidth")[2] and "The run took" in text


@pytest.fixture
def run(double, tmp_path, monkeypatch):
    """Gives the outcome of a job that runs in this process."""
    monkeypatch.setattr(gpu_times, "SECONDS_PER_WAIT", 1e-9)
    monkeypatch.setattr(Worker, "watch", lambda self: None)

    def outcome(function, select):
        journal = Journal(tmp_path / function.__name__)
        function(Worker(Job("", "", on_double=True, select=select), journal))
        return journal.outcome()

    return outcome


def test_each_small_call_is_timed(run):
    assert list(run(gpu_times.small_calls, "").values) == gpu_times.SMALL_CALLS


def test_a_wrong_result_is_not_timed(run, monkeypatch):
    def wrong(xp, flow, x):
        return x + (1.0 if str(x.device) == "cpu" else 2.0)

    monkeypatch.setitem(gpu_times.PROGRAMS, "triad", (wrong, lambda rng: [np.ones(3)]))
    for function in (gpu_times.eager, gpu_times.jit, gpu_times.cupy_fuse):
        values, errors, _ = run(function, "triad")
        assert not values and "Not equal to tolerance" in errors["triad"]


def test_where_raw_cupy_is_wrong_xparray_is_right(run):
    values = run(gpu_times.eager, "scatter_max|argsort_of_nans").values
    assert ["AssertionError" in times["CuPy's error"] for times in values.values()] == [True, True]


def test_the_report_has_only_our_failures_first_and_shares_of_the_peak(double):
    kernels = {"jit": 1e-3, "kernels": [(7.776e8, 1e-3)], "bandwidth": gpu_times.peak_bandwidth(double)}
    outcomes = {
        "conformance": Outcome({"a": "passed", "b": "skipped"}, {"c": "our fault"}, ["d"]),
        "eager": Outcome({"triad": {"eager": 3e-3, "CuPy": 2e-3, "elements": 10**6}}, {}, []),
        "jit": Outcome({"triad": kernels}, {}, []),
        "jax.jit": Outcome({}, {"triad": "their fault"}, []),
    }
    text = report(outcomes, [])
    parts = [
        *("Failures: 1", "our fault", "| conformance | 1 | 1 | 1 | 1, from `d` |"),
        *("| triad | 2 | 3 | 1 |  |  | failed | 1.5 | MISSED", "| 778 | 50% |", "their fault"),
    ]
    assert sorted(parts, key=text.index) == parts

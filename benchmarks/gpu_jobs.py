"""Runs a job's steps in a worker process, and starts another after a step that crashes, hangs or breaks the GPU."""

import contextlib
import faulthandler
import importlib
import json
import os
import pickle
import pkgutil
import re
import subprocess
import sys
import time
import traceback
from pathlib import Path
from typing import NamedTuple

_LOG_TAIL = 3000  # characters
_KILL_SECONDS = 3  # a process that is stuck in the driver may never end


class Job(NamedTuple):
    title: str
    function: str  # "module:name", which is called with a `Worker` and the `arguments`
    arguments: tuple = ()
    variables: tuple = ()  # pairs for the environment
    on_double: bool = False
    select: str = ""  # a pattern for the names of the steps to run
    patience: float = 90  # seconds after which a step counts as hung


class Outcome(NamedTuple):
    values: dict  # of the steps that succeeded, by name
    errors: dict
    unreached: list


class Journal:
    """What a job's workers planned, began and ended. Each line is on disk before the work goes on."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def write(self, kind, name, detail=None):
        with self.path.open("a") as file:
            file.write(json.dumps([kind, name, detail]) + "\n")

    def read(self, kind):
        lines = self.path.read_text().split("\n")[:-1]  # a killed worker may leave half a line
        return {name: detail for each, name, detail in map(json.loads, lines) if each == kind}

    def outcome(self):
        errors = self.read("error")
        values = {name: value for name, value in self.read("value").items() if name not in errors}
        planned = self.read("plan").get("", [])
        return Outcome(values, errors, [name for name in planned if name not in values and name not in errors])


class Worker:
    """What a job's function reports to."""

    def __init__(self, job, journal):
        self.job, self.journal = job, journal

    def plan(self, names):
        """Note all the steps. Gives those that are selected, and that no earlier worker has ended."""
        self.journal.write("plan", "", [name for name in names if re.search(self.job.select, name)])
        return self.journal.outcome().unreached

    def watch(self):
        faulthandler.dump_traceback_later(self.job.patience, exit=True, file=sys.__stderr__)

    def begin(self, name):
        self.journal.write("begun", name)
        self.watch()

    def fail(self, name, error):
        """Some CUDA errors make every later call fail, and only a new process gets over them."""
        self.journal.write("error", name, error)
        try:
            importlib.import_module("cupy").cuda.Device().synchronize()
        except Exception:
            os._exit(1)

    def run(self, steps):
        """Call the named functions, and note what each gives or raises."""
        for name in self.plan(steps):
            self.begin(name)
            try:
                self.journal.write("value", name, steps[name]())
            except Exception:
                self.fail(name, traceback.format_exc())


def _run_worker(job, journal, seconds):
    """Gives how the worker ended, or None if the time ran out."""
    log = journal.path.with_suffix(".log")
    journal.path.with_suffix(".job").write_bytes(pickle.dumps(job))
    command = [sys.executable, "-X", "faulthandler", "-m", "benchmarks.gpu_jobs", journal.path]
    environment = os.environ | dict(job.variables)
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=Path(__file__).parents[1], env=environment, stdout=output, stderr=output
        )
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_KILL_SECONDS)
        return None
    text = log.read_text(errors="replace")
    # A dump of the stack starts with the innermost frame.
    dump = re.search(r"Timeout \(|Fatal Python error", text)
    excerpt = text[dump.start() :][:_LOG_TAIL] if dump else text[-_LOG_TAIL:]
    return f"The process ended with status {status}.\n{excerpt}"


def supervise(job, path, deadline):
    """The outcome of `job`, which stops when `time.monotonic()` reaches `deadline`. `path` is for its journal."""
    journal = Journal(path)
    while True:
        begun_before = len(journal.read("begun"))
        ending = _run_worker(job, journal, deadline - time.monotonic())
        begun, has_plan = list(journal.read("begun"))[begun_before:], bool(journal.read("plan"))
        unreached = journal.outcome().unreached
        if ending is None and not has_plan:
            journal.write("error", "starting", "The time ran out before the first step.")
        if ending is None or (has_plan and not unreached):
            break
        if not begun:
            journal.write("error", "starting", ending)
            break
        if begun[-1] in unreached:
            journal.write("error", begun[-1], ending)
    return journal.outcome()


def _work(path):
    worker = Worker(pickle.loads(path.with_suffix(".job").read_bytes()), Journal(path))
    with pkgutil.resolve_name("tests.cuda.double:installed")() if worker.job.on_double else contextlib.nullcontext():
        pkgutil.resolve_name(worker.job.function)(worker, *worker.job.arguments)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))

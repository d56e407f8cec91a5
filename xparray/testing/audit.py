"""``python -m xparray audit``: run a program once, and list its non-portable lines, transfers and host syncs."""

import argparse
import contextlib
import json
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence

from .._core.devices import Device, current_device, process_default_device
from .._core.restrictions import narrowed, process_restriction, watching_all
from .._core.revisions import REVISIONS
from .._core.strictness import auditing
from ._findings import Findings, is_probe
from ._stand_ins import numpy_standing_in

__all__ = ["main"]


def _names(text: str) -> list[str]:
    return [] if text == "none" else text.replace(",", " ").split()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m xparray audit",
        usage="%(prog)s [options] (script.py | -m module) [arguments ...]",
        description="Run a program once, and list its non-portable lines, transfers and host syncs.",
        epilog="The exit status is 1 if non-portable code was found, and otherwise the program's own.",
        allow_abbrev=False,
    )
    parser.add_argument("--device", metavar="NAME", help="the program's default device, such as sim:gpu")
    parser.add_argument("--json", action="store_true", help="print JSON, and send the program's output to stderr")
    parser.add_argument("--only", metavar="PATH", action="append", help="report only this file or folder; repeatable")
    limits = parser.add_argument_group("what counts as portable, as in xp.restrict")
    limits.add_argument("--api-version", choices=REVISIONS, metavar="REVISION", help="a revision, such as 2023.12")
    limits.add_argument("--extensions", type=_names, metavar="NAMES", help="those to keep: linalg,fft, one, or none")
    for name in ("boolean-indexing", "data-dependent-shapes"):
        limits.add_argument(f"--{name}", action=argparse.BooleanOptionalAction)
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, such as pytest")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its own arguments")
    return parser


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Keep standard output clean, also of what extension modules and child processes print."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def _print_traceback(error: BaseException) -> None:
    """As ``python`` would, without the frames that started the program."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        entry = entry.tb_next
    traceback.print_exception(type(error), error, entry)


def _run(command: Sequence[str], is_module: bool, findings: Findings) -> int:
    """Run the program as ``python`` would, and give its exit status."""
    saved = sys.argv, sys.path[:]
    sys.argv = list(command)
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(command[0])))
    try:
        if is_module:
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(command[0]), run_name="__main__")
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return int(request.code or 0)
        print(request.code, file=sys.stderr)
        return 1
    except (Exception, KeyboardInterrupt) as error:
        _print_traceback(error)
        findings.stopped_by(error)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    finally:
        sys.argv, sys.path[:] = saved
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Audit the program named in `argv`, the words after ``audit``. Prints the report and gives the exit status."""
    parser = _parser()
    try:
        options = parser.parse_args(argv)
        command = options.script if options.module is None else options.module + options.script
        if not command:
            parser.error("name a script, or a module after -m")
        for path in (options.only or []) + (command[:1] if options.module is None else []):
            if not os.path.exists(path):
                parser.error(f"there is no file {path!r}")
        try:
            device = current_device() if options.device is None else Device(options.device)
            restriction = narrowed(
                options.api_version, options.extensions, options.boolean_indexing, options.data_dependent_shapes
            )
        except (ValueError, RuntimeError, ImportError) as error:
            parser.error(str(error))
    except SystemExit as request:
        return int(request.code or 0)
    findings = Findings(device, options.only)
    with (
        _output_to_stderr() if options.json else contextlib.nullcontext(),
        process_default_device(device),
        auditing(findings.record, is_probe),
        numpy_standing_in(),
        watching_all(),
        process_restriction(restriction),
    ):
        status = _run(command, options.module is not None, findings)
    print(json.dumps(findings.as_json(status), indent=2) if options.json else findings.as_text(status))
    return 1 if findings.count_lines("non-portable") else status

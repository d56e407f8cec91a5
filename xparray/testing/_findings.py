"""What an audit finds, whose line each finding is, and the report."""

import linecache
import os
import re
import sys
import textwrap
import threading
import traceback
from collections import Counter
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from .._core.devices import Device
from .._core.revisions import REVISIONS
from .._core.strictness import Kind, is_own_file
from ._call_sites import expects

_JSON_FORMAT = 1
_USES_SHOWN = 5
# Whatever else of xparray is on the stack is a routine, whose transfers and syncs the program cannot change.
_NAMESPACE = tuple(f"xparray.{part}" for part in ("_api.", "_array.", "_core.", "_backends.", "testing._stand_ins"))
# Numbers and devices change from one pass over a line to the next. The first wording stands for all.
_PARTICULARS = re.compile(r"-?\b\d+|'(cpu|cuda:\d+|sim:\w+|torch:[\w:]+|jax|dask)'")


class Finding(NamedTuple):
    file: str
    line: int
    kind: Kind
    function: str
    problem: str
    remedy: str


def _is_go_between(frame: FrameType) -> bool:
    """Whether `frame` only passes an array on for its caller, as ``numpy.mean`` and ``copy.deepcopy`` do."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package in sys.stdlib_module_names:
        # A program's own module may have the name of a standard one.
        return frame.f_code.co_filename.startswith((os.path.dirname(os.__file__), "<frozen"))
    return package == "numpy" or is_own_file(frame.f_code.co_filename)


def is_probe(error: type[Exception]) -> bool:
    """Whether the program's current line only tries something, as libraries do to tell a lazy array."""
    frame = sys._getframe(1)
    while _is_go_between(frame) and frame.f_back is not None:
        frame = frame.f_back
    return expects(frame, error)


def _shown(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class Findings:
    """Counts events by the program's line that caused them. With `only`, lines of other files are left out."""

    def __init__(self, device: Device, only: Iterable[str] | None) -> None:
        self.device = device
        self.only = None if only is None else tuple(os.path.join(os.path.realpath(path), "") for path in only)
        self.counts: Counter[Finding] = Counter()
        self.problems: dict[Finding, str] = {}
        self.stop: dict[str, Any] | None = None
        self.lock = threading.Lock()

    def record(self, kind: Kind, function: str, problem: str, remedy: str, device: object) -> None:
        # On the CPU an array stands in for one on a GPU, unless the audit has a device for that.
        is_cost = kind in ("transfer", "sync")
        if is_cost and str(device) == "cpu" and device is not self.device:
            return
        frame = sys._getframe(1)
        while _is_go_between(frame) and frame.f_back is not None:
            module = frame.f_globals.get("__name__", "")
            if is_cost and module.startswith("xparray.") and not module.startswith(_NAMESPACE):
                return
            frame = frame.f_back
        gist = _PARTICULARS.sub("", problem)
        unworded = Finding(frame.f_code.co_filename, frame.f_lineno, kind, function, gist, remedy)
        with self.lock:
            self.counts[unworded._replace(problem=self.problems.setdefault(unworded, problem))] += 1

    def stopped_by(self, error: BaseException) -> None:
        places = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not _is_go_between(frame)]
        file, line = (places[-1][0].f_code.co_filename, places[-1][1]) if places else (None, None)
        self.stop = {"file": file, "line": line, "error": type(error).__name__, "message": str(error)}

    def listed(self) -> list[tuple[Finding, int]]:
        with self.lock:
            found = sorted(self.counts.items())
        if self.only is None:
            return found
        return [each for each in found if os.path.join(os.path.realpath(each[0].file), "").startswith(self.only)]

    def needs(self) -> tuple[str, list[Finding]]:
        """The oldest revision that has all that the run used, and the uses that an older one would refuse."""
        uses = [finding for finding, _ in self.listed() if finding.kind == "revision"]
        revision = max((finding.remedy for finding in uses), default=REVISIONS[0])
        return revision, [finding for finding in uses if finding.remedy == revision != REVISIONS[0]]

    def count_lines(self, kind: Kind) -> int:
        return len({finding[:2] for finding, _ in self.listed() if finding.kind == kind})

    def as_json(self, status: int) -> dict[str, Any]:
        findings = [
            finding._asdict() | {"count": count, "source": linecache.getline(*finding[:2]).strip()}
            for finding, count in self.listed()
            if finding.kind != "revision"
        ]
        revision, uses = self.needs()
        return {
            "format": _JSON_FORMAT,
            "device": str(self.device),
            "findings": findings,
            "oldest_api_version": revision,
            "needed_by": [{"file": each.file, "line": each.line, "function": each.function} for each in uses],
            "stopped": self.stop,
            "program_status": status,
        }

    def _section(self, title: str, kinds: tuple[Kind, ...]) -> list[str]:
        lines: list[str] = []
        file, line = None, None
        for finding, count in self.listed():
            if finding.kind not in kinds:
                continue
            place = f"{_shown(finding.file)}:{finding.line}"
            if finding.file != file:
                lines.append("")
            if (finding.file, finding.line) != (file, line):
                lines.append(f"{place}: {linecache.getline(finding.file, finding.line).strip()}")
            file, line = finding.file, finding.line
            label = "" if finding.kind == "non-portable" else f"{finding.kind}, "
            lines.append(f"    {count}x {label}{finding.function}: {finding.problem}")
            if finding.remedy:
                lines.append(f"       {finding.remedy}")
        return ["", title, "-" * len(title), *lines[1:]] if lines else []

    def as_text(self, status: int) -> str:
        lines = self._section("Non-portable code", ("non-portable",))
        lines += self._section("Transfers and host syncs", ("transfer", "sync"))
        lines.append("")
        if self.stop is not None:
            place = f" at {_shown(self.stop['file'])}:{self.stop['line']}" if self.stop["file"] else ""
            lines.append(f"The program stopped{place}, so what follows it was not audited:")
            lines += [textwrap.indent(f"{self.stop['error']}: {self.stop['message']}", "    "), ""]
        elif status:
            lines += [f"The program exited with status {status}, so parts of it may not have been audited.", ""]
        revision, uses = self.needs()
        lines.append(f"The oldest revision of the standard that this run needs is {revision}{':' if uses else '.'}")
        lines += [
            f"    {_shown(each.file)}:{each.line}: {each.function}, {each.problem}" for each in uses[:_USES_SHOWN]
        ]
        if len(uses) > _USES_SHOWN:
            lines.append(f"    and {len(uses) - _USES_SHOWN} more")
        lines.append(
            f"Audit on '{self.device}': {_counted(self.count_lines('non-portable'), 'non-portable line')}, "
            f"{self.count_lines('transfer')} with a transfer, {self.count_lines('sync')} with a host sync."
        )
        return "\n".join(lines)

"""What a running frame is doing, so that an audit can tell a use from a probe that expects to fail."""

import ast
import functools
import itertools
import linecache
import re
from collections.abc import Iterator
from types import FrameType

from .._core.callers import instruction

_FIRST_IN_PLACE = 13  # among the arguments of the instruction BINARY_OP
_EXPECTING_CALLS = re.compile(r"raises|suppress", re.IGNORECASE)


def _guards_of(node: ast.AST) -> Iterator[str]:
    """The source of what names the exceptions that the body of `node` expects."""
    if isinstance(node, ast.Try):
        yield from ("BaseException" if each.type is None else ast.unparse(each.type) for each in node.handlers)
    elif isinstance(node, ast.With):
        yield from filter(_EXPECTING_CALLS.search, map(ast.unparse, node.items))


@functools.lru_cache(maxsize=64)
def _guarded_lines(source: str) -> list[tuple[range, set[str]]]:
    try:
        nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Try | ast.With)]
    except (SyntaxError, ValueError):
        return []
    return [
        (range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1), set(re.findall(r"\w+", guard)))
        for node in nodes
        for guard in _guards_of(node)
    ]


def expects(frame: FrameType, error: type[Exception]) -> bool:
    """Whether the frame's line stands in a ``try``, ``suppress`` or ``raises`` block for `error`."""
    names = {each.__name__ for each in error.__mro__}
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    return any(frame.f_lineno in lines and names & caught for lines, caught in _guarded_lines(source))


def reads_attribute(frame: FrameType) -> bool:
    """Whether the frame is at ``x.name``, as opposed to a call of `hasattr` or `getattr`."""
    return instruction(frame) in ("LOAD_ATTR", "LOAD_METHOD")


def is_at_operator(frame: FrameType) -> bool:
    """Whether the frame is at a comparison or a binary operator that makes a new object."""
    if instruction(frame) != "BINARY_OP":
        return instruction(frame) == "COMPARE_OP"
    return frame.f_code.co_code[frame.f_lasti + 1] < _FIRST_IN_PLACE


def calls_len(frame: FrameType) -> bool:
    """Whether the frame is at ``len(x)``. `list` and others ask for a length too, but do without."""
    line, _, column, _ = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    text = linecache.getline(frame.f_code.co_filename, line or 0).encode()[column or 0 :]
    # pytest gives every part of an assertion the position of the whole.
    return re.match(rb"(assert\b(?!.*__len__).*\b)?len\(", text) is not None

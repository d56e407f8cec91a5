"""Notices a Python loop that a trace unrolls."""

import sys
from collections import Counter
from types import CodeType, FrameType

from .._core.strictness import is_own_file

MANY_STEPS = 1500


class Unrolling:
    """Counts the calls into xparray from each place in the user's code. `place` is the first to make many."""

    def __init__(self) -> None:
        self.place: str | None = None
        self._calls: Counter[tuple[CodeType, int]] = Counter()
        self._entered: FrameType | None = None

    def note_op(self) -> None:
        frame = entered = sys._getframe()
        while frame.f_back is not None and is_own_file(frame.f_code.co_filename):
            frame, entered = frame.f_back, frame
        if entered is not self._entered:  # One call may record many ops.
            self._entered, key = entered, (frame.f_code, frame.f_lasti)
            self._calls[key] += 1
            if self._calls[key] == MANY_STEPS:
                self.place = self.place or f"{frame.f_code.co_filename}, line {frame.f_lineno}"

    def finish(self) -> str | None:
        """Give `place`, and let go of the last frame, which keeps the function's variables alive."""
        self._entered = None
        return self.place

"""`Array`, dispatch and tracing, then one module per chapter of the standard."""

# `array` goes first: its operators and the chapters refer to each other.
from . import array  # noqa: F401

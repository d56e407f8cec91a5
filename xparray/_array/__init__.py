"""`Array` and what its methods need: dispatch, indexing and transfer. Only here may files import each other."""

# `array` goes first: its methods and the other files refer to each other.
from . import array  # noqa: F401

"""The CPU backend."""

from .backend import NumpyBackend, open_cpu

__all__ = ["NumpyBackend", "open_cpu"]

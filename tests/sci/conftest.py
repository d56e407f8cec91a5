import pytest

from xparray.sci import _kernels, _sweep


@pytest.fixture
def compiled(monkeypatch):
    """Make the routines treat every input as large."""
    monkeypatch.setattr(_kernels, "COMPILE_FROM", 0)
    monkeypatch.setattr(_sweep, "_COMPILE_FROM_WORK", 0)

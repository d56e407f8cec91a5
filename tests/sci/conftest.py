import pytest

from xparray.sci import _kernels, cluster


@pytest.fixture
def compiled(monkeypatch):
    """Make the routines treat every input as large."""
    monkeypatch.setattr(_kernels, "COMPILE_FROM", 0)
    monkeypatch.setattr(cluster, "_COMPILE_FROM_WORK", 0)

import pytest

from xparray._portable.compiling import Kernel
from xparray.sci import _sweep


@pytest.fixture
def compiled(monkeypatch):
    """Make the routines treat every input as large."""
    monkeypatch.setattr(Kernel, "compile_from", 0)
    monkeypatch.setattr(_sweep._new_neighbours, "compile_from", 0)

"""Signals, forks, small stacks and scarce memory. Each test runs a function of `mishaps` in a process of its own."""

import sys

import pytest

from tests.compiler import mishaps
from tests.compiler.support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use Linux's timers, fork and /proc")


@pytest.mark.parametrize("mishap", mishaps.ALL, ids=lambda mishap: mishap.__name__)
def test_process_survives(mishap):
    # A worker that starts late would otherwise reserve an arena of glibc's out of a limited address space.
    environment = {"XPARRAY_NUM_THREADS": "2", "MALLOC_ARENA_MAX": "1"}
    assert run_python("-m", mishaps.__name__, mishap.__name__, **environment) == (0, "")

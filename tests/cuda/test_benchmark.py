"""The GPU benchmark's own code, on tiny inputs. No time that it prints over the double means anything."""

import functools

import pytest

from benchmarks import gpu, timing
from tests.cuda.support import shrunk


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(gpu, "medians", functools.partial(timing.medians, rounds=1, seconds=0))
    monkeypatch.setattr(gpu, "CALLS_PER_WAIT", 1)


def test_each_small_call_gets_a_row(cupy):
    rows = list(gpu.small_call_rows(cupy))
    assert [row[0] for row in rows] == [f"`{call}`" for call in gpu.SMALL_CALLS]
    assert all(row[3] == pytest.approx(row[2] / row[1]) for row in rows)


@pytest.mark.parametrize("name", ["adam", "normalize_images", "softmax"])
def test_a_program_gets_a_row(cupy, name):
    function, make_inputs = gpu.WORKLOADS[name]
    row = gpu.program_row(cupy, name, function, [shrunk(x) for x in make_inputs(gpu.np.random.default_rng(0))])
    assert len(row) == len(gpu.PROGRAM_COLUMNS) and row[3] == pytest.approx(row[2] / row[1])


def test_a_wrong_result_is_not_timed(cupy):
    with pytest.raises(AssertionError):
        gpu.program_row(cupy, "wrong", lambda namespace, x: x + (1.0 if namespace is cupy else 2.0), [gpu.np.ones(3)])

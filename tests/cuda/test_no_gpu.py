"""Each reason for having no GPU gives its own error, and `python -m xparray` repeats it."""

import subprocess
import sys
import types

import pytest

import xparray as xp
from tests.cuda.support import REPOSITORY, require_cupy
from xparray.__main__ import main
from xparray._backends.cupy import cuda_devices
from xparray._core import devices


@pytest.fixture(autouse=True)
def nothing_opened(monkeypatch):
    monkeypatch.setattr(
        devices, "_opened", {name: each for name, each in devices._opened.items() if name[:4] != "cuda"}
    )


def check_refusal(capsys, reason, remedy):
    for ask in (lambda: xp.Device("cuda"), lambda: xp.ones(2, device="cuda:1"), lambda: xp.ones(2).to_device("cuda")):
        with pytest.raises(RuntimeError, match=rf"(?s)^device: 'cuda.*' is unavailable, because .*{reason}.*{remedy}"):
            ask()
    assert [str(device) for device in xp.__array_namespace_info__().devices()] == ["cpu"]
    assert main([]) == 0
    report = capsys.readouterr().out
    assert "unavailable, because" in report and reason in report


def test_the_real_cupy_with_no_driver(capsys):
    if require_cupy().cuda.runtime.driverGetVersion():
        pytest.skip("this machine has an NVIDIA driver")
    check_refusal(capsys, "no NVIDIA driver is installed", "Install one")


def test_no_cupy(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    check_refusal(capsys, "CuPy is not installed", "cuda12.*cuda13")


def test_a_cupy_that_fails_to_import(monkeypatch, capsys, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcudart is missing')")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    check_refusal(capsys, "libcudart is missing", "pip install")


def test_an_old_cupy(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(__version__="13.6.0"))
    check_refusal(capsys, "13.6.0 is older than 14.2", "pip install")


@pytest.mark.parametrize(
    ("status", "reason", "remedy"),
    [
        (100, "sees no GPU", "CUDA_VISIBLE_DEVICES"),
        (35, "supports CUDA 12.9, too old", "Update the driver"),
        (3, "failed to start", "fork"),
    ],
)
def test_a_driver_that_offers_no_gpu(double, monkeypatch, capsys, status, reason, remedy):
    def fail():
        raise double.cuda.runtime.CUDARuntimeError(status)

    monkeypatch.setattr(double.cuda.runtime, "getDeviceCount", fail)
    check_refusal(capsys, reason, remedy)


def test_no_such_gpu(double):
    with pytest.raises(ValueError, match="(?s)no 'cuda:2' on this machine.*'cuda:0', 'cuda:1'"):
        xp.zeros(1, device="cuda:2")
    for name in ("cuda:", "cuda:-1", "cuda:one", "cuda:0:0"):
        with pytest.raises(ValueError, match="no device named"):
            xp.Device(name)


def test_the_report_lists_each_gpu(double, capsys):
    assert main([]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"devices cpu, cuda:0, cuda:1", "cuda:1 test double, sm_90, 8 GiB", "default device cpu"} <= set(lines)


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=REPOSITORY, capture_output=True, text=True)


def test_the_report_survives_bad_settings(monkeypatch):
    monkeypatch.setenv("XPARRAY_DEVICE", "gpu")
    monkeypatch.setenv("XPARRAY_NUM_THREADS", "3")
    done = run_python("-m", "xparray")
    text = " ".join(done.stdout.split())
    assert done.returncode == 0 and text.startswith(f"xparray {xp.__version__} ")
    for part in ("vector width", "threads 3", "no device named 'gpu'", "variable XPARRAY_DEVICE", "devices cpu"):
        assert part in text


def test_the_command_hands_over_to_the_audit(capsys):
    assert main(["audit", "--help"]) == 0
    assert "non-portable" in capsys.readouterr().out


def test_cupy_is_imported_only_when_asked_for():
    done = run_python("-c", "import sys, xparray as xp; xp.jit(xp.exp)(xp.ones(3)); assert 'cupy' not in sys.modules")
    assert done.returncode == 0, done.stderr


def test_the_gpu_command_says_that_it_skipped():
    if cuda_devices():
        pytest.skip("this machine has a GPU")
    done = run_python("-m", "benchmarks.gpu")
    assert done.returncode == 0 and done.stdout.startswith("Skipped: nothing ran, because")

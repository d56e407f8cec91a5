"""conformance/run_official.py, on a miniature stand-in for the official checkout."""

import pytest

from conformance import run_official

CONFTEST = """
def pytest_addoption(parser):
    for name in ("--max-examples", "--skips-file", "--xfails-file"):
        parser.addoption(name)
    parser.addoption("--disable-deadline", action="store_true")
"""
TESTS = """
import os
import pytest
from hypothesis import HealthCheck, settings

def test_settings(pytestconfig):
    assert list(settings(max_examples=7).suppress_health_check) == [HealthCheck.too_slow]
    assert (os.environ["ARRAY_API_TESTS_MODULE"], os.environ["XPARRAY_DEVICE"]) == ("xparray", "sim:gpu")
    assert "ARRAY_API_TESTS_SKIP_DTYPES" not in os.environ
    assert pytestconfig.getoption("--max-examples") == "7"

def test_wrong():
    assert False

@pytest.mark.skip
def test_skipped():
    pass
"""


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "array-api" / "spec" / "2025.12").mkdir(parents=True)
    (tmp_path / "array_api_tests").mkdir()
    (tmp_path / "array_api_tests" / "test_small.py").write_text(TESTS)
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "pytest.ini").write_text("[pytest]")
    monkeypatch.setattr(run_official, "REQUIREMENTS", {})
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("ARRAY_API_TESTS_SKIP_DTYPES", "uint64")
    return tmp_path


@pytest.mark.parametrize(
    ("extra", "status", "counts"),
    [
        ([], 1, "3 tests: 1 passed, 1 failed, 0 errors, 1 skipped"),
        (["-k", "settings"], 0, "1 tests: 1 passed, 0 failed, 0 errors, 0 skipped"),
    ],
)
def test_counts_and_exit_status(checkout, capsys, extra, status, counts):
    before = sorted(checkout.rglob("*"))
    assert run_official.main([str(checkout), "--device", "sim:gpu", "--examples", "7", *extra]) == status
    assert counts in capsys.readouterr().out
    assert sorted(checkout.rglob("*")) == before


def test_another_namespace_can_be_measured(checkout, capsys):
    test = "import os\ndef test_module():\n    assert os.environ['ARRAY_API_TESTS_MODULE'] == 'jax.numpy'"
    (checkout / "array_api_tests" / "test_small.py").write_text(test)
    assert run_official.main([str(checkout), "--namespace", "jax.numpy"]) == 0
    assert "jax.numpy, 200 examples" in capsys.readouterr().out


def test_what_is_missing_is_named(checkout, capsys, monkeypatch):
    def complaint(path):
        with pytest.raises(SystemExit, match="2"):
            run_official.main([str(path)])
        return capsys.readouterr().err

    assert "not a checkout of array-api-tests" in complaint(checkout / "array-api")
    monkeypatch.setattr(run_official, "REQUIREMENTS", {"absent_module": "absent-package"})
    assert "pip install absent-package" in complaint(checkout)
    (checkout / "array-api" / "spec" / "2025.12").rmdir()
    assert "git submodule update --init" in complaint(checkout)

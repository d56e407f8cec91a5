"""The package works when it is installed, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = """
import pathlib, sys
import pytest_xparray, xparray as xp
from xparray import checkpoint, distributed, nn, optim, sci, special, testing
home = pathlib.Path(xp.__file__).parent
assert home.parent == pathlib.Path(sys.argv[1]) and (home / "py.typed").exists()
assert float(xp.jit(xp.grad(lambda x: xp.sum(xp.exp(x))))(xp.zeros(3))[0]) == 1
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_installing_from_git(tmp_path):
    """pip builds a wheel of the committed files, and installs that."""
    pytest.importorskip("pip")
    pytest.importorskip("hatchling")
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git and a clone")
    target = tmp_path / "installed"
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", target, f"git+{ROOT.as_uri()}", cwd=tmp_path)
    assert {path.name for path in target.iterdir() if path.suffix != ".dist-info"} == {"xparray", "pytest_xparray"}
    run(sys.executable, "-c", PROGRAM, target, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(target)})

import os
import re
import subprocess
import sys

from tests.cuda.support import REPOSITORY, require_double


def test_the_conformance_tests_pass_over_the_double():
    """They run on the second device while the first is current, so that any op that fails to enter its own shows."""
    require_double()
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.cuda.double.plugin", "-p", "no:cacheprovider"]
    environment = os.environ | {"XPARRAY_DEVICE": "cuda:1", "PYTEST_ADDOPTS": ""}
    done = subprocess.run([*command, "conformance"], cwd=REPOSITORY, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-10_000:] + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 1000

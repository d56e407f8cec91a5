"""The commands on the porting page print what it shows, for the files that it shows."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_commands(tmp_path):
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_xparray",
        "PYTHONDONTWRITEBYTECODE": "1",
        "CUDA_VISIBLE_DEVICES": "",  # the page's counts are for a machine with no GPU
    }
    statuses = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/porting.md").read_text(), re.DOTALL):
        first, _, rest = block.partition("\n")
        if file := re.fullmatch(r"# (\w+\.py)(, continued)?", first):
            with (tmp_path / file[1]).open("a" if file[2] else "w") as source:
                source.write(block)
        elif language == "console":
            command = [sys.executable, *shlex.split(first.removeprefix("$ python"))]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert doctest.OutputChecker().check_output(rest, done.stdout, doctest.ELLIPSIS), done.stdout + done.stderr
            statuses.append(done.returncode)
    assert statuses == [1, 0]

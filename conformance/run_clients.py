"""Run the array API tests that come with the installed SciPy or scikit-learn on xparray, under "allow".

    python conformance/run_clients.py scipy.stats sklearn

Each name is a package or one of its parts. Other arguments go to pytest. The tests that fail are then run on
array-api-strict, and the exit status is 1 if it passes one of them.
"""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from importlib import metadata
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
DISTRIBUTIONS = {"scipy": "scipy", "sklearn": "scikit-learn"}
TAKES_A_NAMESPACE = {"scipy": re.compile(r"\bxp\b"), "sklearn": re.compile("array_api|parametrize_with_checks")}


def folder_of(name):
    package, *parts = name.split(".")
    return Path(importlib.util.find_spec(package).origin).parent.joinpath(*parts)


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("names", nargs="+", help="scipy, sklearn, or parts such as scipy.fft; give them first")
    options, pytest_arguments = parser.parse_known_args(arguments)
    for name in options.names:
        package = name.partition(".")[0]
        if package not in DISTRIBUTIONS:
            parser.error(f"{name} is no part of scipy or sklearn.")
        if not all(map(importlib.util.find_spec, (package, "array_api_strict", "hypothesis"))):
            parser.error(f"more packages are needed: pip install {DISTRIBUTIONS[package]} array-api-strict hypothesis")
        if not folder_of(name).is_dir():
            parser.error(f"the installed {package} has no part {name}.")
    return options.names, pytest_arguments


def run(package, files, namespace, pytest_arguments, only=()):
    """The outcome of each test in `files`, or of `only` those, by its id."""
    site = folder_of(package).parent
    search_path = [str(REPOSITORY), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    environment = os.environ | {
        "SCIPY_ARRAY_API": json.dumps(["array_api_strict"]) if package == "scipy" else "1",
        "XPARRAY_STRICTNESS": "allow",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, search_path)),
    }
    with tempfile.TemporaryDirectory(prefix="xparray-clients-") as scratch:
        outcomes = Path(scratch, "outcomes.json")
        outcomes.write_text(json.dumps(dict.fromkeys(only)))
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "conformance.as_backend"]
        command += ["-c", os.devnull, f"--rootdir={site}", f"--confcutdir={site}", "-m", "not slow", "--tb=no"]
        command += ["--disable-warnings", f"--namespace={namespace}", f"--outcomes={outcomes}", *pytest_arguments]
        status = subprocess.call([*command, *map(str, files)], cwd=scratch, env=environment)
        if status not in (0, 1):
            raise SystemExit(f"pytest ended with status {status}; its reason is above.")
        return json.loads(outcomes.read_text())


def main(arguments=None):
    names, pytest_arguments = parse_arguments(arguments)
    lines, status = [], 0
    for name in names:
        package = name.partition(".")[0]
        files = sorted(folder_of(name).rglob("test_*.py"))
        files = [file for file in files if TAKES_A_NAMESPACE[package].search(file.read_text(encoding="utf-8"))]
        outcomes = run(package, files, "xparray", pytest_arguments) if files else {}
        failed = [test for test, outcome in outcomes.items() if outcome == "failed"]
        files = sorted({folder_of(package).parent / test.partition("::")[0] for test in failed})
        theirs = run(package, files, "array_api_strict", pytest_arguments, failed) if failed else {}
        worse = [test for test in failed if theirs.get(test) == "passed"]
        counts = Counter(outcomes.values())
        lines += [f"only array-api-strict passes {test}" for test in worse]
        lines.append(
            f"{name} {metadata.version(DISTRIBUTIONS[package])}: {len(outcomes)} tests, {counts['passed']} passed, "
            f"{counts['skipped']} skipped, {len(failed)} failed, of which array-api-strict passes {len(worse)}"
        )
        status |= bool(worse)
    print("", *lines, sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())

"""Run the official array API test suite on xparray, from a checkout that you already have.

    python conformance/run_official.py ../array-api-tests --device cpu --examples 200

Other arguments go to pytest: `-k matmul`, `-x`, `-p some_plugin`. Nothing is downloaded, no test is skipped or
expected to fail, and no file is left behind.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

REPOSITORY = Path(__file__).resolve().parent.parent
REVISION = "2025.12"
REQUIREMENTS = {
    "pytest": "pytest",
    "hypothesis": "hypothesis",
    "ndindex": "ndindex",
    "pytest_jsonreport": "pytest-json-report",
}
OUTCOMES = {"failure": "failed", "error": "errors", "skipped": "skipped"}


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("checkout", type=Path, help="a clone of github.com/data-apis/array-api-tests; give it first")
    parser.add_argument("--device", default=os.environ.get("XPARRAY_DEVICE") or "cpu", help="default: %(default)s")
    parser.add_argument("--namespace", default="xparray", help="another module to test, such as jax.numpy")
    parser.add_argument("--api-version", default=REVISION, help="the revision to pin and test; default: %(default)s")
    parser.add_argument("--examples", type=int, default=200, help="Hypothesis examples a test; default: %(default)s")
    options, pytest_arguments = parser.parse_known_args(arguments)
    options.checkout = options.checkout.expanduser().resolve()

    if options.examples < 1:
        parser.error(f"--examples must be at least 1, got {options.examples}.")
    if not (options.checkout / "array_api_tests").is_dir():
        parser.error(f"{options.checkout} is not a checkout of array-api-tests: it has no array_api_tests folder.")
    if not (options.checkout / "array-api" / "spec" / options.api_version).is_dir():
        problem = f"{options.checkout} lacks the {options.api_version} standard."
        parser.error(f"{problem} Run `git submodule update --init` there.")
    missing = [package for module, package in REQUIREMENTS.items() if importlib.util.find_spec(module) is None]
    if missing:
        parser.error(f"the suite needs more packages: pip install {' '.join(missing)}")
    return options, pytest_arguments


def commit_of(checkout):
    if not (checkout / ".git").exists():
        return "an unknown commit"
    try:
        return subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=checkout, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return "an unknown commit"


def count_outcomes(report):
    counts = Counter()
    for test in ElementTree.parse(report).iter("testcase"):
        counts[next((OUTCOMES[child.tag] for child in test if child.tag in OUTCOMES), "passed")] += 1
    return counts


def suite_environment(device, scratch, revision=REVISION, namespace="xparray"):
    # The suite's own variables can drop dtypes or turn failures into skips, so none is inherited.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ARRAY_API_TESTS_")}
    search_path = [str(REPOSITORY), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return inherited | {
        "ARRAY_API_TESTS_MODULE": namespace,
        "ARRAY_API_TESTS_VERSION": revision,
        "XPARRAY_API_VERSION": revision,
        "XPARRAY_DEVICE": device,
        "XPARRAY_STRICTNESS": "raise",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, search_path)),
        "PYTHONDONTWRITEBYTECODE": "1",
        "HYPOTHESIS_STORAGE_DIRECTORY": str(scratch / "hypothesis"),
    }


def main(arguments=None):
    options, pytest_arguments = parse_arguments(arguments)
    with tempfile.TemporaryDirectory(prefix="xparray-conformance-") as folder:
        scratch = Path(folder)
        report = scratch / "report.xml"
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-o", "testpaths=array_api_tests"]
        command += [f"--max-examples={options.examples}", "--disable-deadline", "-p", "conformance.untimed"]
        # Empty lists override any skips.txt or xfails.txt that lies in the checkout.
        command += [f"--skips-file={os.devnull}", f"--xfails-file={os.devnull}"]
        command += [*pytest_arguments, f"--junitxml={report}"]
        started = time.perf_counter()
        environment = suite_environment(options.device, scratch, options.api_version, options.namespace)
        status = subprocess.call(command, cwd=options.checkout, env=environment)
        seconds = time.perf_counter() - started
        if not report.exists():
            print("The suite did not start; pytest's reason is above.", file=sys.stderr)
            return status or 1
        counts = count_outcomes(report)

    print(f"\nsuite at {commit_of(options.checkout)}, standard at {commit_of(options.checkout / 'array-api')}")
    subject = f"device {options.device}" if options.namespace == "xparray" else options.namespace
    print(f"{subject}, {options.examples} examples, {seconds:.0f} s")
    print(f"{counts.total()} tests: " + ", ".join(f"{counts[name]} {name}" for name in ("passed", *OUTCOMES.values())))
    return status


if __name__ == "__main__":
    sys.exit(main())

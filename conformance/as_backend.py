"""The pytest plugin of `run_clients`. It gives xparray array-api-strict's place in SciPy's and scikit-learn's tests."""

import importlib
import json
from pathlib import Path

import pytest

import xparray

STRICT = "array_api_strict"
DEVICES = {"CPU_DEVICE": "cpu", "device1": "sim:gpu"}
_outcomes = {}


def pytest_addoption(parser):
    parser.addoption("--namespace", choices=["xparray", STRICT], help="the library to test")
    parser.addoption("--outcomes", type=Path, help="a JSON object for the outcomes; if it has keys, only they are run")


def _replace_in(arguments, namespace):
    """Change scikit-learn's arguments that name the library and its device. Says whether there were any."""
    names = {name: value for name, value in arguments.items() if type(value) is str}
    if STRICT not in names.values():
        return False
    if namespace != STRICT:
        arguments |= {name: {STRICT: namespace, **DEVICES}.get(value, value) for name, value in names.items()}
    return True


def _hand_over(item, namespace):
    """Give the test to `namespace`, if it is one that array-api-strict is given."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if getattr(parameters.get("xp"), "__name__", None) == STRICT:
        # As a backend of its own it skips the tests for NumPy alone, but not those that array-api-strict cannot run.
        importlib.import_module("scipy.conftest").xp_known_backends.add(namespace)
        parameters["xp"] = importlib.import_module(namespace)
        return True
    return _replace_in(parameters, namespace) or _replace_in(
        getattr(parameters.get("check"), "keywords", {}), namespace
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    only = json.loads(config.option.outcomes.read_text())
    items[:] = [
        item for item in items if (not only or item.nodeid in only) and _hand_over(item, config.option.namespace)
    ]


def pytest_runtest_logreport(report):
    if _outcomes.get(report.nodeid, "passed") == "passed":
        _outcomes[report.nodeid] = report.outcome


def pytest_sessionfinish(session):
    session.config.option.outcomes.write_text(json.dumps(_outcomes))


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    # This fixture of SciPy's adds a list to `devices()`, which became a tuple in 2025.12.
    with xparray.restrict(api_version="2024.12" if fixturedef.argname == "devices" else None):
        return (yield)

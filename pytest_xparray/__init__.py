"""The pytest plugin that gives the ``xp_device`` fixture, and options for `xparray.restrict`.

pytest loads it on every run, in every project of the environment. It stands outside the `xparray` package so that
NumPy is imported only when a test asks for the fixture.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from xparray import Device


def _names(text: str) -> list[str]:
    return [] if text == "none" else text.replace(",", " ").split()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("xparray")
    group.addoption(
        "--xp-device",
        action="append",
        metavar="NAME",
        help="run tests that use the xp_device fixture on this device only; may be repeated",
    )
    group.addoption("--xp-api-version", metavar="REVISION", help="restrict xparray to this revision, such as 2023.12")
    group.addoption("--xp-extensions", type=_names, metavar="NAMES", help="those to keep: linalg,fft, one, or none")
    for name in ("boolean-indexing", "data-dependent-shapes"):
        switch = {"dest": f"xp_{name.replace('-', '_')}", "help": f"switch {name} off in xparray"}
        group.addoption(f"--xp-no-{name}", action="store_false", default=None, **switch)


def _names_own_devices(metafunc: pytest.Metafunc) -> bool:
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0] if marker.args else marker.kwargs["argnames"]
        if "xp_device" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False


def _restrict(config: pytest.Config) -> None:
    names = ("api_version", "extensions", "boolean_indexing", "data_dependent_shapes")
    settings = {name: value for name in names if (value := config.getoption(f"xp_{name}")) is not None}
    if settings:
        from xparray._core.restrictions import narrowed, process_restriction

        try:
            restriction = narrowed(**settings)
        except ValueError as error:
            raise pytest.UsageError(f"xparray: {error}") from None
        stack = ExitStack()
        stack.enter_context(process_restriction(restriction))
        config.add_cleanup(stack.close)


def pytest_configure(config: pytest.Config) -> None:
    _restrict(config)
    for name in config.getoption("--xp-device") or ():
        from xparray import Device

        try:
            Device(name)
        except (ValueError, RuntimeError, ImportError) as error:
            raise pytest.UsageError(f"--xp-device: {error}") from None


def _uses_our_fixture(metafunc: pytest.Metafunc) -> bool:
    """A project may have a fixture of the same name, which may or may not build on ours."""
    for definition in reversed(metafunc._arg2fixturedefs.get("xp_device", ())):
        if "xp_device" not in definition.argnames:
            return bool(definition.func.__module__ == __name__)
    return False


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _uses_our_fixture(metafunc) and not _names_own_devices(metafunc):
        from xparray.testing import available_devices

        names = metafunc.config.getoption("--xp-device") or [str(device) for device in available_devices()]
        metafunc.parametrize("xp_device", names, indirect=True)


@pytest.fixture
def xp_device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """Each real and simulated xparray device in turn.

    It is not made the default, so a forgotten ``device=`` shows, but ``capabilities()`` allows for it.
    """
    from xparray import Device
    from xparray._api.inspection import DEVICES_UNDER_TEST

    device = Device(request.param)
    DEVICES_UNDER_TEST.append(device)
    yield device
    DEVICES_UNDER_TEST.remove(device)

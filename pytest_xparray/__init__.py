"""The pytest plugin that gives the ``xp_device`` fixture.

pytest loads it on every run, in every project of the environment. It stands outside the `xparray` package so that
NumPy is imported only when a test asks for the fixture.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from xparray import Device


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("xparray").addoption(
        "--xp-device",
        action="append",
        metavar="NAME",
        help="run tests that use the xp_device fixture on this device only; may be repeated",
    )


def _names_own_devices(metafunc: pytest.Metafunc) -> bool:
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0] if marker.args else marker.kwargs["argnames"]
        if "xp_device" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False


def pytest_configure(config: pytest.Config) -> None:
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
def xp_device(request: pytest.FixtureRequest) -> Device:
    """Each real and simulated xparray device in turn. It is not made the default, so a forgotten ``device=`` shows."""
    from xparray import Device

    return Device(request.param)

"""Assertions for tests of array code. The ``xp_device`` fixture comes from the `pytest_xparray` plugin."""

from ._closeness import assert_close
from ._gradients import check_grads
from ._portable import available_devices, check_portable

__all__ = ["assert_close", "available_devices", "check_grads", "check_portable"]

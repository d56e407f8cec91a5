import os

import numpy as np
import pytest

pytest.register_assert_rewrite("conformance.support")


@pytest.fixture(autouse=True)
def quiet_floating_point():
    """NumPy's floating-point warnings pass through xparray by design, and special cases raise them all."""
    with np.errstate(all="ignore"):
        yield


def pytest_report_header():
    from conformance.support import EXAMPLES, JIT

    device = os.environ.get("XPARRAY_DEVICE") or "cpu"
    return f"conformance: device {device}, {'under jit' if JIT else 'eager'}, {EXAMPLES} examples"

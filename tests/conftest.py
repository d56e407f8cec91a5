import os
import signal

import pytest

pytest.register_assert_rewrite("conformance.support")

# SciPy reads this once, on import. Without it, SciPy and scikit-learn turn xparray arrays into NumPy's.
os.environ["SCIPY_ARRAY_API"] = "1"
# A shell has its background jobs ignore Ctrl-C, and the tests that interrupt an endless loop would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

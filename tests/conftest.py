import os

# SciPy reads this once, on import. Without it, SciPy and scikit-learn turn xparray arrays into NumPy's.
os.environ["SCIPY_ARRAY_API"] = "1"

"""Special functions with the names, arguments and accuracy of `scipy.special`, which calls them for xparray arrays.

They take arrays, Python scalars and anything else that `asarray` takes. Integers and booleans become the device's
default floating-point dtype. Outside its domain a function gives SciPy's infinity or NaN, with no warning.
"""

from ._elementwise import entr, expit, log_expit, logit, rel_entr, xlogy
from ._error_functions import erf, erfc, ndtr
from ._exponential_sums import log_softmax, logsumexp, softmax

__all__ = [
    "entr",
    "erf",
    "erfc",
    "expit",
    "log_expit",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "rel_entr",
    "softmax",
    "xlogy",
]

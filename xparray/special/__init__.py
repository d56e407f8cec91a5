"""Special functions with the names, arguments and accuracy of `scipy.special`, which calls them for xparray arrays.

They take arrays, Python scalars and anything else that `asarray` takes. Integers and booleans become the device's
default floating-point dtype. Outside its domain a function gives an infinity or NaN, with no warning.
"""

from ._bessel import i0, i0e, i1, i1e
from ._distributions import chdtr, chdtrc, stdtr, stdtrit
from ._elementwise import entr, expit, log_expit, logit, rel_entr, xlog1py, xlogy
from ._error_functions import erf, erfc, log_ndtr, ndtr
from ._exponential_sums import log_softmax, logsumexp, softmax
from ._gamma import betaln, gamma, gammaln, polygamma, psi
from ._incomplete import betainc, betaincc, gammainc, gammaincc
from ._quantiles import erfinv, ndtri

digamma = psi

__all__ = [
    "betainc",
    "betaincc",
    "betaln",
    "chdtr",
    "chdtrc",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "rel_entr",
    "softmax",
    "stdtr",
    "stdtrit",
    "xlog1py",
    "xlogy",
]

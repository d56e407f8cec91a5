"""For each elementwise function of `xparray.special`: its true value, and arguments from its whole domain."""

import math

import mpmath
import numpy as np


def _gamma_tail(upper):
    """mpmath's own gives up on large parameters."""

    def tail(a, x):
        if a < 1 or x > 2 * a:
            value = mpmath.gammainc(a, x, regularized=True) if x > 1 or upper else None
            if value is not None:
                return value if upper else 1 - value
        with mpmath.extradps(int(max(0, x - a - a * mpmath.log(x / a))) // 2 if upper and x > a else 0):
            lower = mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a + 1)) * mpmath.hyp1f1(
                1, a + 1, x, maxterms=10**7
            )
            return 1 - lower if upper else lower

    return tail


def _betainc(a, b, x, y):
    """The classical continued fraction, summed until it settles. mpmath's own gives up on large parameters."""
    if x * (a + b + 2) > a + 1:
        with mpmath.extradps(20):
            return 1 - _betainc(b, a, y, x)
    before, current, value, m = 0, 1, 1, 0
    while True:
        last, k = value, a + 2 * m
        for d in (-(a + m) * (a + b + m) * x / (k * (k + 1)), (m + 1) * (b - m - 1) * x / ((k + 1) * (k + 2))):
            before, current = 1 / (1 + d * before) if before else 1, 1 + d / current
            value *= before * current
        m += 1
        if abs(value / last - 1) < 1000 * mpmath.eps:
            return mpmath.exp(a * mpmath.log(x) + b * mpmath.log(y) - _betaln(a, b)) / (a * value)


def _stdtr(df, t):
    x = df / (df + t * t)
    tail = _betainc(df / 2, mpmath.mpf(0.5), x, t * t / (df + t * t)) / 2
    return tail if t < 0 else 1 - tail


def _stdtrit(df, p):
    from scipy.special import stdtrit

    tail = min(p, 1 - p)
    start = mpmath.log(-stdtrit(float(df), float(tail)))
    root = mpmath.findroot(lambda u: mpmath.log(_stdtr(df, -mpmath.exp(u)) / tail), (start, start + 1e-9))
    return mpmath.exp(root) * mpmath.sign(p - 0.5)


def _ndtri(p):
    if 0.01 < p < 0.99:
        return mpmath.sqrt(2) * mpmath.erfinv(2 * p - 1)
    tail = min(p, 1 - p)
    root = mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(-x) / tail), mpmath.sqrt(-2 * mpmath.log(tail)))
    return root * mpmath.sign(p - 0.5)


def _gammaln(x):
    return mpmath.re(mpmath.loggamma(x))


def _betaln(a, b):
    with mpmath.extradps(int(mpmath.log10(abs(a) + abs(b) + 1))):
        return _gammaln(a) + _gammaln(b) - _gammaln(a + b)


TRUTH = {
    "expit": lambda x: 1 / (1 + mpmath.exp(-x)),
    "log_expit": lambda x: -mpmath.log1p(mpmath.exp(-x)),
    "logit": lambda x: mpmath.log(x / (1 - x)),
    "entr": lambda x: -x * mpmath.log(x),
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "ndtr": mpmath.ncdf,
    "xlogy": lambda x, y: x * mpmath.log(y),
    "rel_entr": lambda x, y: x * mpmath.log(x / y),
    "xlog1py": lambda x, y: x * mpmath.log1p(y),
    "gammaln": _gammaln,
    "gamma": mpmath.gamma,
    "psi": mpmath.digamma,
    "polygamma": lambda n, x: mpmath.polygamma(int(n), x),
    "betaln": _betaln,
    "gammainc": _gamma_tail(False),
    "gammaincc": _gamma_tail(True),
    "betainc": lambda a, b, x: _betainc(a, b, x, mpmath.fsub(1, x, exact=True)),
    "betaincc": lambda a, b, x: _betainc(b, a, mpmath.fsub(1, x, exact=True), x),
    "chdtr": lambda v, x: _gamma_tail(False)(v / 2, x / 2),
    "chdtrc": lambda v, x: _gamma_tail(True)(v / 2, x / 2),
    "stdtr": _stdtr,
    "stdtrit": _stdtrit,
    "ndtri": _ndtri,
    "erfinv": mpmath.erfinv,
    "log_ndtr": lambda x: mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x)),
    "i0": lambda x: mpmath.besseli(0, x),
    "i1": lambda x: mpmath.besseli(1, x),
    "i0e": lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)),
    "i1e": lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)),
}


def samples(name, dtype, count=60):
    """Arguments from the whole domain: tails, poles, cancellations and large parameters."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)

    def between(low, high):
        return np.exp(rng.uniform(math.log(low), math.log(high), count))

    def even(low, high):
        return rng.uniform(low, high, count)

    tiny, huge = between(info.smallest_subnormal, 1), between(1, info.max / 1e4)
    close = between(info.eps, 1 / math.e) * rng.choice([-1, 1], count)
    positive = [tiny, huge, 1 + close, even(0, 4)]
    chances = [tiny, 1 - abs(close), 0.5 + close, even(0, 1)]
    depth = -math.log(info.tiny)

    def parameters():
        return np.concatenate([between(1e-12, 1), between(0.1, 10), between(1, 300), between(100, 1e6)])

    def deviations():
        return rng.normal(size=4 * count) * rng.choice([1, 3, 10], 4 * count)

    match name:
        case "xlogy" | "rel_entr" | "xlog1py":
            x = np.concatenate(positive)
            columns = [
                [x, x],
                [rng.permutation(x), np.tile(close, 4) if name == "xlog1py" else x * (1 + np.tile(close, 4))],
            ]
        case "logit" | "ndtri":
            columns = [chances]
        case "erfinv":
            columns = [[*chances, -tiny, abs(close) - 1]]
        case "entr":
            columns = [positive]
        case "gammaln" | "gamma" | "psi":
            poles = np.round(even(-12, -1)) + np.sign(close) * between(100 * info.eps, 0.01)
            large = even(-depth / 4.2, depth / 4.2) if name == "gamma" else huge
            columns = [[tiny, -tiny, large, 1 + close, 2 + close, 1.4616321449683622 + close, even(0, 30), poles]]
        case "polygamma":
            x = np.concatenate([between(1e-8, 1), between(1, 1e8), even(0, 30), -even(0, 30)])
            orders = np.concatenate([rng.choice([1, 2, 3, 6, 20, 100], 3 * count), rng.choice([1, 3, 9], count)])
            columns = [[orders], [x]]
        case "betaln":
            columns = [[parameters(), huge, tiny], [rng.permutation(parameters()), between(1, 1e30), even(0, 4)]]
        case "gammainc" | "gammaincc" | "chdtr" | "chdtrc":
            a = parameters()
            near = a * np.exp(deviations() / np.sqrt(1 + a))
            columns = [
                [a, np.minimum(a, 200)],
                [near, np.concatenate([even(0, 8), tiny, between(1e-3, depth), even(0, 400)])],
            ]
        case "betainc" | "betaincc":
            a, b = parameters(), rng.permutation(parameters())
            odds = (a + 0.3) / (b + 0.3) * np.exp(deviations() * np.sqrt(1 / (1 + a) + 1 / (1 + b)))
            x = np.clip(np.concatenate([odds / (1 + odds), *chances]), info.tiny, 1 - info.eps)
            columns = [[a, np.minimum(a, 200)], [b, np.minimum(b, 200)], [x]]
        case "stdtr":
            columns = [[parameters() + 0.01], [deviations()]]
        case "stdtrit":
            tails = np.concatenate([between(1e-30, 1), *chances[1:]])
            columns = [
                [rng.permutation(np.concatenate([even(0.5, 3), even(1, 30), between(1, 1e6), even(1, 9)]))],
                [tails],
            ]
        case "i0" | "i1" | "i0e" | "i1e":
            columns = [[tiny, even(-10, 10), even(-30, 30), huge if name[-1] == "e" else even(-depth, depth)]]
        case _:
            reach = depth if "expit" in name else math.sqrt(2 * depth)
            far = [-np.sqrt(huge)] if name == "log_ndtr" else []
            columns = [[tiny, -tiny, even(-reach, reach), even(-reach, reach), rng.normal(size=count), *far]]
    return tuple(np.concatenate(column).astype(dtype) for column in columns)


def true_values(name, arguments):
    with mpmath.workdps(40):
        return [TRUTH[name](*map(mpmath.mpf, map(float, row))) for row in zip(*arguments)]


def ulp_errors(found, truth):
    """The errors, in units of the spacing of floating-point numbers at the true values."""
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = np.array([float(each) for each in truth]).astype(found.dtype)
        rows = zip(found.tolist(), truth, np.spacing(np.abs(rounded)).tolist())
    errors = [float(abs(value - true) / spacing) for value, true, spacing in rows]
    return np.where(np.isinf(rounded) & (found == rounded), 0.0, errors)

"""Derive the coefficients of `xparray.special`.

    python -m benchmarks.fit_special

rewrites xparray/special/_coefficients.py, by the method of fit_polynomials.py.
"""

from pathlib import Path

import mpmath as mp

from benchmarks.fit_polynomials import Fit, solve

OUTPUT = Path(__file__).resolve().parents[1] / "xparray/special/_coefficients.py"
ROOTS = {"PSI_ROOT": mp.findroot(mp.digamma, 1.46), "PSI_NEGATIVE_ROOT": mp.findroot(mp.digamma, -0.504)}


def fit(name, formula, target, low, high, terms, denominator_degree=0):
    """A fit of least relative error."""

    def sample(x):
        value = target(x)
        return value, 1 / abs(value)

    return Fit(name, formula, sample, low, high, {64: terms}, denominator_degree={64: denominator_degree})


def stirling_remainder(u):
    z = 1 / u
    return z * (mp.loggamma(z) - (z - 0.5) * mp.log(z) + z - mp.log(2 * mp.pi) / 2)


def normal_centre(w):
    q = mp.sqrt(mp.mpf(3) / 16 - w)
    return mp.sqrt(2) * mp.erfinv(2 * q) / q


def normal_tail(t):
    r = t + 1.5
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) + r * r, r * 1.3) / r


def bessel_near(order):
    def target(z):
        x = mp.sqrt(z)
        return (mp.besseli(order, x) * (2 / x) ** order - 1) / z

    return target


def bessel_far(order):
    return lambda u: mp.besseli(order, 1 / u) * mp.exp(-1 / u) / mp.sqrt(u)


def psi_over_root(t):
    return mp.digamma(1 + t) / (1 + t - ROOTS["PSI_ROOT"])


def psi_over_negative_root(t):
    return mp.digamma(ROOTS["PSI_NEGATIVE_ROOT"] + t) / t


FITS = [
    fit("LOG_GAMMA", "gammaln(1 + t) = t (t - 1) R(t)", lambda t: mp.loggamma(1 + t) / (t * (t - 1)), 0, 9, 10, 10),
    fit(
        "STIRLING", "gammaln(z) = (z - 1/2) log(z) - z + log(2 pi) / 2 + R(1 / z) / z", stirling_remainder, 0, 1, 10, 10
    ),
    fit("PSI", "psi(1 + t) = (1 + t - root) R(t)", psi_over_root, 0, 9, 10, 10),
    fit("PSI_NEGATIVE", "psi(negative root + t) = t R(t)", psi_over_negative_root, -0.3, 0.3, 7, 7),
    fit("ATANH", "atanh(s) = s + s^3 R(s^2)", lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, 0.361, 17),
    fit("NORMAL_CENTRE", "ndtri(1/2 + q) = q R(3/16 - q^2)", normal_centre, 0, 3 / 16, 9, 8),
    fit("NORMAL_TAIL", "-ndtri(exp(-r^2)) = r R(r - 3/2)", normal_tail, 0.14, 25.9, 12, 11),
    fit("I0_NEAR", "i0(x) = 1 + x^2 R(x^2)", bessel_near(0), 0, 64, 15),
    fit("I1_NEAR", "i1(x) = x (1 + x^2 R(x^2)) / 2", bessel_near(1), 0, 64, 15),
    fit("I0_FAR", "i0e(x) = R(1 / x) / sqrt(x)", bessel_far(0), 0, 1 / 8, 23),
    fit("I1_FAR", "i1e(x) = R(1 / x) / sqrt(x)", bessel_far(1), 0, 1 / 8, 23),
]


def gauss_legendre(count):
    nodes, weights = mp.gauss_quadrature(count, "legendre")
    return [(1 + node) / 2 for node in nodes], [weight / 2 for weight in weights]


def table(name, *rows):
    lines = [f"{name} = ("]
    for row in rows:
        numbers = [f"{float(each)!r}," for each in row]
        lines += ["    (", *(" " * 8 + " ".join(numbers[at : at + 4]) for at in range(0, len(numbers), 4)), "    ),"]
    return [*lines, ")"]


def main():
    lines = [
        '"""Written by benchmarks/fit_special.py; do not edit.',
        "",
        "Each R is a numerator and perhaps a denominator, lowest order first. Errors are relative, in units of 2^-53.",
        '"""',
        "",
        "# fmt: off",
        "# Each is the sum of two floats.",
        *(f"{name} = {float(root)!r}, {float(root - float(root))!r}" for name, root in ROOTS.items()),
        "# The nodes and weights of Gauss and Legendre on [0, 1].",
        *table("GAUSS", *gauss_legendre(18)),
        "# B(2 k), from k = 1.",
        *table("(BERNOULLI,)", [mp.bernoulli(2 * k) for k in range(1, 13)]),
    ]
    for each in FITS:
        (coefficients, error), terms = solve(each, 64), each.terms[64]
        print(f"{each.name:13} {len(coefficients):2} terms, error {error:.2g}", flush=True)
        rows = [coefficients[:terms], [1, *coefficients[terms:]]] if coefficients[terms:] else [coefficients]
        lines += [f"# {each.formula}, for {each.low} to {each.high}. Error: {error:.2g}", *table(each.name, *rows)]
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

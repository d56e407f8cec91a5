"""Derive the polynomials and constants of the vector math routines.

    python benchmarks/fit_polynomials.py

rewrites xparray/_compiler/llvm/vecmath/coefficients.py. Each polynomial or ratio is a weighted minimax fit (Remez
exchange on a grid, in mpmath), weighted so that the error is relative to the result of the routine that uses it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np

Real = Any  # mpmath has no annotations
Grid = list[tuple[Real, Real, Real]]  # x, target, weight
OUTPUT = Path(__file__).resolve().parents[1] / "xparray/_compiler/llvm/vecmath/coefficients.py"
GRID_POINTS_PER_TERM = 30
mp.mp.dps = 100


@dataclass(frozen=True)
class Fit:
    """Minimise max |weight(x) (P(x) - target(x))| over [low, high]; `sample` returns (target, weight)."""

    name: str
    formula: str
    sample: Callable[[Real], tuple[Real, Real]]
    low: float
    high: float | dict[int, float]
    terms: dict[int, int]
    stored_bits: int | None = None
    denominator_degree: dict[int, int] = field(default_factory=dict)


def alternating_extrema(errors: list[Real], count: int) -> list[int]:
    """Indices of the peak of each run of one sign, trimmed from the weaker end to `count`."""
    peaks = [0]
    for i, error in enumerate(errors):
        if (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def denominator(coefficients: list[Real], terms: int, x: Real) -> Real:
    return mp.polyval([*coefficients[terms:][::-1], 1], x)


def evaluate(coefficients: list[Real], terms: int, x: Real) -> Real:
    """P(x) / Q(x). The first `terms` coefficients are P's; any others are Q's after its constant 1."""
    return mp.polyval(coefficients[:terms][::-1], x) / denominator(coefficients, terms, x)


def weighted_errors(coefficients: list[Real], terms: int, grid: Grid) -> list[Real]:
    return [weight * (evaluate(coefficients, terms, x) - target) for x, target, weight in grid]


def linearised(coefficients: list[Real], terms: int, x: Real, target: Real, weight: Real) -> list[Real]:
    """The row of weight (P(x) - target Q(x)) / Q(x) = 0, holding the divisor fixed; the right-hand side comes last."""
    scale = weight / denominator(coefficients, terms, x)
    powers = [scale * x**k for k in range(len(coefficients) + 1)]
    return [*powers[:terms], *(-target * p for p in powers[1 : len(coefficients) - terms + 1]), scale * target]


def least_squares(grid: Grid, terms: int, unknowns: int) -> list[Real]:
    """A start for the exchange (Sanathanan and Koerner's iteration)."""
    coefficients = [mp.mpf(0)] * unknowns
    for _ in range(1 if unknowns == terms else 6):
        *columns, right = zip(*(linearised(coefficients, terms, *point) for point in grid[::5]))
        normal = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
        coefficients = list(mp.lu_solve(normal, [mp.fdot(a, right) for a in columns]))
    return coefficients


def remez(grid: Grid, terms: int, unknowns: int) -> list[Real]:
    coefficients = least_squares(grid, terms, unknowns)
    for _ in range(40):
        errors = weighted_errors(coefficients, terms, grid)
        reference = alternating_extrema(errors, unknowns + 1)
        if len(reference) <= unknowns:
            break
        if max(map(abs, errors)) < 1.01 * min(abs(errors[i]) for i in reference):
            return coefficients
        rows = [linearised(coefficients, terms, *grid[i]) for i in reference]
        system = mp.matrix([[*row[:-1], (-1) ** i] for i, row in enumerate(rows)])
        *coefficients, _ = mp.lu_solve(system, [row[-1] for row in rows])
    raise RuntimeError("remez: no convergence; change the interval or the number of terms")


def round_coefficients(exact: list[Real], terms: int, grid: Grid, bits: int) -> list[float]:
    """Round one at a time, letting those that remain absorb each rounding error."""
    basis = np.array([linearised(exact, terms, *point)[:-1] for point in grid], dtype=float)
    norms = np.linalg.norm(basis, axis=0)
    pending, rounded = list(exact), []
    for k in range(len(exact)):
        rounded.append(float(np.dtype(f"float{bits}").type(float(pending[k]))))
        lost = basis[:, k] * float(pending[k] - rounded[k])
        changes = np.linalg.lstsq((basis / norms)[:, k + 1 :], lost, rcond=1e-9)[0] / norms[k + 1 :]
        pending[k + 1 :] = [c + float(change) for c, change in zip(pending[k + 1 :], changes, strict=True)]
    return rounded


def solve(fit: Fit, bits: int) -> tuple[list[float], float]:
    """The rounded coefficients, lowest order first, and their error in units of the format's unit roundoff."""
    low, high = mp.mpf(fit.low), mp.mpf(fit.high[bits] if isinstance(fit.high, dict) else fit.high)
    terms = fit.terms[bits]
    unknowns = terms + fit.denominator_degree.get(bits, 0)
    count = GRID_POINTS_PER_TERM * (unknowns + 1)
    nodes = [low + (high - low) * (1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * count))) / 2 for i in range(count)]
    grid = [(x, *fit.sample(x)) for x in nodes]
    rounded = round_coefficients(remez(grid, terms, unknowns), terms, grid, fit.stored_bits or bits)
    error = max(map(abs, weighted_errors([mp.mpf(c) for c in rounded], terms, grid)))
    return rounded, float(error) * 2.0 ** (24 if bits == 32 else 53)


def series(function: Callable[[Real], Real], head: Callable[[Real], Real], power: int, squared: bool = True) -> Any:
    """Sample P in function(x) = head(x) + x**power P, as a polynomial in x**2 if `squared`, else in x."""

    def sample(argument: Real) -> tuple[Real, Real]:
        x = mp.sqrt(argument) if squared else argument
        value = function(x)
        return (value - head(x)) / x**power, abs(x**power / value)

    return sample


def erf_root(z: Real) -> tuple[Real, Real]:
    x = mp.sqrt(z)
    value = mp.erf(x)
    g = 2 * mp.sin(mp.asin(value) / 3)
    return g / x - 1, x * 1.5 * (1 - g * g) / value


def erfc_factor(centred: Real) -> tuple[Real, Real]:
    t = centred + 0.5
    x = 3 * t / (1 - t)
    value = (1 + 2 * x) * mp.erfc(x) * mp.exp(x * x)
    return (value - 1) / t, t / value


def log_tail(z: Real) -> tuple[Real, Real]:
    s = mp.sqrt(z)
    return (2 * mp.atanh(s) / s - 2) / z, z / 2


def one(x: Real) -> Real:
    return 1


def same(x: Real) -> Real:
    return x


# Reduced arguments overshoot their ideal interval a little, because the quotient that picks it is rounded.
R = 0.3467  # log(2) / 2
Z = 0.02944  # ((sqrt(2) - 1) / (sqrt(2) + 1))**2

FITS = [
    Fit("EXP", "exp(r) = 1 + r P(r)", series(mp.exp, one, 1, False), -R, R, {32: 5, 64: 10}),
    Fit("EXPM1", "expm1(r) = r + r^2 P(r)", series(mp.expm1, same, 2, False), -R, R, {32: 5, 64: 10}),
    Fit("SINH", "sinh(r) = r + r^3 P(r^2)", series(mp.sinh, same, 3), 0, R * R, {32: 3, 64: 5}),
    Fit("COSH", "cosh(r) = 1 + r^2 P(r^2)", series(mp.cosh, one, 2), 0, R * R, {32: 3, 64: 5}),
    Fit("COTH", "h coth(h) = 1 + h^2 P(h^2)", series(lambda h: h * mp.coth(h), one, 2), 0, R * R / 4, {32: 2, 64: 5}),
    Fit("LOG", "2 atanh(s) = 2 s + s^3 P(s^2)", log_tail, 0, Z, {32: 3, 64: 7}),
    Fit("SIN", "sin(r) = r + r^3 P(r^2)", series(mp.sin, same, 3), 0, {32: 2.51, 64: 2.468}, {32: 4, 64: 8}),
    Fit("COT", "r cot(r) = 1 + r^2 P(r^2)", series(lambda r: r * mp.cot(r), one, 2), 0, 0.63, {32: 4, 64: 9}),
    Fit("ASIN", "asin(s) = s + s^3 P(s^2)", series(mp.asin, same, 3), 0, 0.25, {32: 5, 64: 12}),
    Fit("ATAN", "atan(t) = t + t^3 P(t^2)", series(mp.atan, same, 3), 0, 1, {32: 8, 64: 19}),
    Fit(
        "ERF",
        "erf(x) = (3 g - g^3) / 2, g = x + x P(x^2) / Q(x^2)",
        erf_root,
        0,
        {32: 16, 64: 5.93**2},
        {32: 4, 64: 10},
        denominator_degree={32: 4, 64: 9},
    ),
    Fit(
        "ERFC",
        "(1 + 2 x) exp(x^2) erfc(x) = 1 + t P(t - 1/2), t = x / (x + 3)",
        erfc_factor,
        -0.5,
        {32: 10.1 / 13.1 - 0.5, 64: 27.3 / 30.3 - 0.5},
        {32: 10, 64: 23},
    ),
    Fit("POW_LOG", "LOG for float32 pow, which works in float64", log_tail, 0, Z, {32: 4}, 64),
    Fit("POW_EXP", "EXP for float32 pow, which works in float64", series(mp.exp, one, 1, False), -R, R, {32: 6}, 64),
    Fit(
        "LONG_LOG",
        "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2)",
        series(lambda s: 2 * mp.atanh(s), lambda s: 2 * s + 2 * s**3 / 3, 5),
        0,
        Z,
        {64: 7},
    ),
]


def constants() -> list[str]:
    with mp.workprec(1400):
        named = {"PI": mp.pi, "LN2": mp.ln2, "LN10": mp.ln10}
        lines = [f"{name} = Fraction(0x{int(mp.ldexp(value, 256)):X}, 2**256)" for name, value in named.items()]
        words = [int(mp.ldexp(1 / (2 * mp.pi), 64 * i)) % 2**64 for i in range(20)]
    lines += ["", "# 1 / (2 pi) in base 2^64, starting with its integer part.", "TURNS_PER_RADIAN = ("]
    return [*lines, *(f"    0x{word:016X}," for word in words), ")"]


def table(name: str, polynomials: dict[int, list[float]]) -> list[str]:
    lines = [f"{name}: dict[int, tuple[float, ...]] = {{"]
    for bits, coefficients in polynomials.items():
        lines += [f"    {bits}: (", *(f"        {c!r}," for c in coefficients), "    ),"]
    return [*lines, "}"]


def main() -> None:
    lines = [
        '"""Written by benchmarks/fit_polynomials.py; do not edit.',
        "",
        "Polynomials are keyed by float width, lowest order first. Errors are relative, in units of 2^-24 or 2^-53.",
        '"""',
        "",
        "from fractions import Fraction",
        "",
        *constants(),
    ]
    for fit in FITS:
        lines += ["", f"# {fit.formula}"]
        numerators, denominators = {}, {}
        for bits, terms in fit.terms.items():
            coefficients, error = solve(fit, bits)
            print(f"{fit.name:9} float{bits} {len(coefficients):2} terms, error {error:.2g}", flush=True)
            lines.append(f"# float{bits} error: {error:.2g}")
            numerators[bits], denominators[bits] = coefficients[:terms], [1.0, *coefficients[terms:]]
        lines += table(fit.name, numerators)
        if fit.denominator_degree:
            lines += table(f"{fit.name}_DENOMINATOR", denominators)
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

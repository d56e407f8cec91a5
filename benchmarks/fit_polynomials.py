"""Derive the polynomials and constants of the vector math routines.

    python benchmarks/fit_polynomials.py

rewrites xparray/_compiler/vecmath/coefficients.py. Each polynomial is a weighted minimax fit (Remez exchange on a
grid, in mpmath), weighted so that the error is relative to the result of the routine that uses it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np

Real = Any  # mpmath has no annotations
OUTPUT = Path(__file__).resolve().parents[1] / "xparray/_compiler/vecmath/coefficients.py"
GRID_POINTS_PER_TERM = 30
mp.mp.dps = 70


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


def weighted_errors(coefficients: list[Real], grid: list[tuple[Real, Real, Real]]) -> list[Real]:
    return [weight * (mp.polyval(coefficients[::-1], x) - target) for x, target, weight in grid]


def remez(grid: list[tuple[Real, Real, Real]], terms: int) -> list[Real]:
    reference = [int((i + 0.4) / (terms + 1) * len(grid)) for i in range(terms + 1)]
    for _ in range(40):
        points = [grid[i] for i in reference]
        rows = [[x**k for k in range(terms)] + [(-1) ** i / weight] for i, (x, _, weight) in enumerate(points)]
        *coefficients, level = mp.lu_solve(mp.matrix(rows), mp.matrix([target for _, target, _ in points]))
        errors = weighted_errors(coefficients, grid)
        if max(map(abs, errors)) < 1.01 * abs(level):
            return coefficients
        reference = alternating_extrema(errors, terms + 1)
    raise RuntimeError("remez: no convergence; narrow the interval or use fewer terms")


def round_coefficients(exact: list[Real], grid: list[tuple[Real, Real, Real]], bits: int) -> list[float]:
    """Round from the lowest order up, letting the higher orders absorb each rounding error."""
    basis = np.array([[float(weight * x**k) for k in range(len(exact))] for x, _, weight in grid])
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
    count = GRID_POINTS_PER_TERM * (fit.terms[bits] + 1)
    nodes = [low + (high - low) * (1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * count))) / 2 for i in range(count)]
    grid = [(x, *fit.sample(x)) for x in nodes]
    rounded = round_coefficients(remez(grid, fit.terms[bits]), grid, fit.stored_bits or bits)
    error = max(map(abs, weighted_errors([mp.mpf(c) for c in rounded], grid)))
    return rounded, float(error) * 2.0 ** (24 if bits == 32 else 53)


def series(function: Callable[[Real], Real], head: Callable[[Real], Real], power: int, squared: bool = True) -> Any:
    """Sample P in function(x) = head(x) + x**power P, as a polynomial in x**2 if `squared`, else in x."""

    def sample(argument: Real) -> tuple[Real, Real]:
        x = mp.sqrt(argument) if squared else argument
        value = function(x)
        return (value - head(x)) / x**power, abs(x**power / value)

    return sample


def erf_exponent(x: Real) -> tuple[Real, Real]:
    tail = mp.erfc(x)
    return -mp.log(tail) / x - 1, x * tail / (1 - tail)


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
    Fit("ERF", "erf(x) = -expm1(-x - x P(x))", erf_exponent, 0, {32: 4, 64: 6}, {32: 8, 64: 22}),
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
        lines += ["", f"# {fit.formula}", f"{fit.name}: dict[int, tuple[float, ...]] = {{"]
        for bits in fit.terms:
            coefficients, error = solve(fit, bits)
            print(f"{fit.name:9} float{bits} {len(coefficients):2} terms, error {error:.2g}", flush=True)
            lines += [f"    {bits}: (  # error {error:.2g}", *(f"        {c!r}," for c in coefficients), "    ),"]
        lines.append("}")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

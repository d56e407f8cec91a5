"""The special cases of the standard's elementwise functions.

A rule reads `conditions -> result`, and the first that matches counts. Two conditions are on `x1` and `x2` of a real
function, or on the real and imaginary parts of a complex argument, whose result has two parts too.
"""

import math
from math import copysign, inf, isfinite, isinf, isnan, nan, pi
from typing import NamedTuple

_MAGNITUDES = (0.0, 2.0**-100, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 2.0**100, inf, nan)
GRID = tuple(copysign(magnitude, sign) for magnitude in _MAGNITUDES for sign in (1, -1))


def _is_odd(x):
    return isfinite(x) and x % 2 == 1


CONDITIONS = {
    "any": lambda x: True,
    "nan": isnan,
    "number": lambda x: not isnan(x),
    "sign+": lambda x: copysign(1, x) > 0,
    "sign-": lambda x: copysign(1, x) < 0,
    "0": lambda x: x == 0,
    "+0": lambda x: x == 0 and copysign(1, x) > 0,
    "-0": lambda x: x == 0 and copysign(1, x) < 0,
    "!0": lambda x: x != 0,
    "1": lambda x: x == 1,
    "-1": lambda x: x == -1,
    "!1": lambda x: x != 1,
    "inf": isinf,
    "+inf": lambda x: x == inf,
    "-inf": lambda x: x == -inf,
    "finite": isfinite,
    "+finite": lambda x: 0 < x < inf,
    "-finite": lambda x: -inf < x < 0,
    "finite!0": lambda x: isfinite(x) and x != 0,
    ">0": lambda x: x > 0,
    "<0": lambda x: x < 0,
    ">1": lambda x: x > 1,
    "<1": lambda x: x < 1,
    "<-1": lambda x: x < -1,
    "abs>1": lambda x: abs(x) > 1,
    "abs=1": lambda x: abs(x) == 1,
    "abs<1": lambda x: abs(x) < 1,
    "whole": lambda x: isinf(x) or x % 1 == 0,
    "half": lambda x: isfinite(x) and x % 1 == 0.5,
    "fraction": lambda x: isfinite(x) and x % 1 != 0,
    "+odd": lambda x: x > 0 and _is_odd(x),
    "-odd": lambda x: x < 0 and _is_odd(x),
}

_CONSTANTS = {"0": 0.0, "1": 1.0, "inf": inf, "nan": nan, "true": 1.0, "false": 0.0}
_ANGLES = {"pi": pi, "pi/2": pi / 2, "pi/4": pi / 4, "3pi/4": 3 * pi / 4}
_FORMULAS = {
    "a": lambda a, b=None: a,
    "b": lambda a, b: b,
    "|a|": lambda a, b: abs(a),
    "|b|": lambda a, b: abs(b),
    "even": lambda a: copysign(round(a), a),
    "a==b": lambda a, b: a == b,
    "a!=b": lambda a, b: a != b,
    "a+b": lambda a, b: a + b,
    "a-b": lambda a, b: a - b,
    "a*b": lambda a, b: a * b,
    "a*a": lambda a: a * a,
    "a/b": lambda a, b: a / b,
    "1/a": lambda a: 1 / a,
    "a//b": lambda a, b: copysign(math.floor(a / b), a / b),
    "a%b": lambda a, b: a % b,
    "0*cos": lambda a, b: copysign(0, math.cos(b)),
    "0*sin": lambda a, b: copysign(0, math.sin(b)),
    "inf*cos": lambda a, b: copysign(inf, math.cos(b)),
    "inf*sin": lambda a, b: copysign(inf, math.sin(b)),
}


class Part(NamedTuple):
    """A real result, or one component of a complex result."""

    value: float
    any_sign: bool = False
    approximate: bool = False

    def __neg__(self):
        return self._replace(value=-self.value)


def _part(token, inputs):
    """`+` and `-` give a sign, and `?` leaves it open."""
    word = token.lstrip("+-?")
    value = _FORMULAS[word](*inputs) if word in _FORMULAS else _ANGLES.get(word) or _CONSTANTS[word]
    return Part(-value if token[0] == "-" else value, token[0] == "?", word in _ANGLES)


def _rules(table):
    def parse(rule):
        conditions, result = rule.split("->")
        return [CONDITIONS[word] for word in conditions.split()], result.split()

    return {name: [parse(rule) for rule in text.split(";")] for names, text in table.items() for name in names.split()}


def look_up(rules, *inputs):
    """The parts of the result for `inputs`, or None if the standard names no special case for them."""
    for conditions, tokens in rules:
        if conditions[0](inputs[0]) and conditions[-1](inputs[-1]):
            return [_part(token, inputs) for token in tokens]
    return None


REAL_UNARY = _rules(
    {
        "abs": "nan -> nan; 0 -> +0; inf -> +inf",
        "acos": "nan -> nan; abs>1 -> nan; 1 -> +0",
        "acosh": "nan -> nan; <1 -> nan; 1 -> +0; +inf -> +inf",
        "asin": "nan -> nan; abs>1 -> nan; 0 -> a",
        "asinh sinh": "nan -> nan; 0 -> a; inf -> a",
        "atan": "nan -> nan; 0 -> a; +inf -> +pi/2; -inf -> -pi/2",
        "atanh": "nan -> nan; abs>1 -> nan; -1 -> -inf; 1 -> +inf; 0 -> a",
        "ceil floor trunc": "nan -> nan; whole -> a",
        "cos": "nan -> nan; 0 -> 1; inf -> nan",
        "cosh": "nan -> nan; 0 -> 1; inf -> +inf",
        "exp": "nan -> nan; 0 -> 1; +inf -> +inf; -inf -> +0",
        "expm1": "nan -> nan; 0 -> a; +inf -> +inf; -inf -> -1",
        "isfinite": "finite -> true; any -> false",
        "isinf": "inf -> true; any -> false",
        "isnan": "nan -> true; any -> false",
        "log log2 log10": "nan -> nan; <0 -> nan; 0 -> -inf; 1 -> +0; +inf -> +inf",
        "log1p": "nan -> nan; <-1 -> nan; -1 -> -inf; 0 -> a; +inf -> +inf",
        "negative": "any -> -a",
        "positive conj real": "any -> a",
        "reciprocal": "+0 -> +inf; -0 -> -inf; any -> 1/a",
        "round": "nan -> nan; whole -> a; half -> even",
        "sign": "nan -> nan; <0 -> -1; 0 -> +0; >0 -> +1",
        "signbit": "sign- -> true; sign+ -> false",
        "sin tan": "nan -> nan; 0 -> a; inf -> nan",
        "sqrt": "nan -> nan; <0 -> nan; 0 -> a; +inf -> +inf",
        "square": "any -> a*a",
        "tanh": "nan -> nan; 0 -> a; +inf -> +1; -inf -> -1",
    }
)

_NAN_SPREADS = "nan any -> nan; any nan -> nan"
_QUOTIENT = f"""{_NAN_SPREADS}; inf inf -> nan; 0 0 -> nan;
    +0 >0 -> +0; -0 >0 -> -0; +0 <0 -> -0; -0 <0 -> +0;
    >0 +0 -> +inf; >0 -0 -> -inf; <0 +0 -> -inf; <0 -0 -> +inf;
    +inf +finite -> +inf; +inf -finite -> -inf; -inf +finite -> -inf; -inf -finite -> +inf;
    +finite +inf -> +0; +finite -inf -> -0; -finite +inf -> -0; -finite -inf -> +0"""

REAL_BINARY = _rules(
    {
        # The cases of these three are those of IEEE 754, which Python's floats follow.
        "add": "any any -> a+b",
        "subtract": "any any -> a-b",
        "multiply": "any any -> a*b",
        "divide": f"{_QUOTIENT}; any any -> a/b",
        "floor_divide": f"{_QUOTIENT}; half half -> a//b; abs=1 any -> a//b",
        "remainder": f"""{_NAN_SPREADS}; inf any -> nan; any 0 -> nan; 0 >0 -> +0; 0 <0 -> -0;
            +finite +inf -> a; +finite -inf -> b; -finite +inf -> b; -finite -inf -> a; any any -> a%b""",
        "pow": """!1 nan -> nan; any 0 -> 1; nan !0 -> nan; 1 number -> 1;
            abs>1 +inf -> +inf; abs>1 -inf -> +0; abs=1 inf -> 1; abs<1 +inf -> +0; abs<1 -inf -> +inf;
            +inf >0 -> +inf; +inf <0 -> +0; -inf +odd -> -inf; -inf >0 -> +inf; -inf -odd -> -0; -inf <0 -> +0;
            +0 >0 -> +0; +0 <0 -> +inf; -0 +odd -> -0; -0 >0 -> +0; -0 -odd -> -inf; -0 <0 -> +inf;
            -finite fraction -> nan""",
        "atan2": f"""{_NAN_SPREADS}; >0 0 -> +pi/2; <0 0 -> -pi/2; 0 sign+ -> a; +0 sign- -> +pi; -0 sign- -> -pi;
            +finite +inf -> +0; +finite -inf -> +pi; -finite +inf -> -0; -finite -inf -> -pi;
            +inf finite -> +pi/2; -inf finite -> -pi/2;
            +inf +inf -> +pi/4; +inf -inf -> +3pi/4; -inf +inf -> -pi/4; -inf -inf -> -3pi/4""",
        "copysign": "any sign+ -> |a|; any sign- -> -|a|",
        "hypot": f"inf any -> +inf; any inf -> +inf; 0 any -> |b|; any 0 -> |a|; {_NAN_SPREADS}",
        "logaddexp": f"{_NAN_SPREADS}; +inf any -> +inf; any +inf -> +inf",
        "maximum minimum": _NAN_SPREADS,
        "nextafter": f"{_NAN_SPREADS}; 0 0 -> b",
        "equal": "any any -> a==b",
        "not_equal": "any any -> a!=b",
        "less less_equal greater greater_equal": "nan any -> false; any nan -> false",
    }
)

_LOGARITHM = """finite +inf -> +inf +pi/2; finite nan -> nan nan; -inf +finite -> +inf +pi; +inf +finite -> +inf +0;
    -inf +inf -> +inf +3pi/4; +inf +inf -> +inf +pi/4; inf nan -> +inf nan; nan +inf -> +inf nan;
    nan finite -> nan nan; nan nan -> nan nan"""
_EXPONENTIAL = """finite +inf -> nan nan; finite nan -> nan nan; +inf +0 -> +inf +0; +inf finite!0 -> inf*cos inf*sin;
    +inf +inf -> ?inf nan; +inf nan -> ?inf nan; nan +0 -> nan +0; nan !0 -> nan nan"""

_COMPLEX = _rules(
    {
        "abs": "inf any -> +inf; any inf -> +inf; 0 any -> |b|; any 0 -> |a|; nan any -> nan; any nan -> nan",
        "acos": """0 +0 -> +pi/2 -0; 0 nan -> +pi/2 nan; finite +inf -> +pi/2 -inf; finite!0 nan -> nan nan;
            -inf +finite -> +pi -inf; +inf +finite -> +0 -inf; -inf +inf -> +3pi/4 -inf; +inf +inf -> +pi/4 -inf;
            inf nan -> nan ?inf; nan finite -> nan nan; nan +inf -> nan -inf; nan nan -> nan nan""",
        "acosh": """0 +0 -> +0 +pi/2; finite +inf -> +inf +pi/2; finite!0 nan -> nan nan; +0 nan -> nan ?pi/2;
            -inf +finite -> +inf +pi; +inf +finite -> +inf +0; -inf +inf -> +inf +3pi/4; +inf +inf -> +inf +pi/4;
            inf nan -> +inf nan; nan finite -> nan nan; nan +inf -> +inf nan; nan nan -> nan nan""",
        "asinh": """+0 +0 -> +0 +0; +finite +inf -> +inf +pi/2; finite nan -> nan nan; +inf +finite -> +inf +0;
            +inf +inf -> +inf +pi/4; nan +0 -> nan +0; nan finite!0 -> nan nan; nan +inf -> ?inf nan;
            nan nan -> nan nan""",
        "atanh": """+0 +0 -> +0 +0; +0 nan -> +0 nan; 1 +0 -> +inf +0; +finite +inf -> +0 +pi/2;
            finite!0 nan -> nan nan; +inf +finite -> +0 +pi/2; +inf +inf -> +0 +pi/2; +inf nan -> +0 nan;
            nan finite -> nan nan; nan +inf -> ?0 +pi/2; nan nan -> nan nan""",
        "conj": "any any -> a -b",
        "cosh": """+0 +0 -> 1 +0; +0 +inf -> nan ?0; +0 nan -> nan ?0; finite!0 +inf -> nan nan;
            finite!0 nan -> nan nan; +inf +0 -> +inf +0; +inf finite!0 -> inf*cos inf*sin; +inf +inf -> ?inf nan;
            +inf nan -> +inf nan; nan 0 -> nan ?0; nan finite!0 -> nan nan; nan nan -> nan nan""",
        "exp": f"0 +0 -> 1 +0; -inf finite -> 0*cos 0*sin; -inf +inf -> ?0 ?0; -inf nan -> ?0 ?0; {_EXPONENTIAL}",
        "expm1": f"0 +0 -> +0 +0; -inf finite -> -1 0*sin; -inf +inf -> -1 ?0; -inf nan -> -1 ?0; {_EXPONENTIAL}",
        "imag": "any any -> b",
        "isfinite": "finite finite -> true; any any -> false",
        "isinf": "inf any -> true; any inf -> true; any any -> false",
        "isnan": "nan any -> true; any nan -> true; any any -> false",
        "log": f"-0 +0 -> -inf +pi; +0 +0 -> -inf +0; {_LOGARITHM}",
        "log1p": f"-1 +0 -> -inf +0; {_LOGARITHM}",
        "negative": "any any -> -a -b",
        "positive": "any any -> a b",
        "real": "any any -> a",
        "round": "whole whole -> a b; nan whole -> nan b; whole nan -> a nan; nan nan -> nan nan",
        "sign": "0 0 -> +0 +0; nan any -> nan nan; any nan -> nan nan",
        "sinh": """+0 +0 -> +0 +0; +0 +inf -> ?0 nan; +0 nan -> ?0 nan; +finite +inf -> nan nan; +finite nan -> nan nan;
            +inf +0 -> +inf +0; +inf +finite -> inf*cos inf*sin; +inf +inf -> ?inf nan; +inf nan -> ?inf nan;
            nan +0 -> nan +0; nan finite!0 -> nan nan; nan nan -> nan nan""",
        "sqrt": """0 +0 -> +0 +0; any +inf -> +inf +inf; finite nan -> nan nan; -inf +finite -> +0 +inf;
            +inf +finite -> +inf +0; -inf nan -> nan ?inf; +inf nan -> +inf nan; nan finite -> nan nan;
            nan nan -> nan nan""",
        "square reciprocal": "nan nan -> nan nan",
        "tanh": """+0 +0 -> +0 +0; finite!0 +inf -> nan nan; +0 +inf -> +0 nan; finite!0 nan -> nan nan;
            +0 nan -> +0 nan; +inf +finite -> 1 +0; +inf +inf -> 1 ?0; +inf nan -> 1 ?0; nan +0 -> nan +0;
            nan !0 -> nan nan""",
    }
)

_PARITY = {"asinh": -1, "atanh": -1, "sinh": -1, "tanh": -1, "cosh": 1}
_ROTATED = {"asin": "asinh", "atan": "atanh", "sin": "sinh", "tan": "tanh", "cos": "cosh"}
_REBASED = {"log2": math.log(2), "log10": math.log(10)}
COMPLEX_UNARY = (*_COMPLEX, *_ROTATED, *_REBASED)


def complex_case(name, a, b):
    """The parts of `name(a + bj)`, by its own rules, its symmetries, or the function that defines it."""
    if name in _ROTATED:  # f(z) = -1j * fh(z * 1j), and cos(z) = cosh(z * 1j)
        parts = complex_case(_ROTATED[name], -b, a)
        return parts if parts is None or name == "cos" else [parts[1], -parts[0]]
    if name in _REBASED:
        parts = complex_case("log", a, b)
        return parts and [part._replace(value=part.value / _REBASED[name]) for part in parts]
    parts = _with_conjugate(name, a, b)
    if parts is None and name in _PARITY and (parts := _with_conjugate(name, -a, -b)) and _PARITY[name] < 0:
        return [-part for part in parts]
    return parts


def _with_conjugate(name, a, b):
    parts = look_up(_COMPLEX[name], a, b)
    if parts is None and (parts := look_up(_COMPLEX[name], a, -b)):
        return [parts[0], -parts[1]]
    return parts

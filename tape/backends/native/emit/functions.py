"""The commonest transcendental functions as vector code, so that they fuse with their neighbours.

Each reduces its argument to a short interval and sums a Taylor series there. The results are within a few
units in the last place, with NumPy's values at zeros, infinities, NaN and subnormal numbers.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import factorial, inf, log, nan, pi, sqrt
from typing import NamedTuple

import numpy as np

from tape.backends.native.emit.ir import Operand, Register

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254")
_PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944592")


class _Format(NamedTuple):
    scalar: type[np.float32] | type[np.float64]
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    sin_terms: int
    fitted_terms: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the low bits."""
        return 1.5 * 2.0**self.fraction_bits

    def pieces(self, number: Fraction, count: int) -> list[float]:
        """Floats whose sum is ever closer to ``number``."""
        result: list[float] = []
        for _ in range(count):
            result.append(float(self.scalar(float(number - sum(map(Fraction, result))))))
        return result


FORMATS = {
    "float": _Format(np.float32, "i32", 23, 127, 7, 4, 6, 11),
    "double": _Format(np.float64, "i64", 52, 1023, 13, 9, 10, 24),
}


def fma(a: Register, b: Operand, c: Operand) -> Register:
    """a * b + c, rounded once."""
    return a.intrinsic("fma", b, c)


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Horner's rule on pairs of terms, which halves the chain of dependent instructions."""
    pairs = [coefficients[i : i + 2] for i in range(0, len(coefficients), 2)]
    square = x * x
    result, *lower = [fma(x, pair[1], pair[0]) if pair[1:] else x.like(pair[0]) for pair in reversed(pairs)]
    for term in lower:
        result = fma(result, square, term)
    return result


def _bits(x: Register) -> Register:
    return x.convert("bitcast", FORMATS[x.element].integer)


def at_most(x: Register, limit: float) -> Register:
    """The smaller of the two, keeping NaN."""
    return (x > limit).select(limit, x)


def _at_least(x: Register, limit: float) -> Register:
    return (x < limit).select(limit, x)


def _power_of_two(n: Register, element: str) -> Register:
    form = FORMATS[element]
    return ((n + form.bias) << form.fraction_bits).convert("bitcast", element)


def _exp_parts(x: Register) -> tuple[Register, Register]:
    """An integer n and a small p with exp(x) = 2**n * (1 + p)."""
    form = FORMATS[x.element]
    shifted = fma(x, 1 / log(2), form.rounder)
    n, r = shifted - form.rounder, x
    for piece in form.pieces(_LN2, 2):
        r = fma(n, -piece, r)
    series = polynomial(r, [1 / factorial(k) for k in range(2, form.exp_terms + 1)])
    return _bits(shifted) - _bits(x.like(form.rounder)), fma(series, r * r, r)


def _exp_limit(x: Register) -> float:
    """Beyond this, exp has certainly overflowed or underflowed."""
    form = FORMATS[x.element]
    return (form.bias + form.fraction_bits + 2) * log(2)


def _scaled(x: Register, n: Register) -> Register:
    """x * 2**n in two steps, since 2**n itself may be out of range."""
    half = n >> 1
    return x * _power_of_two(half, x.element) * _power_of_two(n - half, x.element)


def exp(x: Register) -> Register:
    """e**x."""
    if x.lanes == 1:
        return x.intrinsic("exp")
    # Lanes that underflow are computed at zero: a subnormal intermediate is slow on many processors.
    vanishes = x < -_exp_limit(x)
    n, p = _exp_parts(vanishes.select(0, at_most(x, _exp_limit(x))))
    return vanishes.select(0, _scaled(p + 1, n))


def _moderate_expm1(x: Register) -> Register:
    n, p = _exp_parts(x)
    scale = _power_of_two(n, x.element)
    return fma(scale, p, scale - 1)


def expm1(x: Register) -> Register:
    """e**x - 1."""
    n, p = _exp_parts(_at_least(at_most(x, _exp_limit(x)), -50))
    scale = _power_of_two(n, x.element)
    result = (x > 50).select(_scaled(p + 1, n), fma(scale, p, scale - 1))
    return x.equals(0).select(x, result)


def tanh(x: Register) -> Register:
    """The hyperbolic tangent."""
    grown = _moderate_expm1(at_most(abs(x), 20) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def tanh_slope(x: Register) -> Register:
    """1 / cosh(x)**2, with its relative accuracy in the tails."""
    e = exp(abs(x) * -2)
    total = e + 1
    return e * 4 / (total * total)


def expit(x: Register) -> Register:
    """1 / (1 + e**-x)."""
    return x.like(1) / (exp(-x) + 1)


def _log(x: Register, correction: Register | None) -> Register:
    """log(x) + correction. With x = 2**n * (1 + f) and s = f / (2 + f), log(1 + f) is 2 atanh(s)."""
    form = FORMATS[x.element]
    tiny = x < 2.0 ** (1 - form.bias)
    bits = _bits(tiny.select(x * 2.0**form.fraction_bits, x))
    n = (bits - _bits(x.like(sqrt(0.5)))) >> form.fraction_bits
    f = (bits - (n << form.fraction_bits)).convert("bitcast", x.element) - 1
    count = n.convert("trunc", "i32").convert("sitofp", x.element)
    count = tiny.select(count - form.fraction_bits, count)
    s = f / (f + 2)
    z = s * s
    tail = fma(z, polynomial(z, [2 / (2 * k + 3) for k in range(form.log_terms)]), -f)
    high, low = form.pieces(_LN2, 2)
    small = fma(count, low, correction) if correction else count * low
    result = fma(count, high, fma(s, tail, small) + f)
    special = x.equals(0).select(-inf, (x < 0).select(nan, x))
    return ((x > 0) & (x < inf)).select(result, special)


def natural_log(x: Register) -> Register:
    """The natural logarithm."""
    return x.intrinsic("log") if x.lanes == 1 else _log(x, None)


def log1p(x: Register) -> Register:
    """log(1 + x)."""
    total = x + 1
    return x.equals(0).select(x, _log(total, (x - (total - 1)) / total))


def logaddexp(x: Register, y: Register) -> Register:
    """log(e**x + e**y)."""
    gap = x.equals(y).select(0, x - y)  # Equal infinities have no difference.
    return (x > y).select(x, y) + log1p(exp(-abs(gap)))


def sine_limit(x: Register) -> float:
    """The size up to which ``sine`` reduces its argument accurately."""
    return 2.0 ** (FORMATS[x.element].fraction_bits // 2 + 4)


def sine(x: Register, quarter_turns: int) -> Register:
    """sin(x), or with one quarter turn cos(x)."""
    form = FORMATS[x.element]
    shifted = fma(x, 1 / pi, 0.5) + form.rounder if quarter_turns else fma(x, 1 / pi, form.rounder)
    n, r = shifted - form.rounder, x
    if quarter_turns:
        n -= 0.5
    for piece in form.pieces(_PI, 3):
        r = fma(n, -piece, r)
    z = r * r
    series = polynomial(z, [(-1) ** k / factorial(2 * k + 1) for k in range(1, form.sin_terms + 1)])
    size = at_most(abs(fma(series, z * r, r)), 1)
    sign = _bits(shifted) << (x.bits - 1)
    result = (_bits(size.intrinsic("copysign", r)) ^ sign).convert("bitcast", x.element)
    return result if quarter_turns else x.equals(0).select(x, result)

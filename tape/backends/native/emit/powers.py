"""Powers, and logarithms to other bases.

They work on pairs of floats whose sum has twice the precision, and round once. So a result that a float can
hold, such as log10(1000) or 3.0 ** 4, is exact. A formula may also give the lanes that it does not cover.
"""

from fractions import Fraction
from math import inf, log

from tape.backends.native.emit.functions import (
    exp_curve,
    log1p,
    log_curve,
    log_parts,
    nearest_power,
    power_of_two,
    with_ends,
)
from tape.backends.native.emit.ir import Register
from tape.backends.native.emit.series import FORMATS, LN2, fma

type Pair = tuple[Register, Register]
LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976")
_MAX_CURVE = 0.1  # The part of a logarithm that has only single precision, times the exponent.


def _pair(number: Fraction, like: Register) -> Pair:
    high, low = FORMATS[like.element].pieces(number, 2)
    return like.like(high), like.like(low)


def _sum(larger: Register, smaller: Register) -> Pair:
    """Exact, also if ``larger`` is zero."""
    total = larger + smaller
    return total, (larger - total) + smaller


def _product(a: Pair, high: Register, low: Register | None = None) -> Pair:
    product = a[0] * high
    rest = fma(a[1], high, fma(a[0], high, -product))
    return product, fma(a[0], low, rest) if low else rest


def _log(x: Register) -> tuple[Pair, Register]:
    """The logarithm of a positive and finite x, and the part of it that comes from a polynomial."""
    n, f = log_parts(x)
    inverse = x.like(1) / (f + 2)
    s = f * inverse
    s_low, z = fma(-s, f, fma(s, -2, f)) * inverse, s * s
    curve, (whole, low) = s * z * log_curve(z), _product(_pair(LN2, x), n)
    high, rest = _sum(whole, s + s)
    high, last = _sum(high, curve)
    return (high, fma(s_low, fma(z, 2, 2), low + rest + last)), curve


def _exp(x: Pair) -> tuple[Register, Register]:
    """e**x, and whether that comes near the ends of the normal numbers."""
    (high, low), form = x, FORMATS[x[0].element]
    (n, exponent), pieces = nearest_power(high), form.pieces(LN2, 2)
    r, low = fma(n, -pieces[0], high), fma(n, -pieces[1], low)
    whole, rest = _sum(r.like(1), r)
    near = r + low
    result = whole + fma(exp_curve(near), near * near, rest + low)
    return result * power_of_two(exponent, high.element), ~(abs(high) < (form.bias - 2) * log(2))


def logarithm(log_of_base: Fraction, x: Register) -> Register:
    """The logarithm to a base."""
    high, low = _product(_log(x)[0], *_pair(1 / log_of_base, x))
    return with_ends(x, high + low)


def exp2(x: Register) -> tuple[Register, Register]:
    """2**x."""
    return _exp(_product(_pair(LN2, x), x))


def logaddexp2(x: Register, y: Register) -> tuple[Register, Register]:
    """log2(2**x + 2**y)."""
    share, is_extreme = exp2(-abs(x - y))
    return (x > y).select(x, y) + log1p(share) * (1 / log(2)), is_extreme


def exp10(x: Register) -> tuple[Register, Register]:
    """10**x."""
    return _exp(_product(_pair(LN10, x), x))


def cbrt(x: Register) -> Register:
    """The cube root."""
    root = _exp(_product(_log(abs(x))[0], *_pair(Fraction(1, 3), x)))[0]
    return (x.differs(0) & (abs(x) < inf)).select(root.intrinsic("copysign", x), x)


def power(x: Register, y: Register) -> tuple[Register, Register]:
    """x**y."""
    size, vanishes = abs(x), x.equals(0) & (y > 0)
    exponent, curve = _log(vanishes.select(1, size))
    result, is_extreme = _exp(_product(exponent, y))
    is_whole, is_even = (part.intrinsic("floor").equals(part) for part in (y, y * 0.5))
    result = vanishes.select(0, result)
    is_usual = ((x > 0) | (x < 0) & is_whole | vanishes) & (size < inf) & (abs(curve * y) < _MAX_CURVE)
    return (is_whole & ~is_even).select(result.intrinsic("copysign", x), result), is_extreme | ~is_usual

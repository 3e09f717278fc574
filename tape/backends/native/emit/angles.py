"""Hyperbolic functions, their inverses, and inverse trigonometric ones.

A formula may also give the lanes that it does not cover.
"""

from math import log, pi, sqrt

from tape.backends.native.emit.functions import log1p, moderate_expm1
from tape.backends.native.emit.ir import Register
from tape.backends.native.emit.series import FORMATS, economised, fma, polynomial

_TAN_OF_AN_EIGHTH = sqrt(2) - 1


def _arctan_coefficient(k: int) -> float:
    return (-1 if k % 2 == 0 else 1) / (2 * k + 3)


def _angle(y: Register, x: Register) -> Register:
    """The angle of a point, whose coordinates have a finite sum or a small ratio."""
    is_steep = abs(y) > abs(x)
    small, large = is_steep.select(abs(x), abs(y)), is_steep.select(abs(y), abs(x))
    turns = small > large * _TAN_OF_AN_EIGHTH
    t = turns.select(small - large, small) / turns.select(small + large, large.equals(0).select(1, large))
    series = economised(_arctan_coefficient, FORMATS[x.element].arctan_terms, _TAN_OF_AN_EIGHTH, 2)
    z = t * t
    angle = fma(polynomial(z, series), z * t, t) + turns.select(x.like(pi / 4), 0)
    angle = is_steep.select(x.like(pi / 2) - angle, angle)
    is_left = x.convert("bitcast", f"i{x.bits}") < 0
    return is_left.select(x.like(pi) - angle, angle).intrinsic("copysign", y)


def _beyond_squaring(x: Register) -> Register:
    return abs(x) > 2.0 ** (FORMATS[x.element].bias // 2 - 1)


def arctan2(y: Register, x: Register) -> tuple[Register, Register]:
    """The angle of the point (x, y)."""
    return _angle(y, x), _beyond_squaring(abs(x) + abs(y))


def arctan(x: Register) -> Register:
    """The inverse tangent."""
    return _angle(x, x.like(1))


def _other_side(x: Register) -> Register:
    return fma(-x, x, 1).intrinsic("sqrt")


def arcsin(x: Register) -> Register:
    """The inverse sine."""
    return _angle(x, _other_side(x))


def arccos(x: Register) -> Register:
    """The inverse cosine."""
    return _angle(_other_side(x), x)


def _growth(x: Register) -> tuple[Register, Register]:
    return moderate_expm1(abs(x)), abs(x) > (FORMATS[x.element].bias - 1) * log(2)


def sinh(x: Register) -> tuple[Register, Register]:
    """The hyperbolic sine."""
    e, is_large = _growth(x)
    return ((e + e / (e + 1)) * 0.5).intrinsic("copysign", x), is_large


def cosh(x: Register) -> tuple[Register, Register]:
    """The hyperbolic cosine."""
    e, is_large = _growth(x)
    return fma(e * 0.5, e / (e + 1), 1), is_large


def arcsinh(x: Register) -> tuple[Register, Register]:
    """The inverse hyperbolic sine."""
    grown = abs(x) + x * x / (fma(x, x, 1).intrinsic("sqrt") + 1)
    return log1p(grown).intrinsic("copysign", x), _beyond_squaring(x)


def arccosh(x: Register) -> tuple[Register, Register]:
    """The inverse hyperbolic cosine."""
    return log1p(x - 1 + fma(x, x, -1).intrinsic("sqrt")), _beyond_squaring(x) | (x < -0.5)


def arctanh(x: Register) -> Register:
    """The inverse hyperbolic tangent."""
    ratio = abs(x) / (x.like(1) - abs(x))
    return (log1p(ratio * 2) * 0.5).intrinsic("copysign", x)

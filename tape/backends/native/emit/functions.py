"""The commonest transcendental functions as vector code, so that they fuse with their neighbours.

Each reduces its argument to a short interval and sums a polynomial there. The results are within a few
units in the last place, with NumPy's values at zeros, infinities, NaN and subnormal numbers.
"""

from math import factorial, inf, log, nan, pi, sqrt

from tape.backends.native.emit.ir import Register
from tape.backends.native.emit.series import FORMATS, LN2, PI, economised, fma, polynomial

_LOG_RADIUS = 0.1716


def _bits(x: Register) -> Register:
    return x.convert("bitcast", FORMATS[x.element].integer)


def at_most(x: Register, limit: float) -> Register:
    """The smaller of the two, keeping NaN."""
    return (x > limit).select(limit, x)


def _at_least(x: Register, limit: float) -> Register:
    return (x < limit).select(limit, x)


def _shifted_right(bits: Register, count: int) -> Register:
    return bits.binary("lshr", count)  # AVX2 has no shift of 64 bits that keeps the sign.


def power_of_two(exponent: Register, element: str) -> Register:
    """The float whose biased exponent is in the low bits of an integer."""
    return (exponent << FORMATS[element].fraction_bits).convert("bitcast", element)


def nearest_power(x: Register, biases: int = 1) -> tuple[Register, Register]:
    """The n for which 2**n is nearest to e**x: as a float, and with so many biases in an integer's low bits."""
    form = FORMATS[x.element]
    rounder = form.rounder + biases * form.bias
    shifted = fma(x, 1 / log(2), rounder)
    return shifted - rounder, _bits(shifted)


def _exp_coefficient(k: int) -> float:
    return 1 / factorial(k + 2)


def exp_curve(r: Register) -> Register:
    """(e**r - 1 - r) / r**2, for r within half of log(2)."""
    return polynomial(r, economised(_exp_coefficient, FORMATS[r.element].exp_terms, 0.3466))


def _exp_parts(x: Register, biases: int) -> tuple[Register, Register]:
    """The bits of n, as ``nearest_power`` gives them, and a small p with exp(x) = 2**n * (1 + p)."""
    (n, exponent), r = nearest_power(x, biases), x
    for piece in FORMATS[x.element].pieces(LN2, 2):
        r = fma(n, -piece, r)
    return exponent, fma(exp_curve(r), r * r, r)


def _exp_limit(x: Register) -> float:
    """Beyond this, exp has certainly overflowed or underflowed."""
    form = FORMATS[x.element]
    return (form.bias + form.fraction_bits + 2) * log(2)


def _halves(exponent: Register, element: str) -> tuple[Register, Register]:
    """Two factors of 2**n, which itself may be out of range. The exponent has two biases."""
    half = _shifted_right(exponent, 1)
    return power_of_two(half, element), power_of_two(exponent - half, element)


def exp(x: Register) -> Register:
    """e**x."""
    if x.lanes == 1:
        return x.intrinsic("exp")
    # Lanes that underflow are computed at zero: a subnormal intermediate is slow on many processors.
    vanishes = x < -_exp_limit(x)
    exponent, p = _exp_parts(vanishes.select(0, at_most(x, _exp_limit(x))), 2)
    first, second = _halves(exponent, x.element)
    return vanishes.select(0, fma(p, first, first) * second)


def moderate_expm1(x: Register) -> Register:
    """e**x - 1, where e**x is a normal number."""
    exponent, p = _exp_parts(x, 1)
    scale = power_of_two(exponent, x.element)
    return fma(scale, p, scale - 1)


def expm1(x: Register) -> Register:
    """e**x - 1."""
    exponent, p = _exp_parts(_at_least(at_most(x, _exp_limit(x)), -50), 2)
    first, second = _halves(exponent, x.element)
    scale = first * second
    result = (x > 50).select(fma(p, first, first) * second, fma(scale, p, scale - 1))
    return x.equals(0).select(x, result)


def tanh(x: Register) -> Register:
    """The hyperbolic tangent."""
    grown = moderate_expm1(at_most(abs(x), 20) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def tanh_slope(x: Register) -> Register:
    """1 / cosh(x)**2, with its relative accuracy in the tails."""
    e = exp(abs(x) * -2)
    total = e + 1
    return e * 4 / (total * total)


def expit(x: Register) -> Register:
    """1 / (1 + e**-x)."""
    return x.like(1) / (exp(-x) + 1)


def log_parts(x: Register) -> tuple[Register, Register]:
    """A whole n and a small f with x = 2**n * (1 + f), for a positive and finite x."""
    form = FORMATS[x.element]
    tiny, low = x < 2.0 ** (1 - form.bias), _bits(x.like(sqrt(0.5)))
    bits = _bits(tiny.select(x * 2.0**form.fraction_bits, x)) + (_bits(x.like(1)) - low)
    f = ((bits & (1 << form.fraction_bits) - 1) + low).convert("bitcast", x.element) - 1
    biased = (_shifted_right(bits, form.fraction_bits) | _bits(x.like(form.rounder))).convert(
        "bitcast", x.element
    )
    offset = form.rounder + form.bias
    return biased - tiny.select(x.like(offset + form.fraction_bits), offset), f


def _log_coefficient(k: int) -> float:
    return 2 / (2 * k + 3)


def log_curve(z: Register) -> Register:
    """With s = f / (2 + f), log(1 + f) is 2 atanh(s). That is 2s + s**3 times this function of s**2."""
    return polynomial(z, economised(_log_coefficient, FORMATS[z.element].log_terms, _LOG_RADIUS, 2))


def with_ends(x: Register, logarithm: Register) -> Register:
    """A logarithm of x, put right where x is not positive and finite."""
    return (x < inf).select((x > 0).select(logarithm, x.equals(0).select(x.like(-inf), nan)), x)


def corrected_log(x: Register, correction: Register | None) -> Register:
    """log(x) + correction."""
    n, f = log_parts(x)
    s = f / (f + 2)
    z = s * s
    high, low = FORMATS[x.element].pieces(LN2, 2)
    small = fma(n, low, correction) if correction else n * low
    return with_ends(x, fma(n, high, fma(s, fma(z, log_curve(z), -f), small) + f))


def natural_log(x: Register) -> Register:
    """The natural logarithm."""
    return x.intrinsic("log") if x.lanes == 1 else corrected_log(x, None)


def log1p(x: Register) -> Register:
    """log(1 + x)."""
    total = x + 1
    return x.equals(0).select(x, corrected_log(total, (x - (total - 1)) / total))


def logaddexp(x: Register, y: Register) -> Register:
    """log(e**x + e**y)."""
    gap = x.equals(y).select(0, x - y)  # Equal infinities have no difference.
    return (x > y).select(x, y) + log1p(exp(-abs(gap)))


def sine(x: Register, quarter_turns: int) -> tuple[Register, Register]:
    """sin(x), or with one quarter turn cos(x); and whether x is too large to be reduced accurately."""
    form = FORMATS[x.element]
    shifted = fma(x, 1 / pi, 0.5) + form.rounder if quarter_turns else fma(x, 1 / pi, form.rounder)
    n, r = shifted - form.rounder, x
    if quarter_turns:
        n -= 0.5
    for piece in form.pieces(PI, 3):
        r = fma(n, -piece, r)
    z = r * r
    series = polynomial(z, [(-1) ** k / factorial(2 * k + 1) for k in range(1, form.sin_terms + 1)])
    size = at_most(abs(fma(series, z * r, r)), 1)
    sign = _bits(shifted) << (x.bits - 1)
    result = (_bits(size.intrinsic("copysign", r)) ^ sign).convert("bitcast", x.element)
    is_large = abs(x) > 2.0 ** (form.fraction_bits // 2 + 4)
    return result if quarter_turns else x.equals(0).select(x, result), is_large


def tan(x: Register) -> tuple[Register, Register]:
    """The tangent, with the lanes that ``sine`` does not cover."""
    rise, is_large = sine(x, 0)
    return rise / sine(x, 1)[0], is_large

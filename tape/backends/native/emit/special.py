"""SciPy's commonest special functions as vector code. Their polynomials are fitted on first use."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from math import factorial, inf, log, pi, sqrt
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
lazy from scipy.special import erfcx, zeta

from tape.backends.native.emit.functions import at_most, corrected_log, exp, log1p, natural_log
from tape.backends.native.emit.ir import Register
from tape.backends.native.emit.series import FORMATS, fit, fma, polynomial

_ERFC_CENTRE = 3.75


@cache
def _erfc_series(terms: int) -> list[float]:
    """A polynomial in q = (z - c) / (z + c) for (1 + 2z) exp(z**2) erfc(z), which varies little."""

    def smooth(q: Any) -> Any:
        z = _ERFC_CENTRE * (1 + q) / (1 - q)
        return (1 + 2 * z) * erfcx(z)

    return fit(smooth, terms)


def _erfcx(z: Register) -> Register:
    """exp(z**2) erfc(z), for z from zero to far beyond where erfc vanishes."""
    above, scale = z + _ERFC_CENTRE, fma(z, 2, 1)
    shared = z.like(1) / (above * scale)  # One division serves for two.
    series = polynomial((z - _ERFC_CENTRE) * scale * shared, _erfc_series(FORMATS[z.element].fitted_terms))
    return series * (above * shared)


def _gaussian(x: Register, square_scale: float) -> Register:
    """exp(-x**2 square_scale). The square's rounding error is corrected, as exp would magnify it."""
    size = at_most(abs(x), 60)
    part = size * -square_scale
    square = part * size
    gauss = exp(square)
    return fma(gauss, fma(part, size, -square), gauss)


def _erfc(x: Register, square_scale: float) -> Register:
    """erfc(|x| sqrt(square_scale))."""
    return _erfcx(at_most(abs(x), 60) * sqrt(square_scale)) * _gaussian(x, square_scale)


def erfc(x: Register) -> Register:
    """The complementary error function."""
    tail = _erfc(x, 1)
    return (x < 0).select(x.like(2) - tail, tail)


def erf(x: Register) -> Register:
    """The error function."""
    terms = range(FORMATS[x.element].erf_terms)
    series = polynomial(x * x, [(-1) ** k * 2 / (sqrt(pi) * factorial(k) * (2 * k + 1)) for k in terms])
    return (abs(x) < 0.6).select(x * series, (x.like(1) - _erfc(x, 1)).intrinsic("copysign", x))


def ndtr(x: Register) -> Register:
    """The standard normal distribution function."""
    tail = _erfc(x, 0.5) * 0.5
    return (x > 0).select(x.like(1) - tail, tail)


def log_ndtr(x: Register) -> tuple[Register, Register]:
    """The logarithm of ``ndtr``, and the lanes that this does not cover."""
    scaled, is_left = _erfcx(abs(x) * sqrt(0.5)) * 0.5, x < 0
    tail = -scaled * _gaussian(x, 0.5)
    total = tail + 1  # As in log1p, so that one logarithm serves both sides.
    logarithm = corrected_log(is_left.select(scaled, total), is_left.select(0, (tail - (total - 1)) / total))
    return is_left.select(fma(x * -0.5, x, logarithm), logarithm), abs(x) > 1e15


def log_expit(x: Register) -> Register:
    """The logarithm of 1 / (1 + e**-x)."""
    return (x < 0).select(x, -0.0) - log1p(exp(-abs(x)))


def logit(p: Register) -> tuple[Register, Register]:
    """log(p / (1 - p)), by log1p of the odds' distance from one; and the lanes that this does not cover."""
    size = log1p(abs(fma(p, 2, -1)) / (p < 0.5).select(p, p.like(1) - p))
    return (p < 0.5).select(-size, size), (p < 1e-30) | (p > 1)


def times(logarithm: Callable[[Register], Register], x: Register, y: Register) -> Register:
    """x * logarithm(y), which is zero if x is and y is a number."""
    return (x.equals(0) & y.equals(y)).select(0, x * logarithm(y))


def entr(x: Register) -> Register:
    """-x log(x)."""
    return (x < 0).select(-inf, times(natural_log, -x, x))


def rel_entr(x: Register, y: Register) -> tuple[Register, Register]:
    """x log(x / y), with the quotient's rounding error corrected; and the lanes that this does not cover."""
    ratio, vanishes = x / y, x.equals(0) & (y > 0)
    result = x * corrected_log(ratio, fma(-ratio, y, x) / x)
    is_usual = (x > 1e-25) & (ratio > 1e-30) & (ratio < 1e30)
    return vanishes.select(0, result), ~(is_usual | vanishes)


_STIRLING_FROM = 10
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_DIGAMMA_ROOT = Fraction("1.461632144968362341262659542325721328468196204")


@cache
def _gamma_series(terms: int, is_derivative: bool) -> list[float]:
    """A polynomial in 2x - 3 for gammaln or digamma between 1 and 2, with the zeros divided out."""

    # Taylor's series, since SciPy's own values lose digits near the zeros. The terms left out would only
    # reach the remainder of the division.
    k = np.arange(2, 60)
    series = Polynomial([0, 0, *((-0.5) ** k * zeta(k, 1.5) / k)])
    if is_derivative:
        return fit(series.deriv() * 4 // Polynomial([float(3 - 2 * _DIGAMMA_ROOT), 1]), terms)
    return fit(series * 4 // Polynomial([-1, 0, 1]), terms)


def _rising(x: Register) -> tuple[Register, Register, Register]:
    """For x = n + t: t, and the product (t + 1) ... (t + n - 1) with its derivative. Below 1 that is t."""
    t = x - x.intrinsic("floor")
    product, slope = (x < 1).select(x, 1), (x < 1).select(x.like(1), 0)
    for k in range(1, _STIRLING_FROM - 1):
        factor, is_past = t + k, x < k + 1
        slope = is_past.select(slope, fma(slope, factor, product))
        product = is_past.select(product, product * factor)
    return t, product, slope


def gammaln(x: Register) -> Register:
    """The logarithm of the gamma function, for positive x of moderate size."""
    (t, product, _), is_small, inverse = _rising(x), x < _STIRLING_FROM, x.like(1) / x
    logarithm = natural_log(is_small.select(product, x))
    core = t * (t - 1) * polynomial(fma(t, 2, -1), _gamma_series(FORMATS[x.element].fitted_terms, False))
    series = polynomial(inverse * inverse, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    large = fma(x - 0.5, logarithm - 1, fma(series, inverse, (log(2 * pi) - 1) / 2))
    return is_small.select(core + (x < 1).select(-logarithm, logarithm), large)


def digamma(x: Register) -> Register:
    """The derivative of ``gammaln``, for positive x of moderate size."""
    (t, product, slope), is_small, form = _rising(x), x < _STIRLING_FROM, FORMATS[x.element]
    ratio, (high, low) = (
        is_small.select(slope, 1) / is_small.select(product, x),
        form.pieces(_DIGAMMA_ROOT - 1, 2),
    )
    core = (t - high - low) * polynomial(fma(t, 2, -1), _gamma_series(form.fitted_terms, True))
    series = polynomial(ratio * ratio, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    large = natural_log(x) - ratio * fma(series, ratio, 0.5)
    return is_small.select(core + (x < 1).select(-ratio, ratio), large)

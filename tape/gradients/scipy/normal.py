"""Rules of the error functions and the normal distribution."""

import math

import numpy as np
from scipy import special as sp

from tape.gradients.rules import define
from tape.gradients.scipy.tools import fast, in_double, unless
from tape.ops.formulas import NORMAL_PEAK, gaussian, polynomial
from tape.tensors import Array

_ERF_PEAK = 2 / math.sqrt(math.pi)
_DOUBLE_FACTORIALS = (0, 1, 3, 15, 105, 945, 10395, 135135, 2027025)


def _far_along(x: Array) -> Array:
    """Where an asymptotic series takes over from a closed form that cancels."""
    return (np.real(x) > 15) & (np.real(x) > 2 * abs(np.imag(x))) if x.dtype.kind == "c" else x > 15


@in_double
def _erfcx_slope(x: Array) -> Array:
    far = (np.real(x) >= 0) & (abs(x) > 15)
    series = lambda: _ERF_PEAK * polynomial(-0.5 / x / x, _DOUBLE_FACTORIALS)
    return unless(far, series, 2 * x * fast(sp.erfcx)(x) - _ERF_PEAK)


@in_double
def _dawsn_slope(x: Array) -> Array:
    far = _far_along(x) | _far_along(-x)
    return unless(far, lambda: -polynomial(0.5 / x / x, _DOUBLE_FACTORIALS), 1 - 2 * x * sp.dawsn(x))


def _log_ndtr_slope(x: Array, out: Array) -> Array:
    """The density over the distribution function. Far to the left, the difference of their logs cancels."""
    square, far = np.square(x), -40 if np.finfo(x.dtype).bits > 32 else -8
    series = lambda: x * polynomial(1 / square, (-1, -1, 2, -10, 74))
    return unless(np.real(x) < far, series, NORMAL_PEAK * np.exp(-0.5 * square - out))


define(sp.erf, lambda g, x: g * _ERF_PEAK * gaussian(x, -1))
define(sp.erfc, lambda g, x: g * -_ERF_PEAK * gaussian(x, -1))
define(sp.erfi, lambda g, x: g * _ERF_PEAK * gaussian(x, 1))
define(sp.erfinv, lambda g, out: g / _ERF_PEAK * gaussian(out, 1))
define(sp.erfcinv, lambda g, out: g / -_ERF_PEAK * gaussian(out, 1))
define(sp.erfcx, lambda g, x: g * _erfcx_slope(x))
define(sp.wofz, lambda g, x: g * _erfcx_slope(x * -1j) * -1j)
define(sp.dawsn, lambda g, x: g * _dawsn_slope(x))

define(sp.ndtr, lambda g, x: g * NORMAL_PEAK * gaussian(x, -0.5))
define(sp.ndtri, lambda g, out: g / NORMAL_PEAK * gaussian(out, 0.5))
define(sp.log_ndtr, lambda g, x, out: g * _log_ndtr_slope(x, out))
define(sp.ndtri_exp, lambda g, out: g * (0.5 / NORMAL_PEAK) * sp.erfcx(out * -math.sqrt(0.5)))
define(
    sp.owens_t,
    lambda g, x, a: g * (-0.5 * NORMAL_PEAK) * gaussian(x, -0.5) * sp.erf(a * x * math.sqrt(0.5)),
    lambda g, x, a: g * gaussian(x * np.hypot(1, a), -0.5) / (2 * np.pi * (1 + a * a)),
)

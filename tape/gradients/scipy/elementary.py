"""Rules of the logistic, entropy, Box-Cox and exponential-integral functions, and a few others."""

import math
from typing import Any

import numpy as np
from scipy import special as sp

from tape import ops
from tape.gradients.partials import Masked
from tape.gradients.rules import Formula, define
from tape.gradients.scipy.tools import double, fast, in_double, no_gradient, unless
from tape.ops import special
from tape.ops.formulas import polynomial
from tape.tensors import Array

define(sp.expit, lambda g, x: g * 0.25 * ops.tanh_slope(0.5 * x))
define(sp.log_expit, lambda g, x: g * fast(sp.expit)(-x))
define(sp.logit, lambda g, x: g / (x * (1 - x)))


def _ratio(x: Array, y: Array) -> Array:
    """``x / y``, and 0 for 0 / 0: along ``x == 0`` these functions are constant."""
    return x / unless(np.equal(y, 0), lambda: y + (x == 0), y)


@in_double
def _log_ratio(x: Array, y: Array) -> Array:
    return np.where(abs(x - y) < y / 2, np.log1p((x - y) / y), np.log(x) - np.log(y))


define(sp.xlogy, lambda g, y: g * np.log(y), lambda g, x, y: g * _ratio(x, y))
define(sp.xlog1py, lambda g, y: g * np.log1p(y), lambda g, x, y: g * _ratio(x, 1 + y))
define(sp.entr, lambda g, x: -g * (1 + np.log(x)))
define(sp.rel_entr, lambda g, x, y: g * (1 + _log_ratio(x, y)), lambda g, x, y: -g * _ratio(x, y))
define(
    sp.kl_div,
    lambda g, x, y: g * _log_ratio(x, y),
    lambda g, x, y: g * np.where(x == y, 1 - _ratio(x, y), (y - x) / y),
)


@in_double
def _pseudo_huber_by_delta(delta: Array, x: Array) -> Array:
    length = np.hypot(delta, x)
    excess = x * (x / (length + delta))  # length - delta
    return excess * (excess / length)


define(
    sp.huber,
    lambda g, delta, x: Masked(g * (abs(x) - delta), abs(x) > delta),
    lambda g, delta, x: g * np.where(abs(x) > delta, delta * np.sign(x), x),
)
define(
    sp.pseudo_huber,
    lambda g, delta, x: g * _pseudo_huber_by_delta(delta, x),
    lambda g, delta, x: g * delta * _ratio(x, np.hypot(delta, x)),
)

_EXPREL_SLOPE = [(k + 1) / math.factorial(k + 2) for k in range(10)]


@in_double
def _exprel_slope(x: Array) -> Array:
    return unless(abs(x) < 0.1, lambda: polynomial(x, _EXPREL_SLOPE), (np.exp(x) - sp.exprel(x)) / x)


def _boxcox_by_power(log: Array, power: Array) -> Array:
    """The slope of ``(exp(power * log) - 1) / power``."""
    power = double(power)
    return np.where(log == -np.inf, 1 / power**2, log * log * _exprel_slope(power * log))


@in_double
def _inverse_boxcox_slope(x: Array, power: Array, by_power: bool = False) -> Array:
    value, less_one = sp.inv_boxcox(x, power), sp.inv_boxcox1p(x, power)
    by_x = value ** (1 - power)
    if not by_power:
        return by_x
    return -by_x * _boxcox_by_power(np.where(value < 0.5, np.log(value), np.log1p(less_one)), power)


define(sp.exprel, lambda g, x: g * _exprel_slope(x))
define(
    sp.boxcox,
    lambda g, x, y: g * x ** (double(y) - 1),
    lambda g, x, y: g * _boxcox_by_power(np.log(double(x)), y),
)
define(
    sp.boxcox1p,
    lambda g, x, y: g * (1 + double(x)) ** (double(y) - 1),
    lambda g, x, y: g * _boxcox_by_power(np.log1p(double(x)), y),
)
for _inverse in (sp.inv_boxcox, sp.inv_boxcox1p):
    define(
        _inverse,
        lambda g, x, y: g * _inverse_boxcox_slope(x, y),
        lambda g, x, y: g * _inverse_boxcox_slope(x, y, by_power=True),
    )


def _exp_over(x: Array) -> Array:
    """``exp(x) / x``, which is finite a little further than ``exp(x)`` is."""
    half = np.exp(0.5 * x)
    return half * (half / x)


def _expn(g: Array, v: Array, x: Array, out: Array) -> Array:
    return -g * np.where(v < 1, out + out / x, sp.expn(np.maximum(v, 1) - 1, x))


def _over_x(odd: Any, sign: int) -> Formula:
    """``odd(x) / x`` for sin or sinh, smooth through zero."""
    series = [sign**k / math.factorial(2 * k + 1) for k in range(6)]
    return lambda x: np.where(abs(x) < 0.1, polynomial(x * x, series), odd(x) / x)


def _of_outputs(*slopes: Formula) -> Formula:
    """The rule of a function with an output for each of ``slopes``."""
    return lambda g, x: sum(part * slope(x) for part, slope in zip(g, slopes) if part is not None)


def _airy(g: tuple[Array, ...], x: Array, out: tuple[Array, ...]) -> Array:
    ai, ai_slope, bi, bi_slope = out
    return sum(
        part * slope for part, slope in zip(g, (ai_slope, x * ai, bi_slope, x * bi)) if part is not None
    )


def _fresnel_angle(x: Array) -> Array:
    return np.pi / 2 * np.square(double(x))


define(sp.exp1, lambda g, x: g * _exp_over(-x))
define(sp.expi, lambda g, x: g * _exp_over(x))
define(sp.expn, no_gradient("expn", "its integer order"), _expn)
define(sp.sici, _of_outputs(_over_x(np.sin, -1), lambda x: np.cos(x) / x))
define(sp.shichi, _of_outputs(_over_x(np.sinh, 1), lambda x: np.cosh(x) / x))
define(sp.fresnel, _of_outputs(lambda x: np.sin(_fresnel_angle(x)), lambda x: np.cos(_fresnel_angle(x))))
define(sp.airy, _airy)

_SPENCE_SLOPE = [-1 / (k + 1) for k in range(9)]


def _spence(g: Array, x: Array) -> Array:
    gap = 1 - x
    return g * np.where(abs(gap) < 0.01, polynomial(gap, _SPENCE_SLOPE), np.log(x) / gap)


def _lambertw(g: Array, x: Array, out: Array) -> Array:
    return g * np.where(abs(out) < 1, np.exp(-out), out / x) / (1 + out)


define(sp.spence, _spence)
define(special.lambertw, _lambertw, no_gradient("lambertw", "the branch k"))
define(sp.wrightomega, lambda g, out: g * (out / (1 + out)))
define(sp.exp10, lambda g, out: g * math.log(10) * out)
define(sp.cosm1, lambda g, x: -g * np.sin(x))

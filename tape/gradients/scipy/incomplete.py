"""Rules of the incomplete gamma and beta functions, Student's t, and their inverses."""

import numpy as np
from scipy import special as sp

from tape.gradients.partials import Masked
from tape.gradients.rules import Formula, define
from tape.gradients.scipy.tools import double, in_double
from tape.ops import tails
from tape.ops.special import psi_difference
from tape.ops.tails import beta_log_density, gamma_log_density
from tape.tensors import Array

_FAR = -1e5  # below this log-probability, a series gives the hazard better than a difference of logs


def _gamma_score(a: Array, x: Array) -> tuple[Array, Array]:
    """Which side of ``x`` is the tail, and the slope by ``a`` of its log-probability."""
    at_end = (x == 0) | (x == np.inf)
    tail = tails.gamma_tail(a, np.where(at_end, 1, x))
    return tail.is_lower, np.where(at_end, 0, tail.scores[0])


def _beta_score(a: Array, b: Array, x: Array, y: Array, which: int) -> tuple[Array, Array]:
    at_end = (x == 0) | (y == 0)
    tail = tails.beta_tail(a, b, np.where(at_end, 0.5, x), np.where(at_end, 0.5, y))
    return tail.is_lower, np.where(at_end, 0, tail.scores[which])


def _on_side(is_tail: Array, score: Array, log_probability: Array) -> Array:
    """The slope of a log-probability, from the ``score`` of the tail on its own side or on the other."""
    return np.where(is_tail | (score == 0), score, -score * np.expm1(-log_probability))


@in_double
def _gamma_density(a: Array, x: Array) -> Array:
    return np.exp(gamma_log_density(a, x))


@in_double
def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return np.exp(beta_log_density(a, b, x, 1 - x))


@in_double
def _gammainc_by_shape(a: Array, x: Array) -> Array:
    is_lower, score = _gamma_score(a, x)
    return score * np.where(is_lower, sp.gammainc(a, x), -sp.gammaincc(a, x))


@in_double
def _betainc_by_shape(a: Array, b: Array, x: Array, which: int) -> Array:
    is_lower, score = _beta_score(a, b, x, 1 - x, which)
    return score * np.where(is_lower, sp.betainc(a, b, x), -sp.betaincc(a, b, x))


def _define_gamma(f: np.ufunc, inverse: np.ufunc, sign: int) -> None:
    define(
        f,
        lambda g, a, x: sign * g * _gammainc_by_shape(a, x),
        lambda g, a, x: sign * g * _gamma_density(a, x),
    )
    define(
        inverse,
        lambda g, a, out: Masked(-g * _gammainc_by_shape(a, out) / _gamma_density(a, out), out != 0),
        lambda g, a, out: sign * g / _gamma_density(a, out),
    )


def _define_beta(f: np.ufunc, inverse: np.ufunc, sign: int) -> None:
    def by_shape(which: int) -> Formula:
        return lambda g, a, b, x: sign * g * _betainc_by_shape(a, b, x, which=which)

    def inverse_by_shape(which: int) -> Formula:
        return lambda g, a, b, out: Masked(
            -g * _betainc_by_shape(a, b, out, which=which) / _beta_density(a, b, out), (out != 0) & (out != 1)
        )

    define(f, by_shape(0), by_shape(1), lambda g, a, b, x: sign * g * _beta_density(a, b, x))
    by_probability = lambda g, a, b, out: sign * g / _beta_density(a, b, out)
    define(inverse, inverse_by_shape(0), inverse_by_shape(1), by_probability)


_define_gamma(sp.gammainc, sp.gammaincinv, 1)
_define_gamma(sp.gammaincc, sp.gammainccinv, -1)
_define_beta(sp.betainc, sp.betaincinv, 1)
_define_beta(sp.betaincc, sp.betainccinv, -1)


def _log_gammainc_by_shape(g: Array, a: Array, x: Array, out: Array, upper: bool) -> Array:
    is_lower, score = _gamma_score(double(a), double(x))
    return g * _on_side(is_lower != upper, score, out)


def _log_gammainc_by_x(g: Array, a: Array, x: Array, out: Array, upper: bool) -> Array:
    hazard = np.exp(gamma_log_density(a, x) - out)
    return g * np.where(out < _FAR, (a - x) / x + 1 / (a - x), -hazard if upper else hazard)


def _log_betainc_by_shape(which: int) -> Formula:
    return lambda g, a, b, x, y, out: g * _on_side(*_beta_score(double(a), double(b), x, y, which), out)


def _beta_hazard(a: Array, b: Array, x: Array, y: Array, out: Array) -> Array:
    slope = a * y - b * x
    return np.where(out < _FAR, slope / (x * y) + (a + b) / slope, np.exp(beta_log_density(a, b, x, y) - out))


define(tails.log_gammainc, _log_gammainc_by_shape, _log_gammainc_by_x)
# Since y is 1 - x, either can carry the whole gradient. The smaller one does, because it cancels less.
define(
    tails.log_betainc,
    _log_betainc_by_shape(0),
    _log_betainc_by_shape(1),
    lambda g, a, b, x, y, out: Masked(g * _beta_hazard(a, b, x, y, out), np.logical_not(y < x)),
    lambda g, a, b, x, y, out: Masked(-g * _beta_hazard(a, b, x, y, out), y < x),
)


@in_double
def _t_density(df: Array, t: Array) -> Array:
    return np.exp(tails.t_log_density(df, t))


@in_double
def _stdtr_by_df(df: Array, t: Array) -> Array:
    """The probability beyond ``t`` is half of ``betainc(df / 2, 1 / 2, df / (df + t * t))``."""
    x, y = tails.t_as_beta(df, t)
    is_lower, score = _beta_score(df / 2, np.float64(0.5), x, y, 0)
    by_shape = score * np.where(is_lower, sp.betainc(df / 2, 0.5, x), -sp.betainc(0.5, df / 2, y))
    slope = -np.sign(t) / 4 * by_shape - t * _t_density(df, t) / (2 * df)
    # Near zero the two terms have opposite kinks, so take the first term of the series.
    linear = t * _t_density(df, 0) * (psi_difference(df / 2, np.float64(0.5)) - 1 / df) / 2
    return np.where(t * t < 1e-14 * np.minimum(df, 1), linear, np.where(np.isinf(t), 0, slope))


define(sp.stdtr, lambda g, df, x: g * _stdtr_by_df(df, x), lambda g, df, x: g * _t_density(df, x))
define(
    sp.stdtrit,
    lambda g, df, out: -g * _stdtr_by_df(df, out) / _t_density(df, out),
    lambda g, df, out: g / _t_density(df, out),
)

"""The logarithms of the incomplete gamma and beta functions, far beyond where they underflow.

SciPy gives neither these nor derivatives by the shape parameters. Both come from one quadrature: as a
function of ``log(x)`` or ``logit(x)`` the density is log-concave, so its integral from ``x`` away from
the mode suits a double-exponential rule. The rule is plain NumPy, and so can itself be differentiated.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special as sp

from tape.dispatch import Family, Op
from tape.ops.elementwise import stop_gradient, where
from tape.ops.special import psi_difference
from tape.tensors import Array

_T, _STEP = np.linspace(-3.6, 4.6, 64, retstep=True)  # beyond these, every term is below rounding
_LOG_NODES = _T - np.exp(-_T)
_RULE = np.stack([np.exp(_LOG_NODES), _LOG_NODES + np.log(_STEP * (1 + np.exp(-_T)))], axis=1)
_WORKING_SET = 1 << 15  # elements in one temporary array
_UNDERFLOW = 1e-290

Integrand = Callable[[Array], tuple[Array, ...]]


class Tail(NamedTuple):
    """The part of a distribution that lies beyond a point, on the side away from the mode."""

    is_lower: Array
    width: Array  # its probability, over the density of log(x) or logit(x) at the point
    scores: list[Array]  # the derivatives of the log of its probability, by each shape parameter


def _integrate(integrand: Integrand, rate: Array) -> tuple[Array, list[Array]]:
    """The integral over ``s > 0`` of a density that falls off at about ``rate``, and means under it.

    ``integrand(s)`` gives the log of the density, then the quantities to average. Nodes are on axis 0.
    """
    scale = 1 / stop_gradient(rate)
    totals: list[Array] = []
    for block in np.array_split(_RULE, min(len(_RULE), 1 + len(_RULE) * scale.size // _WORKING_SET)):
        nodes, log_weights = block.T.reshape(2, -1, *[1] * scale.ndim)
        exponent, *quantities = integrand(scale * nodes)
        weight = np.exp(exponent + log_weights)
        parts = [np.sum(weight, axis=0), *(np.sum(weight * q, axis=0) for q in quantities)]
        totals = [total + part for total, part in zip(totals, parts)] or parts
    return totals[0] * scale, [total / totals[0] for total in totals[1:]]


def gamma_tail(a: Array, x: Array) -> Tail:
    """The tail of a gamma distribution at a positive, finite ``x``.

    A lower tail is long if ``a`` is small, so it is first integrated by parts, which raises ``a`` by 1.
    """
    is_lower = x < a + 1
    outwards, raised = where(is_lower, -1.0, 1.0), a + is_lower

    def integrand(s: Array) -> tuple[Array, ...]:
        s = outwards * s
        return raised * s - x * np.expm1(s), s

    integral, (shift,) = _integrate(integrand, abs(raised - x) + np.sqrt(x) + 1)
    rest = x * integral
    score = np.log(x) - sp.psi(raised) + where(is_lower, rest / (1 + rest), 1) * shift
    return Tail(is_lower, where(is_lower, (1 + rest) / a, integral), [score])


def beta_tail(a: Array, b: Array, x: Array, y: Array) -> Tail:
    """The tail of a beta distribution at ``0 < x < 1``, where ``y`` is ``1 - x``."""
    is_lower = x * (b + 1) < y * (a + 1)

    def mirrored(p: Array, q: Array) -> tuple[Array, Array]:
        return where(is_lower, p, q), where(is_lower, q, p)

    width, scores = _lower_beta_tail(*mirrored(a, b), *mirrored(x, y))
    return Tail(is_lower, width, [*mirrored(*scores)])


def _lower_beta_tail(a: Array, b: Array, x: Array, y: Array) -> tuple[Array, list[Array]]:
    # The density has a form in x, which cancels when x is near 1, and an equal one in y.
    in_x = y > 0.1
    power, base, direction = where(in_x, a + 1, b), where(in_x, x, y), where(in_x, -1.0, 1.0)

    def integrand(s: Array) -> tuple[Array, ...]:
        s = direction * s
        growth = np.log1p(base * np.expm1(s))
        return power * s - (a + b + 1) * growth, s, growth

    rate = abs((a + 1) * y - b * x) + np.sqrt((a + b + 1) * x * y) + 1
    integral, (shift, growth) = _integrate(integrand, rate)
    rest = (a + b) * x * integral
    share, common = rest / (1 + rest), 1 / (a + b) - growth
    by_a = log_of(x, y) + psi_difference(a + 1, b - 1) + share * (common + where(in_x, shift, 0))
    by_b = log_of(y, x) + psi_difference(b, a) + share * (common + where(in_x, 0, shift))
    return (1 + rest) / a, [by_a, by_b]


def log_of(x: Array, y: Array) -> Array:
    """``log(x)``, where ``y`` is ``1 - x``."""
    return where(x < y, np.log(x), np.log1p(-y))


def gamma_log_density(a: Array, x: Array) -> Array:
    return where(x == np.inf, -np.inf, sp.xlogy(a - 1, x) - x - sp.gammaln(a))


def beta_log_density(a: Array, b: Array, x: Array, y: Array) -> Array:
    """The log-density at ``x``, where ``y`` is ``1 - x``."""
    in_x = x < y
    base = where(in_x, x, y)
    own, other = where(in_x, a, b), where(in_x, b, a)
    return sp.xlogy(own - 1, base) + sp.xlog1py(other - 1, -base) - sp.betaln(a, b)


def t_log_density(df: Array, t: Array) -> Array:
    df = np.minimum(df, 1e100)  # infinity stands for the normal distribution
    z = t / np.sqrt(df)
    spread = where(abs(z) > 1e100, 2 * np.log(abs(z)), np.log1p(z * z))
    return np.log(sp.poch(df / 2, 0.5) / np.sqrt(df * np.pi)) - (df + 1) / 2 * spread


def t_as_beta(df: Array, t: Array) -> tuple[Array, Array]:
    """``df / (df + t * t)``, which has a beta distribution, and one minus that."""
    return odds_as_probabilities(t * t / df)[::-1]


def odds_as_probabilities(odds: Array) -> tuple[Array, Array]:
    """``odds / (1 + odds)`` and one minus that, each to full precision."""
    against = 1 / (1 + odds)
    return where(odds > 1, 1 - against, odds * against), against


def _logarithm(
    probability: Callable[..., Any], rest: Callable[..., Any], far: Callable[..., Any], *inputs: Any
) -> Any:
    """The log of ``probability``: from the ``rest`` where it is near 1, by ``far`` where it underflows."""
    inputs = np.broadcast_arrays(*inputs)
    with np.errstate(all="ignore"):
        p = np.asarray(probability(*inputs))
        result = np.asarray(np.log(p))
        if (near := p > 0.9).any():
            result[near] = np.log1p(-rest(*(x[near] for x in inputs)))
        if (lost := p < _UNDERFLOW).any():
            found = far(*(x[lost] for x in inputs))
            result[lost] = where(np.isnan(found), result[lost], found)  # NaN at the end of the support
    return result[()]


def _log_gammainc(a: Any, x: Any, upper: bool) -> Any:
    far = lambda a, x: gamma_log_density(a, x) + np.log(x) + np.log(gamma_tail(a, x).width)
    sides = (sp.gammaincc, sp.gammainc) if upper else (sp.gammainc, sp.gammaincc)
    return _logarithm(*sides, far, a, x)


def _lower_beta(a: Any, b: Any, x: Any, y: Any) -> Any:
    """``betainc`` from whichever of ``x`` and ``1 - x`` is the more exact."""
    result, in_y = np.asarray(sp.betainc(a, b, x)), y < 0.01
    result[in_y] = sp.betaincc(b[in_y], a[in_y], y[in_y])
    return result


def _log_betainc(a: Any, b: Any, x: Any, y: Any) -> Any:
    def far(a: Any, b: Any, x: Any, y: Any) -> Any:
        return beta_log_density(a, b, x, y) + np.log(x * y) + np.log(beta_tail(a, b, x, y).width)

    return _logarithm(_lower_beta, lambda a, b, x, y: _lower_beta(b, a, y, x), far, a, b, x, y)


log_gammainc = Op("log_gammainc", _log_gammainc, Family.ELEMENTWISE, "a x")  # attribute: upper
log_betainc = Op("log_betainc", _log_betainc, Family.ELEMENTWISE, "a b x y")  # y is 1 - x

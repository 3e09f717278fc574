"""Rules of the gamma, beta, zeta and hypergeometric functions."""

import numpy as np
from scipy import special as sp

from tape.gradients.rules import define
from tape.gradients.scipy.tools import by_differences, fast, in_double, no_gradient
from tape.ops import special
from tape.ops.special import hurwitz_zeta, psi_difference, trigamma
from tape.tensors import Array

_psi_difference = in_double(psi_difference)


def _psi(g: Array, x: Array) -> Array:
    return g * (special.reflected_trigamma(x) if x.dtype.kind == "c" else trigamma(x))


@in_double
def _rgamma_slope(x: Array) -> Array:
    """By reflection on the left, where the usual formula multiplies a zero by a pole."""
    nearest = np.rint(np.real(x))
    angle, sign = np.pi * (x - nearest), 1 - 2 * (nearest % 2)
    left = sign * sp.gamma(1 - x) * (np.cos(angle) - np.sin(angle) * sp.psi(1 - x) / np.pi)
    return np.where(np.real(x) < 0.5, left, -sp.rgamma(x) * sp.psi(x))


def _poch_at_zero(a: Array, b: Array) -> Array:
    """The slope by ``a``, in a form that holds at the poles of ``gamma(a)``."""
    return sp.gamma(a + b) * (_rgamma_slope(a) + sp.rgamma(a) * sp.psi(a + b))


@in_double
def _binom_slope(n: Array, k: Array, by_k: bool) -> Array:
    """Where ``n - k + 1`` or ``k + 1`` is a pole of gamma, the value is zero but the slope is not."""
    value, rest = sp.binom(n, k), n - k + 1
    if not by_k:
        return np.where(
            value == 0, sp.rgamma(k + 1) * _poch_at_zero(rest, k), value * psi_difference(rest, k)
        )
    at_zero = sp.rgamma(rest) * _rgamma_slope(k + 1) - sp.rgamma(k + 1) * _rgamma_slope(rest)
    return np.where(value == 0, sp.gamma(n + 1) * at_zero, value * psi_difference(k + 1, n - 2 * k))


@in_double
def _hurwitz_by_exponent(s: Array, x: Array) -> Array:
    # The first term is taken exactly: at x = 1 it is all of the value and none of the slope.
    rest = by_differences(lambda s: hurwitz_zeta(s, x + 1), s, 1 + abs(np.log(x + 1)) + 10 / (s - 1))
    return rest - np.log(x) * x**-s


@in_double
def _riemann_slope(s: Array) -> Array:
    return by_differences(sp.zetac, s, 2 + np.log1p(abs(s)) + 10 / abs(s - 1))


define(sp.gamma, lambda g, x, out: g * out * sp.psi(x))
define(sp.gammaln, lambda g, x: g * fast(sp.psi)(x))
define(sp.loggamma, lambda g, x: g * fast(sp.psi)(x))
define(sp.rgamma, lambda g, x: g * _rgamma_slope(x))
define(sp.psi, _psi)
define(trigamma, lambda g, x: -2 * g * hurwitz_zeta(3.0, x))
define(
    psi_difference, lambda g, a, b: g * (trigamma(a + b) - trigamma(a)), lambda g, a, b: g * trigamma(a + b)
)

define(sp.betaln, lambda g, a, b: -g * _psi_difference(a, b), lambda g, a, b: -g * _psi_difference(b, a))
define(
    sp.beta,
    lambda g, a, b, out: -g * out * _psi_difference(a, b),
    lambda g, a, b, out: -g * out * _psi_difference(b, a),
)
define(
    sp.poch,
    lambda g, a, b, out: g * np.where(out == 0, _poch_at_zero(a, b), out * _psi_difference(a, b)),
    lambda g, a, b, out: g * out * sp.psi(a + b),
)
define(
    sp.binom,
    lambda g, a, b: g * _binom_slope(a, b, by_k=False),
    lambda g, a, b: g * _binom_slope(a, b, by_k=True),
)

define(
    hurwitz_zeta,
    lambda g, s, x: g * _hurwitz_by_exponent(s, x),
    lambda g, s, x: -g * s * hurwitz_zeta(s + 1, x),
)
define(special.riemann_zeta, lambda g, x: g * _riemann_slope(x))
define(sp.zetac, lambda g, x: g * _riemann_slope(x))

define(sp.hyp0f1, no_gradient("hyp0f1", "v"), lambda g, b, x: g * sp.hyp0f1(b + 1, x) / b)
define(
    sp.hyp1f1,
    *(no_gradient("hyp1f1", name) for name in "ab"),
    lambda g, a, b, x: g * a / b * sp.hyp1f1(a + 1, b + 1, x),
)
define(
    sp.hyperu,
    *(no_gradient("hyperu", name) for name in "ab"),
    lambda g, a, b, x: -g * a * sp.hyperu(a + 1, b + 1, x),
)
define(
    sp.hyp2f1,
    *(no_gradient("hyp2f1", name) for name in "abc"),
    lambda g, a, b, c, x: g * a * b / c * sp.hyp2f1(a + 1, b + 1, c + 1, x),
)
define(sp.ellipk, lambda g, x: g * (np.pi / 8) * sp.hyp2f1(0.5, 0.5, 2.0, x) / (1 - x))
define(sp.ellipe, lambda g, x: g * (-np.pi / 8) * sp.hyp2f1(0.5, 1.5, 2.0, x))

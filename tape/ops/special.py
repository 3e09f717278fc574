"""The ops of ``scipy.special``. This module imports SciPy, so it loads when first needed."""

from typing import Any

import numpy as np
from scipy import special as sp
from scipy.special import _ufuncs

from tape.backends import special_kernels
from tape.backends.cores import shared
from tape.dispatch import Family, Op
from tape.ops.elementwise import UFUNCS, ufunc_op
from tape.ops.formulas import polynomial


def _declare(names: str, inputs: str | None = None, **traits: Any) -> None:
    for name in names.split():
        op = ufunc_op(getattr(sp, name), inputs, **traits)
        op.eager = op.plain = shared(getattr(sp, name))


_declare("gamma gammaln loggamma rgamma psi zetac")
_declare("gammasgn", constant=True)
_declare("beta betaln poch binom", "a b")
_declare("gammainc gammaincc gammaincinv gammainccinv", "a x")
_declare("betainc betaincc betaincinv betainccinv", "a b x")
_declare("stdtr stdtrit", "df x")
_declare("erf erfc erfcx erfi erfinv erfcinv dawsn wofz ndtr log_ndtr ndtri ndtri_exp")
_declare("owens_t", "x a")
_declare("expit logit log_expit exp1 expi exprel spence exp10 cosm1 wrightomega ellipk ellipe")
_declare("xlogy xlog1py entr rel_entr kl_div boxcox boxcox1p inv_boxcox inv_boxcox1p")
_declare("huber pseudo_huber", "delta x")
_declare("j0 j1 y0 y1 i0 i1 k0 k1 i0e i1e k0e k1e")
_declare("jv yv iv kv jve yve ive kve yn kn hankel1 hankel2 hankel1e hankel2e expn", "v x")
_declare("hyp0f1", "b x")
_declare("hyp1f1 hyperu", "a b x")
_declare("hyp2f1", "a b c x")


for _ufunc, _kernel in special_kernels.VECTORISED.items():
    UFUNCS[_ufunc].eager = UFUNCS[_ufunc].plain = _kernel

hurwitz_zeta = ufunc_op(_ufuncs._zeta, "s x")
riemann_zeta = ufunc_op(_ufuncs._riemann_zeta)

# An elementwise op has one output, so these are stacks of scalar problems.
for _ufunc in (sp.sici, sp.shichi, sp.fresnel, sp.airy):
    UFUNCS[_ufunc] = Op(_ufunc.__name__, _ufunc, core_dims=(0,))

lambertw = Op("lambertw", sp.lambertw, Family.ELEMENTWISE, "x k")  # attribute: tol
SPHERICAL = {
    kind: Op(f"spherical_{kind}", getattr(sp, f"spherical_{kind}"), Family.ELEMENTWISE, "v x")
    for kind in ("jn", "yn", "in", "kn")
}


def spherical_slope(kind: str, v: Any, x: Any) -> Any:
    """The derivative of a spherical Bessel function, from the orders next to it."""
    op, (below, above) = SPHERICAL[kind], {"in": (1, 1), "kn": (-1, -1)}.get(kind, (1, -1))
    v = np.floor(v * 1.0)  # as SciPy reads the order
    return (below * v * op(np.maximum(v - 1, 0), x) + above * (v + 1) * op(v + 1, x)) / (2 * v + 1)


_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2 to B14
_GAUSS = ((0.5 - 0.15**0.5, 5 / 18), (0.5, 8 / 18), (0.5 + 0.15**0.5, 5 / 18))
_FAR = 10  # from here on, the series in those numbers is exact to rounding


def trigamma_series(x: Any) -> Any:
    """The derivative of ``psi`` where ``x.real > 0``, by recurrence and then an asymptotic series."""
    r = 1 / (x + _FAR)
    square = r * r
    total = r * (1 + 0.5 * r + polynomial(square, _BERNOULLI) * square)
    for k in range(_FAR):
        total = total + np.square(1 / (x + k))
    return total


def reflected_trigamma(x: Any) -> Any:
    """The derivative of ``psi`` anywhere."""
    left = np.real(x) < 0
    series = trigamma_series(np.where(left, 1 - x, x))
    angle = np.pi * (x - np.rint(np.real(x)))
    pole = np.where(abs(np.imag(x)) > 40, 0, np.square(np.pi / np.sin(angle)))
    return np.where(left, pole - series, series)


def _trigamma(x: Any) -> Any:
    if (x < 0).any():  # zeta would take one step for each unit below zero
        return reflected_trigamma(x)
    return sp.zeta(2.0, x) if x.size < 500 else trigamma_series(x)  # the series costs sixty calls


def _cancels(a: Any, b: Any) -> Any:
    return abs(b) < 1e-2 * a


def _integral(slope: Any, a: Any, b: Any) -> Any:
    """Of ``slope`` from ``a`` to a nearby ``a + b``, at Gauss's points."""
    return b * sum(weight * slope(a + b * point) for point, weight in _GAUSS)


def _psi_difference(a: Any, b: Any) -> Any:
    result, close = np.asarray(sp.psi(a + b) - sp.psi(a)), _cancels(a, b)
    if close.any():
        result[close] = _integral(_trigamma, *(np.broadcast_to(x, close.shape)[close] for x in (a, b)))
    return result[()]


trigamma = Op("trigamma", _trigamma, Family.ELEMENTWISE)
psi_difference = Op("psi_difference", _psi_difference, Family.ELEMENTWISE, "a b")  # psi(a + b) - psi(a)
trigamma.formula = reflected_trigamma
psi_difference.formula = lambda a, b: np.where(
    _cancels(a, b), _integral(trigamma_series, a, b), sp.psi(a + b) - sp.psi(a)
)

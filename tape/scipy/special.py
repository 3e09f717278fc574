"""A drop-in for ``scipy.special``. SciPy's own ufuncs take tensors too, though not inside lists.

>>> import numpy as np, tape
>>> from tape.scipy import special
>>> tape.grad(special.logsumexp)(np.log([1.0, 3.0]))
array([0.25, 0.75])
"""

import math
from typing import Any

import numpy as np
from scipy import special as _special

from tape import ops
from tape.errors import TapeValueError
from tape.numpy._arguments import as_array, as_inexact, axes_of
from tape.numpy._mirror import Function, mirrors
from tape.numpy._protocols import on_plain_values
from tape.numpy._ufuncs import Ufunc, version_of
from tape.ops import softmax as _softmax
from tape.ops import special as _ops
from tape.ops.softmax import finite, peak_of
from tape.scipy._forwarding import rest_of
from tape.tensors import Array

__all__ = list(_special.__all__)
__getattr__ = rest_of(_special, lambda f: Ufunc(f) if isinstance(f, np.ufunc) and version_of(f) else f)


@mirrors(_special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """``log(sum(b * exp(a)))``. Where every term is zero, the result is ``-inf`` with a zero gradient."""
    a = as_inexact(a)
    if b is None:
        a = a if a.ndim else a[None]
        axes = axes_of(axis, a.ndim)
        if not return_sign and a.dtype.kind != "c":
            return _softmax.logsumexp(a, axes=axes, keepdims=bool(keepdims))
        peak = peak_of(a, axes)
        terms = np.exp(a - finite(peak))
    else:
        b = np.asarray(b, a.dtype) if type(b) in (int, float) else as_inexact(b)
        a = ops.broadcast_to(a, shape=np.broadcast_shapes(a.shape, b.shape, (1,)))
        axes = axes_of(axis, a.ndim)
        peak = peak_of(ops.where(b == 0, -np.inf, a), axes)
        powers = np.exp(a - finite(peak))
        terms = ops.where((b == 0) & ~np.isfinite(powers), 0, b * powers)
    total = ops.sum(terms, axis=axes, keepdims=keepdims)
    peak = peak if keepdims else ops.reshape(peak, shape=total.shape)
    with np.errstate(all="ignore"):
        result = np.log((abs(total) if return_sign else total) + (peak == -np.inf)) + peak
    return (result, np.sign(total)) if return_sign else result


@mirrors(_special.softmax)
def softmax(x: Any, axis: Any = None) -> Array:
    x = as_inexact(x)
    return _softmax.softmax(x, axes=axes_of(axis, x.ndim))


@mirrors(_special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Array:
    x = as_inexact(x)
    return _softmax.log_softmax(x, axes=axes_of(axis, x.ndim))


@mirrors(_special.softplus)
def softplus(x: Any, **options: Any) -> Array:
    return np.logaddexp(0, as_array(x), **options)


@mirrors(_special.sinc)
def sinc(x: Any) -> Array:
    return np.sinc(as_array(x))


@mirrors(_special.polygamma)
def polygamma(n: Any, x: Any) -> Array:
    n, x = as_array(n), as_inexact(x)
    sign = 1.0 - 2.0 * ((n + 1) % 2)
    return np.where(
        n == 0, _special.psi(x), sign * _special.gamma(n + 1.0) * _special.zeta(n + 1.0 + (n == 0), x)
    )


@mirrors(_special.multigammaln)
def multigammaln(a: Any, d: int) -> Array:
    if np.ndim(d) or d != math.floor(d):
        raise TapeValueError(f"d should be a positive integer (the dimension), not {d!r}.")
    a = as_inexact(a)
    terms = _special.gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2)
    return np.where(a > (d - 1) / 2, np.sum(terms, axis=-1) + d * (d - 1) / 4 * math.log(math.pi), np.nan)[()]


@mirrors(_special.factorial)
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Array:
    if exact or extend != "zero":
        return on_plain_values(_special.factorial, "factorial with exact= or extend=", (n, exact, extend), {})
    n = as_inexact(n).astype(float)
    return np.where(n < 0, 0, _special.gamma(n + 1))[()]


@mirrors(_special.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Array:
    if exact:
        return on_plain_values(
            _special.comb, "comb(exact=True)", (N, k), {"exact": True, "repetition": repetition}
        )
    n, k = as_array(N), as_array(k)
    if repetition:
        return np.where((k == 0) & (n >= 0), 1, comb(n + k - 1, k))[()]
    return np.where((k <= n) & (k >= 0), _special.binom(n, k), 0)[()]


@mirrors(_special.lambertw)
def lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Array:
    return _ops.lambertw(z, k, tol=tol)


def _spherical(kind: str) -> Function:
    op = _ops.SPHERICAL[kind]

    def function(n: Any, z: Any, derivative: bool = False) -> Array:
        return _ops.spherical_slope(kind, as_array(n), as_inexact(z)) if derivative else op(n, z)

    return mirrors(op.kernel)(function)


spherical_jn, spherical_yn, spherical_in, spherical_kn = map(_spherical, ("jn", "yn", "in", "kn"))

"""A drop-in for ``scipy.special``. Its ufuncs are SciPy's own, which take tensors as they are.

>>> import numpy as np, tape
>>> from tape.scipy import special
>>> tape.grad(special.logsumexp)(np.log([1.0, 3.0]))
array([0.25, 0.75])
"""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import special as _special

from tape import ops
from tape.errors import TapeValueError
from tape.numpy._mirror import Function, forwarding, inexact, mirrors, shaped
from tape.numpy._protocols import on_plain_values
from tape.ops import special as _ops
from tape.tensors import Array

__all__ = list(_special.__all__)
__getattr__ = forwarding(_special)


def _axes(x: Array, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def _peak(x: Array, axes: tuple[int, ...]) -> Array:
    """The shift that keeps ``exp`` in range. It cancels from the result, so it needs no gradient."""
    x = ops.stop_gradient(x)
    if not x.size:
        return ops.sum(x, axis=axes, keepdims=True) - np.inf
    return ops.max(np.real(x) if x.dtype.kind == "c" else x, axis=axes, keepdims=True)


def _finite(x: Array) -> Array:
    return ops.where(np.isfinite(x), x, 0)


@mirrors(_special.logsumexp)
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    """``log(sum(b * exp(a)))``. Where every term is zero, the result is ``-inf`` with a zero gradient."""
    a = inexact(a)
    if b is None:
        a = a if a.ndim else a[None]
        axes = _axes(a, axis)
        peak = _peak(a, axes)
        terms = np.exp(a - _finite(peak))
    else:
        b = np.asarray(b, a.dtype) if type(b) in (int, float) else inexact(b)
        a = ops.broadcast_to(a, shape=np.broadcast_shapes(a.shape, b.shape, (1,)))
        axes = _axes(a, axis)
        peak = _peak(ops.where(b == 0, -np.inf, a), axes)
        powers = np.exp(a - _finite(peak))
        terms = ops.where((b == 0) & ~np.isfinite(powers), 0, b * powers)
    total = ops.sum(terms, axis=axes, keepdims=keepdims)
    peak = peak if keepdims else ops.reshape(peak, shape=total.shape)
    if b is None and not return_sign and a.dtype.kind != "c":
        return np.log(total + (peak == -np.inf)) + peak
    with np.errstate(all="ignore"):
        result = np.log((abs(total) if return_sign else total) + (peak == -np.inf)) + peak
    return (result, np.sign(total)) if return_sign else result


@mirrors(_special.softmax)
def softmax(x: Any, axis: Any = None) -> Array:
    x = inexact(x)
    axes = _axes(x, axis)
    terms = np.exp(x - _peak(x, axes))
    return terms * (1 / ops.sum(terms, axis=axes, keepdims=True))


@mirrors(_special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Array:
    x = inexact(x)
    axes = _axes(x, axis)
    shifted = x - _finite(_peak(x, axes))
    return shifted - np.log(ops.sum(np.exp(shifted), axis=axes, keepdims=True))


@mirrors(_special.softplus)
def softplus(x: Any, **options: Any) -> Array:
    return np.logaddexp(0, shaped(x), **options)


@mirrors(_special.sinc)
def sinc(x: Any) -> Array:
    return np.sinc(shaped(x))


@mirrors(_special.polygamma)
def polygamma(n: Any, x: Any) -> Array:
    n, x = shaped(n), inexact(x)
    sign = 1.0 - 2.0 * ((n + 1) % 2)
    return np.where(n == 0, _special.psi(x), sign * _special.gamma(n + 1.0) * _special.zeta(n + 1.0 + (n == 0), x))


@mirrors(_special.multigammaln)
def multigammaln(a: Any, d: int) -> Array:
    if not np.isscalar(d) or d != math.floor(d):
        raise TapeValueError(f"d should be a positive integer (the dimension), not {d!r}.")
    a = inexact(a)
    terms = _special.gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2)
    return np.where(a > (d - 1) / 2, np.sum(terms, axis=-1) + d * (d - 1) / 4 * math.log(math.pi), np.nan)[()]


@mirrors(_special.factorial)
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Array:
    if exact or extend != "zero":
        return on_plain_values(_special.factorial, "factorial with exact= or extend=", (n, exact, extend), {})
    n = inexact(n).astype(float)
    return np.where(n < 0, 0, _special.gamma(n + 1))[()]


@mirrors(_special.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Array:
    if exact:
        return on_plain_values(_special.comb, "comb(exact=True)", (N, k), {"exact": True, "repetition": repetition})
    n, k = shaped(N), shaped(k)
    if repetition:
        return np.where((k == 0) & (n >= 0), 1, comb(n + k - 1, k))[()]
    return np.where((k <= n) & (k >= 0), _special.binom(n, k), 0)[()]


@mirrors(_special.lambertw)
def lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Array:
    return _ops.lambertw(z, k, tol=tol)


def _spherical(kind: str) -> Function:
    op = _ops.SPHERICAL[kind]

    def function(n: Any, z: Any, derivative: bool = False) -> Array:
        n = shaped(n).astype(np.intp)
        return _ops.spherical_slope(kind, n, inexact(z)) if derivative else op(n, z)

    return mirrors(op.kernel)(function)


spherical_jn, spherical_yn, spherical_in, spherical_kn = map(_spherical, ("jn", "yn", "in", "kn"))

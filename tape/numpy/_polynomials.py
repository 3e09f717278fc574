"""NumPy's functions on polynomial coefficients."""

import operator
from typing import Any

import numpy as np

from tape import ops
from tape.errors import TapeTypeError, TapeValueError
from tape.numpy._arguments import as_array, as_dtype, as_inexact, common_dtype
from tape.numpy._calculus import convolve
from tape.numpy._protocols import implements
from tape.numpy._shapes import with_ndim
from tape.tensors import Array, Tensor, is_tracked


def _coefficients(p: Any) -> Array:
    return with_ndim(as_array(p), 1)


def _horner(coefficients: Any, x: Array) -> Array:
    value = np.zeros(x.shape, x.dtype)
    for place, coefficient in enumerate(coefficients):
        value = (value * x if place else value) + coefficient
    return value


implements(np.polyval)(lambda p, x: _horner(as_array(p), as_array(x)))


def _aligned(a1: Any, a2: Any) -> list[Array]:
    pair = _coefficients(a1), _coefficients(a2)
    return [np.pad(p, (max(map(len, pair)) - len(p), 0)) for p in pair]


implements(np.polyadd)(lambda a1, a2: np.add(*_aligned(a1, a2)))
implements(np.polysub)(lambda a1, a2: np.subtract(*_aligned(a1, a2)))


def _leading_zeros(p: Array) -> int:
    """How many coefficients NumPy would drop. A recorded one stays: zero or not, it has a gradient."""
    return 0 if isinstance(p, Tensor) and is_tracked(p) else int(np.sum(np.cumsum(p[:-1] != 0) == 0))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Array:
    return convolve(*(p[_leading_zeros(p) :] for p in map(_coefficients, (a1, a2))))


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> tuple[Array, Array]:
    rest, v = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    rest = as_dtype(rest, common_dtype(rest, v))
    quotient = []
    while len(rest) >= len(v):
        quotient.append(rest[0] / v[0])
        rest = np.concatenate([rest[1 : len(v)] - quotient[-1] * v[1:], rest[len(v) :]])
    zero = np.zeros(1, rest.dtype)
    rest = rest[_leading_zeros(ops.where(abs(rest) <= 1e-8, 0, rest)) :]
    return np.stack(quotient) if quotient else zero, rest if len(rest) else zero


def _order(m: Any) -> int:
    if int(m) < 0:
        raise TapeValueError("The order cannot be negative.")
    return int(m)


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Array:
    p = as_array(p)
    for _ in range(_order(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Array:
    p, m, k = as_array(p), _order(m), _coefficients(0.0 if k is None else k)
    if 1 != len(k) < m:
        raise TapeValueError(f"polyint needs one constant, or at least {m}.")
    for step in range(m):
        p = np.concatenate([p / np.arange(len(p), 0, -1), k if len(k) == 1 else k[step : step + 1]])
    return p


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Array:
    x = as_array(x)
    if x.ndim != 1:
        raise TapeValueError(f"vander takes a vector, not shape {x.shape}.")
    count = len(x) if N is None else operator.index(N)
    x = as_dtype(x, np.promote_types(x.dtype, int))
    powers = ops.where(np.arange(count) == 0, 1, x[:, None]).cumprod(1)
    return powers if increasing else powers[:, ::-1]


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    zeros = as_inexact(_coefficients(seq_of_zeros))
    if zeros.ndim == 2 and zeros.size and len(zeros) == zeros.shape[1]:
        return _characteristic(zeros)
    if zeros.ndim != 1:
        raise TapeValueError(f"poly takes a vector or a square matrix, not shape {zeros.shape}.")
    result = np.ones(1, zeros.dtype)
    for zero in zeros:
        result = np.pad(result, (0, 1)) - zero * np.pad(result, (1, 0))
    paired = zeros.dtype.kind == "c" and np.all(np.sort(zeros) == np.sort(zeros.conj()))
    return 1.0 if not zeros.size else ops.real(result) if paired else result


def _characteristic(matrix: Array) -> Array:
    """Berkowitz's recurrence. Unlike eigenvalues, it stays smooth where roots coincide."""
    result = one = np.ones(1, matrix.dtype)
    for k in range(len(matrix)):
        column, terms = matrix[:k, k], [one, -matrix[k, k : k + 1]]
        for _ in range(k):
            terms.append(-matrix[k : k + 1, :k] @ column)
            column = matrix[:k, :k] @ column
        result = convolve(np.concatenate(terms), result)[: k + 2]
    return result


@implements(np.roots)
def roots(p: Any) -> Array:
    p = as_inexact(_coefficients(p))
    if p.ndim != 1:
        raise TapeValueError(f"roots takes a vector, not shape {p.shape}.")
    p = np.trim_zeros(p, "f")
    if len(p) < 2:
        return np.zeros(0)
    kept = len(p) - _leading_zeros(p[::-1])
    companion = np.concatenate([-p[None, 1:kept] / p[0], np.eye(max(kept - 2, 0), kept - 1, dtype=p.dtype)])
    return np.pad(np.linalg.eigvals(companion[: kept - 1]), (0, len(p) - kept))


def scaled_fit(design: Array, y: Array, rcond: Any, w: Any) -> tuple[tuple[Any, ...], Array, Array]:
    """Least squares on columns of unit length: what ``full=True`` reports, those columns and their scales."""
    rcond = len(design) * np.finfo(design.dtype).eps if rcond is None else rcond
    if w is not None:
        design, y = (design.T * as_array(w)).T, (y.T * as_array(w)).T
    scale = np.linalg.norm(design, axis=0)
    scale = scale + (scale == 0)
    design = design / scale
    solution, *report = np.linalg.lstsq(design, y, rcond)
    return ((solution.T / scale).T, *report, rcond), design, scale


@implements(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, terms = as_array(x) + 0.0, as_array(y) + 0.0, _order(deg) + 1
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(y) != len(x):
        raise TapeTypeError(
            f"polyfit needs a row of y for each x, but the shapes are {x.shape} and {y.shape}."
        )
    report, design, scale = scaled_fit(vander(x, terms), y, rcond, w)
    solution, residuals, *_ = report
    if full or not cov:
        return report if full else solution
    if cov != "unscaled" and len(x) <= terms:
        raise TapeValueError("To scale the covariance, there must be more points than coefficients.")
    spread = np.linalg.inv(design.T @ design) / np.outer(scale, scale)
    factor = 1 if cov == "unscaled" else residuals / (len(x) - terms)
    return solution, (spread if y.ndim == 1 else spread[..., None]) * factor


def _series(x: Array, c: Array, outer: bool) -> Array:
    """Evaluate along the first axis of ``c``, lowest degree first."""
    return _horner((c.reshape(c.shape + (1,) * x.ndim) if outer else c)[::-1], x)


@implements(np.polynomial.polynomial.polyvalnd)
def polyvalnd(pts: Any, c: Any) -> Array:
    points, c = [*map(as_array, pts)], as_inexact(c)
    if len({x.shape for x in points}) != 1:
        raise TapeValueError(f"The coordinates must have one shape, not {[x.shape for x in points]}.")
    for place, x in enumerate(points):
        c = _series(x, with_ndim(c, 1), outer=not place)
    return c


def _polygrid2d(x: Any, y: Any, c: Any) -> Array:
    return _series(as_array(y), _series(as_array(x), as_inexact(c), True), True)


implements(np.polynomial.polynomial.polyval2d)(lambda x, y, c: polyvalnd((x, y), c))
implements(np.polynomial.polynomial.polygrid2d)(_polygrid2d)

"""Rules of matrix decompositions.

Where eigenvalues or singular values tie, the rules leave out the rotation within the tie. That is
right only if the tied vectors go unused, so whoever uses vectors passes them through ``eigenvectors``
or ``singular_vectors`` first: the public functions do, and so do the rules, for the next order.
"""

from typing import Any

import numpy as np

from tape import ops
from tape.backends.linalg_kernels import noise
from tape.gradients.rules import define
from tape.numpy._matrices import (
    adjoint,
    eigenvectors,
    epsilon,
    half_triangle,
    identity,
    singular_vectors,
    substitute,
)
from tape.ops import linalg
from tape.ops.formulas import conjugate
from tape.tensors import Array


def _plus(x: Array, y: Array) -> Array:
    """A sum in which ``None`` is zero."""
    return y if x is None else x if y is None else x + y


def _mirrored(x: Array) -> Array:
    return x + adjoint(x)


def _halved(x: Array, lower: bool = True) -> Array:
    """One triangle of ``x``, with half of its diagonal."""
    weights = half_triangle(x.shape[-1], x.dtype)
    return x * (weights if lower else weights.T)


def _reciprocal(x: Array, floor: Array) -> Array:
    """``1 / x``, and zero where ``x`` is no larger than ``floor``."""
    small = abs(x) <= floor
    return ~small / (x + small)


def _inverse_gaps(w: Array) -> Array:
    return _reciprocal(w[..., None, :] - w[..., :, None], noise(w)[..., None])


def _column_sums(x: Array) -> Array:
    return np.sum(x, axis=-2, keepdims=True)


def _keeping_real(turn: Array, v: Array, pivots: Array) -> Array:
    """The extra gradient of complex columns ``v`` whose phase LAPACK picks to keep the ``pivots`` real.

    ``turn`` is zero unless the result depends on the phase. A tiny pivot would only amplify its rounding.
    """
    pivot = _column_sums(ops.where(pivots, v, 0))
    return pivots * (np.imag(turn) * _reciprocal(pivot, epsilon(v) ** 0.5) * -1j)


def _row(v: Array, row: int) -> Any:
    return identity(v.shape[-2], bool)[row, :, None]


def _cholesky(g: Array, out: Array) -> Array:
    half_solved = substitute(out.mT, _halved(out.mT @ g), lower=False)
    return _halved(_mirrored(substitute(out.mT, adjoint(half_solved), lower=False)))


def _eigh(g: tuple[Array, Array], out: tuple[Array, Array], UPLO: str) -> Array:
    (by_w, by_v), w = g, out[0]
    v = eigenvectors(out[1], w)
    left = None if by_w is None else conjugate(v) * by_w[..., None, :]
    if by_v is not None:
        if v.dtype.kind == "c":
            by_v = by_v + _keeping_real(_column_sums(by_v * v), v, _row(v, 0 if UPLO == "L" else -1))
        left = _plus(left, conjugate(v) @ (_inverse_gaps(w) * (v.mT @ by_v)))
    return _halved(_mirrored(left @ v.mT), UPLO == "L")


def _eig(g: tuple[Array, Array], out: tuple[Array, Array]) -> Array:
    (by_w, by_v), w = g, out[0]
    v = eigenvectors(out[1], w)
    dual = linalg.inv(v).mT
    # The vectors of a defective eigenvalue are parallel to rounding, and it has no derivative.
    dual = dual * np.where(abs(dual) * epsilon(v) > 1e-2, np.nan, 1).astype(v.dtype)
    left = None if by_w is None else dual * by_w[..., None, :]
    if by_v is not None:
        stretch = _column_sums(by_v * v)
        largest = np.argmax(abs(v), axis=-2, keepdims=True) == np.arange(v.shape[-2])[:, None]
        by_v = by_v - conjugate(v) * np.real(stretch) + _keeping_real(stretch, v, largest)
        left = _plus(left, dual @ (_inverse_gaps(w) * (v.mT @ by_v)))
    return left @ v.mT


def _thin(by_q: Array, q: Array, k: int) -> tuple[Array, Array]:
    """Drop the columns after the first ``k``, which turn only so as to stay orthogonal to those."""
    if q.shape[-1] == k:
        return by_q, q
    if by_q is not None:
        by_q = by_q[..., :k] - conjugate(q[..., k:] @ (by_q[..., k:].mT @ q[..., :k]))
    return by_q, q[..., :k]


def _svd(g: tuple[Array, Array, Array], out: tuple[Array, Array, Array]) -> Array:
    (by_u, by_s, by_vh), (u, s, vh) = g, out
    by_u, u = _thin(by_u, u, s.shape[-1])
    by_v, v = _thin(None if by_vh is None else adjoint(by_vh), adjoint(vh), s.shape[-1])
    u, v = singular_vectors(u, s, v)
    result = None if by_s is None else (conjugate(u) * by_s[..., None, :]) @ v.mT
    if by_u is None and by_v is None:
        return result
    if u.dtype.kind == "c":
        turn = _plus(*(None if by is None else _column_sums(by * x) for by, x in ((by_u, u), (by_v, v))))
        if u.shape[-2] < v.shape[-2]:
            by_u = _plus(by_u, _keeping_real(turn, u, _row(u, 0)))
        else:
            by_v = _plus(by_v, _keeping_real(turn, v, _row(v, 0)))
    floor = noise(s)[..., None]
    weights = 0.5 * (_inverse_gaps(s) + _reciprocal(s[..., None, :] + s[..., :, None], floor))
    inverse = _reciprocal(s[..., None, :], floor)
    if by_u is not None:
        result = _plus(result, _turning(by_u, u, weights, inverse) @ v.mT)
    if by_v is not None:
        result = _plus(result, conjugate(u) @ adjoint(_turning(by_v, v, weights, inverse)))
    return result


def _turning(by_u: Array, u: Array, weights: Array, inverse: Array) -> Array:
    """The gradient of ``a @ v`` that comes from the left singular vectors."""
    overlap = u.mT @ by_u
    within = weights * (overlap - adjoint(overlap))
    if u.shape[-2] == u.shape[-1]:
        return conjugate(u) @ within
    return conjugate(u) @ (within - overlap * inverse) + by_u * inverse


def _qr(g: tuple[Array, Array], out: tuple[Array, Array]) -> Array:
    (by_q, by_r), (q, r) = g, out
    k = min(r.shape[-2:])
    by_q, q = _thin(by_q, q, k)
    if r.shape[-2] > k:
        by_r, r = None if by_r is None else by_r[..., :k, :], r[..., :k, :]
    if r.shape[-1] == k:
        return _tall_qr(by_q, by_r, q, r)
    # The columns beyond the square are q's coordinates of the same columns of the input.
    if by_r is None:
        by_r = np.zeros(r.shape, r.dtype)
    by_q = _plus(by_q, conjugate(q @ r[..., k:] @ by_r[..., k:].mT))
    parts = _tall_qr(by_q, by_r[..., :k], q, r[..., :k]), conjugate(q) @ by_r[..., k:]
    return ops.concatenate(*parts, axis=r.ndim - 1)


def _tall_qr(by_q: Array, by_r: Array, q: Array, r: Array) -> Array:
    mixed = _plus(None if by_r is None else r @ by_r.mT, None if by_q is None else -by_q.mT @ q)
    return substitute(r, _plus(by_q, conjugate(q @ _mirrored(_halved(mixed)))).mT, lower=False).mT


def _no_derivative(g: Array, condition: Array) -> Array:
    return g * ops.where(condition, g.dtype.type(np.nan), 1)


define(linalg.cholesky, _cholesky)
define(linalg.qr, _qr)
define(linalg.eig, _eig)
define(linalg.eigh, _eigh)
define(linalg.eigvalsh, lambda g, a, UPLO: _eigh((g, None), linalg.eigh(a, UPLO=UPLO), UPLO))
define(linalg.svd, _svd)
define(linalg.svdvals, lambda g, a: _svd((None, g, None), linalg.svd(a, full_matrices=False)))
define(linalg.no_derivative, _no_derivative, None)

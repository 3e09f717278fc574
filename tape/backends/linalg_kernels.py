"""NumPy kernels for the matrix ops that ``numpy.linalg`` lacks."""

import itertools
import math
import sys
from typing import Any

import numpy as np

_NOISE = 8  # roundings
BLOCK = 48
"""The order up to which a general solver is as quick as a triangular one."""


def solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    """``solve`` for a triangular ``a``, by halving.

    SciPy's routine runs on a second BLAS, whose threads compete with NumPy's for the cores.
    """
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = np.empty((*stack, *b.shape[-2:]), np.result_type(a, b, 1.0))
    x[...] = b
    _substitute(a, x, lower)
    return x


def _substitute(a: Any, x: Any, lower: bool) -> None:
    n = a.shape[-1]
    if n <= BLOCK:
        x[...] = np.linalg.inv(a) @ x if x.shape[-1] > n else np.linalg.solve(a, x)
        return
    first, second = (slice(n // 2), slice(n // 2, n))[:: 1 if lower else -1]
    _substitute(a[..., first, first], x[..., first, :], lower)
    x[..., second, :] -= a[..., second, first] @ x[..., first, :]
    _substitute(a[..., second, second], x[..., second, :], lower)


def noise(values: Any) -> Any:
    """How far rounding can move the eigenvalues or singular values along the last axis."""
    size = abs(values)
    return _NOISE * float(np.finfo(size.dtype).eps) * size.max(axis=-1, keepdims=True) if size.size else size


def repeated(values: Any) -> Any:
    if values.ndim == 1 and 0 < len(values) <= 32 and values.dtype == float:  # a few are quicker in Python
        ordered = sorted(values.tolist())
        limit = _NOISE * sys.float_info.epsilon * max(-ordered[0], ordered[-1])
        if all(b - a > limit for a, b in itertools.pairwise(ordered)):
            return np.zeros(len(values), bool)
    return repeated_by_pairs(values)


def repeated_by_pairs(values: Any) -> Any:
    return (abs(values[..., None, :] - values[..., :, None]) <= noise(values)[..., None]).sum(axis=-1) > 1


def expm(a: Any, *direction: Any) -> Any:
    """``expm`` of a whole stack by scaling and squaring, or by the product rule its derivative in a direction.

    Each halving costs a bit of precision, so this is for moderate norms.
    """

    def times(x: Any, y: Any) -> Any:
        product = x @ y[0]
        product[1:] += x[0] @ y[1:]
        return product

    halvings = max(int(np.frexp(np.linalg.matrix_norm(a, ord=1).max(initial=0) / 0.7)[1]), 0)
    pair = np.stack([a, *direction], dtype=np.result_type(a, *direction, float)) * 0.5**halvings
    square = times(pair, pair)
    cube, fourth = times(square, pair), times(square, square)
    total = fourth / math.factorial(16)
    for k in (12, 8, 4, 0):  # Taylor's series, four terms at a time
        for j, power in enumerate((pair, square, cube), k + 1):
            total += power * (1 / math.factorial(j))
        total[0] += np.eye(a.shape[-1]) / math.factorial(k)
        total = times(total, fourth) if k else total
    for _ in range(halvings):
        total = times(total, total)
    return total[-1].astype(np.result_type(a, *direction), copy=False)


def cofactor(a: Any, *directions: Any) -> Any:
    """The gradient of ``det(a)``, differentiated once more along each of ``directions``."""
    if not directions:
        with np.errstate(all="ignore"):
            det = np.linalg.det(a)[..., None, None]
            if (abs(det) >= np.finfo(det.dtype).tiny).all():
                result = det * np.linalg.inv(a).mT
                if np.isfinite(result).all():
                    return result
    return cofactor_by_svd(np, a, *directions)


def cofactor_by_svd(xp: Any, a: Any, *directions: Any) -> Any:
    """``cofactor`` in the array library ``xp``. It never divides, so it holds for a singular matrix.

    In the basis of the singular vectors, a derivative of order k is a sum over k distinct rows: the
    product of the other singular values, times a k by k determinant that mixes the directions.
    """
    finite = xp.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vh = xp.linalg.svd(xp.where(finite, a, 0))
    u_bar, v = u.conj(), vh.conj().mT
    turned = [u_bar.mT @ direction @ v for direction in directions]
    weights, eye = _products_without(xp, s, len(directions) + 1), xp.eye(s.shape[-1], dtype=s.dtype)
    rows, total = "abcdefghijklmnopqrstuvwxy"[: len(directions) + 1], 0
    for columns in itertools.permutations(rows):
        sign = math.prod(1 if i < j else -1 for i, j in itertools.combinations(columns, 2))
        pairs = [f"...{i}{j}" for i, j in zip(rows[1:], columns[1:])]
        distinct = columns[0] != "a"
        terms = ",".join([f"...{rows}", *pairs])
        part = xp.einsum(f"{terms}->...a{columns[0] if distinct else ''}", weights, *turned)
        total = total + sign * (part if distinct else part[..., None] * eye)
    phase = xp.linalg.det(u @ vh)[..., None, None]
    return xp.where(finite, phase * (u_bar @ total @ v.mT), xp.nan)


def _products_without(xp: Any, s: Any, count: int) -> Any:
    """For each tuple of ``count`` positions, the product of the rest of ``s``; 0 if a position repeats."""
    n = s.shape[-1]
    eye, distinct = np.eye(n, dtype=bool), np.ones(n, bool)
    for _ in range(count - 1):
        s = xp.where(eye, 1, s[..., None, :])
        distinct = distinct[..., :, None] & distinct[..., None, :] & ~eye
    one = xp.ones_like(s[..., :1])
    before = xp.cumprod(xp.concatenate([one, s[..., :-1]], axis=-1), axis=-1)
    after = xp.cumprod(xp.concatenate([one, s[..., :0:-1]], axis=-1), axis=-1)[..., ::-1]
    return xp.where(distinct, before * after, 0)

"""Gaussian elimination on a whole stack of tiny matrices at once.

LAPACK takes them one at a time, and spends most of that time on the call. Here the stack is the last
axis, so that each step of the elimination is one NumPy operation. Anything unusual is left to LAPACK.
"""

from typing import Any

import numpy as np

_LARGEST, _FEWEST = 4, 400


def _suits(a: Any) -> bool:
    return bool(
        a.ndim == 3
        and len(a) >= _FEWEST
        and 0 < a.shape[1] == a.shape[2] <= _LARGEST
        and a.dtype.char in "fd"
    )


def _eliminate(*blocks: Any) -> tuple[Any, Any]:
    """The rows of ``blocks`` side by side, made upper triangular, and whether the swaps were odd in number."""
    rows = np.concatenate([block.transpose(1, 2, 0) for block in blocks], axis=1, dtype=float)
    rows, odd = np.ascontiguousarray(rows), np.zeros(rows.shape[-1], bool)
    for k in range(len(rows) - 1):
        top = rows[k, k:]
        for other in rows[k + 1 :, k:]:
            swap = abs(other[0]) > abs(top[0])
            if swap.any():
                top[...], other[...] = np.where(swap, other, top), np.where(swap, top, other)
                odd ^= swap
        rows[k + 1 :, k + 1 :] -= (rows[k + 1 :, k] / top[0])[:, None] * top[1:]
    return rows, odd


def solve(a: Any, b: Any) -> Any:
    if _suits(a) and b.dtype == a.dtype and b.shape[:-1] == a.shape[:-1] and b.shape[-1] <= _LARGEST:
        n = a.shape[-1]
        with np.errstate(all="ignore"):
            rows = _eliminate(a, b)[0]
            x = rows[:, n:]
            for k in reversed(range(n)):
                x[k] /= rows[k, k]
                x[:k] -= rows[:k, k, None] * x[k]
        if x.size and np.isfinite(x).all():
            return x.transpose(2, 0, 1).astype(a.dtype, order="C")
    return np.linalg.solve(a, b)


def inv(a: Any) -> Any:
    return (
        solve(a, np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape))
        if _suits(a)
        else np.linalg.inv(a)
    )


def slogdet(a: Any) -> Any:
    if _suits(a):
        with np.errstate(all="ignore"):
            rows, odd = _eliminate(a)
            pivots = rows.diagonal().T
            log = np.log(abs(pivots)).sum(axis=0)
        if np.isfinite(log).all():
            odd ^= np.logical_xor.reduce(pivots < 0)
            return (1.0 - 2.0 * odd).astype(a.dtype), log.astype(a.dtype)
    return np.linalg.slogdet(a)

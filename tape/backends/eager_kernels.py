"""Faster equals of some kernels, for arrays large enough that NumPy's own loop is the cost."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.backends import numpy_kernels
from tape.graph import Index, fill_index

_LARGE = 512  # elements; below this, extra calls cost more than they save
_BLOCK = 16


def _vectorised(ufunc: np.ufunc, formula: Callable[[Any, Any], tuple[Any, Any]]) -> Callable[..., Any]:
    """``ufunc``, which NumPy computes one element at a time, by a formula that says where it is sound."""

    def kernel(x: Any, y: Any) -> Any:
        large = max(getattr(x, "size", 0), getattr(y, "size", 0)) >= _LARGE
        if not large or (dtype := np.result_type(x, y)).char not in "fd":
            return ufunc(x, y)
        with np.errstate(all="ignore"):
            result, sound = formula(np.asarray(x, dtype), np.asarray(y, dtype))
        return result if sound.all() else ufunc(x, y, out=result, where=~sound)

    return kernel


def _hypot(x: Any, y: Any) -> tuple[Any, Any]:
    total = np.square(x) + np.square(y)
    limits = np.finfo(total.dtype)
    sound = (total >= limits.tiny / limits.eps) & (total <= limits.max)
    return np.sqrt(total, total), sound


def _logaddexp(x: Any, y: Any) -> tuple[Any, Any]:
    top, rest = np.maximum(x, y), np.minimum(x, y)
    rest -= top
    top += np.log1p(np.exp(rest, rest), rest)
    return top, np.isfinite(top)


hypot, logaddexp = _vectorised(np.hypot, _hypot), _vectorised(np.logaddexp, _logaddexp)


def patch(condition: Any, x: Any, y: Any) -> Any:
    """``np.where`` for a condition that hardly ever holds. ``x`` is no larger than the other two."""
    if np.count_nonzero(condition) or not hasattr(y, "dtype") or np.result_type(x, y) != y.dtype:
        return np.where(condition, x, y)
    shape = np.broadcast(condition, y).shape
    return y if shape == y.shape else numpy_kernels.broadcast_to(y, shape)


def cumsum_in_blocks(x: Any, axis: int) -> Any:
    """``cumsum`` with other rounding. NumPy's waits for each addition; a triangular product does not."""
    length = x.shape[axis]
    if x.size < 16 * _LARGE or x.dtype.char not in "fd" or length < _BLOCK or axis != x.ndim - 1:
        return x.cumsum(axis)
    padded = np.empty((*x.shape[:-1], -(-length // _BLOCK) * _BLOCK), x.dtype)
    padded[..., :length], padded[..., length:] = x, 0
    blocks = padded.reshape(-1, _BLOCK)
    totals = (blocks @ np.ones(_BLOCK, x.dtype)).reshape(*x.shape[:-1], -1).cumsum(-1)
    if not np.isfinite(totals[..., -1]).all():  # the triangle's zeros would turn it into NaN
        return x.cumsum(axis)
    padded[..., _BLOCK::_BLOCK] += totals[..., :-1]
    return (blocks @ np.tri(_BLOCK, dtype=x.dtype).T).reshape(padded.shape)[..., :length]


def _flattened(x: Any, arrays: Sequence[Any], index: Index) -> tuple[Any, Any] | None:
    """``x`` with its indexed axes merged, and one index for several: NumPy handles that far faster."""
    if not 1 < len(arrays) == len(index) <= x.ndim or not x.flags.c_contiguous or not x.size:
        return None
    if math.prod(array.size for array in arrays) < _LARGE:
        return None
    flat = 0
    for array, length in zip(arrays, x.shape):
        if array.min() < 0 or array.max() >= length:
            return None
        flat = flat * length + array.astype(np.intp, copy=False)
    return x.reshape(-1, *x.shape[len(arrays) :]), flat


def getitem(x: Any, *arrays: Any, index: Index) -> Any:
    if not arrays:
        return x[index]
    merged = _flattened(x, arrays, index) if arrays[0].size > 1 else None
    return x[fill_index(index, arrays)] if merged is None else merged[0].take(merged[1], 0)


def add_at_in_place(x: Any, value: Any, *arrays: Any, index: Index) -> Any:
    merged = _flattened(x, arrays, index) if arrays else None
    if merged is None:
        return numpy_kernels.add_at_in_place(x, value, *arrays, index=index)
    numpy_kernels.add_at_in_place(merged[0], value, merged[1], index=index[:1])
    return x

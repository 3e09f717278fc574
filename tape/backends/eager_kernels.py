"""Faster equals of some kernels, for arrays large enough that NumPy's own loop is the cost."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.backends import numpy_kernels
from tape.graph import Index, fill_index

_LARGE = 512  # elements; below this, extra calls cost more than they save
_VERY_LARGE = 8192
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


def sums_to_the_end(x: Any, axis: int) -> Any:
    """``cumsum`` from the far end. NumPy's waits for each addition; a triangular product does not."""
    length = x.shape[axis]
    if x.size >= _VERY_LARGE and x.dtype.char in "fd" and length >= _BLOCK and axis == x.ndim - 1:
        padded = np.empty((*x.shape[:-1], -(-length // _BLOCK) * _BLOCK), x.dtype)
        padded[..., :length], padded[..., length:] = x, 0
        blocks = padded.reshape(-1, _BLOCK)
        totals = sums_to_the_end((blocks @ np.ones(_BLOCK, x.dtype)).reshape(*x.shape[:-1], -1), axis)
        if np.isfinite(totals[..., 0]).all():  # or else the triangle's zeros would turn into NaN
            padded[..., _BLOCK - 1 : -1 : _BLOCK] += totals[..., 1:]
            return (blocks @ np.tri(_BLOCK, dtype=x.dtype)).reshape(padded.shape)[..., :length]
    return flipped(flipped(x, axis).cumsum(axis), axis)


def flipped(x: Any, axis: int) -> Any:
    return x[(slice(None),) * axis + (slice(None, None, -1),)]


def _flattened(x: Any, arrays: Sequence[Any], index: Index) -> Any:
    """For an array of positions on every axis, the positions in the flat array, which NumPy handles faster."""
    if not len(arrays) == len(index) == x.ndim or not x.flags.c_contiguous:
        return None
    flat = None
    for array, length in zip(arrays, x.shape):
        array = np.asarray(array, np.intp)
        if not array.size or array.view(np.uintp).max() >= length:  # out of range, or negative
            return None
        flat = array if flat is None else flat * length + array
    return flat


def getitem(x: Any, *arrays: Any, index: Index) -> Any:
    if not arrays:
        return x[index]
    if numpy_kernels.picks_rows(x, arrays, index):
        return x.take(arrays[0], 0)  # which is up to three times as fast
    flat = _flattened(x, arrays, index) if len(arrays) > 1 and np.size(arrays[-1]) >= _VERY_LARGE else None
    return x[fill_index(index, arrays)] if flat is None else x.reshape(-1)[flat]


def add_at_in_place(x: Any, value: Any, *arrays: Any, index: Index) -> Any:
    flat = _flattened(x, arrays, index) if arrays and np.size(value) >= _LARGE else None
    if flat is None or value.shape != flat.shape:
        return numpy_kernels.add_at_in_place(x, value, *arrays, index=index)
    np.add.at(x.reshape(-1), flat.ravel(), value.ravel())
    return x

"""NumPy kernels for the core ops that are not a single NumPy function, or where that function is slow."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tape.graph import Index, fill_index

Axes = tuple[int, ...]
Shape = tuple[int, ...]

_BLAS_TYPES = (np.dtype(np.float32), np.dtype(np.float64))
# NumPy restarts its inner loop for each row, which dominates when there are many short rows.
_SHORT_ROW = 128
_MANY_ROWS = 16


def _split(x: Any, axis: Axes) -> tuple[int, int, int] | None:
    """``x`` as (before, reduced, after), if that is a view with many short rows."""
    if x.size < 256 or not 0 < len(axis) < x.ndim or axis[-1] - axis[0] >= len(axis):
        return None
    before, after = math.prod(x.shape[: axis[0]]), math.prod(x.shape[axis[-1] + 1 :])
    reduced = x.size // (before * after)
    row = reduced if after == 1 else after
    if row > _SHORT_ROW or x.size < _MANY_ROWS * row or not x.flags.c_contiguous:
        return None
    return before, reduced, after


@lru_cache(maxsize=1024)
def reduced_shape(shape: Shape, axis: Axes, keepdims: bool) -> Shape:
    """The shape that a reduction over ``axis`` leaves."""
    return tuple(1 if i in axis else n for i, n in enumerate(shape) if keepdims or i not in axis)


def sum_(x: Any, axis: Axes, keepdims: bool) -> Any:
    if x.dtype in _BLAS_TYPES and (split := _split(x, axis)):
        before, reduced, after = split
        ones = np.empty(reduced, x.dtype)
        ones.fill(1)
        total = x.reshape(before, reduced).dot(ones) if after == 1 else ones @ x.reshape(split)
        return total.reshape(reduced_shape(x.shape, axis, keepdims))
    return np.add.reduce(x, axis, keepdims=keepdims)


def reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    """The kernel that reduces with ``ufunc``."""

    def kernel(x: Any, axis: Axes, keepdims: bool) -> Any:
        if (split := _split(x, axis)) and split[2] == 1 and split[1] < split[0]:
            columns = x.reshape(split[:2]).T.copy()
            return ufunc.reduce(columns, 0).reshape(reduced_shape(x.shape, axis, keepdims))
        return ufunc.reduce(x, axis, keepdims=keepdims)

    return kernel


def astype(x: Any, dtype: np.dtype[Any]) -> Any:
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "cb" else x).astype(dtype)


def broadcast_to(x: Any, shape: Shape) -> Any:
    x = np.asarray(x)
    if x.size != 1 or x.ndim > len(shape):
        return np.broadcast_to(x, shape)
    view = np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))  # a fifth of np.broadcast_to's time
    view.setflags(write=False)
    return view


def stack(*arrays: Any, axis: int) -> Any:
    if axis == 0 and len({np.shape(a) for a in arrays}) == 1:
        return np.array(arrays)
    return np.stack(arrays, axis)


def tanh_slope(x: Any) -> Any:
    sech = 1 / np.cosh(x)
    sech *= sech
    return sech


def getitem(x: Any, *arrays: Any, index: Index) -> Any:
    return x[fill_index(index, arrays) if arrays else index]


def setitem_in_place(x: Any, value: Any, *arrays: Any, index: Index) -> Any:
    x[fill_index(index, arrays)] = value
    return x


def add_at_in_place(x: Any, value: Any, *arrays: Any, index: Index) -> Any:
    if arrays:
        # np.add.at reads out of bounds in NumPy 2.4 when it broadcasts values against a 1-D target.
        full = fill_index(index, arrays)
        np.add.at(x, full, np.broadcast_to(value, x[full].shape) if x.ndim == 1 and np.ndim(value) else value)
    else:
        x[index] += value
    return x


def on_a_copy(in_place: Callable[..., Any]) -> Callable[..., Any]:
    """The pure form of a kernel that overwrites its first input."""

    def kernel(x: Any, *inputs: Any, **attrs: Any) -> Any:
        return in_place(np.array(x, order="A"), *inputs, **attrs)

    return kernel

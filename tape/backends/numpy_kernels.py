"""NumPy kernels for the core ops that are not a single NumPy function, or where that function is slow."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tape.errors import translate
from tape.graph import Index, fill_index

Axes = tuple[int, ...]
Shape = tuple[int, ...]

_BITS: dict[Any, Any] = {np.dtype(np.float32): np.dtype(np.int32), np.dtype(np.float64): np.dtype(np.int64)}
_add_up: Any = np.add.reduce
# NumPy restarts its inner loop for each row, which dominates when there are many short rows.
_SHORT_ROW = 128
_MANY_ROWS = 16


@lru_cache(maxsize=1024)
def reduced_shape(shape: Shape, axis: Axes, keepdims: bool) -> Shape:
    """The shape that a reduction over ``axis`` leaves."""
    return tuple(1 if i in axis else n for i, n in enumerate(shape) if keepdims or i not in axis)


@lru_cache(maxsize=1024)
def _split(shape: Shape, axis: Axes, keepdims: bool) -> tuple[int, int, int, Shape] | None:
    """An array as (before, reduced, after), with the result's shape, if it has many short rows."""
    size = math.prod(shape)
    if size < 128 or not 0 < len(axis) < len(shape) or axis[-1] - axis[0] >= len(axis):
        return None
    before, after = math.prod(shape[: axis[0]]), math.prod(shape[axis[-1] + 1 :])
    reduced = size // (before * after)
    row = reduced if after == 1 else after
    if size < _MANY_ROWS * row or (row > _SHORT_ROW and after == 1) or row > 8 * _SHORT_ROW:
        return None
    return before, reduced, after, reduced_shape(shape, axis, keepdims)


@lru_cache(maxsize=64)
def _short_ones(length: int, dtype: np.dtype[Any]) -> Any:
    return np.ones(length, dtype)


def sum_(x: Any, axis: Axes, keepdims: bool) -> Any:
    if len(axis) == x.ndim and not keepdims and x.dtype in _BITS:
        return _add_up(x, None)
    split = _split(x.shape, axis, keepdims)
    if x.dtype.kind == "b" and x.size > 256:  # counting
        if len(axis) == x.ndim:
            return np.full(reduced_shape(x.shape, axis, keepdims), np.count_nonzero(x), np.int_)[()]
        if split is not None and split[1] < 2**24:
            return sum_(x.astype(np.float32), axis, keepdims).astype(np.int_)
    if split is None or x.dtype not in _BITS or not x.flags.c_contiguous:
        return _add_up(x, axis, None, None, keepdims)
    before, reduced, after, shape = split
    ones = _short_ones(reduced, x.dtype) if reduced <= 4096 else np.ones(reduced, x.dtype)
    if after == 1:
        total = x.reshape(before, reduced).dot(ones)
    else:
        total = ones.dot(x.reshape(reduced, after)) if before == 1 else ones @ x.reshape(split[:3])
    return total if total.shape == shape else total.reshape(shape)


def reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    """The kernel that reduces with ``ufunc``."""
    find = {"maximum": "argmax", "minimum": "argmin"}.get(ufunc.__name__)

    def kernel(x: Any, axis: Axes, keepdims: bool) -> Any:
        split = _split(x.shape, axis, keepdims)
        if split is None or split[2] > 1 or split[1] > split[0] or not x.flags.c_contiguous:
            return ufunc.reduce(x, axis, keepdims=keepdims)
        rows = x.reshape(split[:2])
        if find and split[1] >= 32 and x.dtype in _BITS:
            return rows[np.arange(len(rows)), getattr(rows, find)(1)].reshape(split[3])
        return ufunc.reduce(rows.T.copy(), 0).reshape(split[3])

    return kernel


def where(condition: Any, x: Any, y: Any) -> Any:
    """``np.where`` branches on each element. Against zero, multiplying the bits is exact and far faster."""
    if type(condition) is np.ndarray and condition.size >= 1024 and condition.dtype == bool:
        for value, other in ((x, y), (y, x)):
            if type(other) is int and other == 0 and getattr(value, "dtype", None) in _BITS:
                kept = condition if value is x else ~condition
                return (value.view(_BITS[value.dtype]) * kept).view(value.dtype)
    return np.where(condition, x, y)


def matmul(x: Any, y: Any) -> Any:
    """``np.matmul`` by the quickest route: ``dot`` starts sooner, and one product beats a stack of them."""
    if type(x) is np.ndarray is type(y) and 0 < y.ndim <= 2 and x.ndim and x.shape[-1] == len(y):
        if x.ndim <= 2:
            return x.dot(y) if x.size + y.size < 4096 else np.matmul(x, y)
        if x.flags.c_contiguous and x.size:
            return np.matmul(x.reshape(-1, len(y)), y).reshape(x.shape[:-1] + y.shape[1:])
    return np.matmul(x, y)


def astype(x: Any, dtype: np.dtype[Any]) -> Any:
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "cb" else x).astype(dtype)


def broadcast_to(x: Any, shape: Shape) -> Any:
    x = np.asarray(x)
    if x.size != 1 or x.ndim > len(shape):
        return np.broadcast_to(x, shape)
    view = np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))  # a fifth of np.broadcast_to's time
    view.setflags(write=False)
    return view


def compact(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The least part of ``array`` that broadcasts back to it."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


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


def picks_rows(x: Any, arrays: Sequence[Any], index: Index) -> bool:
    """Whether an index with ``arrays`` takes whole rows of a dense table, as ``take`` would lay them out."""
    rows = arrays[0]
    if len(index) > 1 or type(rows) is not np.ndarray or not (rows.ndim == 1 or rows.flags.c_contiguous):
        return False
    return bool(rows.ndim and x.ndim > 1 and x.size and x.flags.c_contiguous)


def add_at_in_place(x: Any, value: Any, *arrays: Any, index: Index) -> Any:
    if not arrays:
        if type(part := x[index]) is np.ndarray:
            np.add(part, value, part, casting="unsafe")
        else:
            x[index] = part + value
        return x
    full = fill_index(index, arrays)
    if not picks_rows(x, arrays, index):
        shape = x[full].shape  # which checks the indices before anything is written
        # Left to broadcast the values itself, np.add.at reads out of bounds in NumPy 2.4.
        np.add.at(x, full, np.broadcast_to(value, shape) if np.ndim(value) else value)
        return x
    # np.add.at is fast only on one dimension, and not needed unless a row repeats.
    picked, rows = x.take(arrays[0], 0), arrays[0].astype(np.intp, copy=False)
    if rows.size <= len(x) and ((ordered := np.sort(rows % len(x), axis=None))[1:] != ordered[:-1]).all():
        x[full] = picked + value
    else:
        width = x.size // len(x)
        flat = rows[..., None] * width + np.arange(width)
        np.add.at(x.reshape(-1), flat.ravel(), np.broadcast_to(value, picked.shape).ravel())
    return x


def on_a_copy(in_place: Callable[..., Any]) -> Callable[..., Any]:
    """The pure form of a kernel that overwrites its first input."""

    def kernel(x: Any, *inputs: Any, **attrs: Any) -> Any:
        return in_place(np.array(x, order="A"), *inputs, **attrs)

    return kernel


def draw(seed: Any, *parameters: Any, method: str, size: Any) -> Any:
    """A sample from one of the distributions of NumPy's generator."""
    try:
        return getattr(np.random.default_rng(seed), method)(*parameters, size=size)
    except ValueError as error:
        raise translate(error, method) from None

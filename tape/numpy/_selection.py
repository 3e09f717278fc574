"""Functions that read, write, drop and insert elements at given positions."""

import math
import operator
from typing import Any

import numpy as np

from tape import ops, views
from tape.creation import as_tensor
from tape.dispatch import as_operand
from tape.errors import TapeIndexError, TapeTypeError, TapeValueError
from tape.graph import Slot
from tape.numpy._arguments import (
    along,
    as_array,
    as_dtype,
    as_mask,
    axis_of,
    common_dtype,
    on_axis,
    plain,
    reject,
    shape_of,
)
from tape.numpy._indexing import getitem
from tape.numpy._protocols import constant, deliver, implements, store
from tape.numpy._shapes import diagonal, flat, flat_or_axis, with_ndim
from tape.tensors import Array, Tensor


def _positions(indices: Any, length: int, mode: str) -> Array:
    """``indices`` as integers, with those out of range dealt with as ``mode`` says."""
    given = as_array(indices)
    if given.dtype.kind not in "biu" and hasattr(indices, "dtype"):
        raise TapeTypeError(f"Indices must be integers, not {given.dtype}.")
    if mode not in ("raise", "wrap", "clip"):
        raise TapeValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    given = as_dtype(given, np.intp)
    return given if mode == "raise" else given % length if mode == "wrap" else given.clip(0, length - 1)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Array = None, mode: str = "raise") -> Array:
    a, axis = flat_or_axis(a, axis)
    positions = _positions(indices, a.shape[axis], mode)
    result = getitem(a, along(axis, positions))
    return deliver(result if positions.shape else ops.copy(result), out)


def _index_along(a: Array, indices: Any, axis: int) -> tuple[Array, ...]:
    indices = as_array(indices)
    if indices.dtype.kind not in "iu":
        raise TapeIndexError(f"Indices must be integers, not {indices.dtype}.")
    if indices.ndim != a.ndim:
        raise TapeValueError(f"Indices of shape {indices.shape} need as many axes as shape {a.shape} has.")
    return tuple(indices if i == axis else on_axis(np.arange(n), i, a.ndim) for i, n in enumerate(a.shape))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    arr, axis = flat_or_axis(arr, axis)
    return ops.getitem(arr, *_index_along(arr, indices, axis), index=(Slot.ARRAY,) * arr.ndim)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Array = None) -> Array:
    condition = as_array(condition)
    if condition.ndim != 1:
        raise TapeValueError(f"The condition of compress must be a vector, not of shape {condition.shape}.")
    return take(a, ops.nonzero(condition), axis, out)


implements(np.extract)(lambda condition, arr: compress(flat(condition), arr))


@implements(np.choose)
def choose(a: Any, choices: Any, out: Array = None, mode: str = "raise") -> Array:
    options = [*map(as_operand, choices)]
    dtype = common_dtype(*options)
    positions = _positions(a, len(options), mode)
    reject(
        (positions < 0) | (positions >= len(options)), f"choose takes entries from 0 to {len(options) - 1}."
    )
    positions, *arrays = np.broadcast_arrays(positions, *(as_dtype(as_array(x), dtype) for x in options))
    return deliver(take_along_axis(np.stack(arrays), positions[None], 0)[0], out)


def write(target: Array, index: Any, value: Any) -> None:
    """``target[index] = value``. An ndarray takes it unless that would lose a gradient."""
    if not isinstance(target, Tensor | np.ndarray):
        raise TapeTypeError(f"Can only write into an array, not a {type(target).__name__}.")
    written = as_tensor(target)
    written[index] = value
    if written is not target:
        store(target, written)


def _cycled(values: Any, count: int) -> Array:
    values = flat(values)
    return values if values.size in (1, count) else values[np.arange(count) % values.size]


@implements(np.put)
def put(a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    positions = flat(_positions(ind, a.size, mode))
    if np.size(v):
        write(with_ndim(a, 1), tuple(views.unravel(positions, a.shape)), _cycled(v, positions.size))


@implements(np.put_along_axis)
def put_along_axis(arr: Array, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        put(arr, indices, np.broadcast_to(as_array(values), np.shape(indices)))
    else:
        write(arr, _index_along(arr, indices, axis_of(axis, arr.ndim)), values)


@implements(np.putmask)
def putmask(a: Array, /, mask: Any, values: Any) -> None:
    if np.size(values):
        filler = np.broadcast_to(_cycled(values, a.size), a.size).reshape(a.shape)
        store(a, filler, "unsafe", as_mask(mask).reshape(a.shape))


@implements(np.place)
def place(arr: Array, mask: Any, vals: Any) -> None:
    positions = ops.nonzero(as_mask(mask).reshape(arr.shape))
    if positions.size and not np.size(vals):
        raise TapeValueError("place needs at least one value.")
    put(arr, positions, vals)


@implements(np.copyto)
def copyto(dst: Array, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    src = as_operand(src)
    src = ops.identity(src) if hasattr(src, "dtype") else np.asarray(src, common_dtype(src, dst))
    while src.ndim > dst.ndim and len(src) == 1:
        src = src[0]
    store(dst, src, casting, where)


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: Any, wrap: bool = False) -> None:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    put(a, np.flatnonzero(marks), val)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    arr, axis = flat_or_axis(arr, axis)
    return getitem(arr, along(axis, np.delete(np.arange(arr.shape[axis]), plain(obj))))


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    arr, axis = flat_or_axis(arr, axis)
    values = as_dtype(as_array(values), arr.dtype)
    # NumPy arranges the positions of both arrays' elements.
    old, new = np.arange(arr.size).reshape(arr.shape), arr.size + np.arange(values.size).reshape(values.shape)
    return getitem(np.concatenate([flat(arr), flat(values)]), np.insert(old, plain(obj), new, axis))


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb", axis: Any = None) -> Array:
    filt = as_array(filt)
    kept, positions = plain(as_mask(filt)), np.arange(filt.size).reshape(filt.shape)
    trimmed = np.trim_zeros(np.where(kept, positions + 1, 0), trim, axis)
    # Line the first element that is kept up with where it was.
    corner = np.argwhere(kept)[0] - np.argwhere(trimmed)[0] if trimmed.any() else np.zeros(filt.ndim, int)
    return getitem(filt, tuple(slice(start, start + n) for start, n in zip(corner.tolist(), trimmed.shape)))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Array:
    v, k = as_array(v), operator.index(k)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise TapeValueError(f"diag takes a vector or a matrix, not shape {v.shape}.")
    length = len(v) + abs(k)
    start = k if k >= 0 else -k * length
    steps = slice(start, start + len(v) * (length + 1), length + 1)
    return ops.reshape(ops.setitem(np.zeros(length**2, v.dtype), v, index=(steps,)), shape=(length, length))


implements(np.diagflat)(lambda v, k=0: diag(flat(v), k))


def _lower(m: Array, k: int) -> Array:
    """The mask of a lower triangle. A vector counts as each row of a square."""
    return np.tri(m.shape[-2:][0], m.shape[-1], operator.index(k), bool)


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Array:
    m = as_array(m)
    return ops.where(_lower(m, k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Array:
    m = as_array(m)
    return ops.where(_lower(m, k - 1), m.dtype.type(0), m)


constant(np.flatnonzero)(lambda a: ops.nonzero(as_array(a)))


@constant(np.nonzero)
def nonzero(a: Any) -> tuple[Array, ...]:
    a = as_array(a)
    if not a.ndim:
        raise TapeValueError("nonzero needs at least one dimension. Use np.atleast_1d first.")
    return tuple(views.unravel(ops.nonzero(a), a.shape))


@constant(np.argwhere)
def argwhere(a: Any) -> Array:
    a = as_array(a)
    return np.stack(nonzero(with_ndim(a, 1)), 1)[:, : a.ndim]


@constant(np.ix_)
def ix_(*args: Any) -> tuple[Array, ...]:
    vectors = [as_array(x) if np.size(x) else np.zeros(0, np.intp) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise TapeValueError("ix_ takes vectors.")
    return tuple(
        on_axis(ops.nonzero(x) if x.dtype == bool else x, i, len(args)) for i, x in enumerate(vectors)
    )


@constant(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    shape, step = shape_of(shape), -1 if order == "F" else 1
    positions = _positions(indices, 0, "raise")
    reject((positions < 0) | (positions >= math.prod(shape)), f"An index is out of bounds for shape {shape}.")
    return tuple(views.unravel(positions + 0, shape[::step])[: len(shape)][::step])


@constant(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    dims, result = shape_of(dims), 0
    modes = [mode] * len(dims) if isinstance(mode, str) else mode
    for indices, length, how in [*zip(multi_index, dims, modes, strict=True)][:: -1 if order == "F" else 1]:
        positions = _positions(indices, length, how)
        reject((positions < 0) | (positions >= length), f"An index is out of bounds for shape {dims}.")
        result = result * length + positions
    return result

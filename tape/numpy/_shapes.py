"""Functions that give the same elements in another shape. As in NumPy, most of them give views."""

import operator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape import ops, views
from tape.dispatch import apply
from tape.errors import TapeValueError, translate
from tape.numpy._arguments import Shape, along, as_array, axes_of, axis_of, ghost, shape_of
from tape.numpy._indexing import getitem
from tape.numpy._protocols import implements
from tape.tensors import Array, Tensor

_FEW_SLICES = 64


@lru_cache(maxsize=4096)
def completed(old: Shape, new: Shape) -> Shape:
    """``new`` with its unknown length worked out."""
    try:
        return ghost(old).reshape(new).shape  # type: ignore[no-any-return]
    except Exception as error:
        raise translate(error, f"reshape of shape {old}") from None


def memory_order(a: Array, order: Any) -> tuple[int, ...]:
    """The axes of ``a`` from the slowest to the fastest, when it is read in ``order``."""
    axes = tuple(range(a.ndim))
    order = "C" if order is None else str(order).upper()
    if order not in ("C", "F", "A", "K"):
        raise TapeValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}.")
    if order == "K":
        strides = views.layout(a).strides
        return tuple(sorted(axes, key=lambda axis: -abs(strides[axis]))) if all(strides) else axes
    return axes[::-1] if order == "F" or (order == "A" and views.layout(a).flags.fnc) else axes


@implements(np.reshape)
def reshape(a: Array, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    a = a if isinstance(a, Tensor) else as_array(a)
    shape = completed(a.shape, shape_of(shape))
    if order == "C" and copy is None:
        return views.reshape(a, shape)
    ghost(a.shape).reshape(shape, order=order)
    if copy is False:
        views.layout(a).reshape(shape, order=order, copy=False)
    fortran = order in ("F", "f") or memory_order(a, order) != tuple(range(a.ndim))
    result = transpose(views.reshape(transpose(a), shape[::-1])) if fortran else views.reshape(a, shape)
    return ops.copy(result) if copy else result


@implements(np.ravel)
def ravel(a: Array, order: Any = "C") -> Array:
    a = as_array(a)
    if order != "C":
        a = transpose(a, memory_order(a, order))
    contiguous = views.layout(a).flags.c_contiguous
    return views.reshape(a if contiguous else ops.copy(a), (a.size,))


def flat(a: Any) -> Array:
    """``ravel`` for a result that is only read: it need not know whether it is a view."""
    a = as_array(a)
    return a if a.ndim == 1 else ops.reshape(a, shape=(a.size,))


def flat_or_axis(a: Any, axis: Any) -> tuple[Array, int]:
    """An array and one of its axes, where ``None`` means that of the flattened array."""
    a = as_array(a)
    if axis is None or not a.ndim:
        a = flat(a)
    return a, 0 if axis is None else axis_of(axis, a.ndim)


@implements(np.transpose)
def transpose(a: Array, axes: Any = None) -> Array:
    a = a if isinstance(a, Tensor) else as_array(a)
    return views.view(ops.transpose, a, _permutation(axes if axes is None else shape_of(axes), len(a.shape)))


def reversed_axes(x: Tensor) -> Array:
    """``x.T``, in as few calls as possible."""
    attrs = _permutation(None, len(x._data.shape))
    return views.link(apply(ops.transpose, (x,), attrs), x, (ops.transpose, (), attrs))


@lru_cache(maxsize=1024)
def _permutation(axes: Shape | None, ndim: int) -> dict[str, Any]:
    return {"axes": tuple(range(ndim))[::-1] if axes is None else normalize_axis_tuple(axes, ndim)}


@implements(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    a = as_array(a)
    order = list(range(len(a.shape)))
    first, second = axis_of(axis1, len(order)), axis_of(axis2, len(order))
    order[first], order[second] = second, first
    return views.view(ops.transpose, a, {"axes": tuple(order)})


@implements(np.matrix_transpose)
def matrix_transpose(x: Array, /) -> Array:
    x = as_array(x)
    if len(x.shape) < 2:
        raise TapeValueError(f"A matrix transpose needs two dimensions or more, but the shape is {x.shape}.")
    return swapaxes(x, -1, -2)


@lru_cache(maxsize=1024)
def _permutation_by(function: Any, ndim: int, *args: Any) -> dict[str, Any]:
    """What NumPy's ``function`` does to an array whose lengths are its axes' numbers."""
    return {"axes": function(ghost(tuple(range(ndim))), *args).shape}


def _permuted_like(function: Any, a: Any, *args: Any) -> Array:
    a = as_array(a)
    return views.view(ops.transpose, a, _permutation_by(function, a.ndim, *args))


@implements(np.moveaxis)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    return _permuted_like(np.moveaxis, a, shape_of(source), shape_of(destination))


@implements(np.rollaxis)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    return _permuted_like(np.rollaxis, a, operator.index(axis), operator.index(start))


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    a = as_array(a)
    return views.reshape(a, ghost(a.shape).squeeze(axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    a = as_array(a)
    return views.reshape(a, np.expand_dims(ghost(a.shape), axis).shape)


def _at_least(function: Any) -> Any:
    def one(a: Any) -> Array:
        a = as_array(a)
        shape = function(ghost(a.shape)).shape
        return a if shape == a.shape else views.reshape(a, shape)

    return implements(function)(lambda *arys: one(arys[0]) if len(arys) == 1 else tuple(map(one, arys)))


atleast_1d, atleast_2d, atleast_3d = (_at_least(getattr(np, f"atleast_{n}d")) for n in (1, 2, 3))


def with_ndim(a: Array, ndim: int) -> Array:
    """``a`` with leading axes of length 1 added, up to ``ndim`` dimensions."""
    return a if a.ndim >= ndim else views.reshape(a, (1,) * (ndim - a.ndim) + a.shape)


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    array, shape = as_array(array), shape_of(shape)
    np.broadcast_to(ghost(array.shape), shape)
    return views.view(ops.broadcast_to, array, {"shape": shape}, writeable=False)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(a) for a in args]
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape else broadcast_to(a, shape) for a in arrays)


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    m = as_array(m)
    axes = axes_of(axis, m.ndim)
    return getitem(m, tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim)))


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    m = as_array(m)
    np.rot90(ghost(m.shape), 0, axes)
    first, second = axes
    turns = operator.index(k) % 4
    flipped = flip(m, [(), second, (first, second), first][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def _diagonal(a: Array, offset: int) -> Array:
    rows, columns = a.shape[-2:]
    steps = np.arange(max(0, min(rows + min(offset, 0), columns - max(offset, 0))))
    return getitem(a, (..., steps - min(offset, 0), steps + max(offset, 0)))


def diagonal_view(a: Array, offset: int, axis1: int, axis2: int, writeable: bool) -> Array:
    """A diagonal as the last axis of a view."""
    if a.ndim < 2:
        raise TapeValueError(f"A diagonal needs two dimensions or more, but the shape is {a.shape}.")
    if (axis1, axis2) != (a.ndim - 2, a.ndim - 1):
        a = moveaxis(a, (axis1, axis2), (-2, -1))
    return views.view(_diagonal, a, {"offset": operator.index(offset)}, writeable)


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return diagonal_view(as_array(a), offset, axis1, axis2, writeable=False)


def _windows(x: Array, window: int, axis: int) -> Array:
    count = x.shape[axis] - window + 1
    if 0 < window <= _FEW_SLICES:  # the gradient of a slice is much cheaper than that of a gather
        parts = [ops.getitem(x, index=along(axis, slice(i, i + count))) for i in range(window)]
        return ops.transpose(ops.stack(*parts, axis=0), axes=(*range(1, x.ndim + 1), 0))
    return np.moveaxis(getitem(x, along(axis, np.arange(count)[:, None] + np.arange(window))), axis + 1, -1)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Array, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    x, windows = as_array(x), shape_of(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    if len(windows) != len(axes):
        raise TapeValueError(f"window_shape {windows} must have a length for each of {len(axes)} axes.")
    for window, each in zip(windows, axes):
        if not 0 <= window <= x.shape[each]:
            raise TapeValueError(f"A window of {window} does not fit an axis of length {x.shape[each]}.")
        x = views.view(_windows, x, {"window": window, "axis": each}, writeable)
    return x

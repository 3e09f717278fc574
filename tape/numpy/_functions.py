"""The everyday functions of NumPy."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tape import dispatch, ops, views
from tape.dispatch import Op, as_operand
from tape.numpy._protocols import implements
from tape.tensors import Array, Tensor


def as_array(x: Any) -> Array:
    """``x`` as something with a shape and a dtype."""
    x = as_operand(x)
    return x if hasattr(x, "dtype") else np.asarray(x)


def _from_list(items: Any) -> Array:
    def has_tensor(x: Any) -> bool:
        return any(map(has_tensor, x)) if isinstance(x, list | tuple) else isinstance(x, Tensor)

    if has_tensor(items):
        return ops.stack(*map(as_array, items), axis=0)
    return dispatch.numeric(np.array(items), items)


dispatch.converters.append(_from_list)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def _reduction(op: Op) -> Any:
    def reduce(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        return dispatch.apply(op, (a,), {"axis": axes_of(axis, len(a.shape)), "keepdims": keepdims})

    return reduce


def _arg_reduction(op: Op) -> Any:
    def reduce(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        if axis is None:
            found = op(ravel(a), axis=0, keepdims=False)
            return reshape(found, (1,) * a.ndim) if keepdims else found
        return op(a, axis=normalize_axis_index(axis, a.ndim), keepdims=keepdims)

    return reduce


sum = implements(np.sum)(_reduction(ops.sum))
implements(np.prod)(_reduction(ops.prod))
implements(np.max, np.amax)(_reduction(ops.max))
implements(np.min, np.amin)(_reduction(ops.min))
implements(np.any)(_reduction(ops.any))
implements(np.all)(_reduction(ops.all))
implements(np.argmax)(_arg_reduction(ops.argmax))
implements(np.argmin)(_arg_reduction(ops.argmin))
implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a: a.size)
implements(np.copy)(lambda a: ops.copy(a))
implements(np.real)(lambda a: ops.real(a))
implements(np.imag)(lambda a: ops.imag(a))
implements(np.astype)(lambda a, dtype: ops.astype(a, dtype=np.dtype(dtype)))


@implements(np.mean)
def mean(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum(a, axis, keepdims=keepdims) / math.prod(a.shape[i] for i in axes_of(axis, a.ndim))


@implements(np.cumsum)
def cumsum(a: Array, axis: Any = None) -> Array:
    return (
        ops.cumsum(ravel(a), axis=0)
        if axis is None
        else ops.cumsum(a, axis=normalize_axis_index(axis, a.ndim))
    )


@implements(np.where)
def where(condition: Any, x: Any, y: Any) -> Array:
    condition = as_array(condition)
    return ops.where(condition if condition.dtype == bool else condition != 0, x, y)


def _shape(shape: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)


@implements(np.reshape)
def reshape(a: Array, shape: Any) -> Array:
    shape = _shape(shape)
    if -1 in shape:
        shape = np.empty(a.shape, np.dtype([])).reshape(shape).shape
    return views.reshape(a, shape)


@implements(np.ravel)
def ravel(a: Array) -> Array:
    return views.reshape(a, (a.size,))


@implements(np.transpose)
def transpose(a: Array, axes: Any = None) -> Array:
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return views.view(ops.transpose, a, {"axes": order})


@implements(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return views.view(ops.transpose, a, {"axes": tuple(order)})


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    return views.view(ops.broadcast_to, array, {"shape": _shape(shape)}, writeable=False)


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim))]


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int = 0) -> Array:
    arrays = [as_array(a) for a in arrays]
    return ops.concatenate(*arrays, axis=normalize_axis_index(axis, arrays[0].ndim))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0) -> Array:
    arrays = [as_array(a) for a in arrays]
    return ops.stack(*arrays, axis=normalize_axis_index(axis, arrays[0].ndim + 1))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    b = as_array(b)
    return ops.solve(a, b[:, None])[..., 0] if b.ndim == 1 else ops.solve(a, b)


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> Any:
    return _SlogdetResult(*ops.slogdet(a))


_SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))

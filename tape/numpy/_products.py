"""Products of vectors, matrices and tensors. They come down to ``matmul``, which runs on BLAS."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape import ops
from tape.dispatch import entry_point
from tape.errors import TapeValueError
from tape.numpy._arguments import Shape, as_array
from tape.numpy._protocols import deliver, implements
from tape.numpy._reductions import sum
from tape.numpy._shapes import diagonal, flat, moveaxis, with_ndim
from tape.ops.formulas import conjugate
from tape.tensors import Array

matmul = entry_point(ops.matmul)


def arranged(x: Array, axes: Shape, shape: Shape) -> Array:
    """``x`` transposed and then reshaped, with no op for a step that changes nothing."""
    if axes != tuple(range(len(axes))):
        x = ops.transpose(x, axes=axes)
    return x if x.shape == shape else ops.reshape(x, shape=shape)


@implements(np.dot)
def dot(a: Any, b: Any, out: Array = None) -> Array:
    a, b = as_array(a), as_array(b)
    if not (a.shape and b.shape):
        result = np.multiply(a, b)
    else:
        result = matmul(a, b) if len(b.shape) <= 2 else tensordot(a, b, (-1, -2))
    return result if out is None else deliver(result, out, "no")


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    if not np.iterable(axes):
        axes = range(-operator.index(axes), 0), range(axes)
    left, right = (normalize_axis_tuple(given, x.ndim) for given, x in zip(axes, (a, b), strict=True))
    inner = [a.shape[i] for i in left]
    if inner != [b.shape[i] for i in right]:
        raise TapeValueError(f"Axes {left} of shape {a.shape} do not match axes {right} of shape {b.shape}.")
    rows, columns = [i for i in range(a.ndim) if i not in left], [i for i in range(b.ndim) if i not in right]
    row_shape, column_shape = [a.shape[i] for i in rows], [b.shape[i] for i in columns]
    a = arranged(a, (*rows, *left), (math.prod(row_shape), math.prod(inner)))
    b = arranged(b, (*right, *columns), (math.prod(inner), math.prod(column_shape)))
    return arranged(matmul(a, b), (), (*row_shape, *column_shape))


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Array:
    a, b = as_array(a), as_array(b)
    return dot(a, b) if not a.ndim or b.ndim < 2 else tensordot(a, b, (-1, -1))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Array:
    return matmul(conjugate(flat(a)), flat(b))


@implements(np.outer)
def outer(a: Any, b: Any, out: Array = None) -> Array:
    return deliver(np.multiply(flat(a)[:, None], flat(b)), out, "same_kind")


def _check_core(name: str, x: Array, y: Array, dims: tuple[int, int], shared: int) -> None:
    if x.ndim < dims[0] or y.ndim < dims[1] or x.shape[-1] != y.shape[shared]:
        raise TapeValueError(f"{name} cannot multiply shapes {x.shape} and {y.shape}.")


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, /) -> Array:
    x, y = conjugate(as_array(x1)), as_array(x2)
    _check_core("vecdot", x, y, (1, 1), -1)
    if y.ndim == 1:
        return matmul(x, y)
    product = x * y
    return sum(product, -1, None if product.dtype.kind in "fc" else product.dtype)


@implements(np.matvec)
def matvec(x1: Any, x2: Any, /) -> Array:
    x, y = as_array(x1), as_array(x2)
    _check_core("matvec", x, y, (2, 1), -1)
    return matmul(x, y) if y.ndim == 1 else matmul(x, y[..., None])[..., 0]


@implements(np.vecmat)
def vecmat(x1: Any, x2: Any, /) -> Array:
    x, y = conjugate(as_array(x1)), as_array(x2)
    _check_core("vecmat", x, y, (1, 2), -2)
    return matmul(x, y) if y.ndim == 2 else matmul(x[..., None, :], y)[..., 0, :]


@implements(np.kron)
def kron(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    a, b = with_ndim(a, b.ndim), with_ndim(b, a.ndim)
    left = a.reshape([n for length in a.shape for n in (length, 1)])
    right = b.reshape([n for length in b.shape for n in (1, length)])
    return (left * right).reshape([m * n for m, n in zip(a.shape, b.shape)])


@implements(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = list(moveaxis(a, axisa, 0)), list(moveaxis(b, axisb, 0))
    if len(u) != 3 or len(v) != 3:
        raise TapeValueError(f"A cross product needs vectors of length 3, not {len(u)} and {len(v)}.")
    return np.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


@implements(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Array = None
) -> Array:
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)

"""Pieces that the matrix functions and their rules share."""

from functools import lru_cache
from typing import Any

import numpy as np

from tape import ops
from tape.backends.linalg_kernels import BLOCK, noise
from tape.errors import TapeLinAlgError
from tape.numpy._arguments import as_inexact
from tape.ops import linalg
from tape.ops.formulas import conjugate
from tape.tensors import Array, Tensor


def matrices(a: Any) -> Array:
    """``a`` as a stack of matrices of inexact numbers."""
    a = as_inexact(a)
    if a.ndim < 2:
        raise TapeLinAlgError(f"Expected a matrix or a stack of matrices, but got shape {a.shape}.")
    return a


def square(a: Any) -> Array:
    """``a`` as a stack of square matrices of inexact numbers."""
    a = matrices(a)
    if a.shape[-1] != a.shape[-2]:
        raise TapeLinAlgError(f"The last two axes must have the same length, but the shape is {a.shape}.")
    return a


def adjoint(a: Array) -> Array:
    return conjugate(a).mT


def epsilon(x: Array) -> float:
    return float(np.finfo(x.dtype).eps)


def _frozen(array: Any) -> Any:
    array.flags.writeable = False  # so that a tape saves it without a copy
    return array


@lru_cache(maxsize=8)
def identity(n: int, dtype: Any) -> Any:
    return _frozen(np.eye(n, dtype=dtype))


@lru_cache(maxsize=8)
def half_triangle(n: int, dtype: Any) -> Any:
    """Ones below the diagonal and halves on it."""
    return _frozen(np.tri(n, dtype=dtype) - np.eye(n, dtype=dtype) / 2)


@lru_cache(maxsize=8)
def _triangle_mask(rows: int, columns: int, lower: bool, strict: bool) -> Any:
    below = np.tri(rows, columns, -(lower == strict), dtype=bool)
    return _frozen(below if lower else ~below)


def triangle(a: Array, lower: bool, strict: bool = False) -> Array:
    """One triangle of ``a``, with the diagonal unless ``strict``."""
    return ops.where(_triangle_mask(*a.shape[-2:], lower, strict), a, 0)


def hermitian_from(a: Array, lower: bool) -> Array:
    """The Hermitian matrix that one triangle of ``a`` describes."""
    a = ops.where(_triangle_mask(*a.shape[-2:], lower, False), a, adjoint(a))
    return (a + adjoint(a)) / 2 if a.dtype.kind == "c" else a


def substitute(a: Array, b: Array, lower: bool) -> Array:
    """Solve for a matrix ``b``, where ``a`` is zero on one side of its diagonal."""
    return linalg.solve(a, b) if a.shape[-1] <= BLOCK else linalg.solve_triangular(a, b, lower=lower)


def rows_in_order(a: Array, order: Array) -> Array:
    """The rows of each matrix of ``a`` that ``order`` lists. The two stacks broadcast."""
    ndim = max(a.ndim, order.ndim + 1)
    a, order = (x[(None,) * (ndim - x.ndim)] for x in (a, order[..., None]))
    return np.take_along_axis(a, order, axis=-2)


def eigenvectors(v: Array, w: Array) -> Array:
    """``v``, in which the columns of repeated eigenvalues are marked as having no derivative."""
    if not isinstance(v, Tensor):
        return v
    return linalg.no_derivative(v, _per_column(linalg.repeated(w)))


def singular_vectors(u: Array, s: Array, v: Array) -> tuple[Array, Array]:
    """``u`` and ``v``, in which the columns that the matrix leaves open are marked as such."""
    if not isinstance(u, Tensor):
        return u, v
    open_ = linalg.repeated(s)
    if u.shape[-2] != v.shape[-2] or u.dtype.kind == "c":
        open_ = open_ | (s <= noise(s))
    return basis(u, open_), basis(v, open_)


def basis(q: Array, open_: Array) -> Array:
    """``q``, with its ``open_`` first columns marked, and any further ones that those leave open."""
    if extra := q.shape[-1] - open_.shape[-1]:
        free = extra > 1 or q.dtype.kind == "c"
        open_ = np.concatenate([open_, np.full((*open_.shape[:-1], extra), free)], axis=-1)
    return linalg.no_derivative(q, _per_column(open_))


def _per_column(flags: Array) -> Array:
    return flags if flags.ndim == 1 else flags[..., None, :]

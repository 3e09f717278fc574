"""A drop-in for ``numpy.linalg``.

>>> import numpy as np, tape
>>> tape.grad(np.linalg.det)(np.array([[1.0, 3.0], [2.0, 6.0]]))
array([[ 6., -2.],
       [-3.,  1.]])
"""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import _linalg as _results

from tape import ops
from tape.compositions import composite
from tape.errors import TapeLinAlgError, TapeValueError
from tape.numpy import _matrices, _norms
from tape.numpy._arguments import as_array, as_inexact
from tape.numpy._matrices import adjoint, epsilon, matrices, square
from tape.numpy._mirror import forwarding, is_batched, overrides
from tape.numpy._protocols import constant, on_plain_values, store
from tape.ops import linalg as _ops
from tape.ops.formulas import squared_magnitude
from tape.tensors import Array, Tensor, is_tracked

__all__ = list(np.linalg.__all__)
__getattr__ = forwarding(np.linalg)
_UNSET: Any = object()
_solve = composite(_ops.solve)  # native code is faster than LAPACK, or level with it


@overrides(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    a, b = square(a), as_array(b)
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


@overrides(np.linalg.inv)
def inv(a: Any) -> Array:
    return _ops.inv(square(a))


@overrides(np.linalg.det)
def det(a: Any) -> Array:
    return _ops.det(square(a))


@overrides(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    return _results.SlogdetResult(*_ops.slogdet(square(a)))


@overrides(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Array:
    """The Cholesky factor. Only one triangle of ``a`` is read, so only that one has a gradient."""
    return _ops.cholesky(square(a).mT).mT if upper else _ops.cholesky(square(a))


@overrides(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        return on_plain_values(np.linalg.qr, f"numpy.linalg.qr(mode={mode!r})", (as_array(a), mode), {})
    q, r = _ops.qr(matrices(a), mode="reduced" if mode == "r" else mode)
    if q.shape[-1] > r.shape[-1]:
        q = _matrices.basis(q, np.zeros(r.shape[-1], bool))
    return r if mode == "r" else _results.QRResult(q, r)


@overrides(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    """Eigenvalues and eigenvectors. Only one triangle of ``a`` is read, so only that one has a gradient."""
    w, v = _ops.eigh(square(a), UPLO=UPLO.upper())
    return _results.EighResult(w, _matrices.eigenvectors(v, w))


@overrides(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Array:
    a = square(a)
    # A gradient needs the vectors, and one decomposition is quicker than two.
    return _ops.eigh(a, UPLO=UPLO.upper())[0] if is_tracked(a) else _ops.eigvalsh(a, UPLO=UPLO.upper())


@overrides(np.linalg.eig)
def eig(a: Any) -> Any:
    w, v = _ops.eig(square(a))
    return _results.EigResult(w, _matrices.eigenvectors(v, w))


@overrides(np.linalg.eigvals)
def eigvals(a: Any) -> Array:
    return _ops.eig(square(a))[0]


@overrides(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return _hermitian_svd(square(a), compute_uv)
    if not compute_uv:
        return _norms.singular_values(matrices(a))
    u, s, vh = _ops.svd(matrices(a), full_matrices=bool(full_matrices))
    swap = (*range(vh.ndim - 2), vh.ndim - 1, vh.ndim - 2)  # as ops, which need none of a view's bookkeeping
    u, v = _matrices.singular_vectors(u, s, ops.transpose(vh, axes=swap))
    return _results.SVDResult(u, s, ops.transpose(v, axes=swap))


def _hermitian_svd(a: Array, compute_uv: bool) -> Any:
    if not compute_uv:
        return np.sort(abs(eigvalsh(a)))[..., ::-1]
    w, v = eigh(a)
    order = np.argsort(abs(w))[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, order[..., None, :], -1)
    negative = w < 0
    return _results.SVDResult(u, np.where(negative, -w, w), adjoint(np.where(negative[..., None, :], -u, u)))


@overrides(np.linalg.svdvals)
def svdvals(x: Any, /) -> Array:
    return _norms.singular_values(matrices(x))


def _rounding(a: Array) -> float:
    """The relative size below which a singular value of ``a`` is noise."""
    return float(max(a.shape[-2:]) * epsilon(a))


@overrides(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Array:
    a = _matrices.hermitian_from(square(a), lower=True) if hermitian else matrices(a)
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else _rounding(a) if rtol is None else rtol
    elif rtol is not _UNSET:
        raise TapeValueError("`rtol` and `rcond` can't be both set. Pass one of them.")
    rcond = as_array(rcond)
    if not isinstance(rcond, Tensor) and not rcond.ndim and rcond <= 10 * _rounding(a):
        return _ops.pinv(a, rtol=float(rcond))
    # The op's rule assumes that what it drops is zero, so drop the rest here. A projection does not
    # depend on the choice of vectors within a tie, so these need no mark.
    _, s, vh = _ops.svd(a, full_matrices=False)
    kept = vh * (s > rcond[..., None] * s[..., :1])[..., None]
    return _ops.pinv(a @ adjoint(kept) @ kept, rtol=10 * _rounding(a))


@overrides(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    a, b = matrices(a), as_inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise TapeLinAlgError(f"lstsq needs shapes (m, n) and (m,) or (m, k), not {a.shape} and {b.shape}.")
    dtype = np.result_type(a.dtype, b.dtype)
    a = a if a.dtype == dtype else a.astype(dtype)
    tiny = float(np.finfo(float).eps)  # NumPy works in double precision whatever the dtype
    rcond = tiny * max(a.shape) if rcond is None else rcond if 0 < rcond < 1 else tiny / 2
    x, s = pinv(a, rcond) @ b, _ops.svdvals(a)
    rank = np.sum(s > rcond * s[:1]).astype(np.int32)
    misfit = (a @ x - b).reshape((len(b), math.prod(b.shape[1:])))
    residuals = np.sum(squared_magnitude(misfit), axis=0)
    overdetermined = len(a) > a.shape[1] and (is_batched(rank) or rank == a.shape[1])
    return x, residuals if overdetermined else residuals[:0], rank, s


@overrides(np.linalg.matrix_rank)
@constant(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    if tol is not None and rtol is not None:
        raise TapeValueError("`tol` and `rtol` can't be both set. Pass one of them.")
    a = ops.stop_gradient(as_inexact(A))
    if a.ndim < 2:
        return np.any(a != 0).astype(int)
    s = abs(_ops.eigvalsh(a, UPLO="L")) if hermitian else _ops.svdvals(a)
    if tol is None:
        tol = _norms.of_vectors(s, np.inf, (s.ndim - 1,), False) * (_rounding(a) if rtol is None else rtol)
    return np.sum(s > as_array(tol)[..., None], axis=-1)


@overrides(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """A vector or matrix norm. Its gradient at zero is zero."""
    return _norms.norm(as_inexact(x), ord, axis, bool(keepdims))


@overrides(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_inexact(x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return _norms.of_vectors(x, ord, axes, bool(keepdims))


@overrides(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return _norms.norm(as_inexact(x), ord, (-2, -1), bool(keepdims))


@overrides(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Array:
    x = matrices(x)
    if 0 in x.shape[-2:]:
        raise TapeLinAlgError(f"cond is not defined on empty matrices, and the shape is {x.shape}.")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = _norms.singular_values(x)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            singular = _ops.slogdet(ops.stop_gradient(square(x)))[0] == 0
            inverse = _ops.inv(
                np.where(singular[..., None, None], _matrices.identity(x.shape[-1], x.dtype), x)
            )
            ratio = np.where(singular, np.inf, matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p))
    return np.where(np.isnan(ratio) & ~np.any(np.isnan(x), axis=(-2, -1)), np.inf, ratio)[()]


@overrides(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Array:
    a, n = as_array(a), operator.index(n)
    inexact_a = square(a)
    if n == 0:
        return ops.where(False, a, np.eye(a.shape[-1], dtype=a.dtype))
    if n < 0:
        a, n = _ops.inv(inexact_a), -n
    result = a
    for bit in bin(n)[3:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


@overrides(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Array:
    arrays = [as_array(a) for a in arrays]
    if len(arrays) < 2:
        raise TapeValueError("multi_dot expects at least two arrays.")
    result = np.dot(*arrays) if len(arrays) == 2 else _cheapest_product(arrays)
    return result if out is None else store(out, result)


def _cheapest_product(arrays: list[Array]) -> Array:
    if any(a.ndim != 2 for a in arrays[1:-1]) or not {arrays[0].ndim, arrays[-1].ndim} <= {1, 2}:
        raise TapeLinAlgError("multi_dot takes matrices; only the first and the last may be vectors.")
    sizes = [math.prod(arrays[0].shape[:-1]), *(len(a) for a in arrays[1:]), math.prod(arrays[-1].shape[1:])]

    @functools.cache
    def best(i: int, j: int) -> tuple[int, int]:
        """The least cost of the product of ``arrays[i:j]``, and where to split it."""
        splits = (
            (best(i, k)[0] + best(k, j)[0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
        )
        return min(splits, default=(0, i))

    def product(i: int, j: int) -> Array:
        return arrays[i] if j == i + 1 else product(i, best(i, j)[1]) @ product(best(i, j)[1], j)

    return product(0, len(arrays))


@overrides(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Array:
    a = as_array(a)
    if ind <= 0:
        raise TapeValueError(f"ind must be positive, not {ind}.")
    return inv(a.reshape((math.prod(a.shape[ind:]), -1))).reshape(a.shape[ind:] + a.shape[:ind])


@overrides(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.transpose(a, [*(i for i in range(a.ndim) if i not in axes), *axes])
    shape = a.shape[b.ndim :]
    if a.size != math.prod(shape) ** 2:
        raise TapeLinAlgError(f"The axes of shape {a.shape} do not split into a square for b of {b.shape}.")
    return solve(a.reshape((math.prod(shape),) * 2), np.ravel(b)).reshape(shape)


@overrides(np.linalg.cross)
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    return np.cross(as_array(x1), as_array(x2), axis=axis)


@overrides(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Array:
    x1, x2 = as_array(x1), as_array(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise TapeValueError(f"linalg.outer needs two vectors, not shapes {x1.shape} and {x2.shape}.")
    return x1[:, None] * x2


@overrides(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    return np.diagonal(as_array(x), offset, -2, -1)


@overrides(np.linalg.trace)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return np.trace(as_array(x), offset, -2, -1, dtype)


@overrides(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Array:
    return np.matmul(as_array(x1), as_array(x2))


@overrides(np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Array:
    return as_array(x).mT


@overrides(np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Array:
    return np.tensordot(as_array(x1), as_array(x2), axes)


@overrides(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    return np.vecdot(as_array(x1), as_array(x2), axis=axis)

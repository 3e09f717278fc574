"""A drop-in for ``scipy.linalg``.

With tensors, nothing is overwritten and ``check_finite`` has no effect: a NaN goes through to the result.
"""

from typing import Any

import numpy as np
from scipy import linalg as _scipy

from tape import ops
from tape.errors import TapeValueError, UnsupportedError
from tape.numpy import _matrices
from tape.numpy import linalg as _numpy
from tape.numpy._arguments import as_array, as_inexact
from tape.numpy._matrices import adjoint, hermitian_from, identity, matrices, square, substitute, triangle
from tape.numpy._mirror import Function, is_batched, mirrors
from tape.ops import linalg as _ops
from tape.ops import matrix_functions as _more
from tape.ops.formulas import conjugate
from tape.scipy._forwarding import rest_of
from tape.tensors import Array

__all__ = list(_scipy.__all__)
__getattr__ = rest_of(_scipy)


def _refuse(**options: Any) -> None:
    for name, given in options.items():
        if given is not None and given is not False:
            raise UnsupportedError(
                f"The argument {name} does not work with tensors. Leave it out, or pass ndarrays."
            )


def _square_or_scalar(a: Any) -> Array:
    a = as_array(a)
    return square(a.reshape((1, 1)) if a.shape in ((), (1,)) else a)


def _on_columns(solver: Function, a: Array, b: Any) -> Array:
    """Apply ``solver``, which takes matrices, to a right-hand side that may be a vector."""
    b = as_inexact(b)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise TapeValueError(f"The shapes of a {a.shape} and b {b.shape} are incompatible.")
    return solver(b[:, None])[..., 0] if b.ndim == 1 else solver(b)


def _assumed(a: Array, structure: Any, lower: bool) -> Array:
    """The matrix that SciPy sees when it is told the ``structure`` of ``a``."""
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in ("her", "hermitian", "pos", "positive definite"):
        return hermitian_from(a, lower)
    if structure in ("sym", "symmetric"):
        return triangle(a, lower) + triangle(a, lower, strict=True).mT
    if structure in ("lower triangular", "upper triangular"):
        return triangle(a, structure.startswith("lower"))
    if structure in ("diagonal", "tridiagonal"):
        index = np.arange(a.shape[-1])
        return ops.where(abs(index[:, None] - index) <= (structure == "tridiagonal"), a, 0)
    raise TapeValueError(f"{structure!r} is not a recognized matrix structure. See scipy.linalg.solve.")


@mirrors(_scipy.solve)
def solve(
    a: Any, b: Any, lower: bool = False, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, assume_a: Any = None, transposed: bool = False,
) -> Array:  # fmt: skip
    a, b = _square_or_scalar(a), _vectors(b)
    if assume_a in ("pos", "positive definite"):
        factor = cholesky(a, lower)
        return cho_solve((conjugate(factor) if transposed else factor, lower), b)
    a = _assumed(a, assume_a, lower)
    return _on_columns(lambda b: _ops.solve(a.mT if transposed else a, b), a, b)


@mirrors(_scipy.inv)
def inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: Any = None, lower: bool = False
) -> Array:
    return _ops.inv(_assumed(square(a), assume_a, lower))


@mirrors(_scipy.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    a = square(a)
    return _ops.det(a.astype(np.result_type(a.dtype, float)))


def _transposed(a: Array, trans: Any) -> Array:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise TapeValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    return a if trans in (0, "N") else a.mT if trans in (1, "T") else adjoint(a)


@mirrors(_scipy.solve_triangular)
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False,
    overwrite_b: bool = False, check_finite: bool = True,
) -> Array:  # fmt: skip
    a, lower = _transposed(square(a), trans), bool(lower) == (trans in (0, "N"))
    a = (
        triangle(a, lower, strict=True) + identity(a.shape[-1], a.dtype)
        if unit_diagonal
        else triangle(a, lower)
    )
    return _on_columns(lambda b: substitute(a, b, lower), a, b)


@mirrors(_scipy.cholesky)
def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return _numpy.cholesky(_square_or_scalar(a), upper=not lower)


@mirrors(_scipy.cho_factor)
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return cholesky(a, lower), lower


@mirrors(_scipy.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    c, lower = c_and_lower
    c = triangle(square(c) if lower else adjoint(square(c)), lower=True)
    return _on_columns(lambda b: substitute(adjoint(c), substitute(c, b, lower=True), lower=False), c, b)


@mirrors(_scipy.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _more.lu_factor(matrices(a))


def _factors(packed: Array) -> tuple[Array, Array]:
    m, k = packed.shape[-2], min(packed.shape[-2:])
    lower = triangle(packed[..., :k], True, strict=True) + np.eye(m, k, dtype=packed.dtype)
    return lower, triangle(packed[..., :k, :], False)


@mirrors(_scipy.lu)
def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True,
    p_indices: bool = False,
) -> Any:  # fmt: skip
    packed, pivots = lu_factor(a)
    lower, upper = _factors(packed)
    m = packed.shape[-2]
    order = np.argsort(_more.lu_permutation(pivots, length=m), axis=-1)
    if permute_l:
        return _matrices.rows_in_order(lower, order), upper
    as_matrix = (order[..., None] == np.arange(m)).astype(np.finfo(packed.dtype).dtype)
    return order.astype(np.int32) if p_indices else as_matrix, lower, upper


@mirrors(_scipy.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    packed = square(lu_and_piv[0])
    order = _more.lu_permutation(as_array(lu_and_piv[1]), length=packed.shape[-1])
    lower, upper = (_transposed(factor, trans) for factor in _factors(packed))

    def solver(b: Array) -> Array:
        if trans in (0, "N"):
            return substitute(upper, substitute(lower, _matrices.rows_in_order(b, order), True), False)
        x = substitute(lower, substitute(upper, b, True), False)
        return _matrices.rows_in_order(x, np.argsort(order, axis=-1))

    return _on_columns(solver, packed, b)


@mirrors(_scipy.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    return _more.solve_sylvester(square(a), square(b), matrices(q))


@mirrors(_scipy.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    return solve_sylvester(a, adjoint(square(a)), q)


@mirrors(_scipy.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Array:
    a = square(a)
    eye = identity(a.shape[-1], a.dtype)
    inverse = _ops.inv(a + eye)  # the Cayley transform makes the equation a continuous one
    return solve_continuous_lyapunov(inverse @ (a - eye), -2 * inverse @ matrices(q) @ adjoint(inverse))


@mirrors(_scipy.expm)
def expm(A: Any) -> Array:
    return _more.FUNCTIONS["expm"](_square_or_scalar(A))


def _real_if_possible(name: str, a: Array) -> Array:
    result = _more.FUNCTIONS[name](a)
    if a.dtype.kind == "c" or is_batched(result) or not np.any(np.isnan(result)):
        return result
    return _more.FUNCTIONS[name](a.astype(np.result_type(a.dtype, 1j)))


@mirrors(_scipy.sqrtm)
def sqrtm(A: Any) -> Array:
    return _real_if_possible("sqrtm", square(A))


@mirrors(_scipy.logm)
def logm(A: Any) -> Array:
    return _real_if_possible("logm", square(A))


@mirrors(_scipy.eig)
def eig(
    a: Any, b: Any = None, left: bool = False, right: bool = True, overwrite_a: bool = False,
    overwrite_b: bool = False, check_finite: bool = True, homogeneous_eigvals: bool = False,
) -> Any:  # fmt: skip
    _refuse(b=b, left=left, homogeneous_eigvals=homogeneous_eigvals)
    a = square(a)
    w, v = _ops.eig(a)
    if not right:
        return w
    is_real = a.dtype.kind != "c" and not is_batched(w) and not np.any(w.imag != 0)
    return w, _matrices.eigenvectors(v.real if is_real else v, w)


@mirrors(_scipy.eigvals)
def eigvals(
    a: Any, b: Any = None, overwrite_a: bool = False, check_finite: bool = True,
    homogeneous_eigvals: bool = False, *, overwrite_b: bool = False,
) -> Array:  # fmt: skip
    return eig(a, b, right=False, homogeneous_eigvals=homogeneous_eigvals)


def _standard_problem(a: Array, b: Any, lower: bool, kind: int) -> tuple[Array, Function]:
    """A generalised eigenproblem as an ordinary one, and the map from its vectors to the original's."""
    if kind not in (1, 2, 3):
        raise TapeValueError(f"type must be 1, 2 or 3, not {kind!r}.")
    a, c = hermitian_from(a, lower), _ops.cholesky(hermitian_from(square(b), lower))
    undo = lambda v: c @ v if kind == 3 else substitute(adjoint(c), v, lower=False)
    return substitute(c, adjoint(substitute(c, a, True)), True) if kind == 1 else adjoint(c) @ a @ c, undo


def _subset(w: Array, by_index: Any, by_value: Any) -> Any:
    if by_value is not None:
        if by_index is not None or w.ndim > 1:
            raise TapeValueError("subset_by_value takes one matrix, and no subset_by_index.")
        return (w > by_value[0]) & (w <= by_value[1])
    if by_index is not None and not 0 <= by_index[0] <= by_index[1] < w.shape[-1]:
        raise TapeValueError(f"subset_by_index must lie within 0 and {w.shape[-1] - 1}, but is {by_index}.")
    return slice(None) if by_index is None else slice(by_index[0], by_index[1] + 1)


@mirrors(_scipy.eigh)
def eigh(
    a: Any, b: Any = None, *, lower: bool = True, eigvals_only: bool = False, overwrite_a: bool = False,
    overwrite_b: bool = False, type: int = 1, check_finite: bool = True, subset_by_index: Any = None,
    subset_by_value: Any = None, driver: Any = None,
) -> Any:  # fmt: skip
    undo: Function = lambda v: v
    if b is not None:
        a, undo = _standard_problem(square(a), b, lower, type)
    side = "L" if lower else "U"
    if eigvals_only:
        w = _numpy.eigvalsh(a, side)
        return w[..., _subset(w, subset_by_index, subset_by_value)]
    w, v = _numpy.eigh(a, side)
    chosen = _subset(w, subset_by_index, subset_by_value)
    return w[..., chosen], undo(v[..., chosen])


@mirrors(_scipy.eigvalsh)
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Array:
    return eigh(a, b, eigvals_only=True, **options)


@mirrors(_scipy.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False,
    check_finite: bool = True, lapack_driver: str = "gesdd",
) -> Any:  # fmt: skip
    return tuple(_numpy.svd(a, full_matrices)) if compute_uv else _numpy.svdvals(a)


@mirrors(_scipy.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return _numpy.svdvals(a)


@mirrors(_scipy.qr)
def qr(
    a: Any, overwrite_a: bool = False, lwork: Any = None, mode: str = "full", pivoting: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    _refuse(pivoting=pivoting, mode=mode not in ("full", "economic", "r"))
    q, r = _numpy.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@mirrors(_scipy.lstsq)
def lstsq(
    a: Any, b: Any, cond: Any = None, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, lapack_driver: Any = None,
) -> Any:  # fmt: skip
    a, b = matrices(a), as_inexact(b)
    x, residuals, rank, s = _numpy.lstsq(a, b, _matrices.epsilon(a) if cond is None else cond)
    return x, residuals[0] if b.ndim == 1 and residuals.size else residuals, rank.astype(int), s


@mirrors(_scipy.pinv)
def pinv(
    a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True
) -> Any:
    a = matrices(a)
    if min(atol or 0, rtol or 0) < 0:
        raise TapeValueError(f"atol and rtol cannot be negative, but they are {atol} and {rtol}.")
    rtol = max(a.shape[-2:]) * _matrices.epsilon(a) if rtol is None else rtol
    if atol:
        rtol = rtol + atol / _ops.svdvals(ops.stop_gradient(a))[..., 0]
    inverse = _numpy.pinv(a, rtol)
    return (inverse, _numpy.matrix_rank(a, rtol=rtol)) if return_rank else inverse


@mirrors(_scipy.pinvh)
def pinvh(
    a: Any, atol: Any = None, rtol: Any = None, lower: bool = True, return_rank: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    return pinv(hermitian_from(square(a), lower), atol=atol, rtol=rtol, return_rank=return_rank)


@mirrors(_scipy.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    return _numpy.norm(a, ord, axis, keepdims)


@mirrors(_scipy.block_diag)
def block_diag(*arrs: Any) -> Array:
    blocks = [np.atleast_2d(as_array(block)) for block in arrs]
    stack = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    width, start, rows = sum(block.shape[-1] for block in blocks), 0, []
    for block in blocks:
        height, end = block.shape[-2], start + block.shape[-1]
        left, right = (np.zeros((*stack, height, n), block.dtype) for n in (start, width - end))
        rows.append(np.concatenate([left, np.broadcast_to(block, stack + block.shape[-2:]), right], axis=-1))
        start = end
    return np.concatenate(rows, axis=-2)


def _vectors(x: Any) -> Array:
    return np.atleast_1d(as_array(x))


@mirrors(_scipy.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Array:
    c = _vectors(c)
    r = conjugate(c) if r is None else _vectors(r)
    stack = np.broadcast_shapes(c.shape[:-1], r.shape[:-1])
    diagonals = np.concatenate(
        [np.broadcast_to(x, stack + x.shape[-1:]) for x in (c, r[..., :0:-1])], axis=-1
    )
    return diagonals[..., np.arange(c.shape[-1])[:, None] - np.arange(r.shape[-1])]


@mirrors(_scipy.circulant)
def circulant(c: Any) -> Array:
    c = _vectors(c)
    index = np.arange(c.shape[-1])
    return c[..., index[:, None] - index]

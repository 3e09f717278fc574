"""The ops of ``scipy.linalg`` and ``scipy.fft``. This module imports SciPy, so it loads when first needed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # its submodules load on first use

from tape.backends.linalg_kernels import expm
from tape.dispatch import Family, Op
from tape.ops.linalg import matrix_op


def _lu_factor(a: Any) -> tuple[Any, Any]:
    return tuple(scipy.linalg.lu_factor(a, check_finite=False))


def _permutation(a: Any, length: int) -> Any:
    """The order of the rows after LAPACK's swaps: row i with row ``a[i]``, for each i in turn."""
    orders = np.empty((*a.shape[:-1], length), np.intp)
    for index in np.ndindex(a.shape[:-1]):
        order = list(range(length))
        for i, j in enumerate(a[index].tolist()):
            order[i], order[j] = order[j], order[i]
        orders[index] = order
    return orders


def _keeping_dtype(name: str) -> Callable[[Any], Any]:
    """SciPy's function of a matrix, with NaN where a real matrix would give a complex one."""

    def kernel(a: Any) -> Any:
        if name == "expm" and (a.ndim > 2 or len(a) > 64) and (np.linalg.matrix_norm(a, ord=1) < 50).all():
            return expm(a)  # SciPy takes a stack's matrices one by one, and a large one to a second BLAS
        result = getattr(scipy.linalg, name)(a)
        if result.dtype.kind != a.dtype.kind:
            result = np.where(result.imag.any(axis=(-2, -1), keepdims=True), np.nan, result.real)
        return result.astype(a.dtype, copy=False)

    return kernel


def _frechet(a: Any, e: Any, function: str) -> Any:
    """The derivative of a matrix function along ``e``: a corner of the function of ``[[a, e], [0, a]]``."""
    a, e = np.broadcast_arrays(a, e)
    size_a, size_e = (np.linalg.matrix_norm(x, ord=1, keepdims=True) for x in (a, e))
    # SciPy is quicker on one small matrix, and with a large norm its choice of scaling loses fewer digits.
    if function == "expm" and (a.ndim > 2 or len(a) > 16) and (size_a < 1e3).all():
        return expm(a, e)
    # A large e would make SciPy scale the block further than a needs, and lose a's digits.
    scale = np.ldexp(np.ones((), size_e.dtype), np.frexp(size_e)[1] - np.frexp(size_a)[1].clip(-20) + 4)
    n = a.shape[-1]
    block = np.zeros((*a.shape[:-2], 2 * n, 2 * n), np.result_type(a, e))
    block[..., :n, :n] = block[..., n:, n:] = a
    block[..., :n, n:] = e / scale
    return FUNCTIONS[function].kernel(block)[..., :n, n:] * scale


def _solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    dtype = np.result_type(a, b, q)  # SciPy's real Schur forms are wrong for a complex q
    if not all(np.isfinite(x).all() for x in (a, b, q)):
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2], q.shape[:-2])
        return np.full((*stack, *q.shape[-2:]), np.nan, dtype)
    return scipy.linalg.solve_sylvester(*(x.astype(dtype, copy=False) for x in (a, b, q)))


lu_factor = matrix_op("lu_factor", _lu_factor)
lu_permutation = Op("lu_permutation", _permutation, inputs="a", core_dims=(1,), constant=True)
FUNCTIONS = {name: matrix_op(name, _keeping_dtype(name)) for name in ("expm", "logm", "sqrtm")}
frechet = Op("frechet", _frechet, inputs="a e", core_dims=(2, 2))  # attribute: function, a key of FUNCTIONS
solve_sylvester = Op("solve_sylvester", _solve_sylvester, inputs="a b q", core_dims=(2, 2, 2))

# Orthonormal transforms along one axis. Attributes: type and axis.
dct = Op("dct", lambda x, type, axis: scipy.fft.dct(x, type, axis=axis, norm="ortho"), Family.LINEAR)
dst = Op("dst", lambda x, type, axis: scipy.fft.dst(x, type, axis=axis, norm="ortho"), Family.LINEAR)
INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}

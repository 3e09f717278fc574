"""Rules of SciPy's matrix functions, LU, and the cosine and sine transforms."""

import numpy as np

from tape import ops
from tape.gradients.rules import define, define_joint
from tape.numpy._matrices import rows_in_order, substitute, triangle
from tape.numpy.fft import resized
from tape.ops import matrix_functions
from tape.ops.matrix_functions import FUNCTIONS, INVERSE_TYPE, dct, dst, frechet, solve_sylvester
from tape.tensors import Array


def _lu_factor(g: tuple[Array, Array], out: tuple[Array, Array]) -> Array:
    (by_lu, _), (lu, pivots) = g, out
    m, n = lu.shape[-2:]
    # Ones on the diagonal complete the factors of a rectangular matrix to square ones.
    lower = resized(triangle(lu, True, strict=True), m, lu.ndim - 1) + np.eye(m, dtype=lu.dtype)
    upper = resized(triangle(lu, False), n, lu.ndim - 2) + np.diag(np.arange(n) >= m)
    inner = triangle(lower.mT @ by_lu, True, strict=True) + triangle(by_lu @ upper.mT, False)
    by_rows = substitute(upper, substitute(lower.mT, inner, lower=False).mT, lower=False).mT
    return rows_in_order(by_rows, np.argsort(matrix_functions.lu_permutation(pivots, length=m), axis=-1))


def _upper_blocks(diagonal: Array, corner: Array) -> Array:
    shape = np.broadcast_shapes(diagonal.shape, corner.shape)
    diagonal, corner = np.broadcast_to(diagonal, shape), np.broadcast_to(corner, shape)
    rows = [diagonal, corner], [np.zeros(shape, diagonal.dtype), diagonal]
    return ops.concatenate(*(ops.concatenate(*row, axis=len(shape) - 1) for row in rows), axis=len(shape) - 2)


def _frechet_by_matrix(g: Array, a: Array, e: Array, function: str) -> Array:
    n = a.shape[-1]
    in_corner = _upper_blocks(np.zeros((n, n), g.dtype), g)
    by_block = frechet(_upper_blocks(a, e).mT, in_corner, function=function)
    return by_block[..., :n, :n] + by_block[..., n:, n:]


def _solve_sylvester(g: Array, a: Array, b: Array, out: Array, needed: list[bool]) -> list[Array]:
    by_q = solve_sylvester(a.mT, b.mT, g)
    return [-by_q @ out.mT if needed[0] else None, -out.mT @ by_q if needed[1] else None, by_q]


define(matrix_functions.lu_factor, _lu_factor)
define(FUNCTIONS["expm"], lambda g, a: frechet(a.mT, g, function="expm"))
define(FUNCTIONS["logm"], lambda g, a: frechet(a.mT, g, function="logm"))
define(FUNCTIONS["sqrtm"], lambda g, out: solve_sylvester(out.mT, out.mT, g))
define(frechet, _frechet_by_matrix, lambda g, a, function: frechet(a.mT, g, function=function))
define_joint(solve_sylvester, _solve_sylvester)
define(dct, lambda g, type, axis: dct(g, type=INVERSE_TYPE[type], axis=axis))
define(dst, lambda g, type, axis: dst(g, type=INVERSE_TYPE[type], axis=axis))

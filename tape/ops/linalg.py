"""Ops on stacks of matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import linalg_kernels, numpy_kernels, small_matrices
from tape.dispatch import Family, Op
from tape.ops.elementwise import UFUNCS


def matrix_op(op_type: str, kernel: Callable[..., Any], **traits: Any) -> Op:
    """Declare an op of one stack of matrices, which its rules call ``a``."""
    return Op(op_type, kernel, inputs="a", core_dims=(2,), **traits)


matmul = UFUNCS[np.matmul] = Op("matmul", np.matmul, Family.BILINEAR, "x y")
matmul.eager = matmul.plain = numpy_kernels.matmul
solve = Op("solve", np.linalg.solve, inputs="a b", core_dims=(2, 2))  # b is never a vector
# The same, given that a is zero on one side of its diagonal. Attribute: lower.
solve_triangular = Op("solve_triangular", linalg_kernels.solve_triangular, inputs="a b", core_dims=(2, 2))

inv = matrix_op("inv", np.linalg.inv)
pinv = matrix_op("pinv", np.linalg.pinv)  # attribute: rtol, which must drop nothing but rounding noise
det = matrix_op("det", np.linalg.det)
slogdet = matrix_op("slogdet", np.linalg.slogdet)
for _op in (solve, inv, slogdet):
    _op.eager = _op.plain = getattr(small_matrices, _op.op_type)
# det's derivatives of every order: one order more for each direction.
cofactor = Op("cofactor", linalg_kernels.cofactor, inputs="a *directions", core_dims=(2,) * 8)

cholesky = matrix_op("cholesky", np.linalg.cholesky)
qr = matrix_op("qr", np.linalg.qr)  # attribute: mode, "reduced" or "complete"
eig = matrix_op("eig", np.linalg.eig)
eigh = matrix_op("eigh", np.linalg.eigh)  # attribute: UPLO
eigvalsh = matrix_op("eigvalsh", np.linalg.eigvalsh)  # attribute: UPLO
svd = matrix_op("svd", np.linalg.svd)  # attribute: full_matrices
svdvals = matrix_op("svdvals", np.linalg.svdvals)

# Which of the eigenvalues or singular values along the last axis equal another, to rounding.
repeated = Op("repeated", linalg_kernels.repeated, core_dims=(1,), constant=True)
repeated.formula = linalg_kernels.repeated_by_pairs
# x itself, with a derivative of NaN where the condition holds. What is discarded later stays harmless.
no_derivative = Op("no_derivative", lambda x, condition: x, Family.ELEMENTWISE, "x condition")


def _pinv_by_svd(a: Any, rtol: float) -> Any:
    u, s, vh = svd(a, full_matrices=False)
    return np.conjugate((u * np.where(s > rtol * s[..., :1], 1 / s, 0)[..., None, :]) @ vh).mT


pinv.formula = _pinv_by_svd

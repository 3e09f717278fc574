"""JAX kernels for stacks of matrices. Where LAPACK reports a failure, JAX returns NaN."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from tape.backends.jax_backend.lowering import DType, Kind, kernel, promoted, require


def lapack(kinds: Sequence[Kind]) -> Sequence[DType]:
    """``np.linalg`` takes integers as float64, and refuses half precision."""
    dtypes = [np.dtype(float if np.dtype(kind).kind in "biu" else kind) for kind in kinds]
    if any(dtype.char not in "fdFD" for dtype in dtypes):
        raise NotImplementedError
    return promoted(dtypes)


def finite(result: Any) -> Any:
    require(jnp.isfinite(result))
    return result


kernel("solve", policy=lapack)(lambda a, b: finite(jnp.linalg.solve(a, b)))
kernel("slogdet", policy=lapack)(jnp.linalg.slogdet)

"""Two functions of ``numpy.linalg``."""

from typing import Any

import numpy as np

from tape import ops
from tape.numpy._arguments import as_array, axes_of
from tape.numpy._protocols import implements
from tape.tensors import Array

__all__ = ["as_array", "axes_of"]


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    b = as_array(b)
    return ops.solve(a, b[:, None])[..., 0] if b.ndim == 1 else ops.solve(a, b)


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> Any:
    return _SlogdetResult(*ops.slogdet(a))


_SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))

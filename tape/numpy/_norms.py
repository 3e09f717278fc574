"""Norms of vectors and matrices. Every one has a zero gradient at zero."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape import ops
from tape.errors import TapeValueError
from tape.ops import linalg
from tape.ops.formulas import squared_magnitude
from tape.tensors import Array, Tensor, is_tracked

Axes = tuple[int, ...]


def singular_values(a: Array) -> Array:
    # A gradient needs the vectors, and one decomposition is quicker than two.
    wanted = isinstance(a, Tensor) and is_tracked(a)
    return linalg.svd(a, full_matrices=False)[1] if wanted else linalg.svdvals(a)


def _root(total: Array, order: Any) -> Array:
    """``total ** (1 / order)``, flat at zero. A select would make the whole gradient carry its mask."""
    lifted = total + (total == 0)
    return (np.sqrt(lifted) if order == 2 else lifted ** (1 / order)) * (total != 0)


def _largest(x: Array, axis: Axes, keepdims: bool) -> Array:
    """The maximum of numbers that are not negative; 0 if there are none."""
    return x.max(axis, keepdims=keepdims) if x.size else x.sum(axis, keepdims=keepdims)


def of_vectors(x: Array, order: Any, axis: Axes, keepdims: bool) -> Array:
    """The norm of the vectors that ``axis`` spans."""
    total = partial(ops.sum, axis=tuple(sorted(axis)), keepdims=keepdims)
    if order is None or order == 2:
        return _root(total(squared_magnitude(x)), 2)
    if isinstance(order, str):
        raise TapeValueError(f"Invalid norm order {order!r} for vectors. Pass a number.")
    if order == np.inf:
        return _largest(abs(x), axis, keepdims)
    if order == -np.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if order == 0:
        return total((x != 0).astype(np.finfo(x.dtype).dtype))
    if order == 1:
        return total(abs(x))
    order = order if isinstance(order, Tensor) else float(order)
    if order > 1:
        return _root(total(abs(x) ** order), order)
    zero = x == 0  # here the power has an infinite slope
    powers = total(np.where(zero, 0 if order > 0 else np.inf, abs(x) ** order))
    return powers ** (1 / order)


def of_matrices(x: Array, order: Any, axis: Axes, keepdims: bool) -> Array:
    """The norm of the matrices whose rows and columns are the two of ``axis``."""
    if order in (None, "fro", "f"):
        return of_vectors(x, 2, axis, keepdims)
    if order in (1, -1, np.inf, -np.inf):
        sums = np.sum(abs(x), axis=axis[abs(order) != 1], keepdims=True)
        return _largest(sums, axis, keepdims) if order > 0 else sums.min(axis, keepdims=keepdims)
    if order not in (2, -2, "nuc"):
        raise TapeValueError(f"Invalid norm order {order!r} for matrices. Use 'fro', 'nuc', ±1, ±2 or ±inf.")
    s = singular_values(np.transpose(x, [*(i for i in range(x.ndim) if i not in axis), *axis]))
    result = of_vectors(s, {2: np.inf, -2: -np.inf, "nuc": 1}[order], (s.ndim - 1,), False)
    return result.reshape([1 if i in axis else n for i, n in enumerate(x.shape)]) if keepdims else result


def norm(x: Array, order: Any, axis: Any, keepdims: bool) -> Array:
    """``np.linalg.norm``, which tells vectors from matrices by the number of axes."""
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (axis is None and order is None):
        return of_vectors(x, order, axes, keepdims)
    if len(axes) != 2:
        raise TapeValueError(
            f"A norm is over one axis or two, not {len(axes)}. Pass axis=, or use vector_norm."
        )
    return of_matrices(x, order, axes, keepdims)

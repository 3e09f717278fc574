"""Ops that find positions by comparing elements. Sorting itself is a gather at those positions."""

from typing import Any

import numpy as np

from tape.backends.cores import by_lines
from tape.dispatch import Op


def _argsort(x: Any, axis: int, stable: bool) -> Any:
    return by_lines(np.argsort, x, axis, np.intp, stable=stable)


def _searchsorted(a: Any, v: Any, side: Any) -> Any:
    """``a`` may be a stack of sorted vectors, which broadcasts against ``v``."""
    if a.ndim == 1:
        return a.searchsorted(v, side)
    stack = a.shape[:-1]
    result = np.empty(np.broadcast_shapes(stack, v.shape), np.intp)
    v = np.broadcast_to(v, result.shape)
    for place in np.ndindex(stack):
        part = (..., *(slice(None) if length == 1 else i for i, length in zip(place, stack)))
        result[part] = a[place].searchsorted(v[part], side)
    return result


# The values alone, with no gradient.
partition = Op(
    "partition", lambda x, kth, axis: by_lines(np.partition, x, axis, x.dtype, kth=kth), constant=True
)
argsort = Op("argsort", _argsort, constant=True)
argpartition = Op(
    "argpartition", lambda x, kth, axis: by_lines(np.argpartition, x, axis, np.intp, kth=kth), constant=True
)
searchsorted = Op("searchsorted", _searchsorted, inputs="a v", constant=True, core_dims=(1, 0))

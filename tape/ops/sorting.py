"""Ops that find positions by comparing elements. Sorting itself is a gather at those positions."""

from typing import Any

import numpy as np

from tape.dispatch import Op


def _argsort(x: Any, axis: int, stable: bool) -> Any:
    return x.argsort(axis, stable=stable)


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


sort = Op("sort", lambda x, axis: np.sort(x, axis), constant=True)  # the values alone, with no gradient
argsort = Op("argsort", _argsort, constant=True)
argpartition = Op("argpartition", lambda x, kth, axis: x.argpartition(kth, axis), constant=True)
searchsorted = Op("searchsorted", _searchsorted, inputs="a v", constant=True, core_dims=(1, 0))

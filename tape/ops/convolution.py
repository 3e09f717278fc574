"""Convolution of stacks of vectors. As a matrix product it would take memory for every pair of elements."""

from typing import Any

import numpy as np

from tape.dispatch import Family, Op


def _convolve(a: Any, v: Any, mode: Any) -> Any:
    if a.ndim == v.ndim == 1:
        return np.convolve(a, v, mode)
    stack, n, m = np.broadcast_shapes(a.shape[:-1], v.shape[:-1]), a.shape[-1], v.shape[-1]
    a, v = np.broadcast_to(a, (*stack, n)), np.broadcast_to(v, (*stack, m))
    result = np.empty((*stack, n + m - 1 if mode == "full" else n - m + 1), np.result_type(a, v))
    for place in np.ndindex(stack):
        result[place] = np.convolve(a[place], v[place], mode)
    return result


# mode is "full", or "valid" with v no longer than a.
convolve = Op("convolve", _convolve, Family.BILINEAR, "a v", core_dims=(1, 1))

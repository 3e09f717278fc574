"""Faster equals, on large real arrays, of the special functions that NumPy's vectorised loops can make."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special as sp

Kernel = Callable[..., Any]
VECTORISED: dict[np.ufunc, Kernel] = {}
_FEWEST = 1000


def _instead_of(ufunc: np.ufunc) -> Callable[[Kernel], Kernel]:
    def register(formula: Kernel) -> Kernel:
        quiet = np.errstate(all="ignore")(formula)

        def kernel(*inputs: Any) -> Any:
            x = inputs[-1]
            is_large = type(x) is np.ndarray and x.size >= _FEWEST and x.dtype.char in "fd"
            if is_large and ufunc(*(y.flat[:1] if np.ndim(y) else y for y in inputs)).dtype == x.dtype:
                return quiet(*inputs)
            return ufunc(*inputs)

        VECTORISED[ufunc] = kernel
        return formula

    return register


@_instead_of(sp.expit)
def _expit(x: Any) -> Any:
    result = np.negative(x)
    np.exp(result, out=result)
    result += 1
    return np.divide(1, result, out=result)


@_instead_of(sp.log_expit)
def _log_expit(x: Any) -> Any:
    return np.minimum(x, 0) - np.log1p(np.exp(-abs(x)))


@_instead_of(sp.xlogy)
def _xlogy(x: Any, y: Any) -> Any:
    result = x * np.log(y)
    if np.isnan(result).any():
        np.copyto(result, 0, where=(x == 0) & ~np.isnan(y))
    return result


@_instead_of(sp.log_ndtr)
def _log_ndtr(x: Any) -> Any:
    beyond = sp.ndtr(-abs(x))
    result = np.where(x > 0, np.log1p(-beyond), np.log(beyond))
    far = x < -10  # ndtr underflows soon after, in float32
    result[far] = sp.log_ndtr(x[far])
    return result

"""Ops behind the derivatives of products. They divide where that is safe, and still hold at zeros."""

from typing import Any

import numpy as np

from tape.dispatch import Op


def _can_divide(products: Any) -> bool:
    """Whether ``products`` met no zero, overflow or underflow."""
    size, limits = abs(products), np.finfo(products.dtype)
    return bool(size.size and limits.tiny <= size.min() and size.max() <= limits.max)


def _product_of_others(x: Any, total: Any, axis: int) -> Any:
    if _can_divide(total):
        return total / x
    x = x.swapaxes(0, axis)
    result = np.ones_like(x)
    np.cumprod(x[:-1], 0, out=result[1:])
    result[:-1] *= np.cumprod(x[:0:-1], 0)[::-1]
    return result.swapaxes(0, axis)


def _recurrence(factor: Any, term: Any, axis: int) -> Any:
    factor, term = factor.swapaxes(0, axis), term.swapaxes(0, axis)
    result = term.astype(np.promote_types(factor.dtype, term.dtype))
    scale = factor.cumprod(0)
    with np.errstate(all="ignore"):
        if _can_divide(scale * scale):  # squared, to leave room for the terms
            quick = (term[1:] / scale).cumsum(0)
            quick += term[:1]
            quick *= scale
            if np.isfinite(quick).all():
                result[1:] = quick
                return result.swapaxes(0, axis)
    _solve_by_pairs(factor, result)
    return result.swapaxes(0, axis)


def _solve_by_pairs(factor: Any, total: Any) -> None:
    """Solve in place for the odd rows, which obey a recurrence of half the length, and then for the even."""
    if len(total) > 1:
        total[1::2] += factor[::2] * total[:-1:2]
        _solve_by_pairs(factor[2::2] * factor[1:-1:2], total[1::2])
        total[2::2] += factor[1::2] * total[1:-1:2]


# total is the product of x along the axis, which it keeps.
product_of_others = Op("product_of_others", _product_of_others, inputs="x total")
# out[0] = term[0] and out[i + 1] = factor[i] * out[i] + term[i + 1], so factor is one shorter along the axis.
recurrence = Op("recurrence", _recurrence, inputs="factor term")

"""Ops behind the derivatives of products. They divide where that is safe, and still hold at zeros."""

from typing import Any

import numpy as np

from tape.backends.eager_kernels import flipped, sums_to_the_end
from tape.dispatch import Family, Op
from tape.ops.reductions import cumsum


def _can_divide(products: Any) -> bool:
    """Whether ``products`` are far enough from zero and from overflow to leave room for another factor."""
    limit = np.finfo(products.dtype).max ** 0.25
    if not products.size:
        return False
    if products.dtype.kind == "c" or (least := products.min()) < 0:
        products = abs(products)
        least = products.min()
    return bool(least >= 1 / limit and products.max() <= limit)


def _product_of_others(x: Any, total: Any, axis: int) -> Any:
    return total / x if _can_divide(total) else _from_both_sides(x, total, axis)


def _from_both_sides(x: Any, total: Any, axis: int) -> Any:
    x = x.swapaxes(0, axis)
    before, after = (
        np.cumprod(np.concatenate([np.ones((1, *x.shape[1:]), x.dtype), y[:-1]]), 0) for y in (x, x[::-1])
    )
    return (before * after[::-1]).swapaxes(0, axis)


def _recurrence(factor: Any, term: Any, *weights: Any, axis: int) -> Any:
    if weights and _can_divide(weights[0]):
        # The shortcut serves gradients, whose inputs arrive reversed: flipped back, they are contiguous.
        weight = flipped(weights[0], axis)
        with np.errstate(all="ignore"):
            weighted = flipped(term, axis) * weight
            total = sums_to_the_end(weighted, axis)
            if np.isfinite(total.swapaxes(0, axis)[0]).all():
                return flipped(np.divide(total, weight, weighted), axis)
    result = term.astype(np.promote_types(factor.dtype, term.dtype))
    _solve_by_pairs(factor.swapaxes(0, axis), result.swapaxes(0, axis))
    return result


def _solve_by_pairs(factor: Any, total: Any) -> None:
    """Solve in place for the odd rows, which obey a recurrence of half the length, and then for the even."""
    if len(total) > 1:
        total[1::2] += factor[::2] * total[:-1:2]
        _solve_by_pairs(factor[2::2] * factor[1:-1:2], total[1::2])
        total[2::2] += factor[1::2] * total[1:-1:2]


# total is the product of x along the axis, which it keeps.
product_of_others = Op("product_of_others", _product_of_others, inputs="x total")
product_of_others.formula = _from_both_sides
# out[0] = term[0] and out[i + 1] = factor[i] * out[i] + term[i + 1], so factor is one shorter along the axis.
# Any weights are a shortcut: they must obey weights[i] = factor[i] * weights[i + 1].
recurrence = Op("recurrence", _recurrence, inputs="factor term *weights")

# cumsum for gradients, which need not round as NumPy does.
quick_cumsum = Op("cumsum", cumsum.kernel, Family.LINEAR)
quick_cumsum.eager = quick_cumsum.plain = lambda x, axis: flipped(
    sums_to_the_end(flipped(x, axis), axis), axis
)

"""Reductions that leave NaNs out. What they leave out gets a gradient of exactly zero."""

from typing import Any

import numpy as np

from tape import ops
from tape.numpy._arguments import as_array, as_mask, reject
from tape.numpy._elementwise import select
from tape.numpy._protocols import FUNCTIONS, constant, deliver, implements
from tape.tensors import Array


def _filled(a: Any, value: Any) -> Array:
    a = as_array(a)
    return a if a.dtype.kind in "biu" else ops.where(np.isnan(a), value, a)


def _by_filling(function: Any, plain: Any, value: int) -> None:
    implements(function)(lambda a, *args, **options: FUNCTIONS[plain](_filled(a, value), *args, **options))


_by_filling(np.nansum, np.sum, 0)
_by_filling(np.nanprod, np.prod, 1)
_by_filling(np.nancumsum, np.cumsum, 0)
_by_filling(np.nancumprod, np.cumprod, 1)


def _by_masking(function: Any, plain: Any) -> None:
    @implements(function)
    def version(a: Any, *args: Any, where: Any = True, **options: Any) -> Array:
        a = as_array(a)
        kept = ~np.isnan(a) if where is True else ~np.isnan(a) & as_mask(where)
        with np.errstate(invalid="ignore"):  # a slice of nothing but NaN gives NaN
            return FUNCTIONS[plain](a, *args, where=kept, **options)


_by_masking(np.nanmean, np.mean)
_by_masking(np.nanvar, np.var)
_by_masking(np.nanstd, np.std)


def _extreme(function: Any, plain: Any, position: Any, plain_position: Any, worst: float) -> None:
    @implements(function)
    def value(
        a: Any, axis: Any = None, out: Array = None, keepdims: bool = False, initial: Any = None,
        where: Any = True,
    ) -> Array:  # fmt: skip
        a = as_array(a)
        result = FUNCTIONS[plain](_filled(a, worst), axis, None, keepdims, initial, where)
        if initial is None and a.dtype.kind in "fc":
            result = select(FUNCTIONS[np.all](np.isnan(a), axis, keepdims=keepdims), np.nan, result)
        return deliver(result, out)

    @constant(position)
    def place(a: Any, axis: Any = None, out: Array = None, *, keepdims: bool = False) -> Array:
        a = as_array(a)
        reject(np.all(np.isnan(a), axis), f"{position.__name__} met a slice with nothing but NaN.")
        return FUNCTIONS[plain_position](_filled(a, worst), axis, out, keepdims=keepdims)


_extreme(np.nanmax, np.max, np.nanargmax, np.argmax, -np.inf)
_extreme(np.nanmin, np.min, np.nanargmin, np.argmin, np.inf)

"""Sums, products, extremes and moments along axes, and their running forms."""

import math
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tape import ops
from tape.dispatch import Op, apply, as_operand
from tape.errors import TapeError, TapeTypeError, TapeValueError
from tape.graph import inverse
from tape.numpy._arguments import as_array, as_dtype, as_inexact, as_mask, axes_of, reject
from tape.numpy._protocols import constant, deliver, implements
from tape.numpy._shapes import flat_or_axis
from tape.ops.formulas import squared_magnitude
from tape.tensors import Array, Tensor

_PLAIN_AXES = (int, type(None))


@lru_cache(maxsize=1024)
def _cached_attrs(axis: Any, ndim: int, keepdims: bool) -> dict[str, Any]:
    if not ndim and axis in (0, -1):  # NumPy lets these pass for a scalar
        axis = None
    return {"axis": axes_of(axis, ndim), "keepdims": keepdims}


def _attrs(a: Array, axis: Any, keepdims: Any) -> dict[str, Any]:
    ndim = len((a._data if isinstance(a, Tensor) else a).shape)
    return _cached_attrs(axis if type(axis) in _PLAIN_AXES else axes_of(axis, ndim), ndim, bool(keepdims))


def _reduce(
    op: Op, ufunc: np.ufunc, a: Array, attrs: dict[str, Any], dtype: Any, initial: Any, where: Any
) -> Array:
    """A reduction with all of NumPy's options."""
    a = as_dtype(a, dtype)
    dtype = ufunc.reduce(np.zeros(1, a.dtype), dtype=dtype).dtype
    if initial is not None:
        initial = as_dtype(as_array(initial), dtype)
    if ufunc.identity is None and initial is not None:
        if not a.size:
            return ops.sum(a, **attrs).astype(dtype) + initial
        # The initial value joins once, so that it is one party to a tie.
        neutral = ops.stop_gradient(initial) if a.dtype.kind != "f" else -np.inf if op is ops.max else np.inf
    elif ufunc.identity is None and where is not True:
        raise TapeValueError(f"{op.op_type} has no identity, so `where` needs `initial` as well.")
    else:
        neutral = ufunc.identity
    if where is not True:
        a = ops.where(_mask_for(a, where), a, neutral)
    result = as_dtype(op(a, **attrs), dtype)
    return result if initial is None else ufunc(result, initial)


def _mask_for(a: Array, where: Any) -> Array:
    mask = as_mask(where)
    return mask if mask.shape == a.shape else np.broadcast_to(mask, a.shape)


def _reductions(op: Op, ufunc: np.ufunc) -> tuple[Callable[..., Array], Callable[..., Array]]:
    """The reduction with a ``dtype`` parameter, as ``sum`` has, and without one, as ``max`` has."""

    def reduce(
        a: Any, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False,
        initial: Any = None, where: Any = True,
    ) -> Array:  # fmt: skip
        if dtype is out is initial is None and where is True:
            return apply(op, (a if isinstance(a, Tensor) else (a := as_array(a)),), _attrs(a, axis, keepdims))
        a = as_array(a)
        return deliver(_reduce(op, ufunc, a, _attrs(a, axis, keepdims), dtype, initial, where), out)

    def without_dtype(
        a: Any, axis: Any = None, out: Array = None, keepdims: bool = False, initial: Any = None,
        where: Any = True,
    ) -> Array:  # fmt: skip
        if out is initial is None and where is True and isinstance(a, Tensor):
            return apply(op, (a,), _attrs(a, axis, keepdims))
        return reduce(a, axis, None, out, keepdims, initial, where)

    return reduce, without_dtype


_VERSIONS = {
    ufunc: _reductions(op, ufunc)
    for ufunc, op in {
        np.add: ops.sum, np.multiply: ops.prod, np.maximum: ops.max, np.minimum: ops.min,
        np.logical_or: ops.any, np.logical_and: ops.all,
    }.items()
}  # fmt: skip
REDUCTIONS: dict[np.ufunc, Callable[..., Array]] = {ufunc: pair[0] for ufunc, pair in _VERSIONS.items()}
"""The ``reduce`` method of each ufunc that has an op for it."""

sum = implements(np.sum)(REDUCTIONS[np.add])
prod = implements(np.prod)(REDUCTIONS[np.multiply])
max = implements(np.max, np.amax)(_VERSIONS[np.maximum][1])
min = implements(np.min, np.amin)(_VERSIONS[np.minimum][1])
constant(np.any)(_VERSIONS[np.logical_or][1])
constant(np.all)(_VERSIONS[np.logical_and][1])


def _position_of(op: Op) -> Callable[..., Array]:
    def find(a: Any, axis: Any = None, out: Array = None, *, keepdims: bool = False) -> Array:
        a = as_array(a)
        searched, along = flat_or_axis(a, axis)
        found = op(searched, axis=along, keepdims=bool(keepdims) and searched is a)
        return deliver(found.reshape((1,) * a.ndim) if keepdims and searched is not a else found, out)

    return find


constant(np.argmax)(_position_of(ops.argmax))
constant(np.argmin)(_position_of(ops.argmin))


@implements(np.minmax)
def minmax(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> tuple[Array, ...]:
    initials = initial if isinstance(initial, tuple) else (initial, initial)
    each = zip((min, max), out or (None, None), initials, strict=True)
    return tuple(extreme(a, axis, target, keepdims, start, where) for extreme, target, start in each)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Array = None, keepdims: bool = False) -> Array:
    return deliver(max(a, axis, None, keepdims) - min(a, axis, None, keepdims), out)


@constant(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum(as_mask(a), axis, keepdims=keepdims)


def _count(a: Array, attrs: dict[str, Any], where: Any) -> Array:
    """How many elements go into each result."""
    if where is True:
        return math.prod(map(a.shape.__getitem__, attrs["axis"]))
    return as_dtype(ops.sum(_mask_for(a, where), **attrs), np.empty(0, a.dtype).real.dtype)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False, *,
    where: Any = True,
) -> Array:  # fmt: skip
    a = a if isinstance(a, Tensor) else as_array(a)
    attrs = _attrs(a, axis, keepdims)
    if dtype is None and out is None and where is True and a.dtype.char in "fdFD":
        return apply(ops.sum, (a,), attrs) / _count(a, attrs, True)
    a = as_inexact(as_dtype(a, dtype))
    wide = as_dtype(a, np.float32) if a.itemsize < 4 else a
    total = sum(wide, axis, keepdims=keepdims, where=where)
    return deliver(as_dtype(total / _count(wide, attrs, where), a.dtype if dtype is None else dtype), out)


@implements(np.var)
def var(
    a: Any, axis: Any = None, dtype: Any = None, out: Array = None, ddof: Any = 0, keepdims: bool = False, *,
    where: Any = True, mean: Any = None, correction: Any = None,
) -> Array:  # fmt: skip
    if correction is not None:
        if ddof != 0:
            raise TapeValueError("Give either ddof or correction, not both.")
        ddof = correction
    a = as_inexact(a)
    attrs = _attrs(a, axis, keepdims)
    deviation = a - (_mean(a, axis, dtype, None, True, where=where) if mean is None else as_operand(mean))
    if where is not True:
        deviation = ops.where(as_mask(where), deviation, 0)
    squares = squared_magnitude(deviation)
    total, freedom = sum(squares, axis, dtype, None, keepdims), _count(a, attrs, where) - ddof
    if isinstance(freedom, int | float) and freedom <= 0:
        warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=3)
    if type(freedom) is not int or freedom < 0:
        freedom = np.maximum(freedom, 0)
    return deliver(as_dtype(total / freedom, total.dtype), out)


_mean = mean


def root_of(variance: Array) -> Array:
    """The square root of a sum of squares. Where all of them vanish, its gradient is zero."""
    return ops.where(variance == 0, 0, np.sqrt(variance))[()]


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, out: Array = None, *args: Any, **options: Any) -> Array:
    return deliver(root_of(var(a, axis, dtype, None, *args, **options)), out)


class _ZeroWeights(TapeError, ZeroDivisionError):
    """NumPy raises ZeroDivisionError for them."""


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_array(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        total = result.dtype.type(_count(a, _attrs(a, axis, False), True))
    else:
        weights = weights_for(a, as_array(weights), axis)
        dtype = np.result_type(a.dtype, weights.dtype, *[float] * (a.dtype.kind in "biu"))
        total = sum(weights, axis, dtype, keepdims=keepdims)
        reject(total == 0, "The weights of an average sum to zero.", _ZeroWeights)
        result = sum(as_dtype(a, dtype) * weights, axis, keepdims=keepdims) / total
    return (result, ops.copy(np.broadcast_to(total, result.shape))[()]) if returned else result


def weights_for(a: Array, weights: Array, axis: Any) -> Array:
    """``weights``, given for all of ``a`` or only for ``axis``, shaped to broadcast against ``a``."""
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TapeTypeError("Give an axis when the shapes of the array and the weights differ.")
    axes = np.lib.array_utils.normalize_axis_tuple(axis, a.ndim)
    if weights.shape != tuple(a.shape[i] for i in axes):
        raise TapeValueError(f"Weights of shape {weights.shape} do not fit axis {axis} of shape {a.shape}.")
    shape = [length if i in axes else 1 for i, length in enumerate(a.shape)]
    return weights.transpose(inverse(axes)).reshape(shape)


def _running(op: Op, old: Any, new: Any, identity: int) -> Callable[..., Array]:
    @implements(old)
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Array = None) -> Array:
        a, axis = flat_or_axis(a, axis)
        return deliver(as_dtype(op(as_dtype(a, dtype), axis=axis), dtype), out)

    @implements(new)
    def standard(
        x: Any, /, *, axis: Any = None, dtype: Any = None, out: Array = None, include_initial: bool = False
    ) -> Array:
        if axis is None and np.ndim(x) > 1:
            raise TapeValueError("An array with several dimensions needs an axis.")
        result, axis = flat_or_axis(running(x, axis, dtype), axis)
        if include_initial:
            shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
            result = ops.concatenate(np.full(shape, identity, result.dtype), result, axis=axis)
        return deliver(result, out)

    return running


cumsum = _running(ops.cumsum, np.cumsum, np.cumulative_sum, 0)
cumprod = _running(ops.cumprod, np.cumprod, np.cumulative_prod, 1)

"""Sorting, searching and sets. Sorted values are gathered, so each gradient goes back where it came from."""

import math
import operator
from typing import Any

import numpy as np

from tape import ops
from tape.errors import TapeTypeError, TapeValueError
from tape.graph import Slot
from tape.numpy._arguments import along, as_array, as_dtype, axis_of, on_axis, reject, shape_of
from tape.numpy._indexing import getitem
from tape.numpy._protocols import constant, implements
from tape.numpy._shapes import flat, flat_or_axis
from tape.tensors import Array


def gathered(a: Array, positions: Array, axis: int) -> Array:
    """``take_along_axis`` for positions known to be in range: one flat gather is several times faster."""
    if a.ndim > 1:
        before, after = a.shape[:axis], a.shape[axis + 1 :]
        stride = math.prod(after)
        starts = np.arange(math.prod(before))[:, None] * (a.shape[axis] * stride) + np.arange(stride)
        positions = (positions if stride == 1 else positions * stride) + starts.reshape(*before, 1, *after)
    return getitem(flat(a), positions)


def _keys(a: Array, descending: Any) -> Array:
    """What to put in rising order. NaNs stay last either way."""
    return a if not descending else ~a if a.dtype.kind in "biu" else -a


@constant(np.argsort)
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, descending: Any = None
) -> Array:
    if kind is not None or order is not None:
        np.argsort(np.zeros(1), 0, kind, order, stable=stable)
    a, axis = flat_or_axis(a, axis)
    return ops.argsort(
        _keys(a, descending), axis=axis, stable=bool(stable) or kind in ("stable", "mergesort")
    )


@implements(np.sort)
def sort(a: Any, axis: Any = -1, *args: Any, **options: Any) -> Array:
    a = flat(a) if axis is None else as_array(a)
    axis = 0 if axis is None else axis_of(axis, a.ndim)
    return gathered(a, argsort(a, axis, *args, **options), axis)


@implements(np.sort_complex)
def sort_complex(a: Any) -> Array:
    a = as_array(a)
    return as_dtype(sort(a), np.sort_complex(np.zeros(1, a.dtype)).dtype)


@constant(np.argpartition)
def argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None, *, descending: Any = None
) -> Array:
    a, axis = flat_or_axis(a, axis)
    places = shape_of(kth)
    return ops.argpartition(_keys(a, descending), kth=places[0] if len(places) == 1 else places, axis=axis)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1, *args: Any, **options: Any) -> Array:
    a, axis = flat_or_axis(a, axis)
    return gathered(a, argpartition(a, kth, axis, *args, **options), axis)


@implements(np.top_k)
def top_k(a: Any, k: int, /, *, axis: Any = -1, mode: str = "largest", sorted: bool = True) -> Any:
    a, axis = flat_or_axis(a, axis)
    if mode not in ("largest", "smallest") or not 0 <= operator.index(k) <= a.shape[axis]:
        raise TapeValueError(f"top_k takes a k from 0 to {a.shape[axis]}, and 'largest' or 'smallest'.")
    positions = argsort(a, axis, stable=True, descending=mode == "largest")[along(axis, slice(k))]
    return gathered(a, positions, axis), positions


@constant(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Array:
    keys = [*map(as_array, keys)]
    if not keys or len({key.shape for key in keys}) > 1:
        raise TapeValueError("lexsort needs at least one key, and keys of one shape.")
    if not keys[0].ndim:
        return np.intp(0)
    axis = axis_of(axis, keys[0].ndim)
    order = argsort(keys[0], axis, stable=True)
    for key in keys[1:]:
        order = gathered(order, argsort(gathered(key, order, axis), axis, stable=True), axis)
    return order


@constant(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    a = as_array(a)
    if a.ndim != 1:
        raise TapeValueError(f"searchsorted looks in a vector, not in shape {a.shape}.")
    return ops.searchsorted(a if sorter is None else getitem(a, sorter), as_array(v), side=side)


@constant(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Array:
    x, bins = as_array(x), as_array(bins)
    if x.dtype.kind == "c":
        raise TapeTypeError("digitize takes real values.")
    side = "left" if right else "right"
    rising = np.all(bins[1:] >= bins[:-1])
    reject(~(rising | np.all(bins[1:] <= bins[:-1])), "The bins of digitize must only rise or only fall.")
    places = searchsorted(ops.where(rising, bins, bins[::-1]), x, side)
    return ops.where(rising, places, len(bins) - places)[()]


@constant(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Array:
    element, known = as_array(element), sort(test_elements, None)
    if not known.size:
        return np.full_like(element, invert, bool)
    found = getitem(known, np.minimum(searchsorted(known, element), known.size - 1)) == element
    return ~found if invert else found


@implements(np.unique)
def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    axis: Any = None, *, equal_nan: bool = True, sorted: bool = True,
) -> Any:  # fmt: skip
    ar = as_array(ar)
    items, along_axis = flat_or_axis(ar, axis)
    count = items.shape[along_axis]
    rows = np.moveaxis(ops.stop_gradient(items), along_axis, 0).reshape(count, items.size // max(count, 1))
    order = lexsort(rows.T[::-1]) if rows.size else np.arange(count)
    rows = getitem(rows, order)
    differs = rows[1:] != rows[:-1]
    if equal_nan and items.ndim == 1:
        differs = differs & ~(np.isnan(rows[1:]) & np.isnan(rows[:-1]))
    is_first = np.concatenate([np.ones(min(count, 1), bool), differs.any(1)])
    starts = ops.nonzero(is_first)
    index, inverse = getitem(order, starts), getitem(is_first.cumsum() - 1, argsort(order))
    counts = np.concatenate([starts[1:], [count]])[: len(starts)] - starts
    values = _shared(items, along_axis, index, inverse, counts)
    extras = [index, inverse.reshape(ar.shape) if axis is None else inverse, counts]
    wanted = [x for x, want in zip(extras, (return_index, return_inverse, return_counts)) if want]
    return (values, *wanted) if wanted else values


def _vanishing(x: Array) -> Array:
    """Zeros that have the derivative of ``x``."""
    finite = ops.where(np.isfinite(x), x, 0)
    return finite - ops.stop_gradient(finite)


def _shared(items: Array, axis: int, index: Array, inverse: Array, counts: Array) -> Array:
    """The items at ``index``, with the gradient of each split evenly among its duplicates."""
    values = getitem(ops.stop_gradient(items), along(axis, index))
    if items.dtype.kind in "biu":
        return values
    shares = as_dtype(_vanishing(items) / on_axis(getitem(counts, inverse), axis, items.ndim), items.dtype)
    return ops.add_at(values, shares, inverse, index=along(axis, Slot.ARRAY))


def shared_among_ties(rows: Array) -> Array:
    """A matrix with sorted rows as it is, but with gradients split evenly over each run of equal values."""
    if rows.dtype.kind in "biu":
        return rows
    starts = np.concatenate([np.ones((len(rows), 1), bool), rows[:, 1:] != rows[:, :-1]], 1)
    runs = (starts.cumsum() - 1).reshape(rows.shape)
    totals, counts = (
        ops.add_at(np.zeros(rows.size, rows.dtype), x, runs, index=(Slot.ARRAY,))
        for x in (_vanishing(rows), 1)
    )
    return ops.stop_gradient(rows) + getitem(totals, runs) / getitem(counts, runs)


def _unique_with(function: Any, *flags: bool) -> None:
    result = type(function(np.zeros(1)))
    implements(function)(lambda x, /: result(*unique(x, *flags, equal_nan=False)))


_unique_with(np.unique_all, True, True, True)
_unique_with(np.unique_inverse, False, True, False)
_unique_with(np.unique_counts, False, False, True)
implements(np.unique_values)(lambda x, /: unique(x, equal_nan=False))
implements(np.union1d)(lambda ar1, ar2: unique(np.concatenate([flat(ar1), flat(ar2)])))


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (first, places), (second, other_places) = unique(ar1, True), unique(ar2, True)
    shared, other_shared = isin(first, second), isin(second, first)
    values = getitem(first, shared)
    values = as_dtype(values, np.promote_types(first.dtype, second.dtype))
    return (
        (values, getitem(places, shared), getitem(other_places, other_shared)) if return_indices else values
    )


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    values = flat(ar1) if assume_unique else unique(ar1)
    return getitem(values, isin(values, ar2, invert=True))


@implements(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    return sort(np.concatenate([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)]))

"""Subscripts on tensors."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import ops, views
from tape.dispatch import apply, as_operand
from tape.errors import TapeIndexError, TapeTypeError, translate
from tape.graph import Index, Slot
from tape.numpy._arguments import as_array, as_dtype
from tape.numpy._protocols import store
from tape.tensors import Array, Deferred, Tensor, snapshot

_BOUNDS = frozenset({int, type(None)})
_WHOLE = frozenset({int, type(None), type(...)})


def _is_basic(items: Sequence[Any]) -> bool:
    """Whether a subscript is already an ``Index`` without arrays."""
    for item in items:
        if type(item) is slice:
            if not (
                type(item.start) in _BOUNDS and type(item.stop) in _BOUNDS and type(item.step) in _BOUNDS
            ):
                return False
        elif type(item) not in _WHOLE:
            return False
    return True


def _normalized(item: Any) -> Any:
    """One item of a subscript as an int, a slice of ints, ``None``, ``...`` or an array."""
    if type(item) in _WHOLE:
        return item
    if type(item) is slice:
        try:
            return slice(*(b if b is None else operator.index(b) for b in (item.start, item.stop, item.step)))
        except TypeError as error:
            raise translate(error, "The bounds of a slice must be integers") from None
    if isinstance(item, np.integer):
        return int(item)
    try:
        array = as_array(item)
    except TapeTypeError:
        raise TapeIndexError(f"An index must hold integers or booleans, not {item!r}.") from None
    if not array.size and not hasattr(item, "dtype"):
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise TapeIndexError(f"An index must hold integers or booleans, not {array.dtype}.")
    return array


def _is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype.kind == "b"


def _first_axis(items: Sequence[Any], place: int, ndim: int) -> int:
    """The first axis that the item at ``place`` applies to."""
    spans = [int(item.ndim) if _is_mask(item) else int(item is not None) for item in items]
    return ndim - sum(spans[place:]) if any(item is ... for item in items[:place]) else sum(spans[:place])


def parse(x: Array, index: Any) -> tuple[Array, Index, list[Array]]:
    """Split a subscript into its fixed part and its arrays of integers. They apply to the array returned."""
    items = [*map(_normalized, index if isinstance(index, tuple) else (index,))]
    fixed: list[Any] = []
    arrays: list[Array] = []
    for place, item in enumerate(items):
        if not hasattr(item, "dtype"):
            fixed.append(item)
            continue
        found = [item]
        if item.dtype.kind == "b":
            start = _first_axis(items, place, x.ndim)
            if not item.ndim:  # it selects from a new axis of length 1
                x = getitem(x, (*[slice(None)] * start, None))
                item = items[place] = item.reshape(1)
            if x.shape[start : start + item.ndim] != item.shape:
                raise TapeIndexError(f"A boolean index of shape {item.shape} does not match shape {x.shape}.")
            found = views.unravel(ops.nonzero(item), item.shape)
        arrays += found
        fixed += [Slot.ARRAY] * len(found)
    return x, tuple(fixed), arrays


def getitem(x: Array, index: Any) -> Array:
    """``x[index]``, also where ``x`` is an ndarray and the index holds tensors."""
    fixed = index if type(index) is tuple else (index,)
    if type(index) is int or _is_basic(fixed):
        attrs = {"index": fixed}
        result = views.read_stale(x, attrs) if type(x) is Deferred else apply(ops.getitem, (x,), attrs)
        if isinstance(x, Tensor) and (result._data.shape or ... in fixed):
            views.link(result, x, (ops.getitem, (), attrs))
        return result
    if type(fixed[0]) is slice and isinstance(x, Tensor) and hasattr(fixed[0].start, "_window"):
        return fixed[0].start._window(x, fixed)  # an argument of a compiled function, which may change
    x, fixed, arrays = parse(x, index)
    attrs = {"index": fixed}
    result = apply(ops.getitem, (x, *arrays), attrs)
    scalars = all(isinstance(array, Tensor) and views.is_scalar(array) for array in arrays)
    if scalars and isinstance(x, Tensor) and (result.shape or ... in fixed):
        views.link(result, x, (ops.getitem, [*map(snapshot, arrays)], attrs))
    return result


def setitem(x: Tensor, index: Any, value: Any) -> None:
    """``x[index] = value``."""
    fixed = index if type(index) is tuple else (index,)
    value = as_operand(value)
    if type(index) is int or _is_basic(fixed):
        views.write(x, fixed, (), value)
    elif _is_mask(index) and index.shape == x.shape and not np.ndim(value):
        # A select has no shape that depends on the mask, so it compiles once and runs under vmap.
        value = as_dtype(value, x.dtype) if isinstance(value, Tensor) else _as_element(value, x.dtype)
        store(x, ops.where(index, value, x))
    else:
        views.write(*parse(x, index), value)


def _as_element(value: Any, dtype: np.dtype[Any]) -> Any:
    try:
        return np.array(value, dtype)
    except Exception as error:
        raise translate(error, f"Writing {value!r} into a tensor of {dtype}") from None

"""Subscripts on tensors."""

import operator
from typing import Any

import numpy as np

from tape import ops, views
from tape.dispatch import apply, as_operand
from tape.errors import TapeIndexError
from tape.graph import Index, Slot
from tape.numpy._functions import as_array
from tape.tensors import Array, Tensor, snapshot

_BOUNDS = (int, type(None))


def parse(index: Any, shape: tuple[int, ...]) -> tuple[Index, list[Array]]:
    """Split a subscript into its fixed part and its arrays of integers."""
    items = index if isinstance(index, tuple) else (index,)
    fixed: list[Any] = []
    arrays: list[Array] = []
    for place, item in enumerate(items):
        if type(item) is int or item is None or item is ...:
            fixed.append(item)
        elif type(item) is slice:
            if not (
                type(item.start) in _BOUNDS and type(item.stop) in _BOUNDS and type(item.step) in _BOUNDS
            ):
                item = slice(
                    *(b if b is None else operator.index(b) for b in (item.start, item.stop, item.step))
                )
            fixed.append(item)
        elif isinstance(item, np.integer):
            fixed.append(int(item))
        else:
            array = as_array(item)
            if isinstance(item, list) and not array.size:
                array = array.astype(np.intp)
            if array.dtype.kind not in "biu":
                raise TapeIndexError(f"An index must hold integers or booleans, not {array.dtype}.")
            found = _true_positions(array, shape, items, place) if array.dtype == bool else [array]
            arrays += found
            fixed += [Slot.ARRAY] * len(found)
    return tuple(fixed), arrays


def _true_positions(mask: Array, shape: tuple[int, ...], items: Any, place: int) -> list[Array]:
    def span(item: Any) -> int:
        if item is None or isinstance(item, slice):
            return int(item is not None)
        return int(as_array(item).ndim) if as_array(item).dtype == bool else 1

    if any(item is ... for item in items[:place]):
        start = len(shape) - sum(map(span, items[place:]))
    else:
        start = sum(map(span, items[:place]))
    if not mask.ndim or shape[start : start + mask.ndim] != mask.shape:
        raise TapeIndexError(f"A boolean index of shape {mask.shape} does not match shape {shape}.")
    flat, coordinates = ops.nonzero(mask), []
    for length in mask.shape[:0:-1]:
        coordinates.append(flat % max(length, 1))
        flat = flat // max(length, 1)
    return [flat, *coordinates[::-1]]


def getitem(x: Tensor, index: Any) -> Tensor:
    fixed, arrays = ((index,), []) if type(index) is int else parse(index, x.shape)
    attrs = {"index": fixed}
    result: Tensor = apply(ops.getitem, (x, *arrays), attrs)
    if arrays and not all(isinstance(getattr(array, "_data", None), np.integer) for array in arrays):
        return result
    if result._data.shape or ... in fixed:
        views.link(result, x, (ops.getitem, arrays and [snapshot(array) for array in arrays], attrs))
    return result


def setitem(x: Tensor, index: Any, value: Any) -> None:
    fixed, arrays = parse(index, x.shape)
    views.write(x, fixed, arrays, as_operand(value))

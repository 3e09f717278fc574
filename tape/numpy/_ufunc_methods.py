"""``reduce``, ``accumulate``, ``reduceat``, ``outer`` and ``at``, for any ufunc that works on tensors."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tape import ops, views
from tape.creation import tensor
from tape.dispatch import as_operand
from tape.errors import TapeIndexError, TapeValueError
from tape.numpy._arguments import along, as_array, as_dtype, as_mask, axes_of, axis_of
from tape.numpy._indexing import getitem, parse
from tape.numpy._protocols import deliver, store
from tape.numpy._reductions import REDUCTIONS, cumprod, cumsum
from tape.tensors import Array, Tensor

_ASSOCIATIVE = {
    np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.hypot,
    np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor,
}  # fmt: skip


def _only(out: Any) -> Array:
    return out and out[0]


def _reduce(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Array:  # fmt: skip
    if ufunc in REDUCTIONS:
        return REDUCTIONS[ufunc](array, axis, dtype, _only(out), keepdims, initial, where)
    a = as_array(array)
    a = as_dtype(a, ufunc.reduce(np.ones((1,) * a.ndim, a.dtype), axis, dtype).dtype)
    axes = axes_of(axis if a.ndim else None, a.ndim)
    kept = [length for i, length in enumerate(a.shape) if i not in axes]

    def rows(x: Array) -> Array:
        moved = np.moveaxis(np.broadcast_to(x, a.shape), axes, range(len(axes)))
        return moved.reshape(math.prod(a.shape[i] for i in axes), *kept)

    x = rows(a)
    if initial is None and (where is not True or not len(x)):
        initial = ufunc.reduce(np.ones(0, a.dtype))
    start = [] if initial is None else [np.broadcast_to(as_dtype(as_array(initial), a.dtype), kept)]
    if where is not True:
        result = start[0]
        for row, mask in zip(x, rows(as_mask(where))):
            result = ops.where(mask, ufunc(result, row), result)
    else:
        result = functools.reduce(ufunc, [*start, *(_by_halves(ufunc, x) if ufunc in _ASSOCIATIVE else x)])
    result = ops.copy(result)
    return deliver(np.expand_dims(result, axes) if keepdims else result[()], _only(out))


def _by_halves(ufunc: np.ufunc, x: Array) -> Array:
    """Reduce the first axis to length 1, in a logarithmic number of ops."""
    while len(x) > 1:
        half = len(x) // 2
        paired = ufunc(x[:half], x[half : 2 * half])
        x = np.concatenate([paired, x[-1:]]) if len(x) % 2 else paired
    return x


def _prefixes(ufunc: np.ufunc, x: Array) -> Array:
    """Accumulate along the first axis, with linear work in a logarithmic number of ops."""
    if len(x) < 2:
        return x
    odd = _prefixes(ufunc, ufunc(x[:-1:2], x[1::2]))
    even = np.concatenate([x[:1], ufunc(odd[: (len(x) - 1) // 2], x[2::2])])
    woven = np.stack([even[: len(odd)], odd], 1).reshape(2 * len(odd), *x.shape[1:])
    return np.concatenate([woven, even[-1:]]) if len(x) % 2 else woven


def _accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Array:
    a = as_array(array)
    dtype = ufunc.accumulate(np.ones((1,) * a.ndim, a.dtype), axis, dtype).dtype
    axis = 0 if axis is None else axis
    if ufunc in (np.add, np.multiply):
        return (cumsum if ufunc is np.add else cumprod)(a, axis, dtype, _only(out))
    x = np.moveaxis(as_dtype(a, dtype), axis, 0)
    if len(x) > 1:
        x = _prefixes(ufunc, x) if ufunc in _ASSOCIATIVE else np.stack([*itertools.accumulate(x, ufunc)])
    return deliver(ops.copy(np.moveaxis(x, 0, axis)), _only(out))


def _reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Array:
    a = as_array(array)
    a = as_dtype(a, ufunc.reduceat(np.ones((1,) * a.ndim, a.dtype), [0], axis, dtype).dtype)
    axis = axis_of(axis, a.ndim)
    starts = np.asarray(indices, np.intp)
    if starts.ndim != 1:
        raise TapeValueError(f"The indices of reduceat must be a vector, not of shape {starts.shape}.")
    if np.any((starts < 0) | (starts >= a.shape[axis])):
        raise TapeIndexError(f"An index of reduceat is out of bounds for length {a.shape[axis]}.")
    lengths = np.maximum(np.diff(starts, append=a.shape[axis]), 1)
    # Segments of one length are reduced together.
    parts = [getitem(a, along(axis, slice(0)))]
    for length in np.unique(lengths):
        segments = getitem(a, along(axis, starts[lengths == length, None] + np.arange(length)))
        parts.append(ufunc.reduce(segments, axis + 1, a.dtype))
    places = np.argsort(np.argsort(lengths, stable=True))
    return deliver(getitem(np.concatenate(parts, axis), along(axis, places)), _only(out))


def _outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)


def _at(ufunc: np.ufunc, a: Array, indices: Any, *operands: Any) -> None:
    values = [*map(as_operand, operands)]
    if not isinstance(a, Tensor):
        copy = tensor(a)
        _at(ufunc, copy, indices, *values)
        store(a, copy)
    elif ufunc in (np.add, np.subtract) and a.dtype.kind != "b":
        views.write(*parse(a, indices), values[0] if ufunc is np.add else _negated(values[0], a), ops.add_at)
    else:
        _at_in_rounds(ufunc, a, indices, values)


def _negated(value: Array, target: Array) -> Array:
    value = as_array(value)
    return -as_dtype(value, np.promote_types(value.dtype, target.dtype))


def _at_in_rounds(ufunc: np.ufunc, a: Tensor, indices: Any, values: list[Array]) -> None:
    """Update every element once per round, for as many rounds as an element is named."""
    selected = np.asarray(getitem(np.arange(a.size).reshape(a.shape), indices))
    values = [np.broadcast_to(as_array(value), selected.shape).reshape(-1) for value in values]
    order = selected.argsort(None, stable=True)
    positions = selected.ravel()[order]
    rounds = np.arange(len(order)) - np.searchsorted(positions, positions)
    result = ops.copy(a).reshape(-1)
    for number in range(rounds.max(initial=-1) + 1):
        now = rounds == number
        result[positions[now]] = ufunc(result[positions[now]], *(value[order[now]] for value in values))
    store(a, ops.reshape(result, shape=a.shape))


METHODS: dict[str, Callable[..., Any]] = {
    "reduce": _reduce, "accumulate": _accumulate, "reduceat": _reduceat, "outer": _outer, "at": _at,
}  # fmt: skip

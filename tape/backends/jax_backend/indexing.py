"""JAX kernels that read and write elements. XLA clamps a bad index, so each kernel checks its own."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tape.backends.jax_backend.lowering import DType, Kind, as_they_are, cast, kernel, require
from tape.graph import Index, Slot, fill_index

Shape = tuple[int, ...]

INDEXING = {"getitem": 1, "setitem": 2, "add_at": 2}
"""The ops that take an index, and how many of their inputs come before its arrays."""

_NO_BYTES = np.dtype([])


def selected_shape(shape: Shape, index: Index, arrays: Sequence[Any]) -> Shape:
    """The shape that an index selects. NumPy itself checks the index, on an array without memory."""
    return np.empty(shape, _NO_BYTES)[fill_index(index, arrays)].shape


def _per_axis(index: Index, ndim: int) -> list[Any]:
    """The item of ``index`` that applies to each axis."""
    items = [item for item in index if item is not None]
    at = items.index(...) if ... in items else len(items)
    after = items[at + 1 :]
    return [*items[:at], *[slice(None)] * (ndim - at - len(after)), *after]


def _checked(x: Any, index: Index, arrays: Sequence[Any]) -> tuple[Index, Shape]:
    """The index as JAX takes it, and the shape that it selects."""
    stand_ins = [np.broadcast_to(np.zeros((), a.dtype), a.shape) for a in arrays]
    shape = selected_shape(x.shape, index, stand_ins)
    lengths = [n for n, item in zip(x.shape, _per_axis(index, x.ndim)) if item is Slot.ARRAY]
    arrays = [cast(a, np.int32) if a.dtype.itemsize < 4 else a for a in arrays]
    for array, length in zip(arrays, lengths):
        require(array < length if array.dtype.kind == "u" else (array < length) & (array >= -length))
    return fill_index(index, arrays), shape


def _fitted(value: Any, shape: Shape) -> Any:
    """``value`` broadcast to ``shape``. As in NumPy, it may have extra leading axes of length 1."""
    extra = max(value.ndim - len(shape), 0)
    return jnp.broadcast_to(jnp.squeeze(value, tuple(range(extra))), shape)


def _written(kinds: Sequence[Kind]) -> list[DType]:
    return as_they_are([kinds[0], kinds[0], *kinds[2:]])


@kernel("getitem")
def _getitem(x: Any, *arrays: Any, index: Index) -> Any:
    where, shape = _checked(x, index, arrays)
    return jnp.asarray(x)[where] if math.prod(shape) else jnp.zeros(shape, x.dtype)


@kernel("setitem", policy=_written)
def _setitem(x: Any, value: Any, *arrays: Any, index: Index) -> Any:
    where, shape = _checked(x, index, arrays)
    may_differ = value.size > 1 and any(array.size > 1 for array in arrays)
    value = _fitted(value, shape)
    if not value.size:
        return x
    if may_differ:
        # XLA lets any write to an element win. So they all write what NumPy's last one would.
        order = jnp.arange(value.size).reshape(shape)
        value = value.ravel()[jnp.zeros(x.shape, order.dtype).at[where].max(order)[where]]
    return jnp.asarray(x).at[where].set(value)


@kernel("add_at", policy=_written)
def _add_at(x: Any, value: Any, *arrays: Any, index: Index) -> Any:
    where, shape = _checked(x, index, arrays)
    value = _fitted(value, shape)
    if not value.size:
        return x
    if not arrays and (window := as_window(index, x.shape)):
        # Padding fuses with its neighbours, which a scatter does not.
        starts, sizes, _ = window
        edges = [(int(start), int(n - start - size), 0) for start, size, n in zip(starts, sizes, x.shape)]
        if 4 * value.size >= x.size:
            return x + lax.pad(value.reshape(sizes), np.zeros((), x.dtype), edges)
        return _add_window(x, value, starts, sizes=sizes, shape=shape)
    target = jnp.asarray(x).at[where]
    return target.max(value) if x.dtype == bool else target.add(value)


def as_window(index: Index, shape: Shape) -> tuple[Any, Shape, Shape] | None:
    """An index without arrays or steps as a block's corner, its sizes, and the shape that it is given.

    With the corner as an input, one compiled kernel serves every row or minibatch of an array.
    """
    selected = selected_shape(shape, index, ())
    starts, sizes = [], []
    for item, length in zip(_per_axis(index, len(shape)), shape):
        span = range(length)[item] if isinstance(item, slice) else range(item % length, item % length + 1)
        if span.step != 1 or not span:
            return None
        starts.append(span.start)
        sizes.append(len(span))
    return np.array(starts, np.int64), tuple(sizes), selected


def _corner(x: Any, starts: Any, sizes: Shape) -> list[Any]:
    return [
        starts.dtype.type(0) if size == n else starts[i] for i, (size, n) in enumerate(zip(sizes, x.shape))
    ]


@kernel("getitem window")
def _get_window(x: Any, starts: Any, sizes: Shape, shape: Shape) -> Any:
    return lax.dynamic_slice(x, _corner(x, starts, sizes), sizes).reshape(shape)


@kernel("setitem window", policy=_written)
def _set_window(x: Any, value: Any, starts: Any, sizes: Shape, shape: Shape) -> Any:
    return lax.dynamic_update_slice(x, _fitted(value, shape).reshape(sizes), _corner(x, starts, sizes))


@kernel("add_at window", policy=_written)
def _add_window(x: Any, value: Any, starts: Any, sizes: Shape, shape: Shape) -> Any:
    return _set_window(x, _get_window(x, starts, sizes, shape) + _fitted(value, shape), starts, sizes, shape)

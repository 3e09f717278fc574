"""Functions that join, split and repeat arrays."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape import ops
from tape.dispatch import Op, apply
from tape.errors import TapeTypeError, TapeValueError
from tape.numpy._arguments import along, as_array, as_dtype, axis_of, ghost, plain, shape_of
from tape.numpy._indexing import getitem
from tape.numpy._protocols import check_cast, deliver, implements
from tape.numpy._shapes import atleast_1d, atleast_2d, atleast_3d, flat, flat_or_axis, with_ndim
from tape.ops.formulas import part
from tape.tensors import Array, Tensor


def _are_tensors(arrays: Any) -> bool:
    """Whether ``arrays`` can go to an op as they are."""
    return type(arrays) in (list, tuple) and {*map(type, arrays)} == _ONLY_TENSORS


_ONLY_TENSORS = {Tensor}


def _join(op: Op, arrays: list[Array], axis: int, out: Array, dtype: Any, casting: str) -> Array:
    if not arrays:
        raise TapeValueError(f"Need at least one array to {op.op_type}.")
    if dtype is not None:
        for a in arrays:
            check_cast(a.dtype, dtype, casting)
        arrays = [as_dtype(a, dtype) for a in arrays]
    result = apply(op, arrays, {"axis": axis_of(axis, len(arrays[0].shape) + (op is ops.stack))})
    return result if out is None else deliver(result, out, casting)


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Array = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    if type(axis) is int and axis >= 0 and out is dtype is None and _are_tensors(arrays):
        return apply(ops.concatenate, (*arrays,), {"axis": axis})
    arrays = [*map(flat if axis is None else as_array, arrays)]
    return _join(ops.concatenate, arrays, 0 if axis is None else axis, out, dtype, casting)


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Array = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    if type(axis) is int and axis >= 0 and out is dtype is None and _are_tensors(arrays):
        return apply(ops.stack, (*arrays,), {"axis": axis})
    return _join(ops.stack, [*map(as_array, arrays)], axis, out, dtype, casting)


@implements(np.vstack)
def vstack(tup: Any, **options: Any) -> Array:
    return concatenate([*map(atleast_2d, tup)], 0, **options)


@implements(np.hstack)
def hstack(tup: Any, **options: Any) -> Array:
    arrays = [*map(atleast_1d, tup)]
    return concatenate(arrays, 0 if arrays and arrays[0].ndim == 1 else 1, **options)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate([*map(atleast_3d, tup)], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    return concatenate([a if a.ndim > 1 else a.reshape(a.size, 1) for a in map(as_array, tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Array:
    return concatenate([arr, values], axis)


def _block_shape(blocks: Any) -> tuple[int, int]:
    """The depth of the lists, and the most dimensions of any array in them."""
    if isinstance(blocks, tuple):
        raise TapeTypeError("block takes nested lists, not tuples.")
    if not isinstance(blocks, list):
        return 0, as_array(blocks).ndim
    found = [*map(_block_shape, blocks)]
    if len({depth for depth, _ in found}) != 1:
        raise TapeValueError("The lists given to block must be nested equally deep, and not be empty.")
    return found[0][0] + 1, max(ndim for _, ndim in found)


@implements(np.block)
def block(arrays: Any) -> Array:
    depth, ndim = _block_shape(arrays)

    def join(blocks: Any, level: int) -> Array:
        if not level:
            return with_ndim(as_array(blocks), max(depth, ndim))
        return concatenate([join(item, level - 1) for item in blocks], -level)

    return join(arrays, depth) if depth else ops.copy(as_array(arrays))


def _splitter(function: Any) -> Any:
    def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
        ary = as_array(ary)
        axis = axis_of(axis, ary.ndim)
        bounds: Sequence[Any]
        if np.ndim(indices_or_sections):
            bounds = [None, *shape_of(indices_or_sections), None]
        else:
            pieces = function(ghost((ary.shape[axis],)), int(indices_or_sections))
            bounds = [0, *itertools.accumulate(map(len, pieces))]
        return [getitem(ary, along(axis, slice(*pair))) for pair in itertools.pairwise(bounds)]

    return implements(function)(split)


split, array_split = _splitter(np.split), _splitter(np.array_split)


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    np.vsplit(ghost(as_array(ary).shape), 1)
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    x = as_array(x)
    axis = axis_of(axis, x.ndim)
    return tuple(getitem(x, along(axis, i)) for i in range(x.shape[axis]))


def _stretched(a: Array, narrow: Sequence[int], wide: Sequence[int], shape: Sequence[int]) -> Array:
    """Repeat elements by broadcasting, whose gradient is a sum and not a scatter."""
    if min(wide, default=0) < 0:
        raise TapeValueError("The number of repetitions cannot be negative.")
    spread = ops.broadcast_to(ops.reshape(a, shape=tuple(narrow)), shape=tuple(wide))
    return ops.reshape(ops.copy(spread), shape=tuple(shape))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    reps = shape_of(reps)
    a = with_ndim(as_array(A), len(reps))
    pairs = list(zip((1,) * (a.ndim - len(reps)) + reps, a.shape))
    narrow, wide = [n for _, length in pairs for n in (1, length)], [n for pair in pairs for n in pair]
    return _stretched(a, narrow, wide, [times * length for times, length in pairs])


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    a, axis = flat_or_axis(a, axis)
    before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if np.ndim(repeats):
        return getitem(a, along(axis, np.arange(length).repeat(plain(repeats))))
    times = int(repeats)
    narrow, wide = (*before, length, 1, *after), (*before, length, times, *after)
    return _stretched(a, narrow, wide, (*before, length * times, *after))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Array:
    a, shape = flat(a), shape_of(new_shape)
    size = ghost(shape).size
    if not a.size:
        return np.zeros_like(a, shape=shape)
    return tile(a, -(-size // a.size))[:size].reshape(shape)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    a = as_array(a)
    if axis is None:
        return ops.reshape(roll(flat(a), shift, 0), shape=a.shape)
    if type(shift) is int and type(axis) is int:
        return _rolled(a, shift, axis_of(axis, a.ndim))
    shifts, axes = shape_of(shift), normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    for each, step in np.broadcast(axes, shifts):
        a = _rolled(a, operator.index(step), operator.index(each))
    return a if axes else ops.copy(a)


def _rolled(a: Array, shift: int, axis: int) -> Array:
    cut = -shift % max(a.shape[axis], 1)
    return ops.concatenate(part(a, axis, cut, None), part(a, axis, cut), axis=axis)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    vectors = [*map(flat, xi)]
    ghosts = np.meshgrid(*(ghost(v.shape) for v in vectors), copy=False, sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids: Sequence[Array] = [v.reshape(g.shape) for v, g in zip(vectors, ghosts)]
    if not sparse:
        grids = np.broadcast_arrays(*grids)
    return tuple(map(ops.copy, grids) if copy else grids)

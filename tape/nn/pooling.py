"""Pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.compositions import composite
from tape.dispatch import Op
from tape.errors import TapeValueError
from tape.nn._windows import Axis, Sizes, axes_of, batch_last, padded, windows
from tape.tensors import Array, is_inexact


def _pool_axes(x: Array, rank: int, size: Any, stride: Any, padding: Any, dilation: Any) -> list[Axis]:
    axes = axes_of(x, rank, size, size if stride is None else stride, padding, dilation)
    if any(axis.after > axis.size // 2 for axis in axes):
        raise TapeValueError(
            f"padding must be at most half of kernel_size, but they are {padding} and {size}."
        )
    return axes


def _is_global(axes: Sequence[Axis]) -> bool:
    """Whether there is one window, which holds everything. A plain reduction then saves an op per element."""
    return all(axis.size == axis.padded == axis.length and axis.dilation == 1 for axis in axes)


def _max_pool(
    rank: int, input: Array, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> Array:
    x, back = batch_last(input, rank)
    axes = [
        axis.rounded_up() if ceil else axis for axis in _pool_axes(x, rank, size, stride, padding, dilation)
    ]
    if _is_global(axes[-rank:]):
        return back(ops.max(x, axis=tuple(range(x.ndim - 1 - rank, x.ndim - 1)), keepdims=True))
    lowest = -np.inf if is_inexact(x.dtype) else False if x.dtype == bool else np.iinfo(x.dtype).min
    return back(_largest(x, axes=tuple(axes), lowest=lowest))


def _over_windows(reduction: Op, x: Array, axes: Sequence[Axis]) -> Array:
    if any(axis.count * axis.size != axis.padded or axis.stride != axis.size for axis in axes):
        return reduction(windows(x, axes, 0), axis=(0,), keepdims=False)
    # Windows that tile the input are a reshaping of it.
    lengths = [n for axis in axes for n in (axis.count, axis.size)]
    tiled = ops.reshape(x, shape=(len(x), *lengths, x.shape[-1]))
    return reduction(tiled, axis=tuple(range(2, tiled.ndim, 2)), keepdims=False)


@composite
def _largest(x: Array, axes: Sequence[Axis], lowest: Any) -> Array:
    return _over_windows(ops.max, padded(x, axes, lowest), axes)


@composite
def _total(x: Array, axes: Sequence[Axis]) -> Array:
    return _over_windows(ops.sum, padded(x, axes, 0), axes)


def _avg_pool(
    rank: int, input: Array, size: Any, stride: Any, padding: Any, ceil: bool, count_pad: bool
) -> Array:
    x, back = batch_last(input, rank)
    given = _pool_axes(x, rank, size, stride, padding, 1)
    if _is_global(given[-rank:]):
        return back(x.mean(tuple(range(x.ndim - 1 - rank, x.ndim - 1)), keepdims=True))
    axes = [axis.rounded_up() if ceil else axis for axis in given]
    total = _total(x, axes=tuple(axes))
    ranges = [(0, a.padded) if count_pad else (a.before, a.before + a.length) for a in given]
    counts: Array = math.prod(np.ix_(*(axis.overlap(*span) for axis, span in zip(axes, ranges))))
    if counts.min() == counts.max():
        return back(total / int(counts.max()))
    return back(total / counts[..., None].astype(total.dtype))


def max_pool1d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """As ``max_pool2d``, for an input of shape (batch, channels, length)."""
    return _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest element of each window. Tied elements share the gradient evenly.

    Args:
        stride: By default ``kernel_size``.
        ceil_mode: Keep a last window that hangs over the edge.
    """
    return _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """As ``avg_pool2d``, for an input of shape (batch, channels, length)."""
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window, with the padding counted as zeros unless ``count_include_pad`` is False."""
    return _avg_pool(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad)

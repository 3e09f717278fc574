"""Convolution and pooling, on inputs of shape (batch, channels, *lengths) or (channels, *lengths).

Inside, the batch axis goes last. A window's position then selects long runs of memory, whatever the number
of channels, and a convolution is one large matrix product. Results are transposed views of that layout, which
elementwise ops preserve, so a stack of layers pays for the change only once.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape import ops
from tape.errors import TapeValueError
from tape.nn._checks import array, shaped
from tape.tensors import Array, is_inexact

Sizes = int | Sequence[int]


def _per_axis(value: Any, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    sizes = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(sizes) not in (1, rank) or not all(isinstance(n, int | np.integer) and n >= least for n in sizes):
        raise TapeValueError(
            f"{name} must be an integer of at least {least}, or one per axis, not {value!r}."
        )
    return tuple(map(int, sizes)) * (rank // len(sizes))


@dataclass(frozen=True)
class _Axis:
    """How windows slide along one axis, which is padded with ``before`` and ``after`` elements."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def slack(self) -> int:
        return self.padded - self.dilation * (self.size - 1) - 1

    @property
    def count(self) -> int:
        return self.slack // self.stride + 1

    def taps(self) -> list[slice]:
        """For each position in a window, the elements that it meets as the window slides."""
        starts = range(0, self.size * self.dilation, self.dilation)
        return [slice(start, start + (self.count - 1) * self.stride + 1, self.stride) for start in starts]

    def rounded_up(self) -> "_Axis":
        """With room for a last, partial window, provided that it starts on an element."""
        extra = -self.slack % self.stride
        if self.count * self.stride >= self.before + self.length:
            extra = 0
        return _Axis(self.length, self.size, self.stride, self.dilation, self.before, self.after + extra)

    def overlap(self, start: int, stop: int) -> Array:
        """How many elements of each window lie in a range of the padded axis."""
        firsts = np.arange(self.count) * self.stride
        return np.minimum(firsts + self.size, stop) - np.maximum(firsts, start)


def _axes(lengths: Sequence[int], size: Any, stride: Any, padding: Any, dilation: Any) -> list[_Axis]:
    rank = len(lengths)
    sizes, strides = _per_axis(size, rank, "kernel_size"), _per_axis(stride, rank, "stride")
    dilations = _per_axis(dilation, rank, "dilation")
    if padding == "same":
        if max(strides) > 1:
            raise TapeValueError("padding='same' needs a stride of 1. Give the padding as numbers.")
        totals = [d * (n - 1) for d, n in zip(dilations, sizes)]
    else:
        totals = [2 * n for n in _per_axis(0 if padding == "valid" else padding, rank, "padding", 0)]
    return [_Axis(*spec, n // 2, n - n // 2) for *spec, n in zip(lengths, sizes, strides, dilations, totals)]  # type: ignore[call-arg]


def _batch_last(input: Array, rank: int) -> tuple[Array, bool]:
    """The input as (channels, *lengths, batch), and whether it had a batch axis."""
    x = array(input)
    if x.ndim == rank + 1:
        return ops.reshape(x, shape=(*x.shape, 1)), False
    if x.ndim != rank + 2:
        lengths = "length" if rank == 1 else "height, width"
        raise TapeValueError(
            f"input must have shape (batch, channels, {lengths}), but it has shape {x.shape}."
        )
    return ops.transpose(x, axes=(*range(1, rank + 2), 0)), True


def _batch_first(y: Array, batched: bool) -> Array:
    if not batched:
        return ops.reshape(y, shape=y.shape[:-1])
    return ops.transpose(y, axes=(y.ndim - 1, *range(y.ndim - 1)))


def _windows(x: Array, axes: Sequence[_Axis], fill: Any) -> Array:
    """Every window's elements, as (positions in a window, channels, *counts, batch)."""
    if any(axis.count < 1 for axis in axes):
        raise TapeValueError(
            f"The window, {tuple(a.padded - a.slack for a in axes)}, is larger than the padded input, "
            f"{tuple(a.padded for a in axes)}. Add padding or use a smaller kernel."
        )
    if any(axis.padded > axis.length for axis in axes):
        border = ops.broadcast_to(
            np.array(fill, x.dtype), shape=(len(x), *(a.padded for a in axes), x.shape[-1])
        )
        x = ops.setitem(border, x, index=(slice(None), *(slice(a.before, a.before + a.length) for a in axes)))
    else:  # a copy into this layout, unless it is there already
        x = ops.reshape(ops.reshape(x, shape=(x.size,)), shape=x.shape)
    taps = itertools.product([slice(None)], *(axis.taps() for axis in axes))
    return ops.stack(*(ops.getitem(x, index=index) for index in taps), axis=0)


def _convolve(
    rank: int, input: Array, weight: Array, bias: Array, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    (x, batched), weight = _batch_last(input, rank), array(weight)
    (groups,) = _per_axis(groups, 1, "groups")
    if weight.ndim != rank + 2 or weight.shape[1] * groups != len(x) or len(weight) % groups:
        raise TapeValueError(
            f"For {len(x)} input channels and groups={groups}, weight must have shape (out_channels, "
            f"in_channels / groups, *kernel_size), with {rank + 2} axes and groups dividing out_channels, "
            f"but it has shape {weight.shape}."
        )
    windows = _windows(x, _axes(x.shape[1:-1], weight.shape[2:], stride, padding, dilation), 0)
    taps, _, *places = windows.shape
    outputs, channels = weight.shape[:2]
    filters = ops.transpose(ops.reshape(weight, shape=(outputs, channels, taps)), axes=(0, 2, 1))
    if groups > 1:
        windows = ops.reshape(windows, shape=(taps, groups, channels, math.prod(places)))
        windows = ops.transpose(windows, axes=(1, 0, 2, 3))
    stack = (groups,) * (groups > 1)
    filters = ops.reshape(filters, shape=(*stack, outputs // groups, taps * channels))
    y = filters @ ops.reshape(windows, shape=(*stack, taps * channels, math.prod(places)))
    if bias is not None:
        y = y + ops.reshape(shaped(bias, (outputs,), "bias"), shape=(*y.shape[:-1], 1))
    return _batch_first(ops.reshape(y, shape=(outputs, *places)), batched)


def conv1d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """As ``conv2d``, for an input of shape (batch, in_channels, length).

    >>> import tape
    >>> tape.nn.conv1d(tape.tensor([[[1.0, 4.0, 9.0]]]), [[[-1.0, 1.0]]])
    Tensor([[[3., 5.]]], dtype=float64)
    """
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Slide filters over images. As is usual in neural networks, the filters are not flipped.

    Args:
        input: Of shape (batch, in_channels, height, width). The batch axis is optional.
        weight: Of shape (out_channels, in_channels / groups, kernel height, kernel width).
        bias: Of shape (out_channels,).
        padding: The zeros on each side, or ``"valid"`` for none, or ``"same"`` to keep the size.
        dilation: The spacing of a filter's elements.
        groups: Split the channels into this many independent convolutions.
    """
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def _pool_axes(x: Array, size: Any, stride: Any, padding: Any, dilation: Any) -> list[_Axis]:
    axes = _axes(x.shape[1:-1], size, size if stride is None else stride, padding, dilation)
    if any(axis.after > axis.size // 2 for axis in axes):
        raise TapeValueError(
            f"padding must be at most half of kernel_size, but they are {padding} and {size}."
        )
    return axes


def _max_pool(
    rank: int, input: Array, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> Array:
    x, batched = _batch_last(input, rank)
    axes = [axis.rounded_up() if ceil else axis for axis in _pool_axes(x, size, stride, padding, dilation)]
    lowest = -np.inf if is_inexact(x.dtype) else False if x.dtype == bool else np.iinfo(x.dtype).min
    return _batch_first(ops.max(_windows(x, axes, lowest), axis=(0,), keepdims=False), batched)


def _avg_pool(
    rank: int, input: Array, size: Any, stride: Any, padding: Any, ceil: bool, count_pad: bool
) -> Array:
    x, batched = _batch_last(input, rank)
    given = _pool_axes(x, size, stride, padding, 1)
    axes = [axis.rounded_up() if ceil else axis for axis in given]
    total = ops.sum(_windows(x, axes, 0), axis=(0,), keepdims=False)
    ranges = [(0, a.padded) if count_pad else (a.before, a.before + a.length) for a in given]
    counts: Array = math.prod(np.ix_(*(axis.overlap(*span) for axis, span in zip(axes, ranges))))
    if counts.min() == counts.max():
        return _batch_first(total / int(counts.max()), batched)
    return _batch_first(total / counts[..., None].astype(total.dtype), batched)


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

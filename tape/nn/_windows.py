"""Sliding windows over inputs of shape (batch, channels, *lengths) or (channels, *lengths).

Inside, the batch axis goes last. A window's position then selects long runs of memory, whatever the number
of channels, and a convolution is one large matrix product. Results are transposed views of that layout, which
elementwise ops preserve, so a stack of layers pays for the change only once.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape import ops
from tape.errors import TapeValueError
from tape.nn._checks import array
from tape.tensors import Array

Sizes = int | Sequence[int]


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    sizes = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(sizes) not in (1, rank) or not all(isinstance(n, int | np.integer) and n >= least for n in sizes):
        raise TapeValueError(
            f"{name} must be an integer of at least {least}, or one per axis, not {value!r}."
        )
    return tuple(map(int, sizes)) * (rank // len(sizes))


@dataclass(frozen=True)
class Axis:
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

    def rounded_up(self) -> "Axis":
        """With room for a last, partial window, provided that it starts on an element."""
        extra = -self.slack % self.stride
        if self.count * self.stride >= self.before + self.length:
            extra = 0
        return Axis(self.length, self.size, self.stride, self.dilation, self.before, self.after + extra)

    def overlap(self, start: int, stop: int) -> Array:
        """How many elements of each window lie in a range of the padded axis."""
        firsts = np.arange(self.count) * self.stride
        return np.minimum(firsts + self.size, stop) - np.maximum(firsts, start)


def axes_of(lengths: Sequence[int], size: Any, stride: Any, padding: Any, dilation: Any) -> list[Axis]:
    rank = len(lengths)
    sizes, strides = per_axis(size, rank, "kernel_size"), per_axis(stride, rank, "stride")
    dilations = per_axis(dilation, rank, "dilation")
    if padding == "same":
        if max(strides) > 1:
            raise TapeValueError("padding='same' needs a stride of 1. Give the padding as numbers.")
        totals = [d * (n - 1) for d, n in zip(dilations, sizes)]
    else:
        totals = [2 * n for n in per_axis(0 if padding == "valid" else padding, rank, "padding", 0)]
    return [Axis(*spec, n // 2, n - n // 2) for *spec, n in zip(lengths, sizes, strides, dilations, totals)]  # type: ignore[call-arg]


def batch_last(input: Array, rank: int) -> tuple[Array, bool]:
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


def batch_first(y: Array, batched: bool) -> Array:
    if not batched:
        return ops.reshape(y, shape=y.shape[:-1])
    return ops.transpose(y, axes=(y.ndim - 1, *range(y.ndim - 1)))


def padded(x: Array, axes: Sequence[Axis], fill: Any) -> Array:
    """``x`` with its padding, and with its memory in the order of its axes."""
    if any(axis.count < 1 for axis in axes):
        raise TapeValueError(
            f"The window, {tuple(a.padded - a.slack for a in axes)}, is larger than the padded input, "
            f"{tuple(a.padded for a in axes)}. Add padding or use a smaller kernel."
        )
    if all(axis.padded == axis.length for axis in axes):
        return ops.reshape(ops.reshape(x, shape=(x.size,)), shape=x.shape)
    border = ops.broadcast_to(np.array(fill, x.dtype), shape=(len(x), *(a.padded for a in axes), x.shape[-1]))
    return ops.setitem(border, x, index=(slice(None), *(slice(a.before, a.before + a.length) for a in axes)))


def taps(axes: Sequence[Axis]) -> list[tuple[slice, ...]]:
    """For each position in a window, the index of the padded elements that it meets."""
    return list(itertools.product([slice(None)], *(axis.taps() for axis in axes)))


def windows(x: Array, axes: Sequence[Axis], axis: int) -> Array:
    """The elements of each window of the padded ``x``, along a new axis."""
    return ops.stack(*(ops.getitem(x, index=index) for index in taps(axes)), axis=axis)

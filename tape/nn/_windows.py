"""Sliding windows over inputs of shape (batch, channels, *lengths) or (channels, *lengths).

Inside, the batch axis goes last. A window's position then selects long runs of memory, whatever the number
of channels, and a convolution is one large matrix product. Results are transposed views of that layout, which
elementwise ops preserve, so a stack of layers pays for the change only once.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape import ops
from tape.errors import TapeValueError
from tape.numpy._arguments import as_array
from tape.tensors import Array

Sizes = int | Sequence[int]
_SHORTEST_RUN = 8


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
    def reach(self) -> int:
        """How far the last element of a window is from the first."""
        return self.dilation * (self.size - 1)

    @property
    def slack(self) -> int:
        return self.padded - self.reach - 1

    @property
    def count(self) -> int:
        return self.slack // self.stride + 1

    def taps(self) -> list[slice]:
        """For each position in a window, the elements that it meets as the window slides."""
        starts = range(0, self.size * self.dilation, self.dilation)
        return [slice(start, start + (self.count - 1) * self.stride + 1, self.stride) for start in starts]

    def rounded_up(self) -> Axis:
        """With room for a last, partial window, provided that it starts on an element."""
        extra = -self.slack % self.stride
        if self.count * self.stride >= self.before + self.length:
            extra = 0
        return Axis(self.length, self.size, self.stride, self.dilation, self.before, self.after + extra)

    def reversed(self) -> Axis:
        """With a stride of one: windows over the result, each of the places that one element went into."""
        return Axis(
            self.count, self.size, 1, self.dilation, self.reach - self.before, self.reach - self.after
        )

    def overlap(self, start: int, stop: int) -> Array:
        """How many elements of each window lie in a range of the padded axis."""
        firsts = np.arange(self.count) * self.stride
        return np.minimum(firsts + self.size, stop) - np.maximum(firsts, start)


def axes_of(x: Array, rank: int, size: Any, stride: Any, padding: Any, dilation: Any) -> list[Axis]:
    """How windows slide along each length of ``x``, which comes from ``batch_last``."""
    sizes, strides = per_axis(size, rank, "kernel_size"), per_axis(stride, rank, "stride")
    dilations = per_axis(dilation, rank, "dilation")
    if padding == "same":
        if max(strides) > 1:
            raise TapeValueError("padding='same' needs a stride of 1. Give the padding as numbers.")
        totals = [d * (n - 1) for d, n in zip(dilations, sizes)]
    else:
        totals = [2 * n for n in per_axis(0 if padding == "valid" else padding, rank, "padding", 0)]
    specs = zip(x.shape[-1 - rank : -1], sizes, strides, dilations, totals)
    axes = [
        Axis(length, k, step, gap, total // 2, total - total // 2) for length, k, step, gap, total in specs
    ]
    return [Axis(length, 1, 1, 1, 0, 0) for length in x.shape[1 : -1 - rank]] + axes


def batch_last(input: Array, rank: int) -> tuple[Array, Callable[[Array], Array]]:
    """The input as (channels, *lengths, batch), and the function that takes a result back."""
    x = as_array(input)
    if x.ndim == rank + 1:
        return _with_unit_axis(x), _without_unit_axis
    if x.ndim != rank + 2:
        lengths = "length" if rank == 1 else "height, width"
        raise TapeValueError(
            f"input must have shape (batch, channels, {lengths}), but it has shape {x.shape}."
        )
    if 1 < len(x) < _SHORTEST_RUN:  # such a batch is better taken as one more length, of a single example
        swap = (1, 0, *range(2, rank + 2))
        return _with_unit_axis(ops.transpose(x, axes=swap)), lambda y: ops.transpose(
            _without_unit_axis(y), axes=swap
        )
    return ops.transpose(x, axes=(*range(1, rank + 2), 0)), lambda y: ops.transpose(
        y, axes=(rank + 1, *range(rank + 1))
    )


def _with_unit_axis(x: Array) -> Array:
    return ops.reshape(x, shape=(*x.shape, 1))


def _without_unit_axis(x: Array) -> Array:
    return ops.reshape(x, shape=x.shape[:-1])


def padded(x: Array, axes: Sequence[Axis], fill: Any) -> Array:
    """``x`` with its padding, and with its memory in the order of its axes."""
    for axis in axes:
        if axis.count < 1:
            raise TapeValueError(
                f"A window that spans {axis.padded - axis.slack} elements is larger than the padded input, "
                f"which has {axis.padded}. Add padding or use a smaller kernel."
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

"""Buffers and strided views of them. Strides and offsets count elements, not bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]
Shape = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Buffer:
    """A block of memory, whose address is decided when the program is laid out."""

    dtype: DType
    size: int
    constant: np.ndarray[Any, Any] | None = None
    slot: int | None = None  # Inputs and outputs have their own entry among the call's base addresses.
    writable: bool = True
    version: int = 0  # Counts updates in place.
    last_use: int = -1  # The last node that reads a value held here.
    stored: bool = False  # Something needs it in memory, so recomputing it saves nothing.

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    """An array within a buffer."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        """The number of elements, repeats included."""
        return prod(self.shape)

    @property
    def repeats(self) -> bool:
        """Whether some axis is broadcast."""
        return 0 in self.strides and any(n > 1 and not s for n, s in zip(self.shape, self.strides))

    @property
    def is_whole(self) -> bool:
        """Whether this is all of the buffer, in C order."""
        return self.size == self.buffer.size and self.strides == dense_strides(self.shape) and not self.offset

    def span(self) -> tuple[int, int]:
        """The lowest and the highest position that a non-empty view touches."""
        low = high = self.offset
        for extent, stride in zip(self.shape, self.strides):
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return low, high

    def check(self) -> None:
        """Make sure that the view lies within its buffer: a wrong stride would corrupt memory."""
        low, high = self.span()
        if (low < 0 or high >= self.buffer.size) and self.size:
            raise AssertionError(f"{self} lies outside its buffer")

    def pick(self, axes: Sequence[int]) -> View:
        """Reorder the axes. One that is left out stays at its first element."""
        shape, strides = self.shape, self.strides
        return View(
            self.buffer, tuple([shape[a] for a in axes]), tuple([strides[a] for a in axes]), self.offset
        )

    def flip(self) -> View:
        """Swap the last two axes."""
        count = len(self.shape)
        return self.pick([*range(count - 2), count - 1, count - 2])

    def insert(self, axis: int, extents: Shape = (1,)) -> View:
        """Add broadcast axes before ``axis``."""
        shape = self.shape[:axis] + extents + self.shape[axis:]
        strides = self.strides[:axis] + (0,) * len(extents) + self.strides[axis:]
        return View(self.buffer, shape, strides, self.offset)

    def narrow(self, axis: int, start: int, extent: int, step: int = 1) -> View:
        """Slice one axis."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = extent, strides[axis] * step if extent > 1 else 0
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def broadcast(self, shape: Shape) -> View:
        """Broadcast to ``shape``, dropping any surplus leading axes of length one."""
        if shape == self.shape:
            return self
        extra = len(shape) - len(self.shape)
        if any(n not in (1, m) for n, m in zip(self.shape[::-1], shape[::-1] + (1,) * -extra)):
            raise AssertionError(f"cannot broadcast {self.shape} to {shape}")
        return View(self.buffer, shape, (0,) * extra + self.strides[max(-extra, 0) :], self.offset)

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in another shape, or None if that takes a copy."""
        if shape == self.shape:
            return self
        strides = _reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else View(self.buffer, shape, strides, self.offset)


def _reshaped_strides(old_shape: Shape, old_strides: Shape, shape: Shape) -> Shape | None:
    if 0 in shape:
        return (0,) * len(shape)
    old = [(n, s) for n, s in zip(old_shape, old_strides) if n > 1]
    strides, left, stride = [], 1, 0
    for extent in reversed(shape):
        while left % extent:
            n, s = old.pop()
            if left == 1:
                stride = s
            elif s != stride * left:
                return None
            left *= n
        strides.append(stride if extent > 1 else 0)
        left, stride = left // extent, stride * extent
    return tuple(strides[::-1])


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides with no gaps, for axes laid out in ``order``, outermost first.

    Here and in every view an axis of length one has stride zero, so equal views compare equal.
    """
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] > 1:
            strides[axis] = step
            step *= shape[axis]
    return tuple(strides)


def allocate(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> View:
    """A view of all of a new buffer."""
    return View(Buffer(dtype, prod(shape)), shape, dense_strides(shape, order))


def constant_view(array: np.ndarray[Any, Any]) -> View:
    """A view of a constant, which keeps its broadcast axes unexpanded."""
    core = array[(*(slice(None if stride else 1) for stride in array.strides), ...)] if array.ndim else array
    if not (core.flags.c_contiguous and core.flags.aligned and core.dtype.isnative):
        core = np.array(core, core.dtype.newbyteorder("="), order="C")
    return View(Buffer(core.dtype, core.size, core, writable=False), array.shape, dense_strides(core.shape))


def axis_order(shape: Shape, views: Sequence[View]) -> list[int]:
    """The order, outermost first, in which to lay out or walk ``shape`` alongside ``views``."""
    axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    if len(axes) < 2:
        return axes
    for view in views:
        if not view.repeats:
            return sorted(axes, key=lambda axis: -abs(view.strides[axis]))
    # With no layout to follow, a better axis goes innermost in place of one too short to fill vectors.
    best = max(reversed(axes), key=lambda axis: _fitness(shape[axis]))
    if shape[axes[-1]] < 32 and _fitness(shape[best]) > 1.25 * _fitness(shape[axes[-1]]):
        axes.remove(best)
        axes.append(best)
    return axes


def _fitness(extent: int) -> float:
    """Roughly the share of an innermost loop's time that does useful work."""
    extent = min(max(extent, 1), 128)
    return extent / (-(-extent // 16) * 16 + 8 * (extent % 16 > 0))

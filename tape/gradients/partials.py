"""Derivatives that are not a plain array, and the shape arithmetic that all derivatives need."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tape import ops
from tape.graph import Index
from tape.tensors import Array

Shape = tuple[int, ...]


class Partial:
    """A derivative with structure that is worth keeping for now."""

    __slots__ = ()

    def dense(self, shape: Shape) -> Array:
        """The same as an array that broadcasts to ``shape``."""
        raise NotImplementedError


class Masked(Partial):
    """``value`` where ``mask`` is true and exactly zero elsewhere, even if ``value`` is NaN there.

    A rule returns one to say that its op discarded the other elements. The mask then travels with
    the derivative through elementwise and shape ops, which could otherwise turn the zeros into NaN.
    """

    __slots__ = ("mask", "value")

    def __init__(self, value: Array, mask: Array) -> None:
        self.value = value
        self.mask = mask

    def dense(self, shape: Shape) -> Array:
        return select(self.value, self.mask)


class Negated(Partial):
    """Minus ``value``. The sign can wait until broadcasting has been undone, or turn a sum into a difference."""

    __slots__ = ("value",)

    def __init__(self, value: Array) -> None:
        self.value = value

    def dense(self, shape: Shape) -> Array:
        return -self.value


class Scattered(Partial):
    """Zeros with ``value`` added at an index. It costs nothing until it is added to something."""

    __slots__ = ("arrays", "index", "mask", "value")

    def __init__(self, value: Array, index: Index, arrays: Sequence[Array]) -> None:
        self.value = value
        self.index = index
        self.arrays = arrays
        self.mask: Array = True  # which elements of value were kept; it is zero in the others

    def dense(self, shape: Shape) -> Array:
        return ops.add_at(zeros(shape, self.value.dtype), self.value, *self.arrays, index=self.index)


def dense(derivative: Any, shape: Shape) -> Array:
    """``derivative`` as an array of exactly ``shape``."""
    return expand(derivative.dense(shape) if isinstance(derivative, Partial) else derivative, shape)


def select(value: Array, mask: Array) -> Array:
    return value if mask is None else ops.where(mask, value, 0)


def both(mask: Array, other: Array) -> Array:
    """The intersection of two masks, where ``None`` keeps everything."""
    return other if mask is None else mask if other is None else mask & other


def zeros(shape: Shape, dtype: Any) -> Array:
    """Read-only zeros that take no memory."""
    return ops.broadcast_to.kernel(np.zeros((), dtype), shape)


def expand(x: Array, shape: Shape) -> Array:
    return x if getattr(x, "shape", None) == shape else ops.broadcast_to(x, shape=shape)


def cast(x: Array, dtype: np.dtype[Any]) -> Array:
    return x if x.dtype == dtype else ops.astype(x, dtype=dtype)


@lru_cache(maxsize=1024)
def _broadcast_axes(wide: Shape, shape: Shape) -> tuple[int, ...]:
    extra = len(wide) - len(shape)
    return tuple(i for i, n in enumerate(wide) if i < extra or n != shape[i - extra])


def unbroadcast(x: Array, shape: Shape, reduce: Any = ops.sum) -> Array:
    """Undo the broadcasting of an array of ``shape`` to the shape of ``x``."""
    wide = x.shape
    if axis := _broadcast_axes(wide, shape):
        x = reduce(x, axis=axis, keepdims=len(wide) == len(shape))
    return x if x.shape == shape else ops.reshape(x, shape=shape)

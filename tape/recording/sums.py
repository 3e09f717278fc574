"""Adding up the gradients that reach one value, at a cost that follows their size and not the value's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.dispatch import Op, overwrite
from tape.gradients.partials import Masked, Negated, Partial, Scattered, Shape, expand, select, zeros
from tape.graph import Index
from tape.tensors import Array, Placed, Tensor, snapshot


class Pieces(Partial):
    """A sum of ``Scattered`` gradients that has not needed an array yet."""

    __slots__ = ("dtype", "masked", "pieces", "shape")

    def __init__(self, pieces: list[Scattered], shape: Shape, dtype: np.dtype[Any], masked: bool) -> None:
        self.pieces = pieces
        self.shape = shape
        self.dtype = dtype
        self.masked = masked

    def is_sparse(self) -> bool:
        """Whether this is a few gathered rows of a large table on the host, as in an embedding."""
        return (
            self.dtype.kind != "c"
            and all(piece.arrays and len(piece.index) == 1 for piece in self.pieces)
            and 4 * sum(piece.value.size for piece in self.pieces) < math.prod(self.shape)
            and not any(isinstance(getattr(piece.value, "_data", None), Placed) for piece in self.pieces)
        )

    def is_small(self) -> bool:
        """Whether indexing each element by itself costs far less than an array of the whole shape."""
        fixed = not any(isinstance(array, Tensor) for piece in self.pieces for array in piece.arrays)
        return fixed and sum(32 * piece.value.size + 4096 for piece in self.pieces) < math.prod(self.shape)

    def buffer(self) -> Buffer:
        on_host = not isinstance(self.pieces[0].value, Tensor)
        fill: Any = np.zeros if on_host else zeros
        total = Buffer(fill(self.shape, self.dtype), fill(self.shape, bool) if self.masked else None)
        for piece in self.pieces:
            total.add(piece)
        return total

    def dense(self, shape: Shape) -> Array:
        return self.buffer().value

    def __call__(self) -> Array:
        return self.dense(self.shape)


class Buffer(Partial):
    """A full-size gradient that the backward pass owns and updates in place. It is zero outside ``mask``."""

    __slots__ = ("mask", "value")

    def __init__(self, value: Array, mask: Array) -> None:
        self.value = value
        self.mask = mask

    @staticmethod
    def of(gradient: Any, shape: Shape) -> Buffer:
        if isinstance(gradient, Buffer):
            return gradient
        if isinstance(gradient, Pieces):
            return gradient.buffer()
        value, mask = opened(gradient)
        return Buffer(_own(select(value, mask), shape), None if mask is None else _own(mask, shape))

    def add(self, piece: Scattered) -> None:
        self.value = _update(ops.add_at, self.value, piece.value, piece.arrays, piece.index)
        if self.mask is not None:
            op = ops.setitem if piece.mask is True else ops.add_at
            self.mask = _update(op, self.mask, piece.mask, piece.arrays, piece.index)

    def clear(self, arrays: Sequence[Array], index: Index, masked: bool) -> None:
        """Zero the elements that a write replaced."""
        self.value = _update(ops.setitem, self.value, 0, arrays, index)
        if masked:
            mask = _own(np.True_, self.value.shape) if self.mask is None else self.mask
            self.mask = _update(ops.setitem, mask, False, arrays, index)

    def dense(self, shape: Shape) -> Array:
        return self.value


def _own(x: Array, shape: Shape) -> Array:
    # A tensor needs only its own handle: `overwrite` copies the data if anything else holds it.
    return snapshot(expand(x, shape)) if isinstance(x, Tensor) else np.array(expand(x, shape))


def _update(op: Op, target: Array, value: Array, arrays: Sequence[Array], index: Index) -> Array:
    if isinstance(target, np.ndarray) and target.flags.writeable and not isinstance(value, Tensor):
        assert op.in_place is not None
        if not (arrays and any(isinstance(array, Tensor) for array in arrays)):
            return op.in_place.eager(target, value, *arrays, index=index)
    return overwrite(op, target, value, *arrays, index=index)


def opened(gradient: Any) -> tuple[Array, Array]:
    """A value and its mask, which is ``None`` if nothing was discarded."""
    if isinstance(gradient, Masked):
        return gradient.value, gradient.mask
    if isinstance(gradient, Negated):
        return -gradient.value, None
    if isinstance(gradient, Pieces):
        gradient = gradient.buffer()
    if not isinstance(gradient, Buffer):
        return gradient, None
    mask = gradient.mask
    return gradient.value, None if isinstance(mask, np.ndarray) and mask.all() else mask


def whole(gradient: Any, shape: Shape) -> Any:
    """A derivative as ``None``, or as an array or a ``Masked`` of exactly ``shape``."""
    value, mask = opened(gradient)
    if mask is not None:
        return Masked(expand(value, shape), expand(mask, shape))
    return value if value is None else expand(value, shape)


def _cleaned(gradient: Any) -> tuple[Array, Array]:
    value, mask = opened(gradient)
    return select(value, mask) if isinstance(gradient, Masked) else value, mask


def add(total: Any, part: Any) -> Any:
    """The sum of two derivatives that are not ``Scattered``. An element is discarded if both discard it."""
    (a, a_mask), (b, b_mask) = _cleaned(total), _cleaned(part)
    return a + b if a_mask is None or b_mask is None else Masked(a + b, a_mask | b_mask)


def add_scattered(total: Any, piece: Scattered, shape: Shape, dtype: np.dtype[Any], masked: bool) -> Any:
    if total is None:
        return Pieces([piece], shape, dtype, masked)
    if isinstance(total, Pieces):
        total.pieces.append(piece)
        return total
    buffer = Buffer.of(total, shape)
    buffer.add(piece)
    return buffer

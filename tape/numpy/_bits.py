"""Packing booleans into bytes, and back."""

from typing import Any

import numpy as np

from tape.numpy._arguments import along, as_array
from tape.numpy._protocols import constant
from tape.numpy._shapes import flat_or_axis
from tape.tensors import Array


def _place_values(bitorder: Any) -> Array:
    return np.packbits(np.eye(8, dtype=bool), 1, bitorder)[:, 0]


@constant(np.packbits)
def packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Array:
    np.packbits(np.zeros(0, as_array(a).dtype))
    a, axis = flat_or_axis(a, axis)
    bits = np.pad(np.moveaxis(a != 0, axis, -1), {-1: (0, -a.shape[axis] % 8)})
    octets = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8)
    return np.moveaxis((octets * _place_values(bitorder)).sum(-1, np.uint8), -1, axis)


@constant(np.unpackbits)
def unpackbits(a: Any, /, axis: Any = None, count: int | None = None, bitorder: str = "big") -> Array:
    np.unpackbits(np.zeros(0, as_array(a).dtype))
    a, axis = flat_or_axis(a, axis)
    octets = np.moveaxis(a[..., None] & _place_values(bitorder) != 0, -1, axis + 1).astype(np.uint8)
    bits = octets.reshape(*a.shape[:axis], 8 * a.shape[axis], *a.shape[axis + 1 :])
    return np.pad(bits, {axis: (0, max((count or 0) - bits.shape[axis], 0))})[along(axis, slice(count))]

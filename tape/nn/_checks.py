"""Argument checks that several functions share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.errors import TapeIndexError, TapeTypeError, TapeValueError
from tape.gradients.partials import cast
from tape.graph import Slot
from tape.numpy._arguments import as_array
from tape.tensors import Array


def shaped(x: Any, shape: Sequence[int], name: str) -> Array:
    """``x``, which must have exactly ``shape``: broadcasting would hide a mistake."""
    x = as_array(x)
    if x.shape != tuple(shape):
        raise TapeValueError(f"{name} must have shape {tuple(shape)}, but it has shape {x.shape}.")
    return x


def integers(x: Any, name: str) -> Array:
    x = as_array(x)
    if x.dtype.kind not in "iu":
        raise TapeTypeError(f"{name} must hold integers, not {x.dtype}. Convert it with .astype(int).")
    return x if x.dtype.itemsize >= 4 else x.astype(np.intp)


def pick(x: Array, *indices: Array, name: str) -> Array:
    """``x[indices]``, where a negative value in the last index is an error and does not wrap around."""
    *leading, labels = indices
    count = x.shape[len(leading)]
    try:
        # No branch on values, so that the check survives compiling and vmap.
        return ops.getitem(
            x, *leading, np.where(labels < 0, count, labels), index=(Slot.ARRAY,) * len(indices)
        )
    except IndexError:
        raise TapeIndexError(f"{name} holds a value outside the range 0 to {count - 1}.") from None


def weak(option: Any) -> Any:
    """A NumPy scalar, as from ``1 / np.sqrt(n)``, as a Python one, which does not widen float32."""
    return option.item() if isinstance(option, np.generic) else option


def narrowed(y: Array, x: Array) -> Array:
    """``y`` in the half precision of ``x``, if it has that."""
    return cast(y, x.dtype) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else y


def probability(p: float, name: str) -> float:
    if not 0 <= p <= 1:
        raise TapeValueError(f"{name} must be between 0 and 1, not {p!r}.")
    return float(p)

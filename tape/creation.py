"""Making tensors from other values, and plain arrays from tensors."""

from typing import Any

import numpy as np

from tape import ops, placement
from tape.dispatch import as_operand, is_exclusive, numeric
from tape.errors import translate
from tape.tensors import Array, Tensor, read, wrap


def tensor(x: Any, dtype: Any = None, device: str | None = None) -> Tensor:
    """A tensor with a copy of ``x``: an array, a scalar, a tensor, or nested lists of those.

    >>> import tape
    >>> tape.tensor([1, 2], dtype="float32")
    Tensor([1., 2.], dtype=float32)
    """
    value = as_operand(x)
    if isinstance(value, Tensor):
        same = dtype is None or dtype == value.dtype
        result = ops.identity(value if same else ops.astype(value, dtype=np.dtype(dtype)))
        return result if device is None else placement.to_device(result, device)
    try:
        data = numeric(np.array(x if isinstance(x, list | tuple) else value, dtype), x)
    except Exception as error:
        raise translate(error, "tensor") from None
    if not data.dtype.isnative:
        data = data.astype(data.dtype.newbyteorder())
    # A scalar stays one: NumPy's scalar arithmetic is faster, and `+=` on it rebinds.
    return placement.place(data if data.ndim or isinstance(x, np.ndarray) else data[()], device)


def as_tensor(x: Any) -> Tensor:
    """``x`` itself if it is a tensor, else ``tensor(x)``."""
    return x if isinstance(x, Tensor) and not x.is_stand_in else tensor(x)


def used(x: Any) -> Any:
    """A handle to the present value of the tensor ``x``, as a use that recorders see. Anything else as it is."""
    return ops.identity(x) if isinstance(x, Tensor) else x


def like(x: Array, other: Array) -> Array:
    """``x`` on the device of ``other``. If ``x`` is a plain array, the result takes it over."""
    if not isinstance(other, Tensor):
        return x
    if isinstance(x, Tensor):
        return placement.beside(x, other)
    return wrap(x) if other.device == "cpu" else placement.place(x, other.device)


def to_plain(x: Tensor) -> Any:
    """A fresh, writable ndarray, or a NumPy scalar. The caller must drop ``x``: its memory may be reused."""
    if is_exclusive(x) or isinstance(x._data, np.generic):
        return x._data
    value = read(x)
    return np.array(value) if value.ndim or isinstance(x._data, np.ndarray) else value[()]

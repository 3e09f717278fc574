"""Stand-ins for the names of NumPy that no protocol reaches: its array type, ``r_``, ``c_`` and others."""

from typing import Any

import numpy as np

from tape import placement, views
from tape.dispatch import as_operand
from tape.numpy._arguments import as_array, as_dtype, common_dtype, has_tensor, plain, reject
from tape.numpy._creation import adopt, arange, asarray, linspace
from tape.numpy._shapes import with_ndim
from tape.tensors import Array, Tensor


class _AdmitsTensors(type):
    def __instancecheck__(cls, x: Any) -> bool:
        if cls is not ndarray:
            return super().__instancecheck__(x)
        return isinstance(x, np.ndarray) or (isinstance(x, Tensor) and not views.is_scalar(x))

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, np.ndarray | Tensor) if cls is ndarray else super().__subclasscheck__(other)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not ndarray:
            return super().__call__(*args, **kwargs)
        array = np.ndarray(*args, **kwargs)
        return adopt(array) if array.base is None else array


class ndarray(np.ndarray[Any, Any], metaclass=_AdmitsTensors):
    """NumPy's array type, of which tensors also count as instances."""


def isscalar(element: Any) -> bool:
    """Whether ``element`` is a scalar, or a tensor that stands for one."""
    return views.is_scalar(element) if isinstance(element, Tensor) else np.isscalar(element)


def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Array:
    """``asarray`` that raises if an element is infinite or NaN."""
    if not has_tensor([a]):
        return np.asarray_chkfinite(a, dtype, order)
    result = asarray(a, dtype, order)
    reject(~np.isfinite(result), "The array must not contain infinities or NaNs.")
    return result


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """A tensor with a copy of another library's array."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    reject(copy is False, "A tensor cannot share memory with another library's array. Leave copy as None.")
    return placement.from_dlpack(x, device)


class NamespaceInfo(np.__array_namespace_info__):  # type: ignore[misc]
    """The Array API's inspection namespace, with Tape's devices."""

    def devices(self) -> Any:
        return list(placement.devices())

    def default_device(self) -> Any:
        return adopt(np.zeros(0)).device

    def default_dtypes(self, *, device: Any = None) -> Any:
        return super().default_dtypes()

    def dtypes(self, *, device: Any = None, kind: Any = None) -> Any:
        return super().dtypes(kind=kind)


def _expanded(item: Any) -> Array:
    """A slice as the range that ``r_`` takes it for."""
    if not isinstance(item, slice):
        return as_operand(item)
    start = 0 if item.start is None else item.start
    if np.iscomplexobj(item.step):
        return linspace(start, item.stop, int(abs(plain(item.step))))
    return arange(start, item.stop, item.step)


class Concatenator:
    """``r_`` or ``c_``, for subscripts that hold tensors."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getitem__(self, key: Any) -> Array:
        items = key if isinstance(key, tuple) else (key,)
        if not has_tensor([(x.start, x.stop, x.step) if isinstance(x, slice) else x for x in items]):
            return adopt(self.original[key])
        settings = [self.original.axis, self.original.ndmin, self.original.trans1d]
        if isinstance(items[0], str):
            given = [*map(int, items[0].split(","))]
            settings[: len(given)], items = given, items[1:]
        axis, ndmin, start = settings
        operands = [*map(_expanded, items)]
        arrays = []
        for x in (as_dtype(as_array(operand), common_dtype(*operands)) for operand in operands):
            own, x = max(x.ndim, 1), with_ndim(x, ndmin)
            first = start if start >= 0 else start + x.ndim - own + 1
            arrays.append(np.moveaxis(x, range(-own, 0), range(first, first + own)) if x.ndim > own else x)
        return np.concatenate(arrays, axis)

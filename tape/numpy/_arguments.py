"""Turning the arguments of NumPy's functions into what ops take."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tape import dispatch, ops
from tape.dispatch import PLAIN_TYPES, as_operand
from tape.errors import TapeValueError, translate
from tape.tensors import Array, Tensor

Shape = tuple[int, ...]


def has_tensor(items: Iterable[Any]) -> bool:
    """Whether a tensor is among ``items``, or in lists and tuples among them."""
    for x in items:
        if isinstance(x, Tensor):
            return True
        # A long list of numbers is ruled out without a loop in Python.
        if isinstance(x, (list, tuple)) and x and (type(x[0]) is Tensor or _hides_tensor(x)):
            return True
    return False


def _hides_tensor(items: Any) -> bool:
    return not PLAIN_TYPES.issuperset(map(type, items)) and has_tensor(items)


def _is_number(x: Any) -> bool:
    """Whether ``x`` is a tensor that stands in for a Python number, inside ``function``."""
    return isinstance(x, int | float) and isinstance(x, Tensor)


def as_array(x: Any) -> Array:
    """``x`` as something with a shape and a dtype. Unlike ``as_operand``, it makes Python scalars strong."""
    if isinstance(x, Tensor):
        return ops.copy(x) if x.is_stand_in and _is_number(x) else x
    x = as_operand(x)
    return np.asarray(x) if type(x) in (bool, int, float, complex) else x


def _from_list(items: Any) -> Array:
    if has_tensor(items):
        return ops.stack(*map(as_array, items), axis=0)
    return dispatch.numeric(np.array(items), items)


dispatch.converters.append(_from_list)


def as_dtype(x: Array, dtype: Any) -> Array:
    """``x`` cast to ``dtype``, or ``x`` itself if it has that dtype or none is given."""
    if dtype is None or x.dtype == dtype:
        return x
    return ops.astype(x, dtype=dispatch.numeric(np.empty(0, dtype), x).dtype)


def as_inexact(x: Any) -> Array:
    """``x`` as an array, with integers and booleans cast to float64."""
    x = as_array(x)
    return as_dtype(x, float) if x.dtype.kind in "biu" else x


def as_mask(x: Any) -> Array:
    """``x`` as an array of booleans."""
    x = as_array(x)
    return x if x.dtype.kind == "b" else x != 0


def plain(x: Any) -> Any:
    """The value of an argument that decides a shape, and so has no gradient to lose."""
    return x.numpy()[()] if isinstance(x, Tensor) else x


def reject(wrong: Array, message: str, error: type[Exception] = TapeValueError) -> None:
    """Raise if any of ``wrong`` is true. Under ``vmap`` every example is checked."""
    while isinstance(wrong, Tensor) and hasattr(wrong._data, "whole"):
        wrong = wrong._data.whole
    if np.any(wrong):
        raise error(message)


def common_dtype(*operands: Array) -> np.dtype[Any]:
    """The dtype that ``operands`` promote to. Python scalars are weak."""
    return np.result_type(*(x.__class__(0) if _is_number(x) else getattr(x, "dtype", x) for x in operands))


def axis_of(axis: Any, ndim: int) -> int:
    """One axis, counted from the front."""
    return normalize_axis_index(operator.index(axis), ndim)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """``None``, an axis or several, as a sorted tuple counted from the front."""
    if axis is None:
        return tuple(range(ndim))
    try:
        return tuple(sorted(normalize_axis_tuple(axis, ndim)))
    except Exception as error:
        raise translate(error, f"axis={axis!r}") from None


def shape_of(shape: Any) -> Shape:
    """A length or several, as a tuple of ints."""
    several = type(shape) is tuple or (type(shape) is not int and np.iterable(shape))
    return tuple(map(operator.index, shape)) if several else (operator.index(shape),)


def ghost(shape: Shape) -> Any:
    """An ndarray that takes no memory, on which NumPy can check arguments and work out a shape."""
    return np.empty(shape, _NOTHING)


_NOTHING = np.dtype([])


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The subscript that applies ``item`` to one axis."""
    return (*[slice(None)] * axis, item)


def on_axis(x: Array, axis: int, ndim: int) -> Array:
    """The vector ``x``, shaped to lie along ``axis`` of an array with ``ndim`` dimensions."""
    return x.reshape((1,) * axis + (x.size,) + (1,) * (ndim - axis - 1))

"""Functions that make arrays. In ``tape.numpy`` they make tensors, so that anything can be written in."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tape import ops, placement, views
from tape.creation import like
from tape.dispatch import as_operand
from tape.errors import TapeValueError, translate
from tape.graph import inverse
from tape.numpy._arguments import as_array, as_dtype, common_dtype, has_tensor, plain, reject, shape_of
from tape.numpy._protocols import check_cast, constant, drop_in, implements
from tape.numpy._shapes import memory_order, with_ndim
from tape.tensors import Array, Tensor


def adopt(array: Any, device: str | None = None) -> Any:
    """A new ndarray as a tensor. One of strings, dates or objects stays as it is."""
    if type(array) is not np.ndarray or array.dtype.kind not in "biufc" or not array.dtype.isnative:
        return array
    return placement.place(array, device)


def creating(function: Any) -> Callable[..., Any]:
    """``drop_in`` for a function whose result is a tensor even if no argument is."""
    version = drop_in(function)

    @functools.wraps(version)
    def call(*args: Any, device: str | None = None, like: Any = None, **kwargs: Any) -> Any:
        try:
            result = version(*args, **kwargs)
        except Exception as error:
            raise translate(error, f"numpy.{function.__name__}") from error.__cause__
        if isinstance(result, tuple):  # linspace and its step
            return adopt(result[0], device), result[1]
        # What shares memory with the caller's data must go on sharing it.
        shared = args and (result is args[0] or (function in _CONVERSIONS and result.base is not None))
        if isinstance(result, Tensor):  # inside `function`, it may stand in for an ndarray
            is_new = result.is_stand_in and (not shared or views.is_scalar(result))
            return _moved(ops.identity(result) if is_new else result, device)
        return result if shared else adopt(result, device)

    return call


_CONVERSIONS = (np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.require)


def _moved(x: Array, device: str | None) -> Array:
    return x if device is None else placement.to_device(x, device)


def _from_sizes(function: Any) -> None:
    """Register a function whose arguments are all sizes and options."""

    def version(*args: Any, device: str | None = None, **kwargs: Any) -> Any:
        return adopt(function(*args, **kwargs), device)

    constant(function)(version)


for _function in (np.zeros, np.ones, np.empty, np.eye, np.identity, np.tri):
    _from_sizes(_function)


def _in_order(x: Array, axes: tuple[int, ...]) -> Array:
    """A copy of ``x`` whose axes lie in memory in the given order."""
    if axes == tuple(range(len(axes))):
        return ops.copy(x)
    return ops.transpose(ops.copy(ops.transpose(x, axes=axes)), axes=inverse(axes))


def _writable(x: Array) -> Array:
    """A new ``x`` as an array, where it would be a scalar."""
    return x if x.shape else ops.copy(ops.getitem(x, index=(...,)))


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Array:
    a = as_array(a)
    return _writable(_in_order(a, memory_order(a, order)))


@implements(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", subok: bool = False,
    ndmin: int = 0, ndmax: int = 0,
) -> Array:  # fmt: skip
    if not has_tensor([object]):
        return adopt(np.array(object, dtype, order=order, ndmin=ndmin))
    result = as_dtype(as_array(object), dtype)
    if 0 < ndmax < result.ndim:
        raise TapeValueError(f"The array would have shape {result.shape}, which exceeds ndmax={ndmax}.")
    axes = memory_order(result, order)
    misordered = order in ("C", "F") and not views.layout(result).transpose(axes).flags.c_contiguous
    if copy is False and (misordered or result is not object):
        raise TapeValueError("This conversion needs a copy. Pass copy=None to allow one.")
    if misordered or (copy and result is object):
        result = _in_order(result, axes)
    return with_ndim(result if result is object else _writable(result), ndmin)


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: str | None = None, copy: bool | None = None
) -> Array:
    if isinstance(a, Tensor) and dtype is order is device is None and not copy:
        return a
    return _moved(array(a, dtype, copy=copy, order=order or "K"), device)


implements(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
implements(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))


@implements(np.require)
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Array:
    letters = {name[0].upper() for name in requirements or ()}
    order = "F" if "F" in letters else "C" if "C" in letters else "K"
    is_view = isinstance(a, Tensor) and type(a._link) is views.View
    copies = is_view and ("O" in letters or ("W" in letters and not a._link.writeable))
    return array(a, dtype, copy=copies or None, order=order)


@implements(np.astype)
def astype(
    x: Array, dtype: Any, /, order: Any = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True,
    *, device: str | None = None,
) -> Array:  # fmt: skip
    check_cast(x.dtype, dtype, casting)
    result = as_dtype(x, np.dtype(dtype))
    if order != "K" or (copy and result is x):
        result = _in_order(result, memory_order(x, order))
    return _moved(result, device)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    if not has_tensor([fill_value]):
        return adopt(np.full(shape, fill_value, dtype, order), device)
    return _moved(
        copy(np.broadcast_to(as_dtype(as_array(fill_value), dtype), shape_of(shape)), order), device
    )


@implements(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None, *,
    device: str | None = None,
) -> Array:  # fmt: skip
    a = as_array(a)
    dtype = a.dtype if dtype is None else dtype
    if has_tensor([fill_value]):
        filled = full(a.shape if shape is None else shape, fill_value, dtype, device=device)
        return like(filled, a) if device is None and isinstance(a, Tensor) and a.device != "cpu" else filled
    filled = np.full_like(views.layout(a), fill_value, dtype, order, shape=shape)
    if device is None and isinstance(a, Tensor) and filled.dtype.kind in "biufc":
        return like(filled, a)
    return adopt(filled, device)


constant(np.zeros_like)(lambda a, *args, **options: full_like(a, 0, *args, **options))
constant(np.empty_like)(lambda prototype, *args, **options: full_like(prototype, 0, *args, **options))
constant(np.ones_like)(lambda a, *args, **options: full_like(a, 1, *args, **options))


@implements(np.arange)
def arange(
    start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    values = np.arange(*map(plain, (start, stop, step)), dtype=dtype)
    if values.dtype.kind != "f" or not has_tensor([start, step]):
        return adopt(values, device)
    return _moved(as_dtype(start + np.arange(len(values)) * step, values.dtype), device)


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None,
    axis: int = 0, *, device: str | None = None,
) -> Any:  # fmt: skip
    num, start, stop = operator.index(num), as_operand(start), as_operand(stop)
    if num < 0:
        raise TapeValueError(f"The number of samples cannot be negative, but is {num}.")
    inexact = common_dtype(start, stop, 1.0)
    start, stop = np.broadcast_arrays(as_dtype(as_array(start), inexact), as_dtype(as_array(stop), inexact))
    intervals = num - 1 if endpoint else num
    step = (stop - start) / max(intervals, 1)
    counts = np.arange(num, dtype=inexact).reshape(num, *[1] * step.ndim)
    points = counts * step + start
    if endpoint and num > 1:
        points = ops.where(counts == intervals, stop, points)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        points = np.floor(points)
    points = _moved(as_dtype(np.moveaxis(points, 0, axis) if axis else points, dtype), device)
    return (points, step if intervals > 0 else np.nan) if retstep else points


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None,
    axis: int = 0,
) -> Array:  # fmt: skip
    base = as_operand(base)
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(as_array(start), as_array(stop), base)
    return as_dtype(np.moveaxis(np.power(base, linspace(start, stop, num, endpoint)), 0, axis), dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    start, stop = as_array(start), as_array(stop)
    inexact = np.result_type(start.dtype, stop.dtype, float, *[dtype] * (dtype is not None))
    start, stop = np.broadcast_arrays(as_dtype(start, inexact), as_dtype(stop, inexact))
    reject((start == 0) | (stop == 0), "A geometric sequence cannot include zero.")
    direction = np.sign(start)
    points = direction * logspace(np.log10(start / direction), np.log10(stop / direction), num, endpoint)
    counts = np.arange(num).reshape(num, *[1] * start.ndim)
    points = ops.where(counts == 0, start, ops.where((counts == num - 1) & endpoint, stop, points))
    return as_dtype(np.moveaxis(points, 0, axis), dtype)


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Array:
    """An array of what an iterator yields, tensors included."""
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if not has_tensor(items) or len(items) < count:
        return adopt(np.fromiter(items, dtype, count))
    return array(items, np.dtype(dtype).base)


implements(np.fromfunction)(lambda *args, **kwargs: np.fromfunction(*args, **kwargs))

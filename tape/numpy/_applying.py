"""Functions that call a Python function for each line or element of an array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.errors import TapeValueError
from tape.numpy._arguments import as_array, as_dtype, axis_of, has_tensor, shape_of
from tape.numpy._protocols import implements
from tape.tensors import Array


def _assembled(results: list[Any], shape: tuple[int, ...]) -> Array:
    """The result for each index of ``shape``, as one array."""
    if not results:
        raise TapeValueError("Cannot tell the shape of the result, since there is nothing to apply it to.")
    stacked = as_array(results)
    return stacked.reshape(shape + stacked.shape[1:])


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Array:
    """Call ``func1d`` on each line along ``axis``. It may read tensors even if ``arr`` is an ndarray."""
    arr = arr if isinstance(arr, np.ndarray) else as_array(arr)
    axis = axis_of(axis, arr.ndim)
    lines = np.moveaxis(arr, axis, -1)
    results = [func1d(lines[place], *args, **kwargs) for place in np.ndindex(lines.shape[:-1])]
    if not has_tensor(results):
        replay = iter(results)
        return np.apply_along_axis(lambda _: next(replay), axis, np.broadcast_to(0, arr.shape))
    result = _assembled(results, lines.shape[:-1])
    made = range(arr.ndim - 1, result.ndim)
    return np.moveaxis(result, made, range(axis, axis + len(made)))


@implements(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Array:
    a = as_array(a)
    for axis in [axis_of(axis, a.ndim) for axis in shape_of(axes)]:
        result = func(a, axis)
        if a.ndim - result.ndim not in (0, 1):
            raise TapeValueError("The function given to apply_over_axes may drop no more than its one axis.")
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a


class vectorize(np.vectorize):
    """``numpy.vectorize`` for a function that may take, read or return tensors."""

    def _vectorize_call(self, func: Callable[..., Any], args: Any) -> Any:
        call = super()._vectorize_call  # type: ignore[misc]
        if not args:
            return func()
        arrays = [as_array(x) if has_tensor([x]) else np.asarray(x) for x in args]
        cores = [len(dims) for dims in self._in_and_out_core_dims[0]] if self.signature else [0] * len(args)  # type: ignore[attr-defined]
        shape = np.broadcast_shapes(*(x.shape[: x.ndim - core] for x, core in zip(arrays, cores)))
        wide = [np.broadcast_to(x, shape + x.shape[x.ndim - core :]) for x, core in zip(arrays, cores)]
        if 0 in shape:
            return call(func, [np.zeros(x.shape, x.dtype) for x in arrays])
        results = [func(*(_element(x, place) for x in wide)) for place in np.ndindex(shape)]
        if not has_tensor(results):
            return self._replayed(results, wide)
        columns = [*zip(*results)] if isinstance(results[0], tuple) else [tuple(results)]
        dtypes = self.otypes or [None] * len(columns)
        outputs = tuple(as_dtype(_assembled([*c], shape), dtype) for c, dtype in zip(columns, dtypes))
        return outputs if isinstance(results[0], tuple) else outputs[0]

    def _replayed(self, results: list[Any], arrays: list[Array]) -> Any:
        """Let NumPy put together results that hold no tensor."""
        remaining = iter(results)
        replay = np.vectorize(lambda *_: next(remaining), self.otypes, cache=True, signature=self.signature)
        return replay(*(np.broadcast_to(0, x.shape) for x in arrays))


def _element(x: Array, place: tuple[int, ...]) -> Any:
    return x.item(place) if isinstance(x, np.ndarray) and x.ndim == len(place) else x[place]

"""Functions that describe an array, and make none."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tape import views
from tape.context import Exit
from tape.numpy._arguments import as_array, axes_of
from tape.numpy._protocols import constant
from tape.tensors import Tensor, read

constant(np.shape)(lambda a: as_array(a).shape)
constant(np.ndim)(lambda a: as_array(a).ndim)
constant(np.iscomplexobj)(lambda x: as_array(x).dtype.kind == "c")
constant(np.isrealobj)(lambda x: as_array(x).dtype.kind != "c")


@constant(np.size)
def size(a: Any, axis: Any = None) -> int:
    shape = as_array(a).shape
    return math.prod(shape[i] for i in axes_of(axis, len(shape)))


def _with_converted(function: Any, convert: Callable[[Any], Any]) -> None:
    @constant(function)
    def version(*args: Any, **kwargs: Any) -> Any:
        return function(*map(convert, args), **{name: convert(x) for name, x in kwargs.items()})


def _zeros_for(x: Any) -> Any:
    return np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, Tensor) else x


_function: Any
for _function in (
    np.result_type, np.can_cast, np.common_type, np.diag_indices_from, np.tril_indices_from,
    np.triu_indices_from,
):  # fmt: skip
    _with_converted(_function, _zeros_for)


def _on_values(function: Any, how: Exit) -> None:
    """Register a function that describes an array in Python's terms, which carry no gradient."""

    def value(x: Any) -> Any:
        return read(x, how)[...] if isinstance(x, Tensor) else x

    _with_converted(function, value)


_on_values(np.min_scalar_type, Exit.VALUE)
for _function in (np.array2string, np.array_repr, np.array_str):
    _on_values(_function, Exit.TEXT)


@constant(np.shares_memory, np.may_share_memory)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return views.overlap(a, b)
    # np.asarray(tensor) is a view of its data. NumPy's shuffles ask, to know whether they must copy.
    return np.shares_memory(*(x._data if isinstance(x, Tensor) else x for x in (a, b)))

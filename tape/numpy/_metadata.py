"""Functions that look at shapes and dtypes, and never at values."""

import math
from typing import Any

import numpy as np

from tape.numpy._arguments import as_array, axes_of
from tape.numpy._protocols import constant
from tape.tensors import Tensor

constant(np.shape)(lambda a: as_array(a).shape)
constant(np.ndim)(lambda a: as_array(a).ndim)
constant(np.iscomplexobj)(lambda x: as_array(x).dtype.kind == "c")
constant(np.isrealobj)(lambda x: as_array(x).dtype.kind != "c")


@constant(np.size)
def size(a: Any, axis: Any = None) -> int:
    shape = as_array(a).shape
    return math.prod(shape[i] for i in axes_of(axis, len(shape)))


def _on_stand_ins(function: Any) -> None:
    def stand_in(x: Any) -> Any:
        return np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, Tensor) else x

    @constant(function)
    def version(*args: Any, **kwargs: Any) -> Any:
        return function(*map(stand_in, args), **{name: stand_in(x) for name, x in kwargs.items()})


for _function in (
    np.result_type, np.can_cast, np.common_type, np.diag_indices_from, np.tril_indices_from,
    np.triu_indices_from,
):  # fmt: skip
    _on_stand_ins(_function)

"""Rules of ops that read and write elements."""

from collections.abc import Sequence

import numpy as np

from tape import ops
from tape.gradients.partials import Masked, Scattered, zeros
from tape.gradients.rules import define
from tape.graph import Index, fill_index
from tape.tensors import Array, Tensor


def _written(g: Array, arrays: Sequence[Array], index: Index) -> Array:
    """The gradient of a written value. Of several writes to one element, all but the last are lost."""
    part = ops.getitem(g, *arrays, index=index)
    if all(np.size(array) <= 1 for array in arrays):
        return part
    order = np.arange(part.size).reshape(part.shape)
    if any(isinstance(array, Tensor) for array in arrays):
        last = ops.setitem(zeros(g.shape, np.intp), order, *arrays, index=index)
    else:
        last = np.empty(g.shape, np.intp)  # only the written elements are touched
        last[fill_index(index, arrays)] = order
    return Masked(part, ops.getitem(last, *arrays, index=index) == order)


define(ops.getitem, lambda g, arrays, index: Scattered(g, index, arrays))
define(ops.setitem, lambda g, arrays, index: ops.setitem(g, 0, *arrays, index=index), _written)
define(ops.add_at, lambda g: g, lambda g, arrays, index: ops.getitem(g, *arrays, index=index))

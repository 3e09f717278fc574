"""The shape, dtype and layout of an op's result, found without its values.

NumPy is asked wherever it can be, on a corner of each operand or on booleans. A forecast raises where the op
would, and there is none for an op that could fail because of a value.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.backends.numpy_kernels import reduced_shape
from tape.dispatch import Family, Op

_VIEWS = (ops.identity, ops.stop_gradient, ops.real, ops.transpose, ops.broadcast_to)
POSITIONS = (ops.argmax, ops.argmin, ops.argsort)
"""The ops whose results are positions along an axis of their operand."""


def is_view(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> bool:
    """Whether the op costs nothing, whatever the size of its operand."""
    if op is ops.reshape:
        try:
            return operands[0].reshape(attrs["shape"], copy=False) is not None
        except (TypeError, ValueError):
            return False
    return op in _VIEWS or (op is ops.getitem and len(operands) == 1)


def indices(op: Op, operands: Sequence[Any]) -> Sequence[Any]:
    """The operands whose values a forecast needs."""
    return operands[len(op.input_names) - 1 :] if op.op_type in ("getitem", "setitem", "add_at") else ()


def shape_of(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> tuple[int, ...] | None:
    """The shape of the result of an op that computes, rather than moves, elements."""
    shapes: list[Any] = [getattr(x, "shape", ()) for x in operands]
    if op.family is Family.ELEMENTWISE:
        return np.broadcast_shapes(*shapes)
    if op.family is Family.REDUCTION:
        return reduced_shape(shapes[0], attrs["axis"], attrs["keepdims"])
    if op in (ops.argmax, ops.argmin):
        return reduced_shape(shapes[0], (attrs["axis"],), attrs["keepdims"])
    if op.op_type in ("cumsum", "cumprod", "sort", "argsort"):
        return tuple(shapes[0])
    if op is ops.matmul and (x := shapes[0])[-1] == (y := shapes[1])[-2:][0]:
        return (*np.broadcast_shapes(x[:-2], y[:-2]), *x[-2:-1], *y[1:][-1:])
    return None


def forecast(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """An array or a scalar like the result, whose memory may be untouched; or ``None``."""
    if not op.built_in:
        return None
    if op.family is Family.MOVE:
        return _moved(op, operands, attrs)
    shape = shape_of(op, operands, attrs)
    if shape is None:
        return None
    corners = [x[(slice(2),) * x.ndim] if getattr(x, "shape", ()) else x for x in operands]
    with np.errstate(all="ignore"):
        sample = op.kernel(*corners, **attrs)
    if isinstance(sample, tuple) or (op.op_type == "power" and sample.dtype.kind in "iu"):
        return None
    return np.empty_like(sample, shape=shape) if shape else sample


def _moved(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    positions = indices(op, operands)
    data = operands[: len(operands) - len(positions)]
    marks = [np.empty_like(x, bool) for x in data]
    if op.in_place or op.destroys:
        if np.result_type(*data).kind != data[0].dtype.kind or (type(data[1]) is int and data[1]):
            return None  # the cast may fail
        ops.setitem.in_place.eager(*marks, *positions, **attrs)  # type: ignore[union-attr]
        return np.empty_like(data[0], order="A")
    moved = op.kernel(*marks, *positions, **attrs)
    ghost = np.empty_like(moved, np.result_type(*(np.asarray(x).dtype for x in data)))
    return ghost if isinstance(moved, np.ndarray) else ghost[()]

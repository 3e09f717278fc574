"""The shape, dtype and layout of an op's result, found without its values.

NumPy is asked wherever it can be, on a corner of each operand or on booleans. There is no forecast for an op
that would raise, or that could because of a value.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.backends.numpy_kernels import reduced_shape
from tape.dispatch import Family, Op

POSITIONS = (ops.argmax, ops.argmin, ops.argsort)
"""The ops whose results are positions along an axis of their operand."""
_VIEWS = (ops.identity, ops.stop_gradient, ops.real, ops.transpose, ops.broadcast_to)
_PRODUCTS_PER_ELEMENT = 64


def indices(op: Op, operands: Sequence[Any]) -> Sequence[Any]:
    """The operands whose values a forecast needs."""
    return operands[len(op.input_names) - 1 :] if op.op_type in ("getitem", "setitem", "add_at") else ()


def size(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> int:
    """About how many elements an op goes through: none if it only makes a view, and otherwise at least one."""
    if _is_view(op, operands, attrs):
        return 0
    if op is ops.getitem:
        table, *positions = operands
        return max(1, max(map(np.size, positions)) * math.prod(np.shape(table)[len(positions) :]))
    shape = _shape(op, operands, attrs)
    count = math.prod(shape or ())
    if op is ops.matmul and shape:
        count += count * operands[0].shape[-1] // _PRODUCTS_PER_ELEMENT
    return max(1, count, *map(np.size, operands))


def forecast(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """An array or a scalar like the result, whose memory may be untouched; or ``None``."""
    try:
        if _is_view(op, operands, attrs):
            return op.kernel(*operands, **attrs)
        return (_moved if op.family is Family.MOVE else _computed)(op, operands, attrs)
    except Exception:  # the op itself then raises the error that the plain function would
        return None


def _is_view(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> bool:
    if op is ops.reshape:
        try:
            return np.asarray(operands[0]).reshape(attrs["shape"], copy=False) is not None
        except ValueError:
            return False
    return op in _VIEWS or (op is ops.getitem and len(operands) == 1)


def _shape(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> tuple[int, ...] | None:
    """The shape of the result of a built-in op that computes elements, if its operands fit and it cannot fail."""
    shapes: list[Any] = list(map(np.shape, operands))
    try:
        if op.family is Family.ELEMENTWISE and op.built_in:
            return tuple(np.broadcast_shapes(*shapes))
        if op is ops.matmul and (x := shapes[0])[-1] == (y := shapes[1])[-2:][0]:
            return (*np.broadcast_shapes(x[:-2], y[:-2]), *x[-2:-1], *y[1:][-1:])
    except ValueError, IndexError:
        return None
    if op.family is Family.REDUCTION:
        return reduced_shape(shapes[0], attrs["axis"], attrs["keepdims"])
    if op in (ops.argmax, ops.argmin):
        return reduced_shape(shapes[0], (attrs["axis"],), attrs["keepdims"])
    return tuple(shapes[0]) if op.op_type in ("cumsum", "cumprod", "partition", "argsort") else None


def _computed(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    shape = _shape(op, operands, attrs)
    if shape is None:
        return None
    corners = [x[(slice(2),) * x.ndim] if np.ndim(x) else x for x in operands]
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

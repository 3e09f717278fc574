"""Operands from other libraries: pandas objects, and whatever does not hold numbers.

A pandas operand works as its values. pandas would first align it with the other operands, so the result
remembers its labels, and arithmetic raises where two sets of labels differ.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import dispatch, nests, ops
from tape.dispatch import Op, apply, as_operand
from tape.errors import NotNumericError, TapeValueError, user_line
from tape.numpy._protocols import NOT_NUMERIC, on_plain_values
from tape.tensors import Array, Tensor, read, snapshot

Labels = tuple[Any, ...]
"""A pandas index, or ``None``, for each of an array's last axes."""

_EQUALITIES = {"equal": operator.eq, "not_equal": operator.ne}


class Labelled(Tensor):
    """A tensor that would have been a Series or a DataFrame."""

    __slots__ = ("axes",)
    axes: Labels

    def __repr__(self) -> str:
        return repr(_unlabelled(self))


def _labels(x: Any) -> Labels:
    has_labels = type(x) is Labelled or (hasattr(x, "__pandas_priority__") and hasattr(type(x), "axes"))
    return tuple(x.axes) if has_labels else ()


def _unlabelled(x: Any) -> Any:
    return snapshot(x) if type(x) is Labelled else as_operand(x) if _labels(x) else x


def _agreed(indexes: Sequence[Any]) -> Any:
    first, *others = [index for index in indexes if index is not None] or [None]
    if not all(first.equals(other) for other in others):
        raise TapeValueError(
            f"The operands at {user_line()} come from pandas objects with different labels. pandas would "
            "align them, but tensors go by position. Align them with .align or .reindex, or take .to_numpy()."
        )
    return first


def _padded(x: Any, ndim: int) -> Labels:
    return (None,) * (ndim - len(_labels(x))) + _labels(x)


def with_labels(function: Callable[..., Any], inputs: Sequence[Any], is_product: bool) -> Any:
    """Apply an elementwise function or a matrix product, checking and passing on the labels."""
    if is_product:
        left, right = (_padded(x, np.ndim(x)) or (None,) for x in inputs)
        _agreed([left[-1], right[-min(2, len(right))]])
        labels = left[:-1] + right[-1:] * (len(right) > 1)
    else:
        ndim = max(len(_labels(x)) for x in inputs)
        labels = tuple(map(_agreed, zip(*(_padded(x, ndim) for x in inputs))))
    result = function(*map(_unlabelled, inputs))
    if type(result) is not Tensor or all(index is None for index in labels):
        return result
    labelled = object.__new__(Labelled)
    labelled._data, labelled._key, labelled._link, labelled.axes = result._data, result._key, None, labels
    return labelled


def _run(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Array:
    """Run an op that has an input which is neither a tensor nor one of NumPy's own."""
    is_ufunc = isinstance(op.kernel, np.ufunc)
    if is_ufunc and any(getattr(x, "__array_ufunc__", True) is None for x in inputs):
        return NotImplemented  # it asks that its own operators be used
    if is_ufunc and any(map(_labels, inputs)):
        return with_labels(op, inputs, op is ops.matmul)
    try:
        operands = [*map(as_operand, inputs)]
    except NotNumericError as error:
        if op.op_type in _EQUALITIES:
            values = nests.map_leaves(lambda x: read(x) if isinstance(x, Tensor) else x, list(inputs))
            return _EQUALITIES[op.op_type](*values)
        if not is_ufunc:
            raise
        return on_plain_values(op.kernel, op.op_type, inputs, attrs, f"{NOT_NUMERIC}. {str(error)[:-1]}")
    return apply(op, operands, attrs)


dispatch.foreign[0] = _run


def labelled_operator(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    """The operator ``name`` for when an operand may be ``Labelled``."""

    def method(x: Tensor, *others: Any) -> Any:
        if type(x) is not Labelled and type(others[0]) is not Labelled:
            return plain(x, *others)
        if name == "__rmatmul__":
            return with_labels(lambda a, b: plain(b, a), (*others, x), True)
        return with_labels(plain, (x, *others), name == "__matmul__")

    return method

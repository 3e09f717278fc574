"""How each op acts on a batch. Inputs flagged as batched, and all outputs, have the batch on axis 0."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.dispatch import Family, Op, apply, overwrite
from tape.errors import TapeValueError
from tape.gradients.partials import zeros
from tape.graph import Index, Slot, inverse
from tape.tensors import Array, Tensor

Flags = Sequence[bool]
Attrs = dict[str, Any]
Rule = Callable[[Op, list[Array], Flags, Attrs, int], Any]

RULES: dict[str, Rule] = {}
"""The rules that do not follow from an op's declaration, by ``op_type``."""


def rule_for(op: Op, attrs: Attrs) -> Rule:
    """How to apply ``op`` to each example."""
    if not op.built_in:
        return loop
    if op.op_type in RULES:
        return RULES[op.op_type]
    if op.family is Family.ELEMENTWISE:
        return _elementwise
    if op.core_dims is not None:
        return _stack_of_problems
    return _along_axes if "axis" in attrs or "axes" in attrs else loop


def _rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return register


def _shape(x: Array) -> tuple[int, ...]:
    return x._data.shape if type(x) is Tensor else getattr(x, "shape", ())


def _reshape(x: Array, shape: Sequence[int]) -> Array:
    return x if _shape(x) == tuple(shape) else ops.reshape(x, shape=tuple(shape))


def _pad(x: Array, ndim: int) -> Array:
    """Give each example of a batch ``ndim`` dimensions, as broadcasting would."""
    shape = x.shape
    return x if len(shape) > ndim else _reshape(x, (shape[0], *[1] * (ndim + 1 - len(shape)), *shape[1:]))


def _stacked(x: Array, batched: bool, size: int) -> Array:
    return x if batched else ops.broadcast_to(x, shape=(size, *_shape(x)))


def _permute(x: Array, axes: Sequence[int]) -> Array:
    return x if list(axes) == sorted(axes) else ops.transpose(x, axes=tuple(axes))


def _elementwise(op: Op, inputs: list[Array], batched: Flags, attrs: Attrs, size: int) -> Any:
    if len(inputs) > 1:
        ndim = 0
        for x, inside in zip(inputs, batched):
            ndim = max(ndim, len(_shape(x)) - inside)
        for place, inside in enumerate(batched):
            if inside and len(inputs[place]._data.shape) <= ndim:
                inputs[place] = _pad(inputs[place], ndim)
    return apply(op, inputs, attrs)


def _stack_of_problems(op: Op, inputs: list[Array], batched: Flags, attrs: Attrs, size: int) -> Any:
    cores = op.core_dims or ()
    stack = max(len(_shape(x)) - inside - core for x, inside, core in zip(inputs, batched, cores))
    if any(len(_shape(x)) - inside < core for x, inside, core in zip(inputs, batched, cores) if core):
        return loop(op, inputs, batched, attrs, size)  # which raises the op's own error
    padded = [_pad(x, stack + core) if inside else x for x, inside, core in zip(inputs, batched, cores)]
    return apply(op, padded, attrs)


def _along_axes(op: Op, inputs: list[Array], batched: Flags, attrs: Attrs, size: int) -> Any:
    shifted = dict(attrs)
    for name in {"axis", "axes"} & attrs.keys():
        axis = attrs[name]
        shifted[name] = tuple(i + 1 for i in axis) if isinstance(axis, tuple) else axis + 1
    return apply(op, [_stacked(x, inside, size) for x, inside in zip(inputs, batched)], shifted)


def loop(op: Op, inputs: list[Array], batched: Flags, attrs: Attrs, size: int) -> Any:
    """One example at a time: the only way to batch an op that is a black box."""

    def example(x: Array, i: int) -> Array:
        return ops.getitem(x, index=(i,)) if size else zeros(x.shape[1:], x.dtype)

    def join(rows: Sequence[Array]) -> Array:
        if len({row.shape for row in rows}) > 1:
            raise TapeValueError(
                f"Under vmap, {op.op_type} gives each example a result of another shape. "
                "In place of a boolean index, use np.where."
            )
        return ops.stack(*rows, axis=0) if size else zeros((0, *rows[0].shape), rows[0].dtype)

    results = [
        apply(op, [example(x, i) if inside else x for x, inside in zip(inputs, batched)], attrs)
        for i in range(max(size, 1))
    ]
    return tuple(map(join, zip(*results))) if isinstance(results[0], tuple) else join(results)


@_rule("reshape", "broadcast_to")
def _to_shape(op: Op, inputs: list[Array], batched: Flags, attrs: Attrs, size: int) -> Any:
    x, shape = inputs[0], attrs["shape"]
    return op(_pad(x, len(shape)) if op is ops.broadcast_to else x, shape=(size, *shape))


@_rule("to_device")
def _unchanged(op: Op, inputs: list[Array], batched: Flags, attrs: Attrs, size: int) -> Any:
    return apply(op, inputs, attrs)


@_rule("transpose")
def _transpose(op: Op, inputs: list[Array], batched: Flags, attrs: Attrs, size: int) -> Any:
    return op(inputs[0], axes=(0, *(axis + 1 for axis in attrs["axes"])))


@_rule("matmul")
def _matmul(op: Op, inputs: list[Array], batched: Flags, attrs: Attrs, size: int) -> Any:
    x, y = inputs
    left, right = _shape(x)[batched[0] :], _shape(y)[batched[1] :]
    if not left or not right or left[-1] != right[-min(2, len(right))]:
        return loop(op, inputs, batched, attrs, size)  # which raises the op's own error
    # With one plain matrix, the batch joins the rows of a single product.
    if not batched[1] and len(right) <= 2:
        rows = _reshape(x, (math.prod(x.shape[:-1]), left[-1]))
        return _reshape(op(rows, y), (*x.shape[:-1], *right[1:]))
    if not batched[0] and len(left) <= 2 and len(right) == 1:
        return op(y, _permute(x, range(len(left))[::-1]))
    x = _reshape(x, (*x.shape[:-1], 1, left[0])) if len(left) == 1 else x
    y = _reshape(y, (*y.shape, 1)) if len(right) == 1 else y
    ndim = max(len(left), len(right), 2)
    x, y = (_pad(z, ndim) if inside else z for z, inside in zip((x, y), batched))
    product = x * y if left[-1] == 1 else op(x, y)
    *stack, rows, columns = product.shape
    return _reshape(product, (*stack, *[rows] * (len(left) > 1), *[columns] * (len(right) > 1)))


def _batched_index(
    index: Index, ndim: int, x_batched: bool, arrays: list[Array], batched: Flags, size: int
) -> tuple[Index, list[Array], list[int]]:
    """An index for the whole batch, and the permutation that puts its result in an example's order.

    NumPy puts the dimensions of the index arrays where the arrays stood if they are adjacent, and
    first if they are not. Adding the batch axis can change which of the two holds.
    """
    advanced = [i for i, item in enumerate(index) if item is Slot.ARRAY or (arrays and isinstance(item, int))]
    width = max((len(_shape(a)) - inside for a, inside in zip(arrays, batched)), default=0)
    skipped = ndim - sum(item is not None and item is not ... for item in index)
    plain = skipped + sum(item is None or isinstance(item, slice) for item in index)
    adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    before = (
        sum(skipped if item is ... else 1 for item in index[: advanced[0]]) if advanced and adjacent else 0
    )
    order = list(range(1 + width + plain))
    if not any(batched):
        if not adjacent:
            order.insert(0, order.pop(width))
        return (slice(None), *index), arrays, order
    arrays = [_pad(a, width) if inside else a for a, inside in zip(arrays, batched)]
    if not x_batched:
        order.insert(0, order.pop(before))
        return index, arrays, order
    order[1 : 1 + width + before] = order[1 + width : 1 + width + before] + order[1 : 1 + width]
    return (Slot.ARRAY, *index), [np.arange(size).reshape(size, *[1] * width), *arrays], order


@_rule("getitem")
def _getitem(op: Op, inputs: list[Array], batched: Flags, attrs: Attrs, size: int) -> Any:
    x, *arrays = inputs
    ndim = len(x.shape) - batched[0]
    index, arrays, order = _batched_index(attrs["index"], ndim, batched[0], arrays, batched[1:], size)
    picked = op(x, *arrays, index=index)
    if not arrays and type(picked._data) is np.ndarray and 8 * picked._data.size <= x._data.size:
        picked._data = picked._data.copy()  # a small view, once saved, would make each write copy all of x
    return _permute(picked, order)


@_rule("setitem", "add_at")
def _update(op: Op, inputs: list[Array], batched: Flags, attrs: Attrs, size: int) -> Any:
    x, value, *arrays = inputs
    x = _stacked(x, batched[0], size)
    index, arrays, order = _batched_index(attrs["index"], len(x.shape) - 1, True, arrays, batched[2:], size)
    if batched[1] or _shape(value):
        shape = value.shape[batched[1] :]
        while len(shape) >= len(order) and shape[0] == 1:
            shape = shape[1:]
        value = _reshape(value, (size if batched[1] else 1, *[1] * (len(order) - 1 - len(shape)), *shape))
        value = _permute(value, inverse(order))
    if op.destroys:
        return overwrite(getattr(ops, op.op_type), x, value, *arrays, index=index)
    return op(x, value, *arrays, index=index)

"""Reductions, their positions, and running sums."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tape.backends.native.lowering import Lowering, Unsupported, native
from tape.backends.native.steps import BOOL, INDEX, Expr, apply, cast, compare, literal, load, position
from tape.backends.native.views import Shape, View, allocate, axis_order
from tape.graph import Node, Value

_COMBINE = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_COMBINE |= {"any": "maximum", "all": "minimum", "argmax": "maximum", "argmin": "minimum"}
_COMBINE |= {"cumsum": "add", "cumprod": "multiply"}
_OF_NOTHING = {"sum": 0, "prod": 1, "any": 0, "all": 1}


def reduced(
    lowering: Lowering, formula: Expr, shape: Shape, axes: Sequence[int], op: str, c_order: bool = False
) -> View:
    """Reduce a formula into a new buffer, keeping the reduced axes with length one."""
    kept = tuple([1 if axis in axes else extent for axis, extent in enumerate(shape)])
    target = allocate(kept, formula.dtype, None if c_order else axis_order(shape, formula.views))
    lowering.assign(target.broadcast(shape), formula, combine=None if kept == shape else op)
    return target


def reduce_to(
    lowering: Lowering, result: Value, formula: Expr, shape: Shape, axes: Sequence[int], op: str
) -> None:
    """Define ``result`` as the reduction of a formula over non-empty ``axes``."""
    if all(shape[axis] == 1 for axis in axes):
        squeezed = formula.through(lambda view: view.reshape(result.shape))
        assert squeezed
        lowering.define(result, squeezed)
        return
    target = reduced(lowering, formula, shape, axes, op, result in lowering.outputs).reshape(result.shape)
    assert target
    lowering.bind(result, target)


def _reduction(lowering: Lowering, node: Node) -> None:
    (x,), (result,), axes = node.inputs, node.outputs, node.attrs["axis"]
    dtype = native(result.dtype)
    if node.op_type == "sum" and x.dtype == BOOL and 0 < prod(x.shape) < 2**31:
        # A count fits 32 bits, which doubles the lanes of the loop that it joins.
        counts = reduced(lowering, cast(lowering.read(x, x.shape), np.dtype(np.int32)), x.shape, axes, "add")
        view = counts.reshape(result.shape)
        assert view
        lowering.define(result, cast(load(view), dtype))
    elif all(x.shape[axis] for axis in axes):
        reduce_to(
            lowering, result, cast(lowering.read(x, x.shape), dtype), x.shape, axes, _COMBINE[node.op_type]
        )
    elif node.op_type in _OF_NOTHING:
        lowering.define(result, literal(_OF_NOTHING[node.op_type], dtype))
    else:
        raise Unsupported


def _position_of_extreme(lowering: Lowering, node: Node) -> None:
    """The first position that holds the extreme, or a NaN."""
    (x,), (result,) = node.inputs, node.outputs
    if not x.shape or 0 in x.shape:
        raise Unsupported
    shape, axis = x.shape, node.attrs["axis"] % len(x.shape)
    values = load(lowering.view(x))
    extreme = reduced(lowering, values, shape, [axis], _COMBINE[node.op_type]).broadcast(shape)
    found = apply("bitwise_or", compare("equal", values, load(extreme)), compare("not_equal", values, values))
    candidates = apply("where", found, position(shape, axis), literal(shape[axis], INDEX))
    reduce_to(lowering, result, cast(candidates, result.dtype), shape, [axis], "minimum")


def _running(lowering: Lowering, node: Node) -> None:
    (x,), (result,) = node.inputs, node.outputs
    if not x.shape:
        raise Unsupported
    axis, formula = node.attrs["axis"] % len(x.shape), cast(lowering.read(x, x.shape), native(result.dtype))
    if x.shape[axis] == 1:
        lowering.define(result, formula)
        return
    target = lowering.allocate(result, axis_order(x.shape, formula.views))
    lowering.assign(target, formula, combine=_COMBINE[node.op_type], running=axis)
    lowering.bind(result, target)


RULES = dict.fromkeys(("sum", "prod", "max", "min", "any", "all"), _reduction)
RULES |= {
    "argmax": _position_of_extreme,
    "argmin": _position_of_extreme,
    "cumsum": _running,
    "cumprod": _running,
}

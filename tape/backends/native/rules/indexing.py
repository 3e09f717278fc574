"""``getitem``, ``setitem`` and ``add_at``: slices are views, and index arrays become checked offsets."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tape.backends.native.emit.arithmetic import identity
from tape.backends.native.emit.control import SameBytes
from tape.backends.native.lowering import Lowering, Unsupported, is_emitted, native
from tape.backends.native.rules.host import fail_if_any
from tape.backends.native.rules.reductions import reduce_to
from tape.backends.native.rules.scattering import add_in_parts
from tape.backends.native.steps import (
    INDEX,
    Call,
    Expr,
    Statement,
    apply,
    cast,
    compare,
    literal,
    load,
    position,
)
from tape.backends.native.views import Shape, View, axis_order, constant_view
from tape.graph import Index, Node, Slot, Value

_MAX_MASKED = 32  # Up to this many columns, looking at them all is as quick as indexing one.


def _select(view: View, index: Index) -> tuple[View, list[tuple[int, int]], int]:
    """Apply the basic part of an index.

    Also gives the length and stride of each axis that an array indexes, and where the arrays' axes go.
    """
    consumed = sum(item is not None and item is not Ellipsis for item in index)
    shape: list[int] = []
    strides: list[int] = []
    indexed, places, offset, axis = [], [], view.offset, 0
    for number, item in enumerate(index if Ellipsis in index else (*index, ...)):
        if item is None:
            shape.append(1)
            strides.append(0)
            continue
        if item is Ellipsis:
            stop = axis + len(view.shape) - consumed
            shape += view.shape[axis:stop]
            strides += view.strides[axis:stop]
            axis = stop
            continue
        extent, stride = view.shape[axis], view.strides[axis]
        axis += 1
        if isinstance(item, slice):
            taken = range(*item.indices(extent))
            shape.append(len(taken))
            strides.append(stride * taken.step if len(taken) > 1 else 0)
            offset += stride * taken.start if taken else 0
            continue
        places.append((number, len(shape)))
        if item is Slot.ARRAY:
            indexed.append((extent, stride))
        elif not isinstance(item, bool | np.bool_) and -extent <= item < extent:
            offset += stride * (int(item) % extent)
        else:
            raise Unsupported
    adjacent = places and places[-1][0] - places[0][0] == len(places) - 1
    return View(view.buffer, tuple(shape), tuple(strides), offset), indexed, places[0][1] if adjacent else 0


def _checked_offset(lowering: Lowering, array: Value, extent: int, stride: int, shape: Shape) -> Expr:
    """One array's share of the offsets. A bad index fails the call, and until then counts as zero."""
    if array.constant is not None:
        given = array.constant.astype(INDEX)
        if given.min() < -extent or given.max() >= extent:
            raise Unsupported
        return load(constant_view(np.asarray(given % extent * stride)).broadcast(shape))
    index = cast(lowering.read(array, shape), INDEX)
    zero, length, unsigned = literal(0, INDEX), literal(extent, INDEX), np.dtype(np.uint64)
    wrapped = apply("where", compare("less", index, zero), apply("add", index, length), index)
    outside = compare("greater_equal", cast(wrapped, unsigned), literal(extent, unsigned))
    fail_if_any(lowering, outside, shape)
    return apply("multiply", apply("where", outside, zero, wrapped), literal(stride, INDEX))


def _locate(
    lowering: Lowering, view: View, index: Index, arrays: Sequence[Value]
) -> tuple[View, Expr | None]:
    """The selected elements, as a view and a further offset for each."""
    base, indexed, place = _select(view, index)
    if not arrays:
        return base, None
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if 0 in shape + view.shape or any(array.dtype.kind not in "iu" for array in arrays):
        raise Unsupported
    key = (*arrays, *indexed)
    if key not in lowering.memo:
        shares = [_checked_offset(lowering, array, *axis, shape) for array, axis in zip(arrays, indexed)]
        lowering.memo[key] = lowering.store(reduce(lambda a, b: apply("add", a, b), shares), shape)
    offsets = lowering.memo[key].insert(len(shape), base.shape[place:]).insert(0, base.shape[:place])
    return base.insert(place, shape), load(offsets)


def _one_per_row(lowering: Lowering, node: Node, arrays: Sequence[Value]) -> Expr | None:
    """For ``x[arange(n), labels]``: a mask of the chosen elements, with which the op fuses like any other."""
    shape = node.inputs[0].shape
    if node.attrs["index"] != (Slot.ARRAY,) * 2 or len(shape) != 2 or 0 in shape:
        return None
    rows, labels = arrays
    if rows.constant is None or labels.shape != shape[:1] or labels.dtype.kind not in "iu":
        return None
    if not np.array_equal(rows.constant, np.arange(shape[0])):
        return None
    key = ("labels", labels, shape)
    if key not in lowering.memo:
        lowering.memo[key] = lowering.store(
            _checked_offset(lowering, labels, shape[1], 1, shape[:1]), shape[:1]
        )
    return compare("equal", position(shape, 1), load(lowering.memo[key].insert(1, shape[1:])))


def getitem(lowering: Lowering, node: Node) -> None:
    """A view, or a gather."""
    (x, *arrays), (result,), index = node.inputs, node.outputs, node.attrs["index"]
    if arrays:
        if not is_emitted(x.dtype):
            raise Unsupported
        is_cheap = x.shape[-1] <= _MAX_MASKED or lowering.peek(x).buffer.writable  # it is computed anyway
        if is_cheap and (mask := _one_per_row(lowering, node, arrays)):
            # The maximum, unlike a sum, keeps the sign of a zero.
            lowest = literal(identity("maximum", x.dtype), native(x.dtype))
            chosen = apply("where", mask, lowering.read(x, x.shape), lowest)
            reduce_to(lowering, result, chosen, x.shape, [1], "maximum")
            return
        base, offsets = _locate(lowering, lowering.view(x), index, arrays)
        assert offsets
        target, formula = lowering.allocate(result), Expr("gather", native(x.dtype), (offsets,), base)
        lowering.assign(target, formula)
        lowering.bind(result, target, formula)
    elif x in lowering.updated and is_emitted(x.dtype):
        # A view that outlived the update would force it to copy the whole array.
        lowering.define(result, lowering.read_through(x, lambda view: _select(view, index)[0]))
    else:
        lowering.alias(result, x, lambda view: _select(view, index)[0])


def _write(lowering: Lowering, node: Node, whole: View, is_postponed: bool) -> Statement:
    """The statement that updates ``whole``. A postponed one reads nothing else that may be overwritten."""
    (_, given, *arrays), buffer = node.inputs, whole.buffer
    target, offsets = _locate(lowering, whole, node.attrs["index"], arrays)
    formula = lowering.read(given, target.shape)
    overlaps = (offsets or op == "gather" or v != target for v, _, op in formula.leaves if v.buffer is buffer)
    if is_postponed or (target.size > 1 and any(overlaps)):
        formula = load(lowering.store(formula, target.shape))
    if node.op_type == "add_at":
        old = Expr("gather", buffer.dtype, (offsets,), target) if offsets else load(target)
        dtype = np.promote_types(old.dtype, formula.dtype)
        formula = apply("add", cast(old, dtype), cast(formula, dtype))
    lowering.bind(node.outputs[0], whole)
    return Statement(target, cast(formula, buffer.dtype), scatter=offsets)


def _order_for_copy(lowering: Lowering, node: Node) -> list[int] | None:
    """A gradient starts as zeros, which are best laid out like the slice that is added to them."""
    x, given, *arrays = node.inputs
    index = node.attrs["index"]
    if (
        node.op_type != "add_at"
        or arrays
        or not all(isinstance(item, slice) or item is ... for item in index)
    ):
        return None
    view = lowering.peek(given)
    if len(view.shape) != len(x.shape) or view.repeats:
        return None
    return [a for a, extent in enumerate(view.shape) if extent == 1] + axis_order(view.shape, [view])


def update(lowering: Lowering, node: Node) -> None:
    """``setitem`` and ``add_at``, in place when nothing reads the old array afterwards."""
    (x, given, *arrays), (result,) = node.inputs, node.outputs
    is_uniform = not any(lowering.peek(x).strides)
    is_cheap = given.dtype == x.dtype and (is_uniform or max(x.shape[1:], default=0) <= _MAX_MASKED)
    if is_cheap and len(given.shape) < 2 and (mask := _one_per_row(lowering, node, arrays)):
        old = lowering.read(x, x.shape)
        new = lowering.read_through(given, lambda view: view.insert(len(view.shape)).broadcast(x.shape))
        new = apply("add", old, new) if node.op_type == "add_at" else new
        lowering.define(result, apply("where", mask, new, old))
        return
    whole = lowering.take_over(x, result, _order_for_copy(lowering, node))
    statement = _write(lowering, node, whole, is_postponed=False)
    is_sum = node.op_type == "add_at" and given.dtype == x.dtype
    if statement.target.size and not (is_sum and add_in_parts(lowering, statement)):
        lowering.steps.append(statement)
    whole.buffer.version += 1


def update_inputs(lowering: Lowering, nodes: Sequence[Node]) -> None:
    """Update inputs where they are, once every step that can fail has run."""
    statements = [_write(lowering, node, lowering.peek(node.inputs[0]), is_postponed=True) for node in nodes]
    targets = [statement.target for statement in statements]
    # Steps that can fail keep their order, so one that never does holds the writes back.
    lowering.steps.append(Call(SameBytes(0), [], targets, can_fail=True))
    lowering.steps += [statement for statement in statements if statement.target.size]

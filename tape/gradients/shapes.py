"""Rules of ops that rearrange and join arrays."""

from itertools import accumulate

from tape import ops
from tape.gradients.partials import Shape
from tape.gradients.rules import define, define_joint
from tape.tensors import Array


def _take(g: Array, axis: int, item: int | slice) -> Array:
    return ops.getitem(g, index=(*[slice(None)] * axis, item))


def _concatenate(g: Array, shapes: list[Shape], needed: list[bool], axis: int) -> list[Array]:
    ends = list(accumulate((shape[axis] for shape in shapes), initial=0))
    return [_take(g, axis, slice(ends[i], ends[i + 1])) if want else None for i, want in enumerate(needed)]


define(ops.reshape, lambda g, shape: ops.reshape(g, shape=shape))
define(ops.transpose, lambda g, axes: ops.transpose(g, axes=tuple(map(axes.index, range(len(axes))))))
define(ops.broadcast_to, lambda g: g)
define_joint(ops.concatenate, _concatenate)
define_joint(
    ops.stack, lambda g, needed, axis: [_take(g, axis, i) if w else None for i, w in enumerate(needed)]
)

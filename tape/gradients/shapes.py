"""Rules of ops that rearrange and join arrays."""

from itertools import accumulate

from tape import ops
from tape.gradients.partials import Shape
from tape.gradients.rules import define, define_joint
from tape.graph import inverse
from tape.numpy._arguments import along
from tape.ops.formulas import part
from tape.tensors import Array


def _concatenate(g: Array, shapes: list[Shape], needed: list[bool], axis: int) -> list[Array]:
    ends = list(accumulate((shape[axis] for shape in shapes), initial=0))
    return [part(g, axis, ends[i], ends[i + 1]) if want else None for i, want in enumerate(needed)]


def _stack(g: Array, needed: list[bool], axis: int) -> list[Array]:
    return [ops.getitem(g, index=along(axis, i)) if want else None for i, want in enumerate(needed)]


define(ops.reshape, lambda g, shape: ops.reshape(g, shape=shape))
define(ops.transpose, lambda g, axes: ops.transpose(g, axes=inverse(axes)))
define(ops.broadcast_to, lambda g: g)
define_joint(ops.concatenate, _concatenate)
define_joint(ops.stack, _stack)

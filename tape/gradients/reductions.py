"""Rules of reductions, whose ``g`` arrives with the reduced axes kept, and of their running forms."""

import math

import numpy as np

from tape import ops
from tape.gradients.partials import Masked, cast
from tape.gradients.rules import define, define_joint, with_reduced_axes
from tape.graph import inverse
from tape.ops.formulas import part
from tape.ops.products import product_of_others, quick_cumsum, recurrence
from tape.tensors import Array


def _shared_by(g: Array, loses: Array, axis: tuple[int, ...]) -> Masked:
    wins = np.logical_not(loses)
    return Masked(g / cast(ops.sum(wins, axis=axis, keepdims=True), g.dtype), wins)


def _prod(g: Array, x: Array, out: Array, axis: tuple[int, ...]) -> Array:
    if not x.size or not axis:
        return g
    if len(axis) == 1:
        return g * product_of_others(
            x, out.reshape(*x.shape[: axis[0]], 1, *x.shape[axis[0] + 1 :]), axis=axis[0]
        )
    order = [*(i for i in range(x.ndim) if i not in axis), *axis]
    moved, length = x.transpose(order), math.prod(x.shape[i] for i in axis)
    others = product_of_others(moved.reshape(-1, length), out.reshape(-1, 1), axis=1)
    return g * others.reshape(moved.shape).transpose(inverse(order))


def _reversed(x: Array, axis: int) -> Array:
    return part(x, axis, None, None, -1)


def _shifted(x: Array, axis: int, first: int) -> Array:
    """``x`` moved one place along ``axis``."""
    start = np.full((*x.shape[:axis], min(x.shape[axis], 1), *x.shape[axis + 1 :]), first, x.dtype)
    return ops.concatenate(start, part(x, axis, -1), axis=axis)


def _from_the_end(factor: Array, term: Array, *weights: Array, axis: int) -> Array:
    """The transpose of ``recurrence``."""
    return _reversed(recurrence(*(_reversed(x, axis) for x in (factor, term, *weights)), axis=axis), axis)


def _cumprod(g: Array, x: Array, out: Array, axis: int) -> Array:
    return _from_the_end(part(x, axis, 1, None), g, out, axis=axis) * _shifted(out, axis, 1)


def _recurrence(g: Array, factor: Array, out: Array, needed: list[bool], axis: int) -> list[Array]:
    by_term = _from_the_end(factor, g, axis=axis)
    by_factor = part(by_term, axis, 1, None) * part(out, axis, -1) if needed[0] else None
    return [by_factor, by_term, None][: len(needed)]


def _product_of_others(g: Array, x: Array, axis: int) -> Array:
    """The Jacobian is symmetric, so this is also how the products on either side change along ``g``."""

    def before(x: Array, g: Array) -> tuple[Array, Array]:
        products = _shifted(ops.cumprod(x, axis=axis), axis, 1)
        return products, recurrence(part(x, axis, -1), _shifted(g * products, axis, 0), axis=axis)

    left, left_change = before(x, g)
    right, right_change = (_reversed(y, axis) for y in before(_reversed(x, axis), _reversed(g, axis)))
    return left_change * right + left * right_change


define(ops.sum, lambda g: g)
define(ops.prod, _prod)
define(ops.max, lambda g, x, out, axis: _shared_by(g, x < with_reduced_axes(out, x.shape, axis), axis))
define(ops.min, lambda g, x, out, axis: _shared_by(g, x > with_reduced_axes(out, x.shape, axis), axis))
define(ops.cumsum, lambda g, axis: _reversed(quick_cumsum(_reversed(g, axis), axis=axis), axis))
define(ops.cumprod, _cumprod)
define(product_of_others, _product_of_others)  # the total is only a shortcut, and gets nothing
define_joint(recurrence, _recurrence)

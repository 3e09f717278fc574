"""Rules of reductions. Their ``g`` arrives with the reduced axes kept."""

import math

import numpy as np

from tape import ops
from tape.gradients.partials import Masked
from tape.gradients.rules import define, with_reduced_axes
from tape.gradients.special_cases import never
from tape.tensors import Array, Tensor


def _shared_by(g: Array, loses: Array, axis: tuple[int, ...]) -> Masked:
    wins = np.logical_not(loses)
    if (
        not isinstance(wins, Tensor)
        and np.count_nonzero(wins) * math.prod(wins.shape[i] for i in axis) == wins.size
    ):
        return Masked(g, wins)  # no ties
    return Masked(g / ops.sum(wins.astype(g.dtype), axis=axis, keepdims=True), wins)


def _product_of_others(x: Array) -> Array:
    """Along the last axis, by pairing halves. It never divides, so it holds at zeros, to any order."""
    length = x.shape[-1]
    if length <= 1:
        return np.ones(x.shape, x.dtype)
    if length % 2:
        x = np.concatenate([x, np.ones((*x.shape[:-1], 1), x.dtype)], axis=-1)
    left, right = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    others = _product_of_others(left * right)
    return np.concatenate([others * right, others * left], axis=-1)[..., :length]


def _can_divide(product: Array) -> bool:
    """Whether ``product`` is known to have met no zero, overflow or underflow."""
    if isinstance(product, Tensor):
        return False
    size, limits = abs(product), np.finfo(product.dtype)
    return never(np.logical_not((size >= limits.tiny) & (size <= limits.max)))


def _prod(g: Array, x: Array, out: Array, axis: tuple[int, ...]) -> Array:
    if _can_divide(out):
        return g * (with_reduced_axes(out, x.shape, axis) / x)
    kept = [i for i in range(x.ndim) if i not in axis]
    moved = x.transpose(*kept, *axis) if x.ndim else x
    rows = moved.reshape((*moved.shape[: len(kept)], math.prod(moved.shape[len(kept) :])))
    return g * _product_of_others(rows).reshape(moved.shape).transpose(np.argsort([*kept, *axis]).tolist())


def _cumsum_from_the_end(x: Array, axis: int) -> Array:
    backward = (*[slice(None)] * axis, slice(None, None, -1))
    return ops.getitem(ops.cumsum(ops.getitem(x, index=backward), axis=axis), index=backward)


def _cumprod(g: Array, x: Array, out: Array, axis: int) -> Array:
    if _can_divide(out):
        return _cumsum_from_the_end(g * out, axis) / x
    # Solve total[i] = g[i] + x[i + 1] * total[i + 1] by doubling the reach, which never divides.
    total, factor, out = g.swapaxes(0, axis), x.swapaxes(0, axis)[1:], out.swapaxes(0, axis)
    reach = 1
    while reach < len(total):
        total = np.concatenate([total[:-reach] + factor * total[reach:], total[-reach:]])
        factor = factor[:-reach] * factor[reach:]
        reach *= 2
    return np.concatenate([total[:1], total[1:] * out[:-1]]).swapaxes(0, axis)


define(ops.sum, lambda g: g)
define(ops.prod, _prod)
define(ops.max, lambda g, x, out, axis: _shared_by(g, x < with_reduced_axes(out, x.shape, axis), axis))
define(ops.min, lambda g, x, out, axis: _shared_by(g, x > with_reduced_axes(out, x.shape, axis), axis))
define(ops.cumsum, lambda g, axis: _cumsum_from_the_end(g, axis))
define(ops.cumprod, _cumprod)

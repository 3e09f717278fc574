"""Rules of reductions. Their ``g`` arrives with the reduced axes kept."""

import math

import numpy as np

from tape import ops
from tape.gradients.partials import Masked
from tape.gradients.rules import define, with_reduced_axes
from tape.tensors import Array


def _shared_by(g: Array, loses: Array, axis: tuple[int, ...]) -> Masked:
    wins = np.logical_not(loses)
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


def _prod(g: Array, x: Array, axis: tuple[int, ...]) -> Array:
    kept = [i for i in range(x.ndim) if i not in axis]
    moved = x.transpose(*kept, *axis) if x.ndim else x
    rows = moved.reshape((*moved.shape[: len(kept)], math.prod(moved.shape[len(kept) :])))
    return g * _product_of_others(rows).reshape(moved.shape).transpose(np.argsort([*kept, *axis]).tolist())


define(ops.sum, lambda g: g)
define(ops.prod, _prod)
define(ops.max, lambda g, x, out, axis: _shared_by(g, x < with_reduced_axes(out, x.shape, axis), axis))
define(ops.min, lambda g, x, out, axis: _shared_by(g, x > with_reduced_axes(out, x.shape, axis), axis))
define(ops.cumsum, lambda g, axis: np.flip(np.flip(g, axis).cumsum(axis), axis))

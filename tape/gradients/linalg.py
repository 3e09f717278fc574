"""Rules of ops on stacks of matrices."""

import numpy as np

from tape import ops
from tape.gradients.partials import Shape
from tape.gradients.rules import define, define_joint
from tape.tensors import Array


def _matmul_by_left(g: Array, y: Array, shape: Shape) -> Array:
    if y.ndim == 1:
        return g[..., None] * y
    if len(shape) == 1:
        return y @ g if y.ndim == 2 else (y @ g[..., None])[..., 0]
    return g @ y.mT


def _matmul_by_right(g: Array, x: Array, shape: Shape) -> Array:
    if x.ndim == 1:
        return g * x if len(shape) == 1 else x[:, None] * g[..., None, :]
    if x.ndim > 2 and len(shape) <= 2 and x.size:  # one product, in place of a stack and its sum
        x = x.reshape(-1, x.shape[-1])
        g = g.reshape(len(x), *shape[1:])
    return g @ x if len(shape) == 1 and x.ndim == 2 else x.mT @ g if len(shape) > 1 else g[..., None] * x


def _solve(g: Array, a: Array, out: Array, needed: list[bool]) -> list[Array]:
    by_b = ops.solve(a.mT, g)
    return [-by_b @ out.mT if needed[0] else None, by_b]


def _slogdet(g: tuple[Array, Array], a: Array, out: tuple[Array, Array]) -> Array:
    by_sign, scale = g
    if by_sign is not None and a.dtype.kind == "c":  # a complex sign turns with the determinant
        turn = np.imag(by_sign * out[0]) * 1j
        scale = turn if scale is None else scale + turn
    if scale is None:
        return None
    return scale[..., None, None] * ops.solve(a.mT, np.eye(a.shape[-1], dtype=a.dtype))


define(ops.matmul, _matmul_by_left, _matmul_by_right)
define_joint(ops.solve, _solve)
define(ops.slogdet, _slogdet)

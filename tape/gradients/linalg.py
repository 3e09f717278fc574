"""Rules of ops on stacks of matrices."""

import numpy as np

from tape import ops
from tape.gradients.partials import Shape
from tape.gradients.rules import define, define_joint
from tape.numpy._matrices import adjoint, substitute
from tape.ops import linalg
from tape.ops.formulas import conjugate
from tape.tensors import Array


def _matmul_by_left(g: Array, y: Array, shape: Shape) -> Array:
    if y.ndim == 1:
        return g[..., None] * y
    if len(shape) == 1:
        return y @ g if y.ndim == 2 else (y @ g[..., None])[..., 0]
    return ops.matmul(g, y.mT)


def _matmul_by_right(g: Array, x: Array, shape: Shape) -> Array:
    if x.ndim == 1:
        return g * x if len(shape) == 1 else x[:, None] * g[..., None, :]
    if x.ndim > 2 and len(shape) <= 2 and x.size:  # one product, in place of a stack and its sum
        x = x.reshape(-1, x.shape[-1])
        g = g.reshape(len(x), *shape[1:])
    if len(shape) > 1:
        return ops.matmul(x.mT, g)
    return g @ x if x.ndim == 2 else g[..., None] * x


def _by_both(by_b: Array, x: Array, needed: list[bool]) -> list[Array]:
    """The gradients of ``a`` and ``b`` where ``a @ x == b``."""
    if not needed[0]:
        return [None, by_b]
    return [-by_b * x.mT if x.shape[-1] == 1 else -by_b @ x.mT, by_b]


def _pinv(g: Array, a: Array, out: Array) -> Array:
    """The derivative among matrices of the same rank. No product is larger than ``a``."""
    if a.shape[-2] < a.shape[-1]:
        return _pinv(g.mT, a.mT, out.mT).mT
    g, back = conjugate(g), adjoint(out)
    through_rows = adjoint(g) @ (out @ back)
    through_columns = back @ (out @ adjoint(g))
    within = back @ (g @ back) + a @ (out @ through_rows) + through_columns @ (out @ a)
    return conjugate(through_rows + through_columns - within)


def _cofactors(a: Array) -> Array:
    """Small matrices have a closed form, which is exact and fuses with the ops around it."""
    n = a.shape[-1]
    if n < 2:
        return np.ones(a.shape, a.dtype)
    if n == 2:
        return a[..., ::-1, ::-1] * np.array([[1, -1], [-1, 1]], a.dtype)
    if n == 3:
        wide = ops.concatenate(a[..., 1:], a[..., :2], axis=a.ndim - 1)
        tiled = ops.concatenate(wide[..., 1:, :], wide[..., :2, :], axis=a.ndim - 2)
        return tiled[..., :3, :3] * tiled[..., 1:, 1:] - tiled[..., :3, 1:] * tiled[..., 1:, :3]
    return linalg.cofactor(a)


def _cofactor(g: Array, a: Array, directions: list[Array], needed: list[bool]) -> list[Array]:
    """A derivative of ``det`` is symmetric in its directions, so ``g`` just takes the place of one."""
    others = [directions, *(directions[:i] + directions[i + 1 :] for i in range(len(directions)))]
    return [linalg.cofactor(a, *rest, g) if wanted else None for rest, wanted in zip(others, needed)]


def _slogdet(g: tuple[Array, Array], a: Array, out: tuple[Array, Array]) -> Array:
    by_sign, scale = g
    if by_sign is not None and a.dtype.kind == "c":  # a complex sign turns with the determinant
        turn = np.imag(by_sign * out[0]) * 1j
        scale = turn if scale is None else scale + turn
    if scale is None:
        return None
    return scale[..., None, None] * linalg.inv(a).mT


define(ops.matmul, _matmul_by_left, _matmul_by_right)
define_joint(linalg.solve, lambda g, a, out, needed: _by_both(linalg.solve(a.mT, g), out, needed))
define_joint(
    linalg.solve_triangular,
    lambda g, a, out, needed, lower: _by_both(substitute(a.mT, g, not lower), out, needed),
)
define(linalg.inv, lambda g, out: -(out.mT @ g @ out.mT))
define(linalg.pinv, _pinv)
define(linalg.slogdet, _slogdet)
define(linalg.det, lambda g, a: g[..., None, None] * _cofactors(a))
define_joint(linalg.cofactor, _cofactor)

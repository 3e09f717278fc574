"""Rules of elementwise ops."""

import numpy as np

from tape import ops
from tape.gradients.partials import Masked
from tape.gradients.rules import define
from tape.tensors import Array

for _op in (np.positive, ops.identity, ops.copy, ops.astype, ops.real):
    define(_op, lambda g: g)
define(ops.imag, lambda g: g * -1j)
define(np.conjugate, lambda g: np.conjugate(g))

define(np.negative, lambda g: -g)
define(np.add, lambda g: g, lambda g: g)
define(np.subtract, lambda g: g, lambda g: -g)
define(np.multiply, lambda g, y: g * y, lambda g, x: g * x)
define(np.divide, lambda g, y: g / y, lambda g, y, out: -g * (out / y))
define(np.remainder, lambda g: g, lambda g, x, y: -g * (x // y))
define(np.reciprocal, lambda g, out: -g * out * out)
define(np.square, lambda g, x: 2 * g * x)
define(np.sqrt, lambda g, out: 0.5 * g / out)

define(np.exp, lambda g, out: g * out)
define(np.expm1, lambda g, x: g * np.exp(x))
define(np.log, lambda g, x: g / x)
define(np.log1p, lambda g, x: g / (1 + x))
define(np.sin, lambda g, x: g * np.cos(x))
define(np.cos, lambda g, x: -g * np.sin(x))
define(np.tan, lambda g, out: g * (1 + out * out))
define(np.arcsin, lambda g, x: g / np.sqrt((1 - x) * (1 + x)))
define(np.arccos, lambda g, x: -g / np.sqrt((1 - x) * (1 + x)))
define(np.arctan, lambda g, x: g / (1 + x * x))
define(np.sinh, lambda g, x: g * np.cosh(x))
define(np.cosh, lambda g, x: g * np.sinh(x))
define(np.tanh, lambda g, x: g * ops.tanh_slope(x))
define(ops.tanh_slope, lambda g, x, out: -2 * g * out * np.tanh(x))


def _absolute(g: Array, x: Array) -> Array:
    if x.dtype.kind != "c":
        return g * np.sign(x)
    return g * np.conjugate(x) / np.where(x == 0, 1, abs(x))


def _power_by_base(g: Array, x: Array, y: Array) -> Array:
    if isinstance(y, int | float):
        return None if y == 0 else g * y * (x if y == 2 else x ** (y - 1))
    # At 0**0 the factor y makes the result 0, so long as the power is finite.
    return g * y * x ** np.where((y == 0) & (x == 0), 1, y - 1)


def _share(x: Array, out: Array) -> Array:
    """The part of logaddexp's sum that comes from x."""
    return np.exp(np.where(np.isinf(out) & (x == out), 0, x - out))


def _chosen(g: Array, loses: Array, tie: Array) -> Masked:
    return Masked(np.where(tie, 0.5 * g, g), np.logical_not(loses))


define(np.absolute, _absolute)
define(np.power, _power_by_base, lambda g, x, out: g * out * np.log(np.where(x == 0, 1, x)))
define(np.logaddexp, lambda g, x, out: g * _share(x, out), lambda g, y, out: g * _share(y, out))
define(np.maximum, lambda g, x, y: _chosen(g, x < y, x == y), lambda g, x, y: _chosen(g, y < x, x == y))
define(np.minimum, lambda g, x, y: _chosen(g, x > y, x == y), lambda g, x, y: _chosen(g, y > x, x == y))
define(
    ops.where,
    None,
    lambda g, condition: Masked(g, condition),
    lambda g, condition: Masked(g, np.logical_not(condition)),
)
